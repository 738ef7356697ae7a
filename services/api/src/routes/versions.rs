//! A job's versions: listing them, going back to one, and marking one as stable.

use std::sync::Arc;

use axum::response::Response;
use orch_events::Version;
use serde::Deserialize;
use serde_json::json;

use super::jobs::{find, same_job};
use crate::access::jobs::authorise;
use crate::core::{Command, Operation, Refusal, Rejection};
use crate::error::{Error, Result};
use crate::http::{Id, Json, Read, Write};
use crate::lanes::Cost;
use crate::nomad::job::{JobWritten, Versions};
use crate::wakeups::Watch;

pub async fn list(read: Read, Id(id): Id<String>) -> Result<Response> {
    let (key, params) = (read.params.job(&id)?, &read.params);
    if params.text("diff_version").or(params.text("diff_tag")).is_some() {
        return Err(Error::Unsupported("a diff against a chosen version or tag"));
    }
    let watch = Watch::Job(key.clone());
    if !params.flag("diffs")? {
        return read
            .one(watch, |cluster| find(cluster, &key).map(|job| Versions::new(job, cluster.job_status(job))))
            .await;
    }
    let (index, found) =
        read.look(&watch, |cluster| find(cluster, &key).map(|job| (Arc::clone(job), cluster.job_status(job)))).await?;
    let compare = move || found.map(|(job, status)| Versions::new(&job, status).with_diffs(&job));
    Ok(read.found(index, read.api.parsers.run(Cost::Heavy, params.client(), compare).await?))
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Revert {
    #[serde(rename = "JobID")]
    job_id: Option<String>,
    job_version: Version,
    enforce_prior_version: Option<Version>,
}

pub async fn revert(write: Write, Id(id): Id<String>, Json(body): Json<Revert>) -> Result<Response> {
    same_job(&id, body.job_id)?;
    let (job, to, from) = (write.params.job(&id)?, body.job_version, body.enforce_prior_version);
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
    job_version: Version,
    stable: bool,
}

pub async fn set_stability(write: Write, Id(id): Id<String>, Json(body): Json<Stability>) -> Result<Response> {
    same_job(&id, body.job_id)?;
    let set = Operation::SetStability { job: write.params.job(&id)?, version: body.job_version, stable: body.stable };
    write.submit(Command::Operate(set), |reply| json!({"Index": reply.index})).await
}
