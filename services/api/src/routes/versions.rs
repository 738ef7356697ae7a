//! Listing a job's versions, reverting to one, and marking one as stable.

use std::sync::Arc;

use axum::response::Response;
use orch_api_core::{Command, Operation, OperationRejection, Rejection};
use orch_model::{Name, Version};
use orch_nomad::WriteReply;
use orch_nomad::job::{RevertRequest, StabilityRequest};
use orch_state::Cluster;
use orch_state::cluster::{Job, Revision};

use super::jobs::{find, job_to_write};
use crate::access::jobs::authorize_job;
use crate::error::{Error, Result};
use crate::http::{Id, Json, Params, Read, Write};
use crate::lanes::Cost;
use crate::nomad::job::{versions, versions_with_diffs, write_reply};
use crate::wakeups::Watch;

pub async fn list(read: Read, Id(id): Id<String>) -> Result<Response> {
    let key = read.params.job_key(&id)?;
    let base = DiffBase::from_params(&read.params)?;
    let wants_diffs = read.params.flag("diffs")? || base.is_some();
    let find_job = |cluster: &Cluster| find(cluster, &key).map(|job| (Arc::clone(job), cluster.job_status(job)));
    let (index, job) = read.query(&Watch::Job(key.clone()), find_job).await?;
    if !wants_diffs {
        return Ok(read.respond_with_index(index, job.map(|(job, status)| versions(&job, status))));
    }
    let compare = move || -> Result<_> {
        let (job, status) = job?;
        let base = base.map(|base| base.find(&job)).transpose().map_err(Rejection::from)?;
        Ok(versions_with_diffs(&job, status, base))
    };
    Ok(read.respond_with_index(index, read.api.parsers.run(Cost::Heavy, read.params.client(), compare).await?))
}

/// The version that every version is compared with.
enum DiffBase {
    Version(Version),
    Tag(Name),
}

impl DiffBase {
    fn from_params(params: &Params) -> Result<Option<Self>> {
        match (params.number("diff_version")?, params.text("diff_tag")) {
            (Some(_), Some(_)) => Err(Error::Invalid { name: "diff_version", expected: "left out beside diff_tag" }),
            (Some(number), None) => Ok(Some(Self::Version(Version(number)))),
            (None, tag) => Ok(tag.map(|name| Self::Tag(name.into()))),
        }
    }

    fn find(self, job: &Job) -> Result<&Revision, OperationRejection> {
        let key = job.key().clone();
        match self {
            Self::Version(version) => {
                job.revision(version).ok_or(OperationRejection::UnknownVersion { job: key, version })
            }
            Self::Tag(name) => job.tagged(&name).ok_or(OperationRejection::UnknownTag { job: key, name }),
        }
    }
}

pub async fn revert(write: Write, Id(id): Id<String>, Json(body): Json<RevertRequest>) -> Result<Response> {
    let job = job_to_write(&write.params, &id, body.job_id, body.namespace)?;
    let version = body.job_version;
    // Running a version again needs the same rights as submitting it, such as those for its volumes.
    write.api.catch_up().await.map_err(Error::NotSaved)?;
    let definition = find(&write.api.replica.read().cluster, &job)?
        .revision(version)
        .map(|revision| Arc::clone(&revision.definition));
    let definition =
        definition.ok_or_else(|| Rejection::from(OperationRejection::UnknownVersion { job: job.clone(), version }))?;
    authorize_job(write.params.caller(), &job, &definition.spec)?;
    let revert = Operation::Revert { job, to: version, from: body.enforce_prior_version };
    write.submit(Command::Operate(revert), write_reply).await
}

pub async fn set_stability(write: Write, Id(id): Id<String>, Json(body): Json<StabilityRequest>) -> Result<Response> {
    let job = job_to_write(&write.params, &id, body.job_id, body.namespace)?;
    let operation = Operation::SetStability { job, version: body.job_version, stable: body.stable };
    write.submit(Command::Operate(operation), |reply| WriteReply { index: reply.index }).await
}
