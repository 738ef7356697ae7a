//! Jobs, their versions and their summaries.
//!
//! A job's definition has no complete Rust type in this crate: `orch-jobspec` converts it to and from the job model.

mod replies;
mod requests;

use std::collections::BTreeMap;

use orch_model::job::{JobKind, Labels};
use orch_model::{Index, Name, Version};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

pub use self::replies::{DispatchReply, JobStopReply, JobWriteReply, TagReply, UnusedVolumeFields, ValidateReply};
pub use self::requests::{
    DispatchRequest, EvalOptions, EvaluateRequest, JobRequest, JobSource, ParseRequest, RevertRequest,
    StabilityRequest, TagRequest,
};
use crate::diff::JobDiff;
use crate::wait::GroupWait;
use crate::{NullIfEmpty, QueryMeta};

/// One version of a job, in Nomad's JSON job format. Only some fields of its definition are listed here, and
/// docs/jobs/job-files.md describes all of them.
// The api sets `D` to a type that writes the whole definition.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct Job<D = JobOutline> {
    #[serde(flatten)]
    pub definition: D,
    #[serde(flatten)]
    pub state: JobState,
    pub version_tag: Option<VersionTag>,
}

/// The fields of a job's definition that `orchctl` reads.
#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct JobOutline {
    #[serde(rename = "ID")]
    pub id: Name,
    pub name: Name,
    pub namespace: Name,
    #[serde(rename = "Type")]
    pub kind: JobKind,
    pub version: Version,
    pub priority: u8,
    pub datacenters: Vec<Name>,
    pub node_pool: Name,
    pub task_groups: Vec<GroupOutline>,
    #[cfg_attr(feature = "schema", schemars(with = "Option<serde_json::Value>"))]
    pub periodic: Option<IgnoredAny>,
    #[cfg_attr(feature = "schema", schemars(with = "Option<serde_json::Value>"))]
    pub parameterized_job: Option<IgnoredAny>,
    /// Whether the job is a child of a parameterized job, whose `ParameterizedJob` block it keeps.
    pub dispatched: bool,
}

impl JobOutline {
    pub fn is_periodic(&self) -> bool {
        self.periodic.is_some()
    }

    pub fn is_parameterized(&self) -> bool {
        self.parameterized_job.is_some() && !self.dispatched
    }

    /// Whether the job runs no allocs itself, and only launches child jobs.
    pub fn is_parent(&self) -> bool {
        self.is_periodic() || self.is_parameterized()
    }
}

/// A task group. Only some of its fields are listed here.
#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct GroupOutline {
    pub name: Name,
    pub count: u32,
}

/// The fields of a job that orch sets, as opposed to those in the job's definition.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct JobState {
    pub status: JobStatus,
    pub stop: bool,
    /// Whether a failed deployment may revert to this version.
    pub stable: bool,
    /// Nanoseconds since 1970.
    pub submit_time: i64,
    pub create_index: Index,
    pub modify_index: Index,
    pub job_modify_index: Index,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum JobStatus {
    Pending,
    Running,
    Dead,
}

/// A name for a version of a job, which also keeps that version from being collected.
#[derive(Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct VersionTag {
    pub name: Name,
    pub description: String,
    /// Nanoseconds since 1970.
    pub tagged_time: i64,
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct JobVersions<J = Job> {
    /// Newest first.
    pub versions: Vec<J>,
    /// Each version compared with the one before it, or with the one that the request names.
    pub diffs: NullIfEmpty<Vec<JobDiff>>,
    /// Who submitted each of the `Versions`, as `ROLE:NAME`. Nomad has no such field.
    #[serde(default)]
    pub authors: Vec<String>,
    #[serde(flatten, skip_deserializing)]
    pub meta: QueryMeta,
}

/// A job, as a list shows it.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct JobStub {
    #[serde(rename = "ID")]
    pub id: Name,
    /// The periodic or parameterized job that launched this one, or empty.
    #[serde(rename = "ParentID")]
    pub parent_id: Name,
    pub name: Name,
    pub namespace: Name,
    #[serde(rename = "Type")]
    pub kind: JobKind,
    pub priority: u8,
    pub datacenters: Vec<Name>,
    pub node_pool: Name,
    pub periodic: bool,
    pub parameterized_job: bool,
    /// Always null.
    #[serde(skip_deserializing)]
    pub multiregion: (),
    /// Always empty.
    #[serde(skip_deserializing)]
    pub status_description: &'static str,
    #[serde(flatten)]
    pub state: JobState,
    pub job_summary: JobSummary,
    /// Only with `meta=true`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub meta: Option<Labels>,
}

/// A job's allocs, counted for each task group.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct JobSummary {
    #[serde(rename = "JobID")]
    pub job_id: Name,
    pub namespace: Name,
    #[serde(rename = "Summary")]
    pub groups: BTreeMap<Name, GroupSummary>,
    pub children: ChildrenSummary,
    pub create_index: Index,
    pub modify_index: Index,
    /// What the job is waiting for, such as capacity, a deployment or its next launch. Nomad has no such field.
    pub waiting: Vec<GroupWait>,
}

/// The jobs that a periodic or parameterized job has launched.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct ChildrenSummary {
    pub pending: u64,
    pub running: u64,
    pub dead: u64,
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct GroupSummary {
    pub queued: u64,
    pub starting: u64,
    pub running: u64,
    pub complete: u64,
    pub failed: u64,
    pub lost: u64,
    pub unknown: u64,
}

/// The file that a version of a job was submitted from.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct JobSubmission {
    pub format: Option<String>,
    #[serde(rename = "JobID")]
    pub job_id: Name,
    pub job_modify_index: Index,
    pub namespace: Name,
    pub source: String,
    pub variable_flags: Option<Labels>,
    pub variables: Option<String>,
    pub version: Version,
}

/// A command that a job defines, for users to run inside one of its tasks.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct JobAction {
    pub args: NullIfEmpty<Vec<String>>,
    pub command: String,
    pub name: Name,
    pub task_group_name: Name,
    pub task_name: Name,
}
