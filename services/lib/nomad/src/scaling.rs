//! What an autoscaler reads and writes: the counts of a job's groups, and their history.

use std::collections::BTreeMap;

use orch_model::{EvalId, Index, Name};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::NullIfEmpty;

#[derive(Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct ScaleStatus {
    #[serde(rename = "JobID")]
    pub job_id: Name,
    pub namespace: Name,
    pub job_create_index: Index,
    pub job_modify_index: Index,
    pub job_stopped: bool,
    pub task_groups: BTreeMap<Name, GroupScaleStatus>,
}

#[derive(Default, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct GroupScaleStatus {
    pub desired: u32,
    pub placed: u32,
    pub running: u64,
    pub healthy: u32,
    pub unhealthy: u32,
    /// Newest first.
    pub events: NullIfEmpty<Vec<ScalingEvent>>,
}

#[derive(Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct ScalingEvent {
    /// Nanoseconds since 1970.
    pub time: i64,
    pub create_index: Index,
    pub count: Option<u32>,
    pub previous_count: u32,
    pub message: String,
    pub error: bool,
    pub meta: Option<Value>,
    #[serde(rename = "EvalID")]
    pub eval_id: Option<EvalId>,
}

#[derive(Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct ScaleRequest {
    pub namespace: Option<String>,
    pub target: ScaleTarget,
    /// Without it, the request only records its `Message`, `Error` and `Meta`.
    pub count: Option<u32>,
    pub message: Option<String>,
    pub error: Option<bool>,
    pub meta: Option<Map<String, Value>>,
    /// Unless it is 0, the job must be at this index.
    pub job_modify_index: Option<Index>,
}

#[derive(Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct ScaleTarget {
    pub job: Option<String>,
    pub namespace: Option<String>,
    pub group: Name,
}
