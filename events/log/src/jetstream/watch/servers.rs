//! What NATS servers report about themselves, and the faults that follow from that. This module does no I/O.

use serde::Deserialize;

use crate::fault::{Fault, FaultKind};
use crate::jetstream::accounts::MONITOR_ACCOUNT;
use crate::jetstream::settings::RaftGroup;

/// The oldest nats-server that orch accepts. 2.12.0 has atomic batches too, but it checks a batch's expected index
/// against the subject of its last message, and not of its first.
const OLDEST_VERSION: [u32; 3] = [2, 12, 1];

/// A store's size divided by this is reserved for compaction, and for writes that orch cannot hold back, such as nodes'
/// reports.
const RESERVE_DIVISOR: u64 = 16;
const LARGEST_RESERVE: u64 = 256 << 20;

/// The part of a server's `VARZ` that matters here.
#[derive(Debug, Clone, Default, Deserialize)]
pub struct Server {
    #[serde(rename = "server_id")]
    pub id: String,
    #[serde(rename = "server_name")]
    pub name: String,
    version: String,
    #[serde(default)]
    jetstream: JetStream,
}

#[derive(Debug, Clone, Default, Deserialize)]
struct JetStream {
    config: Option<Config>,
    #[serde(default)]
    stats: Stats,
    meta: Option<RaftGroup>,
}

#[derive(Debug, Clone, Copy, Deserialize)]
struct Config {
    #[serde(default)]
    sync_always: bool,
    max_storage: i64,
}

#[derive(Debug, Clone, Copy, Default, Deserialize)]
struct Stats {
    storage: u64,
}

impl Server {
    pub fn has_jetstream(&self) -> bool {
        self.jetstream.config.is_some()
    }

    /// The Raft group of all the cluster's JetStream servers, if this server is its leader.
    pub fn meta_group_if_leader(&self) -> Option<&RaftGroup> {
        self.jetstream.meta.as_ref().filter(|meta| meta.leader == self.name)
    }

    pub fn cluster_size(&self) -> Option<usize> {
        self.jetstream.meta.as_ref().map(|meta| meta.cluster_size)
    }

    /// The fault that makes this server unfit to acknowledge writes, if there is one.
    pub fn disqualifying_fault(&self) -> Option<Fault> {
        let name = self.name.escape_debug();
        if let Some(problem) = version_problem(&self.version) {
            return Some(Fault::new(FaultKind::WritesRefused, format!("NATS server {name} {problem}")));
        }
        let message = format!(
            "NATS server {name} acknowledges writes before they are on its disk, so a power cut would lose them. Add \
             `sync_interval: always` to the `jetstream` block of its configuration, and restart it"
        );
        self.jetstream.config.filter(|config| !config.sync_always).map(|_| Fault::new(FaultKind::NotSyncing, message))
    }

    pub fn store_usage(&self) -> Option<StoreUsage> {
        let limit = u64::try_from(self.jetstream.config?.max_storage).ok().filter(|&limit| limit > 0)?;
        Some(StoreUsage { server: self.name.clone(), limit, used: self.jetstream.stats.storage })
    }
}

/// How much of its `max_file_store` a server has used.
#[derive(Debug, Clone)]
pub struct StoreUsage {
    server: String,
    limit: u64,
    used: u64,
}

impl StoreUsage {
    pub fn free(&self) -> u64 {
        self.limit.saturating_sub(self.used)
    }

    /// The free bytes outside the reserve, which ordinary writes may use.
    pub fn spare(&self) -> u64 {
        self.free().saturating_sub((self.limit / RESERVE_DIVISOR).min(LARGEST_RESERVE))
    }

    pub fn full_fault(&self) -> Fault {
        let Self { server, limit, used } = self;
        let message = format!(
            "the log's storage is full: NATS server {server} holds {used} of the {limit} bytes that it may. Raise its \
             `max_file_store`, and restart it"
        );
        Fault::new(FaultKind::StoreFull, message)
    }
}

/// If the version is too old, returns the end of a sentence that starts with the server's name.
pub fn version_problem(version: &str) -> Option<String> {
    let mut numbers = version.split(['.', '-']).map(|number| number.parse().unwrap_or(0));
    let [major, minor, patch] = OLDEST_VERSION;
    ([(); 3].map(|()| numbers.next().unwrap_or(0)) < OLDEST_VERSION).then(|| {
        format!("is version {}, and orch needs nats-server {major}.{minor}.{patch} or later", version.escape_debug())
    })
}

/// How this process logs in to NATS, which decides what advice the operator gets for enabling the check.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Login {
    Anonymous,
    OrchCredential,
    Other,
}

/// The fault for servers whose settings are unknown. Its message gives the configuration lines to add.
pub fn unknown_settings_fault(servers: &[String], problems: &[String], login: Login) -> Fault {
    let what = match servers {
        [] => "NATS".to_owned(),
        servers => format!("NATS server {}", servers.join(", ").escape_debug()),
    };
    let problems: String = problems.iter().map(|problem| format!(" ({problem})")).collect();
    let system_account = match login {
        Login::Anonymous => format!("add the line `{MONITOR_ACCOUNT}`, or "),
        Login::OrchCredential => "include the accounts.conf that `orchd secrets` now writes, or ".to_owned(),
        Login::Other => String::new(),
    };
    let message = format!(
        "orch cannot check that {what} syncs every write{problems}. Without that, a power cut loses acknowledged \
         writes. In each server's configuration, put `sync_interval: always` in the `jetstream` block. Then \
         {system_account}add `http: 8222` and give orch every server's address with --nats-monitor http://HOST:8222. \
         To vouch for the setting instead, pass --trust-nats-sync"
    );
    Fault::new(FaultKind::SyncUnchecked, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_compared_by_number() {
        for version in ["2.12.1", "2.12.10", "2.14.0-RC.1", "2.100.0", "3.0.0"] {
            assert_eq!(version_problem(version), None, "{version}");
        }
        for version in ["2.12.0", "2.12.0-RC.5", "2.9.25", "", "new"] {
            assert!(version_problem(version).is_some(), "{version}");
        }
    }
}
