//! Allocations, their health checks, and the requests that act on their tasks.

use std::collections::BTreeMap;

use orch_model::job::JobKind;
use orch_model::{AllocId, DeploymentId, EvalId, Index, Name, NodeId, Timestamp, Version};
use serde::{Deserialize, Serialize};

use crate::encoding::unused_fields;
use crate::eval::PlacementMetrics;
use crate::job::Job;
use crate::resources::{AllocatedResources, FlatResources};
use crate::task::TaskState;
use crate::wait::Wait;
use crate::{NullIfEmpty, OrEmpty};

/// An allocation, as a list shows it.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct Allocation {
    #[serde(rename = "ID")]
    pub id: AllocId,
    /// `JOB.GROUP[NUMBER]`.
    pub name: String,
    pub namespace: Name,
    #[serde(rename = "EvalID")]
    pub eval_id: EvalId,
    #[serde(rename = "NodeID")]
    pub node_id: NodeId,
    /// Empty once the node has been collected.
    #[serde(default)]
    pub node_name: Name,
    #[serde(rename = "JobID")]
    pub job_id: Name,
    /// Empty once the job has been collected.
    pub job_type: OrEmpty<JobKind>,
    pub job_version: Version,
    pub task_group: Name,
    pub desired_status: DesiredStatus,
    #[serde(default)]
    pub desired_description: String,
    #[serde(default)]
    pub desired_transition: DesiredTransition,
    pub client_status: ClientStatus,
    pub client_description: Name,
    pub task_states: NullIfEmpty<BTreeMap<Name, TaskState>>,
    #[serde(rename = "DeploymentID")]
    pub deployment_id: OrEmpty<DeploymentId>,
    pub deployment_status: Option<DeploymentHealth>,
    /// The alloc that replaces this one.
    pub next_allocation: OrEmpty<AllocId>,
    /// The eval that will replace this failed alloc after its reschedule delay.
    #[serde(rename = "FollowupEvalID")]
    pub followup_eval_id: OrEmpty<EvalId>,
    pub reschedule_tracker: Option<RescheduleTracker>,
    /// In a list, only with `resources=true`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allocated_resources: Option<AllocatedResources>,
    pub create_index: Index,
    pub modify_index: Index,
    /// Nanoseconds since 1970.
    pub create_time: i64,
    /// Nanoseconds since 1970.
    pub modify_time: i64,
    /// What the alloc is waiting for. Nomad has no such field.
    pub waiting: Vec<Wait>,
    // Keys that Nomad always sends, and for which orch has no value.
    #[serde(flatten, skip_deserializing)]
    pub unused: UnusedAllocFields,
    /// The alloc that this one replaces. Lists leave it out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub previous_allocation: Option<OrEmpty<AllocId>>,
}

unused_fields! {
    UnusedAllocFields { Null: ["PreemptedAllocations"], EmptyString: ["PreemptedByAllocation"] }
}

impl Allocation {
    pub fn has_ended(&self) -> bool {
        matches!(self.client_status, ClientStatus::Complete | ClientStatus::Failed | ClientStatus::Lost)
    }

    pub fn should_run(&self) -> bool {
        self.desired_status == DesiredStatus::Run
    }
}

/// An allocation with all of its fields. As in Nomad, the empty ones are left out.
#[derive(Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[cfg_attr(feature = "schema", schemars(transform = crate::encoding::schema::require_only_id))]
#[serde(rename_all = "PascalCase")]
pub struct WholeAllocation<J = Job> {
    #[serde(flatten)]
    pub allocation: Allocation,
    pub job: AllocJob<J>,
    pub resources: FlatResources,
    pub shared_resources: FlatResources,
    pub task_resources: BTreeMap<Name, FlatResources>,
    pub metrics: PlacementMetrics,
    /// The index at which the scheduler last placed, updated or stopped the alloc.
    pub alloc_modify_index: Index,
    // Keys that Nomad always sends, and for which orch has no value.
    pub network_status: UnusedNetworkStatus,
}

unused_fields! {
    UnusedNetworkStatus { Null: ["DNS"], EmptyString: ["Address", "AddressIPv6", "InterfaceName"] }
}

/// The version of the job that an alloc runs.
#[derive(Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(untagged)]
pub enum AllocJob<J> {
    Stored(J),
    Collected(CollectedJob),
}

/// A stand-in for a job version that has been collected, built from what the alloc records. Nomad's command line needs
/// these fields.
#[derive(Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct CollectedJob {
    #[serde(rename = "ID")]
    pub id: Name,
    pub name: Name,
    pub namespace: Name,
    #[serde(rename = "Type")]
    pub kind: OrEmpty<JobKind>,
    pub version: Version,
    pub task_groups: [CollectedGroup; 1],
}

#[derive(Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct CollectedGroup {
    pub name: Name,
    pub tasks: Vec<CollectedTask>,
}

#[derive(Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct CollectedTask {
    pub name: Name,
}

/// What the scheduler wants an alloc to do.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum DesiredStatus {
    Run,
    /// A stop was ordered, or the alloc is lost.
    Stop,
    /// The alloc was preempted.
    Evict,
}

/// What an alloc is doing on its node.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum ClientStatus {
    /// No task has a process.
    Pending,
    Running,
    /// Its node is down and may come back.
    Unknown,
    /// Its tasks finished or were stopped, and every process is gone.
    Complete,
    /// A task failed, and every process is gone.
    Failed,
    /// The scheduler gave up on it, without a final report from its node.
    Lost,
}

/// An alloc's part in its deployment.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct DeploymentHealth {
    /// Null until its health has been decided.
    pub healthy: Option<bool>,
    pub canary: bool,
    pub timestamp: Option<Timestamp>,
    pub modify_index: Index,
}

#[derive(Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct DesiredTransition {
    /// True if the alloc is being drained, or a user has asked to stop it.
    pub migrate: Option<bool>,
    pub no_shutdown_delay: Option<bool>,
    // Keys that Nomad always sends, and for which orch has no value.
    #[serde(flatten, skip_deserializing)]
    pub unused: UnusedTransitionFields,
}

unused_fields! {
    UnusedTransitionFields { Null: ["Reschedule", "ForceReschedule", "MigrateDisablePlacement"] }
}

/// The earlier failures that led to an alloc. Only an alloc that was placed by rescheduling has one.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct RescheduleTracker {
    pub events: Vec<RescheduleEvent>,
    /// Always `ok`.
    #[serde(skip_deserializing)]
    pub last_reschedule: &'static str,
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct RescheduleEvent {
    /// Nanoseconds since 1970.
    pub reschedule_time: i64,
    #[serde(rename = "PrevAllocID")]
    pub previous_alloc: AllocId,
    #[serde(rename = "PrevNodeID")]
    pub previous_node: NodeId,
    /// Nanoseconds.
    pub delay: i64,
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct AllocStopReply {
    #[serde(rename = "EvalID")]
    pub eval_id: OrEmpty<EvalId>,
    pub index: Index,
}

/// The latest result of a health check.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct CheckResult {
    #[serde(rename = "ID")]
    pub id: String,
    pub check: Name,
    pub service: Name,
    /// The alloc's name.
    pub group: String,
    /// Empty for a check of the group's own services.
    pub task: Name,
    /// `healthiness` or `readiness`.
    pub mode: Name,
    /// `pending`, `success`, `warning` or `failure`.
    pub status: Name,
    pub output: Name,
    /// When the check got this status, in seconds since 1970.
    pub timestamp: i64,
}

/// An alloc's checks by their IDs.
pub type CheckResults = NullIfEmpty<BTreeMap<String, CheckResult>>;

#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct RestartRequest {
    /// By default, every task that is running.
    #[serde(alias = "Task")]
    pub task_name: Option<Name>,
    /// Whether to also run the tasks that have already finished.
    #[serde(default)]
    pub all_tasks: bool,
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct SignalRequest {
    /// By default, every task that is running.
    #[serde(alias = "TaskName")]
    pub task: Option<Name>,
    /// A name such as `SIGHUP`. The default is `SIGKILL`.
    pub signal: Option<Name>,
}
