//! The result of a dry run of a job.

use std::collections::BTreeMap;

use orch_model::{Index, Name, Timestamp};
use serde::{Deserialize, Serialize};

use crate::NullIfEmpty;
use crate::diff::JobDiff;
use crate::encoding::unused_fields;
use crate::eval::PlacementMetrics;
use crate::wait::GroupWait;

/// What registering a job would change.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct PlanReply {
    /// The index of the job's current version. Send it with `EnforceIndex` to register the job only if it has not
    /// changed since this plan.
    pub job_modify_index: Index,
    /// The same as `JobModifyIndex`.
    pub index: Index,
    /// Only if the request set `Diff`.
    pub diff: Option<JobDiff>,
    pub annotations: PlanAnnotations,
    /// The task groups for which no node was found.
    #[serde(rename = "FailedTGAllocs")]
    pub failed_groups: NullIfEmpty<BTreeMap<Name, PlacementMetrics>>,
    pub next_periodic_launch: Option<Timestamp>,
    /// Always null.
    #[serde(skip_deserializing)]
    pub created_evals: (),
    pub warnings: String,
    /// What the allocs that could not be placed yet would wait for. Nomad has no such field.
    pub waiting: Vec<GroupWait>,
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct PlanAnnotations {
    #[serde(rename = "DesiredTGUpdates")]
    pub groups: BTreeMap<Name, GroupUpdates>,
    /// Always null.
    #[serde(skip_deserializing)]
    pub preempted_allocs: (),
}

/// How many of a task group's allocs would get each kind of change.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct GroupUpdates {
    pub place: u32,
    pub canary: u32,
    pub in_place_update: u32,
    pub destructive_update: u32,
    pub migrate: u32,
    pub stop: u32,
    /// How many allocs of other jobs would be stopped to free capacity.
    pub preemptions: u32,
    pub ignore: u32,
    // Keys that Nomad always sends, and for which orch has no value.
    #[serde(flatten, skip_deserializing)]
    pub unused: UnusedUpdateFields,
}

unused_fields! {
    UnusedUpdateFields { Zero: ["Disconnect", "Reconnect", "RescheduleLater", "RescheduleNow"] }
}
