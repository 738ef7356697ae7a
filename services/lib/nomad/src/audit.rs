//! The audit trail, and the checkpoints that show that the history was not changed.

use std::net::IpAddr;

use orch_model::archive::Checkpoint;
use orch_model::id::AccessorId;
use orch_model::recovery::Hole;
use orch_model::{Index, Name, Timestamp};
use serde::{Deserialize, Serialize};

/// One page of the audit trail.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct AuditPage {
    /// The entries, newest first. A page can be short, or empty, and still have a next one.
    pub entries: Vec<AuditEntry>,
    /// The `next_token` of the page with the earlier entries, or null if there are none.
    pub next_token: Option<String>,
    /// Where the history starts. Earlier entries have expired.
    pub first_index: Index,
    /// The parts of this page's history that could not be read.
    pub holes: Vec<Hole>,
    /// Set on the first page if entries wait on this api service's disk.
    pub waiting: Option<WaitingEntries>,
}

/// The entries that the log has not taken yet.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct WaitingEntries {
    /// How many entries wait, whether or not they match the filters.
    pub count: usize,
    /// Why the log does not take them.
    pub reason: String,
    /// The newest of those that match the filters, up to 1,000, newest first.
    pub entries: Vec<AuditEntry>,
}

/// Something that a user or a node did, once or several times.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct AuditEntry {
    /// The index of the entry's record, or null if the entry waits on disk.
    pub index: Option<Index>,
    /// When it was first done.
    pub time: Timestamp,
    /// When it was last done.
    pub last_time: Timestamp,
    pub count: u64,
    /// Who did it, as `ROLE:NAME`.
    pub actor: String,
    /// The accessor of the request's token, or null if it had no token that the cluster knew.
    #[serde(rename = "AccessorID")]
    pub accessor_id: Option<AccessorId>,
    /// The client's address. It is null for a node, and for a write that orch 0.1 served.
    #[cfg_attr(feature = "schema", schemars(with = "Option<String>"))]
    pub address: Option<IpAddr>,
    /// The kind of act, such as `VariableRead`, or for a write the type of its event.
    pub kind: Name,
    /// A sentence for people. Its wording may change.
    pub summary: String,
    /// The arguments of a command, if the request asked for them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub arguments: Option<Vec<String>>,
    /// Why the arguments that were asked for cannot be opened.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub arguments_error: Option<String>,
}

/// The hash of the history up to an index.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct LogCheckpoint {
    pub checkpoint: Checkpoint,
    /// The last index that the checkpoint covers.
    pub index: Index,
    /// The first index whose record was read. Earlier records have expired, and only their hash is kept.
    pub first_index: Index,
    /// The accepted holes, which the hash leaves out.
    pub holes: Vec<Hole>,
}
