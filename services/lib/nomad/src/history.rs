//! The log as a whole: how much of it is kept, its recovery, and the explanations that are read from it.

use orch_model::recovery::Hole;
use orch_model::{AllocId, Epoch, Index, Name, NodeId, Timestamp};
use serde::{Deserialize, Serialize};

use crate::diff::{DiffKind, FieldDiff, JobDiff};

/// How much history is kept, and where.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct HistoryExtent {
    pub archive: ArchiveExtent,
    pub epoch: Epoch,
    pub first_index: Index,
    pub first_time: Option<Timestamp>,
    pub hot: HotLogExtent,
    pub last_compaction: Option<Compaction>,
    pub last_index: Index,
    pub last_time: Option<Timestamp>,
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct ArchiveExtent {
    pub bases: usize,
    pub bytes: u64,
    pub segments: usize,
}

/// The records that have not been moved to the archive.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct HotLogExtent {
    pub bytes: u64,
    pub first_index: Index,
    pub records: u64,
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct Compaction {
    /// The index of the last record that the compaction moved to the archive.
    pub cut: Index,
    /// The index of the record that committed the compaction.
    pub index: Index,
    pub time: Option<Timestamp>,
}

/// What a recovery of the log found and did.
#[derive(Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct RecoveryReport {
    /// Whether anything was wrong.
    pub needed: bool,
    /// The log's new epoch, or null if it keeps the one that it had.
    pub epoch: Option<Epoch>,
    /// The index that the log had reached before it lost its end.
    pub rewound_from: Option<Index>,
    pub holes: Vec<Hole>,
    /// The changes that are known to be lost.
    pub missing: Vec<String>,
    /// The changes that were lost, and that the recovery has written again.
    pub repeated: Vec<String>,
}

/// What happened to an object, and what it is still waiting for.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct Explanation {
    /// `job`, `alloc`, `eval`, `deployment`, `node`, `variable` or `token`.
    pub kind: Name,
    #[serde(rename = "ID")]
    pub id: String,
    pub namespace: Option<Name>,
    #[serde(rename = "JobID")]
    pub job_id: Option<Name>,
    /// A word that completes "it is ...".
    pub status: Name,
    /// A sentence on how things stand, and why.
    #[serde(default)]
    pub summary: String,
    /// Where the history starts. Of earlier events, only those that live state still depended on are known.
    pub first_index: Index,
    /// The parts of the history that could not be read.
    #[serde(default)]
    pub holes: Vec<Hole>,
    pub lines: Vec<ExplanationLine>,
    /// How many lines were left out.
    pub omitted: u64,
    /// For a periodic or parameterized job, its latest launches.
    #[serde(default)]
    pub launches: Vec<Launch>,
    pub waiting: Vec<ExplanationWait>,
}

/// A child of a periodic or parameterized job, which may have been collected since.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct Launch {
    /// The child's ID.
    #[serde(rename = "ID")]
    pub id: Name,
    pub index: Index,
    pub launched: Timestamp,
    /// Who launched it, as `ROLE:NAME`.
    pub actor: String,
    pub status: LaunchStatus,
    pub ended: Option<Timestamp>,
    /// Why it failed or was stopped, for people to read.
    pub cause: String,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum LaunchStatus {
    Pending,
    Running,
    Complete,
    Failed,
    Stopped,
}

/// One event in an explanation.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct ExplanationLine {
    pub index: Index,
    pub time: Timestamp,
    /// Who wrote the event, as `ROLE:NAME`.
    pub actor: String,
    #[serde(rename = "Type")]
    pub kind: Name,
    pub text: String,
    pub details: Vec<String>,
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct ExplanationWait {
    /// What is waiting, such as an alloc or a part of a group.
    pub who: String,
    /// Text for people, which completes "waiting for ...".
    pub what: String,
    pub until: Option<Timestamp>,
}

/// Where an alloc's logs and files are, for as long as its node keeps them.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct Whereabouts {
    #[serde(rename = "ID")]
    pub id: AllocId,
    pub namespace: Name,
    #[serde(rename = "NodeID")]
    pub node_id: NodeId,
    /// The tasks that the node has reported on.
    pub tasks: Vec<Name>,
}

/// What changed between two moments.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct ClusterDiff {
    pub from_index: Index,
    pub from_time: Option<Timestamp>,
    pub to_index: Index,
    pub to_time: Option<Timestamp>,
    pub changes: Vec<Change>,
    /// How many changes were left out.
    pub omitted: usize,
    /// Whether the caller's policies may have hidden some changes.
    pub is_restricted: bool,
    /// The parts of the history that could not be read. `By` lacks those who wrote there.
    pub holes: Vec<Hole>,
}

/// How one object differs between two moments.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct Change {
    /// `job`, `node`, `variable`, `policy`, `token`, `namespace`, `node pool` or `settings`.
    pub kind: Name,
    pub namespace: Option<Name>,
    pub name: String,
    #[serde(rename = "Type")]
    pub change: DiffKind,
    /// Those who changed it, as `ROLE:NAME`, in the order of their first changes.
    pub by: Vec<String>,
    /// The fields that differ. Those of a variable never include its items.
    pub fields: Vec<FieldDiff>,
    /// For a job that exists at both moments, how its definition differs.
    pub job: Option<JobDiff>,
}
