//! Deployments, and the requests that promote, pause and fail them.

use std::collections::{BTreeMap, BTreeSet};

use orch_model::{AllocId, DeploymentId, EvalId, Index, Name, Timestamp, Version};
use serde::{Deserialize, Serialize};

use crate::wait::GroupWait;
use crate::{NullIfEmpty, OrEmpty};

/// The rollout of one version of a job.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct Deployment {
    #[serde(rename = "ID")]
    pub id: DeploymentId,
    pub namespace: Name,
    #[serde(rename = "JobID")]
    pub job_id: Name,
    pub job_version: Version,
    pub job_create_index: Index,
    pub job_modify_index: Index,
    pub job_spec_modify_index: Index,
    /// Always false.
    #[serde(skip_deserializing)]
    pub is_multiregion: bool,
    #[serde(default)]
    pub eval_priority: u8,
    pub task_groups: BTreeMap<Name, DeploymentGroup>,
    pub status: DeploymentStatus,
    pub status_description: String,
    pub create_index: Index,
    pub modify_index: Index,
    /// Nanoseconds since 1970.
    pub create_time: i64,
    /// Nanoseconds since 1970.
    pub modify_time: i64,
    /// The version that the job goes back to because this deployment failed. Nomad has no such field.
    pub reverts_to: Option<Version>,
    /// What the deployment is waiting for. Nomad has no such field.
    pub waiting: Vec<GroupWait>,
}

impl Deployment {
    pub fn is_active(&self) -> bool {
        matches!(self.status, DeploymentStatus::Running | DeploymentStatus::Paused)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum DeploymentStatus {
    Running,
    Paused,
    Successful,
    Failed,
    Cancelled,
}

/// The progress of one task group in a deployment.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct DeploymentGroup {
    pub auto_promote: bool,
    pub auto_revert: bool,
    pub promoted: bool,
    pub desired_canaries: u32,
    pub desired_total: u32,
    pub placed_canaries: NullIfEmpty<Vec<AllocId>>,
    pub placed_allocs: u32,
    pub healthy_allocs: u32,
    pub unhealthy_allocs: u32,
    /// Nanoseconds.
    pub progress_deadline: i64,
    pub require_progress_by: Option<Timestamp>,
}

impl DeploymentGroup {
    pub fn awaits_promotion(&self) -> bool {
        self.desired_canaries > 0 && !self.promoted
    }
}

/// A request to promote canaries. It must have either `All` or `Groups`.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct PromoteRequest {
    #[serde(rename = "DeploymentID")]
    pub deployment_id: Option<String>,
    pub all: Option<bool>,
    pub groups: Option<BTreeSet<Name>>,
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct PauseRequest {
    #[serde(rename = "DeploymentID")]
    pub deployment_id: Option<String>,
    /// False resumes the deployment.
    pub pause: bool,
}

/// A request to set the health of 1 to 500 allocs. An unhealthy one fails the deployment.
#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct AllocHealthRequest {
    #[serde(rename = "DeploymentID")]
    pub deployment_id: Option<String>,
    #[serde(rename = "HealthyAllocationIDs")]
    pub healthy: Option<BTreeSet<AllocId>>,
    #[serde(rename = "UnhealthyAllocationIDs")]
    pub unhealthy: Option<BTreeSet<AllocId>>,
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct DeploymentUpdateReply {
    #[serde(rename = "EvalID")]
    pub eval_id: OrEmpty<EvalId>,
    pub eval_create_index: Index,
    pub deployment_modify_index: Index,
    /// Always null, because the scheduler decides on a revert after this reply.
    #[serde(skip_deserializing)]
    pub reverted_job_version: (),
    pub index: Index,
}
