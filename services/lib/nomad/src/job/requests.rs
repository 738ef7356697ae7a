//! The bodies of the requests that write or check a job.
//!
//! A body may repeat the job's ID from the path. Its `Namespace` is used if the query names none.

use orch_model::job::{Labels, Payload};
use orch_model::{Index, Version};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// A job to register, plan or validate.
#[derive(Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct JobRequest {
    /// The job in Nomad's JSON job format, which docs/jobs/job-files.md describes.
    pub job: Option<Map<String, Value>>,
    pub namespace: Option<String>,
    pub region: Option<String>,
    /// Whether to register the job only if it is at `JobModifyIndex`, where 0 means that it must not exist.
    pub enforce_index: Option<bool>,
    pub job_modify_index: Option<Index>,
    /// Whether the job's groups keep their current counts.
    pub preserve_counts: Option<bool>,
    /// Whether the job's tasks keep their current CPU and memory.
    pub preserve_resources: Option<bool>,
    /// Not supported. It must be 0.
    pub eval_priority: Option<i64>,
    #[serde(rename = "Submission")]
    pub source: Option<JobSource>,
    /// Whether a plan includes the differences from the current version.
    pub diff: Option<bool>,
}

/// The file that a job came from, with the values of its variables.
// The log stores this type's JSON, encrypted, so its fields must not change.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct JobSource {
    pub source: Option<String>,
    /// `hcl2` or `json`.
    pub format: Option<String>,
    /// The variables that were set by `-var`.
    pub variable_flags: Option<Labels>,
    /// The text of the variable files.
    pub variables: Option<String>,
}

#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct ParseRequest {
    /// The text of a job file.
    #[serde(rename = "JobHCL")]
    pub text: String,
    /// The text of a variable file.
    pub variables: Option<String>,
    /// Whether to fill in the defaults, which needs a job that orch can run.
    pub canonicalize: Option<bool>,
}

#[derive(Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct EvaluateRequest {
    #[serde(rename = "JobID")]
    pub job_id: Option<String>,
    pub namespace: Option<String>,
    pub eval_options: Option<EvalOptions>,
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct EvalOptions {
    /// Whether to replace failed allocs now, whatever their reschedule policy says.
    pub force_reschedule: Option<bool>,
}

#[derive(Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct DispatchRequest {
    #[serde(rename = "JobID")]
    pub job_id: Option<String>,
    pub namespace: Option<String>,
    /// Base64.
    #[cfg_attr(feature = "schema", schemars(with = "Option<String>"))]
    pub payload: Option<Payload>,
    pub meta: Option<Labels>,
    /// Text to put into the child's ID.
    pub id_prefix_template: Option<String>,
    /// A request that repeats a token launches nothing, and gets the ID of the first request's child.
    pub idempotency_token: Option<String>,
    /// From 1 to 100, or 0 for the parent's priority.
    pub priority: Option<i64>,
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct RevertRequest {
    #[serde(rename = "JobID")]
    pub job_id: Option<String>,
    pub namespace: Option<String>,
    pub job_version: Version,
    /// If it is set, the job must be at this version.
    pub enforce_prior_version: Option<Version>,
}

#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct StabilityRequest {
    #[serde(rename = "JobID")]
    pub job_id: Option<String>,
    pub namespace: Option<String>,
    pub job_version: Version,
    pub stable: bool,
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct TagRequest {
    pub namespace: Option<String>,
    /// By default, the latest.
    pub version: Option<Version>,
    pub description: Option<String>,
}
