//! The requests and replies of `orchctl rebalance`. Nomad has no such routes.

use orch_model::rebalance::{Consent, RebalanceOutcome};
use orch_model::{AllocId, Index, JobKey, Name, NodeId, Timestamp, Version};
use serde::{Deserialize, Serialize};

/// The kinds of alloc that are moved only if the request says so.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase", default)]
pub struct RebalanceConsent {
    /// Batch work, which starts again and uses up a reschedule attempt.
    pub batch: bool,
    /// Allocs whose `ephemeral_disk` has `migrate`. Their files are copied.
    pub move_disks: bool,
    /// Allocs with a sticky disk that does not migrate, or with a writable host volume. Their files stay behind.
    pub leave_data: bool,
}

impl From<RebalanceConsent> for Consent {
    fn from(RebalanceConsent { batch, move_disks, leave_data }: RebalanceConsent) -> Self {
        Self { batch, move_disks, leave_data }
    }
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase", deny_unknown_fields)]
pub struct RebalancePlanRequest {
    /// The jobs to plan for, as `NAMESPACE/ID`. The default is every job of the namespace that the query names.
    pub jobs: Option<Vec<JobKey>>,
    pub allow: Option<RebalanceConsent>,
}

/// The moves that would make spreads and affinities hold better.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct RebalancePlanReply {
    pub jobs: Vec<JobMoves>,
    /// The groups that could be placed better, and are left as they are.
    pub skipped: Vec<SkippedGroup>,
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct JobMoves {
    pub namespace: Name,
    #[serde(rename = "JobID")]
    pub job_id: Name,
    pub job_version: Version,
    pub moves: Vec<PlannedMove>,
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct PlannedMove {
    #[serde(flatten)]
    pub step: AllocMove,
    /// As in `web.app[2]`.
    pub name: String,
    /// The name of the alloc's node.
    pub from: Name,
    /// The name of the node that it moves to.
    pub to: Name,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct AllocMove {
    #[serde(rename = "AllocID")]
    pub alloc_id: AllocId,
    /// The node that the alloc moves to.
    #[serde(rename = "NodeID")]
    pub node_id: NodeId,
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct SkippedGroup {
    pub namespace: Name,
    #[serde(rename = "JobID")]
    pub job_id: Name,
    pub task_group: Name,
    /// Why the group is left as it is, for people.
    pub reason: String,
}

/// One job's part of a plan, to be carried out.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase", deny_unknown_fields)]
pub struct RebalanceRequest {
    /// The version that the moves were planned for.
    pub job_version: Version,
    pub moves: Vec<AllocMove>,
    pub allow: Option<RebalanceConsent>,
    /// Nanoseconds after which the moves that have not begun are given up. The default is an hour.
    pub deadline: Option<u64>,
}

/// A job's last rebalance.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct RebalanceStatus {
    /// The index of its request.
    pub create_index: Index,
    /// How many moves were asked for.
    pub moves: u32,
    /// How many allocs are on the nodes that were chosen for them.
    pub moved: u32,
    pub deadline: Timestamp,
    /// Null while it is under way.
    pub outcome: Option<RebalanceOutcome>,
}
