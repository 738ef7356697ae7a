//! A job's versions: listing them, going back to one, and marking one as stable.

use std::sync::Arc;

use axum::response::Response;
use orch_api_core::{Command, Operation, Refusal, Rejection};
use orch_model::{Name, Version};
use orch_state::cluster::{Job, Revision};
use serde::Deserialize;
use serde_json::json;

use super::jobs::{find, target};
use crate::access::jobs::authorise;
use crate::error::{Error, Result};
use crate::http::{Id, Json, Params, Read, Write};
use crate::lanes::Cost;
use crate::nomad::job::{JobWritten, Versions};
use crate::wakeups::Watch;

pub async fn list(read: Read, Id(id): Id<String>) -> Result<Response> {
    let (key, params) = (read.params.job(&id)?, &read.params);
    let base = Base::of(params)?;
    let watch = Watch::Job(key.clone());
    if !params.flag("diffs")? && base.is_none() {
        return read
            .one(watch, |cluster| find(cluster, &key).map(|job| Versions::new(job, cluster.job_status(job))))
            .await;
    }
    let (index, found) =
        read.look(&watch, |cluster| find(cluster, &key).map(|job| (Arc::clone(job), cluster.job_status(job)))).await?;
    let compare = move || -> Result<_> {
        let (job, status) = found?;
        let base = base.map(|base| base.find(&job)).transpose().map_err(Rejection::from)?;
        Ok(Versions::new(&job, status).with_diffs(&job, base))
    };
    Ok(read.found(index, read.api.parsers.run(Cost::Heavy, params.client(), compare).await?))
}

/// The version that every version is compared with.
enum Base {
    Version(Version),
    Tag(Name),
}

impl Base {
    fn of(params: &Params) -> Result<Option<Self>> {
        match (params.number("diff_version")?, params.text("diff_tag")) {
            (Some(_), Some(_)) => Err(Error::Invalid { name: "diff_version", expected: "left out beside diff_tag" }),
            (Some(number), None) => Ok(Some(Self::Version(Version(number)))),
            (None, tag) => Ok(tag.map(|name| Self::Tag(name.into()))),
        }
    }

    fn find(self, job: &Job) -> Result<&Revision, Refusal> {
        let key = job.key().clone();
        match self {
            Self::Version(version) => job.revision(version).ok_or(Refusal::UnknownVersion { job: key, version }),
            Self::Tag(name) => job.tagged(&name).ok_or(Refusal::UnknownTag { job: key, name }),
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Revert {
    #[serde(rename = "JobID")]
    job_id: Option<String>,
    namespace: Option<String>,
    job_version: Version,
    enforce_prior_version: Option<Version>,
}

pub async fn revert(write: Write, Id(id): Id<String>, Json(body): Json<Revert>) -> Result<Response> {
    let job = target(&write.params, &id, body.job_id, body.namespace)?;
    let (to, from) = (body.job_version, body.enforce_prior_version);
    // Running a version again takes the rights that submitting it would.
    write.api.catch_up().await.map_err(Error::NotSaved)?;
    let old = find(&write.api.replica.read().cluster, &job)?.revision(to).map(|it| Arc::clone(&it.definition));
    let old = old.ok_or_else(|| Rejection::from(Refusal::UnknownVersion { job: job.clone(), version: to }))?;
    authorise(write.params.caller(), &job, &old.spec)?;
    let revert = Operation::Revert { job, to, from };
    write.submit(Command::Operate(revert), JobWritten::from).await
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Stability {
    #[serde(rename = "JobID")]
    job_id: Option<String>,
    namespace: Option<String>,
    job_version: Version,
    stable: bool,
}

pub async fn set_stability(write: Write, Id(id): Id<String>, Json(body): Json<Stability>) -> Result<Response> {
    let job = target(&write.params, &id, body.job_id, body.namespace)?;
    let set = Operation::SetStability { job, version: body.job_version, stable: body.stable };
    write.submit(Command::Operate(set), |reply| json!({"Index": reply.index})).await
}
