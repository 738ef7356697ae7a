//! The replies to the requests that write or check a job.

use orch_model::{EvalId, Index, Name};
use serde::{Deserialize, Serialize};

use super::VersionTag;
use crate::encoding::unused_fields;
use crate::{NullIfEmpty, OrEmpty, QueryMeta};

#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct JobWriteReply {
    /// Empty if the write needs no eval, as for a periodic job.
    #[serde(rename = "EvalID")]
    pub eval_id: OrEmpty<EvalId>,
    pub eval_create_index: Index,
    pub job_modify_index: Index,
    pub warnings: String,
    #[serde(flatten, skip_deserializing)]
    pub meta: QueryMeta,
}

#[derive(Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct JobStopReply {
    #[serde(flatten)]
    pub write: JobWriteReply,
    // Keys that Nomad always sends, and for which orch has no value.
    #[serde(flatten)]
    pub unused: UnusedVolumeFields,
}

unused_fields! {
    UnusedVolumeFields { EmptyString: ["VolumeEvalID"], Zero: ["VolumeEvalIndex"] }
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct DispatchReply {
    #[serde(rename = "DispatchedJobID")]
    pub dispatched_job_id: Name,
    /// Empty if the idempotency token was used before, or if the child is periodic.
    #[serde(rename = "EvalID")]
    pub eval_id: OrEmpty<EvalId>,
    pub eval_create_index: Index,
    pub job_create_index: Index,
    pub index: Index,
}

#[derive(Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct ValidateReply {
    /// Always true.
    pub driver_config_validated: bool,
    pub validation_errors: NullIfEmpty<Vec<String>>,
    /// All of the errors in one text, or empty if the job is valid.
    pub error: String,
    pub warnings: String,
}

/// The tag that was set. Its fields are empty after a removal.
#[derive(Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct TagReply {
    #[serde(flatten)]
    pub tag: VersionTag,
    #[serde(flatten)]
    pub meta: QueryMeta,
}
