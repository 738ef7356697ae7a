//! The stream's settings: those that orch creates it with, and those that it cannot work under.

use std::collections::BTreeMap;
use std::time::Duration;

use orch_model::draft::MAX_RECORD_BYTES;
use orch_model::{Epoch, Index};
use serde::Deserialize;
use serde_json::{Value, json};

use super::STREAM;
use crate::{Extent, LogError};

const SUBJECTS: &str = "orch.>";
pub const EPOCH_KEY: &str = "orch.epoch";
const FORMAT_KEY: &str = "orch.format";
const RESTORING_KEY: &str = "orch.restoring";

/// The version of the stream's layout: its subjects and its metadata.
const FORMAT: u32 = 1;

/// How many replicas a new log gets in a cluster.
pub const CLUSTER_REPLICAS: usize = 3;

/// A follower replies to its leader's heartbeat every second, so one that is silent for this long is not active.
const ACTIVE_WITHIN: Duration = Duration::from_secs(4);

/// The largest record, with room for its headers.
pub const MAX_MESSAGE_BYTES: usize = MAX_RECORD_BYTES + 1024;

pub fn new_stream(epoch: Epoch, replicas: usize) -> Value {
    json!({
        "name": STREAM,
        "description": "orch's log",
        "subjects": [SUBJECTS],
        "storage": "file",
        "num_replicas": replicas,
        "retention": "limits",
        // If an operator adds a size limit, the stream then refuses new records instead of dropping old ones.
        "discard": "new",
        "max_consumers": 20_000,
        "allow_atomic": true,
        "allow_direct": true,
        "deny_delete": true,
        "metadata": { EPOCH_KEY: epoch, FORMAT_KEY: FORMAT.to_string() },
    })
}

/// The settings of a restored stream, whose first record is to be at `first`.
pub fn restored_stream(epoch: Epoch, replicas: usize, first: Index, restoring: bool) -> Value {
    let mut settings = new_stream(epoch, replicas);
    settings["first_seq"] = json!(first);
    if restoring {
        settings["metadata"][RESTORING_KEY] = json!("true");
    }
    settings
}

#[derive(Debug, Clone, Deserialize)]
pub struct StreamInfo {
    pub config: Settings,
    #[serde(default)]
    pub cluster: RaftGroup,
    state: State,
}

#[derive(Debug, Clone, Deserialize)]
struct State {
    first_seq: u64,
    last_seq: u64,
    bytes: u64,
    #[serde(default)]
    num_deleted: u64,
}

impl StreamInfo {
    pub fn extent(&self) -> Extent {
        // A stream that has never held a message starts at 0.
        let State { first_seq, last_seq, bytes, .. } = self.state;
        Extent { first: Index(first_seq.max(1)), last: Index(last_seq), bytes }
    }

    /// How many messages the leader knows to be missing between its first and its last.
    pub fn deleted(&self) -> u64 {
        self.state.num_deleted
    }

    pub fn is_replicated(&self) -> bool {
        !self.cluster.replicas.is_empty()
    }
}

/// A Raft group: the servers that hold a stream or a consumer, as one of them sees it.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct RaftGroup {
    /// The cluster's name. A server that runs JetStream alone gives none.
    pub name: Option<String>,
    /// The leader's name, which is empty while there is no leader.
    pub leader: String,
    /// The servers other than the leader.
    pub replicas: Vec<Peer>,
    /// The number of JetStream servers in the cluster. It is set only for the meta group, the Raft group of all of
    /// them.
    pub cluster_size: usize,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Peer {
    pub name: String,
    /// Whether this peer has caught up with the leader.
    pub current: bool,
    /// This turns true soon after a shutdown, but only minutes after a crash.
    pub offline: bool,
    /// The nanoseconds since the leader last heard from this peer, or zero if it never has.
    active: u64,
}

impl RaftGroup {
    pub fn servers(&self) -> impl Iterator<Item = &str> {
        self.leader_and_peers(|_| true)
    }

    pub fn online_servers(&self) -> impl Iterator<Item = &str> {
        self.leader_and_peers(|peer| !peer.offline)
    }

    /// The leader, and the servers that it has recently heard from.
    pub fn active_servers(&self) -> impl Iterator<Item = &str> {
        self.leader_and_peers(|peer| {
            !peer.offline && peer.active > 0 && Duration::from_nanos(peer.active) < ACTIVE_WITHIN
        })
    }

    fn leader_and_peers(&self, include: fn(&Peer) -> bool) -> impl Iterator<Item = &str> {
        let others = self.replicas.iter().filter(move |peer| include(peer)).map(|peer| peer.name.as_str());
        [self.leader.as_str()].into_iter().chain(others)
    }
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Settings {
    pub num_replicas: usize,
    pub allow_direct: bool,
    metadata: BTreeMap<String, String>,
    subjects: Vec<String>,
    storage: String,
    retention: String,
    discard: String,
    persist_mode: String,
    max_age: i64,
    max_msgs: i64,
    max_bytes: i64,
    max_msgs_per_subject: i64,
    max_msg_size: i64,
    allow_atomic: bool,
    allow_rollup_hdrs: bool,
    allow_msg_ttl: bool,
    deny_delete: bool,
    deny_purge: bool,
    no_ack: bool,
}

impl Settings {
    pub fn epoch(&self) -> Result<Epoch, LogError> {
        let format = self.metadata.get(FORMAT_KEY).and_then(|format| format.parse::<u32>().ok());
        match (format, self.metadata.get(EPOCH_KEY).and_then(|epoch| epoch.parse().ok())) {
            (Some(FORMAT), Some(epoch)) => Ok(epoch),
            (Some(found), _) if found > FORMAT => Err(LogError::Unusable(format!(
                "the stream {STREAM} has format {found}, and this orch reads up to format {FORMAT}; upgrade orch"
            ))),
            _ => Err(LogError::Unusable(format!(
                "NATS has a stream named {STREAM} that orch did not create; give orch another NATS account or server"
            ))),
        }
    }

    pub fn is_restoring(&self) -> bool {
        self.metadata.contains_key(RESTORING_KEY)
    }

    /// Refuses settings under which records could be lost, or not written.
    pub fn check(&self) -> Result<(), LogError> {
        let requirements = [
            (self.subjects == [SUBJECTS], "orch.> as its only subject"),
            (self.storage == "file", "file storage"),
            (self.retention == "limits", "limits retention"),
            (self.persist_mode != "async", "the default persist_mode"),
            (self.max_age <= 0, "no max_age"),
            (self.max_msgs_per_subject <= 0, "no max_msgs_per_subject"),
            (self.discard == "new" || (self.max_msgs <= 0 && self.max_bytes <= 0), "discard: new with its size limit"),
            (self.max_msg_size <= 0 || self.max_msg_size >= MAX_MESSAGE_BYTES as i64, "no max_msg_size"),
            (self.allow_atomic, "allow_atomic on"),
            (self.deny_delete, "deny_delete on"),
            (!self.deny_purge, "deny_purge off"),
            (!self.allow_rollup_hdrs, "allow_rollup_hdrs off"),
            (!self.allow_msg_ttl, "allow_msg_ttl off"),
            (!self.no_ack, "no_ack off"),
        ];
        let unmet: Vec<&str> =
            requirements.into_iter().filter(|(met, _)| !met).map(|(_, requirement)| requirement).collect();
        if unmet.is_empty() {
            return Ok(());
        }
        Err(LogError::Unusable(format!(
            "the stream {STREAM} must have {}; orch does not change an existing stream, so edit it in NATS",
            unmet.join(", ")
        )))
    }
}
