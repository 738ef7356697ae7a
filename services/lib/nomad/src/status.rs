//! Summaries of the whole cluster, for operators and for the console. Nomad has no such resources.

use std::collections::BTreeMap;

use orch_model::id::OperationId;
use orch_model::{FormatLevel, Index, Name, NodeId};
use serde::{Deserialize, Serialize};

/// How many objects have each status or version.
pub type Counts = BTreeMap<Name, u64>;

/// The health of the control plane, and what is pending in the cluster.
// The api sets `P` to the report that each control process sends it, which has the fields of `Process` and more.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct ClusterStatus<P = Process> {
    /// The last record that the api service has applied.
    pub index: Index,
    /// Null if the log did not respond.
    pub log: Option<LogStatus>,
    /// Null if the archive did not respond.
    pub archive: Option<ArchiveStatus>,
    #[serde(default)]
    pub faults: Vec<Fault>,
    #[serde(flatten)]
    pub counts: ClusterCounts,
    pub processes: Vec<P>,
    /// How many of the nodes that are not down run each version.
    #[serde(default)]
    pub node_versions: Counts,
    /// Up to 20 nodes whose clocks differ from the scheduler's, each with how many seconds it is ahead.
    #[serde(default)]
    pub clock_skews: BTreeMap<Name, i64>,
    /// Up to 20 groups with allocs that are waiting to be placed.
    pub waiting: Vec<WaitingGroup>,
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct LogStatus {
    pub last_index: Index,
    pub records: u64,
    pub bytes: u64,
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct ArchiveStatus {
    /// Zero if the log was never compacted.
    pub compacted_through: Index,
    pub bytes: u64,
}

/// Something that is wrong with the cluster's storage.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct Fault {
    /// Such as `store_full`. docs/internals/log.md lists the kinds.
    pub kind: Name,
    pub severity: Severity,
    /// The cause, and what to do about it.
    pub message: String,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// Nothing is lost, but the next failure may cost data.
    Risk,
    /// Some data, or a copy of it, is missing.
    Damage,
    /// The service cannot do its work.
    Failure,
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct ClusterCounts {
    /// The format level that the cluster may write.
    #[serde(default)]
    pub format_level: FormatLevel,
    /// The scheduler that was elected last.
    pub leader: Option<Name>,
    pub nodes: Counts,
    pub jobs: Counts,
    /// The live allocs, and those that are waiting to be placed.
    pub allocs: Counts,
    pub open_evals: u64,
    /// The orphans in findings that are not resolved.
    pub orphans: u64,
}

/// A control process. docs/operate/history.md describes its other fields, which report a rebuild or a verification.
#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct Process {
    pub name: Name,
    pub services: Vec<Name>,
    pub version: Option<Name>,
    /// The newest format level that it reads.
    #[serde(default)]
    pub format_level: FormatLevel,
    /// The faults that keep the process from doing its work.
    #[serde(default)]
    pub failures: Vec<String>,
    pub projections: Vec<ProjectionLag>,
}

#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct ProjectionLag {
    pub name: Name,
    /// How many records the projection is behind the log, or null if that is not known.
    pub lag: Option<u64>,
}

/// The control processes that replied within a second.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct ProcessList<P = Process> {
    /// The rebuild or verification that the request started.
    #[serde(rename = "ID", skip_serializing_if = "Option::is_none")]
    pub id: Option<OperationId>,
    pub processes: Vec<P>,
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct WaitingGroup {
    pub count: u32,
    #[serde(rename = "JobID")]
    pub job_id: Name,
    pub namespace: Name,
    pub task_group: Name,
    /// Text for people, which completes "waiting for ...".
    pub what: String,
}

/// The cluster's counts, and the resources of the nodes that are not down.
#[derive(Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct Overview {
    #[serde(flatten)]
    pub counts: ClusterCounts,
    pub capacity: ResourceTotals,
    pub used: ResourceTotals,
}

/// How full a node is.
#[derive(Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct NodePacking {
    #[serde(rename = "ID")]
    pub id: NodeId,
    pub name: Name,
    /// `initializing`, `ready`, `ineligible`, `draining` or `down`.
    pub status: &'static str,
    pub datacenter: Name,
    pub node_pool: Name,
    /// How many live allocs it has.
    pub allocs: usize,
    pub capacity: ResourceTotals,
    pub used: ResourceTotals,
}

#[derive(Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct ResourceTotals {
    /// MHz.
    #[serde(rename = "CPU")]
    pub cpu_mhz: u64,
    #[serde(rename = "MemoryMB")]
    pub memory_mb: u64,
    #[serde(rename = "DiskMB")]
    pub disk_mb: u64,
}

impl From<orch_model::alloc::Resources> for ResourceTotals {
    fn from(resources: orch_model::alloc::Resources) -> Self {
        Self { cpu_mhz: resources.cpu_mhz, memory_mb: resources.memory_mb, disk_mb: resources.disk_mb }
    }
}
