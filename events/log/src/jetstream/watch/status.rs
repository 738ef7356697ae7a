//! What is known about the servers that hold the log, and which writes that allows. This module does no I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use orch_model::Subject;
use orch_model::draft::MAX_RECORD_BYTES;
use tokio::time::Instant;

use super::poll::ServerPoll;
use super::replicas::{self, LaggingServers};
use super::servers::{self, Login, Server, StoreUsage};
use crate::fault::Fault;
use crate::jetstream::scrub::StreamKind;
use crate::jetstream::settings::StreamInfo;

/// A busy server can miss a poll, so its last reply stays valid for this long.
const REPLY_LIFETIME: Duration = Duration::from_secs(10);

/// With less spare space than this, the servers are polled before each append, because other writers could use the
/// space up between two regular polls.
const NEARLY_FULL_BYTES: u64 = 256 << 20;

/// The log and the archive, as their leaders describe them.
#[derive(Debug, Clone)]
pub struct Streams {
    pub log: StreamInfo,
    /// This is `None` until the first compaction, and if the archive is in a directory.
    pub archive: Option<StreamInfo>,
}

impl Streams {
    pub fn iter(&self) -> impl Iterator<Item = (StreamKind, &StreamInfo)> {
        [(StreamKind::Log, &self.log)].into_iter().chain(self.archive.iter().map(|info| (StreamKind::Archive, info)))
    }

    /// The servers that would acknowledge a write now.
    pub fn active_servers(&self) -> BTreeSet<&str> {
        self.iter().flat_map(|(_, info)| info.cluster.active_servers()).collect()
    }
}

#[derive(Debug)]
pub struct ServerStatus {
    /// The serial number of the connection on which this status was learned.
    pub connection: u64,
    pub streams: Streams,
    /// The last reply of each server that holds a stream, by the server's name, with the time of the reply.
    replies: BTreeMap<String, (Server, Instant)>,
    problems: Vec<String>,
    lagging: LaggingServers,
}

impl ServerStatus {
    pub fn new(connection: u64, streams: Streams) -> Self {
        Self { connection, streams, replies: BTreeMap::new(), problems: Vec::new(), lagging: LaggingServers::default() }
    }

    /// Records the result of a poll. Returns whether the log has shrunk, or a server has restarted, joined, left or
    /// become the leader. Those are the moments at which damage tends to appear.
    pub fn update(&mut self, connection: u64, streams: Streams, poll: ServerPoll, now: Instant) -> bool {
        let before = self.membership();
        let old = &self.streams.log;
        let has_shrunk = streams.log.deleted() > old.deleted() || streams.log.extent().last < old.extent().last;
        // A new connection may lead to a server that has restarted with other settings.
        let is_same_connection = connection == self.connection;
        self.replies.retain(|_, (_, at)| is_same_connection && now < *at + REPLY_LIFETIME);
        self.replies.extend(poll.servers.into_iter().map(|server| (server.name.clone(), (server, now))));
        let active_servers = streams.active_servers();
        self.replies.retain(|name, _| active_servers.contains(name.as_str()));
        self.lagging.note(streams.iter().map(|(_, info)| info), now);
        self.connection = connection;
        self.streams = streams;
        self.problems = poll.problems;
        has_shrunk || self.membership() != before
    }

    /// A value that changes whenever the connection, a leader or the set of server processes does.
    fn membership(&self) -> (u64, Vec<String>) {
        let leaders = self.streams.iter().map(|(_, info)| info.cluster.leader.as_str());
        let ids = self.servers().map(|server| server.id.as_str());
        (self.connection, leaders.chain(self.streams.active_servers()).chain(ids).map(str::to_owned).collect())
    }

    fn servers(&self) -> impl Iterator<Item = &Server> {
        self.replies.values().map(|(server, _)| server)
    }

    pub fn disqualifying_fault(&self) -> Option<Fault> {
        self.servers().find_map(Server::disqualifying_fault)
    }

    fn fullest_store(&self) -> Option<StoreUsage> {
        self.servers().filter_map(Server::store_usage).min_by_key(StoreUsage::spare)
    }

    pub fn is_nearly_full_for(&self, bytes: u64) -> bool {
        self.fullest_store().is_some_and(|store_usage| store_usage.spare() < bytes + NEARLY_FULL_BYTES)
    }

    /// The fault for a write of `bytes` that would not fit. orch checks this itself, because a server without replicas
    /// checks its limit for each message, and so would store the start of a batch and refuse the rest.
    pub fn no_space_fault(&self, subject: Subject, bytes: u64) -> Option<Fault> {
        // Compaction frees space, so gc may use the reserve.
        let allowed = if subject == Subject::Gc { StoreUsage::free } else { StoreUsage::spare };
        self.fullest_store()
            .filter(|store_usage| bytes > allowed(store_usage))
            .map(|store_usage| store_usage.full_fault())
    }

    pub fn unknown_settings_fault(&self, login: Login) -> Option<Fault> {
        let active_servers = self.streams.active_servers().into_iter();
        let unknown: Vec<String> =
            active_servers.filter(|&name| !self.replies.contains_key(name)).map(str::to_owned).collect();
        (!unknown.is_empty()).then(|| servers::unknown_settings_fault(&unknown, &self.problems, login))
    }

    /// `unread_servers` are the servers whose copies the last scrubs could not read.
    pub fn faults<'a>(&'a self, unread_servers: impl Iterator<Item = &'a String>, now: Instant) -> Vec<Fault> {
        let behind = BTreeSet::from_iter(self.lagging.lagging_too_long(now).chain(unread_servers));
        let behind = behind.into_iter().map(|server| replicas::behind_fault(server));
        let cluster_size = self.servers().find_map(Server::cluster_size);
        let few = self
            .streams
            .iter()
            .filter_map(|(stream_kind, info)| replicas::too_few_fault(stream_kind, info, cluster_size));
        let unfit = self.servers().filter_map(Server::disqualifying_fault);
        // Writes stop before the last byte is used, so a store counts as full once the largest record would be refused.
        let full = self.no_space_fault(Subject::Intent, MAX_RECORD_BYTES as u64);
        unfit.chain(full).chain(few).chain(behind).collect()
    }
}
