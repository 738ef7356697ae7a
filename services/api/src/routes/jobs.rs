//! Reading, stopping and evaluating jobs.

use std::sync::Arc;

use axum::response::Response;
use orch_api_core::{Command, Rejection};
use orch_model::acl::Capability;
use orch_model::{Incarnation, JobKey};
use orch_state::Cluster;
use orch_state::cluster::Job;
use serde::Deserialize;

use crate::access::Need;
use crate::error::{Error, Result};
use crate::http::{Id, JobsUnder, Json, Params, Read, Write, agree};
use crate::nomad::job::{JobStopped, JobWritten, ListedJob, Summary, WholeJob};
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
    let job = params.job(&id)?;
    if purge {
        params
            .caller()
            .require(Need::Namespace(&[Capability::SubmitJob, Capability::PurgeJob]), Some(job.namespace()))?;
    }
    write.submit(Command::Deregister { job, purge, skip_shutdown_delay }, JobStopped::from).await
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Evaluate {
    #[serde(rename = "JobID")]
    job_id: Option<String>,
    namespace: Option<String>,
    eval_options: Option<EvalOptions>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct EvalOptions {
    force_reschedule: Option<bool>,
}

pub async fn evaluate(write: Write, Id(id): Id<String>, Json(body): Json<Evaluate>) -> Result<Response> {
    let job = target(&write.params, &id, body.job_id, body.namespace)?;
    let force_reschedule = body.eval_options.and_then(|options| options.force_reschedule).unwrap_or(false);
    write.submit(Command::Evaluate { job, force_reschedule }, JobWritten::from).await
}

/// The job that a write is about. Its body may repeat the path's ID, and name the namespace in the query's stead.
pub(super) fn target(
    params: &Params,
    id: &str,
    id_in_body: Option<String>,
    namespace: Option<String>,
) -> Result<JobKey> {
    agree("job's ID", id, id_in_body)?;
    match (params.text("namespace"), namespace.filter(|named| !named.is_empty())) {
        (None, Some(named)) => {
            let invalid = Error::Invalid { name: "Namespace", expected: "the name of one namespace" };
            let job = JobKey::new(&named, id).ok_or(invalid)?;
            params.caller().admit_to(&job)?;
            Ok(job)
        }
        (in_query, in_body) => agree("namespace", in_query.unwrap_or_default(), in_body).and_then(|()| params.job(id)),
    }
}

pub(super) fn find<'a>(cluster: &'a Cluster, key: &JobKey) -> Result<&'a Arc<Job>> {
    cluster.job(key).ok_or_else(|| Rejection::UnknownJob(key.clone()).into())
}

/// The incarnations whose allocs and evals are listed under a name. Purged ones show with `all`, or while it is free.
pub(super) fn lives(cluster: &Cluster, key: &JobKey, all: bool) -> impl Iterator<Item = Incarnation> {
    let only = cluster.job(key).filter(|_| !all).map(|job| job.incarnation());
    cluster.lives(key).filter(move |&life| only.is_none_or(|only| only == life))
}
