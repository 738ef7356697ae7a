//! The fields of the API's replies that orchctl shows or acts on. Any of them may be missing or null.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use chrono::{DateTime, Utc};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub fn read<T: DeserializeOwned + Default>(mut reply: Value) -> Result<T> {
    drop_nulls(&mut reply);
    let read = serde_json::from_value::<Option<T>>(reply);
    Ok(read.context("cannot read the server's reply; check that orchctl is as new as the server")?.unwrap_or_default())
}

/// Go writes an empty list or map as null, and serde gives a default only to a field that is missing.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

macro_rules! shapes {
    ($($shape:item)*) => {$(
        #[derive(Debug, Clone, Default, Deserialize)]
        #[serde(default, rename_all = "PascalCase")]
        $shape
    )*};
}

shapes! {
    /// The reply to a write that asks the scheduler for something.
    pub struct Accepted {
        #[serde(rename = "EvalID")]
        pub eval: String,
        pub warnings: String,
        #[serde(rename = "DispatchedJobID")]
        pub child: String,
    }

    pub struct Job {
        #[serde(rename = "ID")]
        pub id: String,
        pub name: String,
        pub namespace: String,
        #[serde(rename = "Type")]
        pub kind: String,
        pub priority: u32,
        pub datacenters: Vec<String>,
        pub node_pool: String,
        pub status: String,
        pub stop: bool,
        pub stable: bool,
        pub version: u64,
        pub version_tag: Tag,
        pub submit_time: i64,
        pub task_groups: Vec<Group>,
        #[serde(rename = "ParentID")]
        pub parent: String,
        /// This and the next are blocks, or in a list only whether the job has one.
        pub periodic: Value,
        pub parameterized_job: Value,
        pub dispatched: bool,
        /// Only in a list.
        pub job_summary: Summary,
    }

    /// A namespace or a node pool.
    pub struct Scope {
        pub name: String,
        pub description: String,
        pub meta: BTreeMap<String, String>,
    }

    pub struct Tag {
        pub name: String,
        pub description: String,
    }

    pub struct Versions {
        pub versions: Vec<Job>,
        pub diffs: Vec<Diff>,
    }

    /// A job, a group, a task, or a block in one.
    pub struct Diff {
        #[serde(rename = "Type")]
        pub change: String,
        pub name: String,
        pub fields: Vec<FieldDiff>,
        pub objects: Vec<Diff>,
        pub task_groups: Vec<Diff>,
        pub tasks: Vec<Diff>,
        pub updates: BTreeMap<String, u64>,
        pub annotations: Vec<String>,
    }

    pub struct FieldDiff {
        #[serde(rename = "Type")]
        pub change: String,
        pub name: String,
        pub old: String,
        pub new: String,
        pub annotations: Vec<String>,
    }

    pub struct Planned {
        pub job_modify_index: u64,
        pub diff: Diff,
        pub annotations: Annotations,
        #[serde(rename = "FailedTGAllocs")]
        pub unplaced: BTreeMap<String, Shortfall>,
        pub waiting: Vec<Waiting>,
    }

    pub struct Annotations {
        #[serde(rename = "DesiredTGUpdates")]
        pub groups: BTreeMap<String, Updates>,
    }

    pub struct Updates {
        pub place: u64,
        pub canary: u64,
        pub destructive_update: u64,
        pub migrate: u64,
        pub stop: u64,
        pub preemptions: u64,
    }

    pub struct Deployment {
        #[serde(rename = "ID")]
        pub id: String,
        #[serde(rename = "JobID")]
        pub job: String,
        pub namespace: String,
        pub job_version: u64,
        pub status: String,
        pub status_description: String,
        pub task_groups: BTreeMap<String, Progress>,
        pub reverts_to: Option<u64>,
        pub waiting: Vec<Waiting>,
        pub create_index: u64,
        pub modify_index: u64,
        pub create_time: i64,
    }

    /// One group of a deployment.
    pub struct Progress {
        pub promoted: bool,
        pub desired_canaries: u64,
        pub desired_total: u64,
        pub placed_allocs: u64,
        pub healthy_allocs: u64,
        pub unhealthy_allocs: u64,
        pub require_progress_by: Option<DateTime<Utc>>,
    }

    pub struct Group {
        pub name: String,
        pub count: u32,
    }

    pub struct Summary {
        #[serde(rename = "Summary")]
        pub groups: BTreeMap<String, Counts>,
        pub children: Children,
        pub waiting: Vec<Waiting>,
    }

    pub struct Children {
        pub pending: u64,
        pub running: u64,
        pub dead: u64,
    }

    pub struct Counts {
        pub queued: u64,
        pub starting: u64,
        pub running: u64,
        pub failed: u64,
        pub complete: u64,
        pub lost: u64,
        pub unknown: u64,
    }

    pub struct Waiting {
        pub what: String,
        pub until: Option<DateTime<Utc>>,
        pub task_group: String,
        pub count: u64,
    }

    pub struct Eval {
        #[serde(rename = "ID")]
        pub id: String,
        #[serde(rename = "JobID")]
        pub job: String,
        pub namespace: String,
        #[serde(rename = "DeploymentID")]
        pub deployment: String,
        pub triggered_by: String,
        pub status: String,
        pub status_description: String,
        pub previous_eval: String,
        pub next_eval: String,
        pub blocked_eval: String,
        #[serde(rename = "FailedTGAllocs")]
        pub unplaced: BTreeMap<String, Shortfall>,
        pub waiting: Vec<Waiting>,
        pub create_index: u64,
        pub modify_index: u64,
        pub create_time: i64,
    }

    /// Why a group's allocs found no node.
    pub struct Shortfall {
        pub nodes_evaluated: u64,
        pub constraint_filtered: BTreeMap<String, u64>,
        pub dimension_exhausted: BTreeMap<String, u64>,
        pub coalesced_failures: u64,
    }

    pub struct Alloc {
        #[serde(rename = "ID")]
        pub id: String,
        pub name: String,
        pub namespace: String,
        #[serde(rename = "EvalID")]
        pub eval: String,
        #[serde(rename = "JobID")]
        pub job_id: String,
        /// Only in a list.
        pub job_version: u64,
        /// Not in a list.
        pub job: Option<Box<Job>>,
        pub task_group: String,
        #[serde(rename = "NodeID")]
        pub node: String,
        pub node_name: String,
        pub desired_status: String,
        pub desired_description: String,
        pub client_status: String,
        pub client_description: String,
        pub previous_allocation: String,
        pub next_allocation: String,
        pub task_states: BTreeMap<String, TaskState>,
        pub allocated_resources: Allocated,
        pub waiting: Vec<Waiting>,
        pub create_index: u64,
        pub modify_index: u64,
        pub create_time: i64,
        pub modify_time: i64,
    }

    pub struct TaskState {
        pub state: String,
        pub failed: bool,
        pub restarts: u64,
        pub events: Vec<TaskEvent>,
    }

    pub struct TaskEvent {
        #[serde(rename = "Type")]
        pub kind: String,
        pub time: i64,
        pub display_message: String,
    }

    pub struct Allocated {
        pub tasks: BTreeMap<String, Resources>,
        pub shared: Shared,
    }

    pub struct Shared {
        #[serde(rename = "DiskMB")]
        pub disk_mb: u64,
        pub ports: Vec<Port>,
    }

    pub struct Port {
        pub label: String,
        pub value: u16,
        #[serde(rename = "HostIP")]
        pub host_ip: String,
    }

    pub struct Resources {
        pub cpu: Cpu,
        pub memory: Memory,
        pub disk: Disk,
    }

    pub struct Cpu {
        #[serde(rename = "CpuShares")]
        pub mhz: u64,
    }

    pub struct Memory {
        #[serde(rename = "MemoryMB")]
        pub mb: u64,
    }

    pub struct Disk {
        #[serde(rename = "DiskMB")]
        pub mb: u64,
    }

    pub struct Node {
        #[serde(rename = "ID")]
        pub id: String,
        pub name: String,
        pub datacenter: String,
        pub node_class: String,
        pub node_pool: String,
        pub status: String,
        pub status_description: String,
        pub scheduling_eligibility: String,
        pub drain: bool,
        pub last_drain: LastDrain,
        pub waiting: Vec<Waiting>,
        pub drivers: BTreeMap<String, Driver>,
        pub attributes: BTreeMap<String, String>,
        pub meta: BTreeMap<String, String>,
        pub node_resources: Resources,
    }

    pub struct LastDrain {
        pub status: String,
        pub meta: BTreeMap<String, String>,
    }

    pub struct Driver {
        pub healthy: bool,
    }

    /// One episode of orphans on a node.
    pub struct Finding {
        #[serde(rename = "ID")]
        pub id: String,
        #[serde(rename = "NodeID")]
        pub node: String,
        pub node_name: String,
        pub orphans: Vec<Orphan>,
        pub detected_at: DateTime<Utc>,
        pub resolved_at: Option<DateTime<Utc>>,
        pub resolution: String,
        pub create_index: u64,
    }

    pub struct Orphan {
        pub kind: String,
        #[serde(rename = "AllocID")]
        pub alloc: String,
        #[serde(rename = "JobID")]
        pub job: String,
        pub since: DateTime<Utc>,
        pub evidence: String,
    }
}

impl Job {
    /// Whether it only launches other jobs.
    pub fn is_parent(&self) -> bool {
        self.is_periodic() || self.is_parameterized()
    }

    pub fn is_periodic(&self) -> bool {
        self.periodic.is_object() || self.periodic == true
    }

    pub fn is_parameterized(&self) -> bool {
        !self.dispatched && (self.parameterized_job.is_object() || self.parameterized_job == true)
    }

    pub fn runs_on_every_node(&self) -> bool {
        matches!(self.kind.as_str(), "system" | "sysbatch")
    }

    pub fn runs_to_completion(&self) -> bool {
        matches!(self.kind.as_str(), "batch" | "sysbatch")
    }
}

impl Deployment {
    pub fn is_active(&self) -> bool {
        matches!(self.status.as_str(), "running" | "paused")
    }
}

impl Progress {
    pub fn awaits_promotion(&self) -> bool {
        self.desired_canaries > 0 && !self.promoted
    }
}

impl Eval {
    pub fn is_open(&self) -> bool {
        matches!(self.status.as_str(), "pending" | "blocked")
    }
}

impl Alloc {
    pub fn has_ended(&self) -> bool {
        matches!(self.client_status.as_str(), "complete" | "failed" | "lost")
    }

    pub fn is_wanted(&self) -> bool {
        self.desired_status == "run"
    }

    pub fn version(&self) -> u64 {
        self.job.as_ref().map_or(self.job_version, |job| job.version)
    }
}

impl TaskState {
    /// Whether it has failed for good, or has failed and waits to be started again.
    pub fn is_in_trouble(&self) -> bool {
        self.failed || (self.state == "pending" && self.events.last().is_some_and(|event| event.kind == "Restarting"))
    }
}

/// A fault of any kind, also of one that only a newer service knows.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Fault {
    pub severity: orch_log::fault::Severity,
    pub message: String,
}
