//! What is known about the servers that hold the log, and which writes that allows. It does no I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use orch_model::Subject;
use orch_model::draft::MAX_RECORD_BYTES;
use tokio::time::Instant;

use super::replicas::{self, Laggards};
use super::servers::{self, Login, Room, Server};
use super::survey::Survey;
use crate::fault::Fault;
use crate::jetstream::scrub::Content;
use crate::jetstream::settings::StreamInfo;

/// A busy server can miss a survey, so what it last said counts for this long.
const ANSWERS_LAST: Duration = Duration::from_secs(10);

/// With less spare room than this, other writers could use it up between two surveys.
const TIGHT_BYTES: u64 = 256 << 20;

/// The log and the archive, as their leaders describe them.
#[derive(Debug, Clone)]
pub struct Streams {
    pub log: StreamInfo,
    /// `None` until the first compaction, and with the archive in a directory.
    pub archive: Option<StreamInfo>,
}

impl Streams {
    pub fn iter(&self) -> impl Iterator<Item = (Content, &StreamInfo)> {
        [(Content::Log, &self.log)].into_iter().chain(self.archive.iter().map(|info| (Content::Archive, info)))
    }

    /// The servers that would acknowledge a write now.
    pub fn holders(&self) -> BTreeSet<&str> {
        self.iter().flat_map(|(_, info)| info.cluster.active_servers()).collect()
    }
}

#[derive(Debug)]
pub struct Standing {
    /// The connection on which this was learned.
    pub connection: u64,
    pub streams: Streams,
    /// Only holders are in it, by name.
    answers: BTreeMap<String, (Server, Instant)>,
    problems: Vec<String>,
    laggards: Laggards,
}

impl Standing {
    pub fn new(connection: u64, streams: Streams) -> Self {
        Self { connection, streams, answers: BTreeMap::new(), problems: Vec::new(), laggards: Laggards::default() }
    }

    /// Says whether the log has shrunk, or a server has restarted, come, gone or taken the lead. That is when damage
    /// tends to appear.
    pub fn update(&mut self, connection: u64, streams: Streams, survey: Survey, now: Instant) -> bool {
        let (before, old) = (self.lineup(), &self.streams.log);
        let has_shrunk = streams.log.deleted() > old.deleted() || streams.log.extent().last < old.extent().last;
        // A new connection may lead to a server that has restarted with other settings.
        let is_same_connection = connection == self.connection;
        self.answers.retain(|_, (_, at)| is_same_connection && now < *at + ANSWERS_LAST);
        self.answers.extend(survey.servers.into_iter().map(|server| (server.name.clone(), (server, now))));
        let holders = streams.holders();
        self.answers.retain(|name, _| holders.contains(name.as_str()));
        self.laggards.note(streams.iter().map(|(_, info)| info), now);
        (self.connection, self.streams, self.problems) = (connection, streams, survey.problems);
        has_shrunk || self.lineup() != before
    }

    fn lineup(&self) -> (u64, Vec<String>) {
        let leaders = self.streams.iter().map(|(_, info)| info.cluster.leader.as_str());
        let ids = self.servers().map(|server| server.id.as_str());
        (self.connection, leaders.chain(self.streams.holders()).chain(ids).map(str::to_owned).collect())
    }

    fn servers(&self) -> impl Iterator<Item = &Server> {
        self.answers.values().map(|(server, _)| server)
    }

    pub fn unfitness(&self) -> Option<Fault> {
        self.servers().find_map(Server::unfitness)
    }

    fn tightest_room(&self) -> Option<Room> {
        self.servers().filter_map(Server::room).min_by_key(Room::spare)
    }

    pub fn is_tight_for(&self, bytes: u64) -> bool {
        self.tightest_room().is_some_and(|room| room.spare() < bytes + TIGHT_BYTES)
    }

    /// A lone server checks its limit for each message, and so would store the start of a batch and refuse the rest.
    pub fn lack_of_room(&self, subject: Subject, bytes: u64) -> Option<Fault> {
        // Compaction makes room, so gc may use the reserve.
        let allowed = if subject == Subject::Gc { Room::free } else { Room::spare };
        self.tightest_room().filter(|room| bytes > allowed(room)).map(|room| room.full())
    }

    pub fn unchecked(&self, login: Login) -> Option<Fault> {
        let holders = self.streams.holders().into_iter();
        let unknown: Vec<String> =
            holders.filter(|&name| !self.answers.contains_key(name)).map(str::to_owned).collect();
        (!unknown.is_empty()).then(|| servers::unchecked(&unknown, &self.problems, login))
    }

    /// `unread` are the servers whose copies the last scrubs could not read.
    pub fn faults<'a>(&'a self, unread: impl Iterator<Item = &'a String>, now: Instant) -> Vec<Fault> {
        let behind = BTreeSet::from_iter(self.laggards.lasting(now).chain(unread));
        let behind = behind.into_iter().map(|server| replicas::behind(server));
        let cluster_size = self.servers().find_map(Server::cluster_size);
        let few = self.streams.iter().filter_map(|(content, info)| replicas::too_few(content, info, cluster_size));
        let unfit = self.servers().filter_map(Server::unfitness);
        // Writes stop short of the last byte, so a store is full once the largest record would be refused.
        let full = self.lack_of_room(Subject::Intent, MAX_RECORD_BYTES as u64);
        unfit.chain(full).chain(few).chain(behind).collect()
    }
}
