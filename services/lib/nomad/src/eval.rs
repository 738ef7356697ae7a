//! Evaluations, and why their plans could not place some allocs.

use std::collections::BTreeMap;

use orch_model::job::JobKind;
use orch_model::{DeploymentId, EvalId, Index, Name, Timestamp};
use serde::{Deserialize, Serialize};

use crate::encoding::unused_fields;
use crate::wait::GroupWait;
use crate::{NullIfEmpty, OrEmpty};

/// A request for the scheduler to reconcile a job. As in Nomad, its empty fields are left out.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[cfg_attr(feature = "schema", schemars(transform = crate::encoding::schema::require_only_id))]
#[serde(rename_all = "PascalCase")]
pub struct Evaluation {
    #[serde(rename = "ID")]
    pub id: EvalId,
    pub namespace: Name,
    #[serde(rename = "JobID")]
    pub job_id: Name,
    #[serde(default)]
    pub job_modify_index: Index,
    #[serde(default)]
    pub priority: u8,
    #[serde(rename = "Type")]
    pub kind: OrEmpty<JobKind>,
    /// Nomad's name for the cause, such as `job-register` or `node-drain`.
    pub triggered_by: Name,
    pub status: EvalStatus,
    #[serde(default)]
    pub status_description: String,
    #[serde(rename = "DeploymentID")]
    pub deployment_id: OrEmpty<DeploymentId>,
    /// Always empty.
    #[serde(rename = "NodeID", skip_deserializing)]
    pub node_id: &'static str,
    pub previous_eval: OrEmpty<EvalId>,
    /// The eval for the work that this eval's plan left undone, if that work only needs time to pass.
    pub next_eval: OrEmpty<EvalId>,
    /// The eval for the work that this eval's plan left undone, if that work is blocked.
    pub blocked_eval: OrEmpty<EvalId>,
    pub wait_until: Option<Timestamp>,
    /// The task groups for which no node was found.
    #[serde(rename = "FailedTGAllocs")]
    pub failed_groups: NullIfEmpty<BTreeMap<Name, PlacementMetrics>>,
    #[serde(default)]
    pub queued_allocations: BTreeMap<Name, u64>,
    /// With `related=true`, the evals before and after this one. They keep their empty fields.
    #[serde(default)]
    pub related_evals: Vec<Evaluation>,
    pub create_index: Index,
    pub modify_index: Index,
    /// Nanoseconds since 1970.
    pub create_time: i64,
    /// Nanoseconds since 1970.
    pub modify_time: i64,
    /// What the eval, or the work that its plan left undone, is waiting for. Nomad has no such field.
    pub waiting: Vec<GroupWait>,
}

impl Evaluation {
    pub fn is_open(&self) -> bool {
        matches!(self.status, EvalStatus::Pending | EvalStatus::Blocked)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, strum::IntoStaticStr, Serialize, Deserialize, strum::Display)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum EvalStatus {
    /// It is waiting for a scheduler, or for time to pass.
    Pending,
    /// It is waiting for capacity, or for a job that it depends on and that is missing, stopped or failed.
    Blocked,
    /// A plan was committed for it.
    Complete,
    /// Nomad has this status, but orch never uses it.
    Failed,
    /// Nomad has this status, but orch never uses it.
    Canceled,
}

/// What the scheduler found when it looked for a node.
#[derive(Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct PlacementMetrics {
    pub nodes_evaluated: u32,
    pub nodes_in_pool: u32,
    pub nodes_filtered: u32,
    pub nodes_exhausted: u32,
    /// How many nodes each constraint ruled out.
    pub constraint_filtered: NullIfEmpty<BTreeMap<String, u32>>,
    /// How many nodes had too little of each resource.
    pub dimension_exhausted: NullIfEmpty<BTreeMap<String, u32>>,
    /// How many more allocs failed in the same way.
    pub coalesced_failures: u32,
    #[serde(default)]
    pub node_pool: Name,
    // Keys that Nomad always sends, and for which orch has no value.
    #[serde(flatten, skip_deserializing)]
    pub unused: UnusedMetricsFields,
}

unused_fields! {
    UnusedMetricsFields {
        Null: [
            "ClassExhausted", "ClassFiltered", "NodesAvailable", "QuotaExhausted", "ResourcesExhausted",
            "ScoreMetaData", "Scores",
        ],
        Zero: ["AllocationTime"],
    }
}
