//! Reading, stopping and evaluating jobs.

use std::sync::Arc;

use axum::response::Response;
use orch_events::{Incarnation, JobKey};
use orch_projections::Cluster;
use orch_projections::cluster::Job;
use serde::Deserialize;

use crate::core::{Command, Rejection};
use crate::error::{Error, Result};
use crate::http::{Id, JobsUnder, Json, Read, Write};
use crate::nomad::job::{JobWritten, ListedJob, Summary, WholeJob};
use crate::wakeups::Watch;

pub async fn list(read: Read) -> Result<Response> {
    list_where(&read, |_| true).await
}

pub(super) async fn list_where(read: &Read, is_wanted: impl Fn(&Job) -> bool) -> Result<Response> {
    let (namespaces, meta) = (read.params.namespaces(), read.params.flag("meta")?);
    let prefix = read.params.text("prefix").unwrap_or_default();
    let is_near = |key: &JobKey| key.id().starts_with(prefix) && namespaces.hold(key);
    read.list_swept(
        (Watch::Jobs, JobsUnder(namespaces.only.as_ref().map(|_| read.params.job(prefix)).transpose()?)),
        ListedJob::passes,
        |job| (is_near(job.key()) && is_wanted(job)).then(|| job.key().clone()),
        |cluster, job| ListedJob::new(cluster, job, meta),
    )
    .await
}

pub async fn read(read: Read, Id(id): Id<String>) -> Result<Response> {
    let key = read.params.job(&id)?;
    read.one(Watch::Job(key.clone()), |cluster| {
        find(cluster, &key).map(|job| WholeJob::new(job, &job.latest, cluster.job_status(job)))
    })
    .await
}

pub async fn summary(read: Read, Id(id): Id<String>) -> Result<Response> {
    let key = read.params.job(&id)?;
    // A parent's summary changes with its children.
    let is_parent = read.api.replica.read().cluster.job(&key).is_some_and(|job| job.spec().is_parent());
    let watch = if is_parent { Watch::Jobs } else { Watch::Job(key.clone()) };
    read.one(watch, |cluster| Ok(Summary::new(cluster, find(cluster, &key)?))).await
}

pub async fn stop(write: Write, Id(id): Id<String>) -> Result<Response> {
    let params = &write.params;
    if params.number::<u32>("eval_priority")?.is_some_and(|priority| priority != 0) {
        return Err(Error::Unsupported("the parameter `eval_priority`"));
    }
    let (purge, skip_shutdown_delay) = (params.flag("purge")?, params.flag("no_shutdown_delay")?);
    write.submit(Command::Deregister { job: params.job(&id)?, purge, skip_shutdown_delay }, JobWritten::from).await
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Evaluate {
    #[serde(rename = "JobID")]
    job_id: Option<String>,
    eval_options: Option<EvalOptions>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct EvalOptions {
    force_reschedule: Option<bool>,
}

pub async fn evaluate(write: Write, Id(id): Id<String>, Json(body): Json<Evaluate>) -> Result<Response> {
    same_job(&id, body.job_id)?;
    let force_reschedule = body.eval_options.and_then(|options| options.force_reschedule).unwrap_or(false);
    write.submit(Command::Evaluate { job: write.params.job(&id)?, force_reschedule }, JobWritten::from).await
}

/// Clients repeat the path's ID in the body.
pub(super) fn same_job(id: &str, in_body: Option<String>) -> Result<()> {
    let other = in_body.filter(|named| !named.is_empty() && named != id);
    other.map_or(Ok(()), |other| Err(Error::Mismatch { what: "job's ID", one: id.to_owned(), other }))
}

pub(super) fn find<'a>(cluster: &'a Cluster, key: &JobKey) -> Result<&'a Arc<Job>> {
    cluster.job(key).ok_or_else(|| Rejection::UnknownJob(key.clone()).into())
}

/// The incarnations whose allocs and evals are listed under a name. Purged ones show with `all`, or while it is free.
pub(super) fn lives(cluster: &Cluster, key: &JobKey, all: bool) -> impl Iterator<Item = Incarnation> {
    let only = cluster.job(key).filter(|_| !all).map(|job| job.incarnation());
    cluster.lives(key).filter(move |&life| only.is_none_or(|only| only == life))
}
