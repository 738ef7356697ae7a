//! Reading, stopping and evaluating jobs.

use std::sync::Arc;

use axum::response::Response;
use orch_api_core::{Command, Rejection};
use orch_model::acl::Capability;
use orch_model::{Incarnation, JobKey};
use orch_nomad::job::{EvaluateRequest, JobStopReply};
use orch_state::Cluster;
use orch_state::cluster::Job;

use crate::access::Need;
use crate::error::{Error, Result};
use crate::http::{Id, JobsWithPrefix, Json, Params, Read, Write, check_body_matches};
use crate::nomad::job::{self, JobListRow, whole_job, write_reply};
use crate::wakeups::Watch;

pub async fn list(read: Read) -> Result<Response> {
    list_where(&read, &|_| true).await
}

pub(super) async fn list_where(read: &Read, is_wanted: &(dyn Fn(&Job) -> bool + Sync)) -> Result<Response> {
    let namespaces = read.params.namespaces();
    let with_meta = read.params.flag("meta")?;
    let prefix = read.params.text("prefix").unwrap_or_default();
    // Keys start with the namespace, so the prefix narrows the range of keys only within a single namespace.
    let key_prefix = if namespaces.only.is_some() { Some(read.params.job_key(prefix)?) } else { None };
    let is_listed =
        |job: &Job| job.key().id().starts_with(prefix) && namespaces.includes_job(job.key()) && is_wanted(job);
    read.list_in_batches(
        (Watch::Jobs, JobsWithPrefix(key_prefix)),
        JobListRow::matches,
        |job| is_listed(job).then(|| job.key().clone()),
        |cluster, job| JobListRow::new(cluster, job, with_meta),
    )
    .await
}

pub async fn read(read: Read, Id(id): Id<String>) -> Result<Response> {
    let key = read.params.job_key(&id)?;
    read.one(Watch::Job(key.clone()), |cluster| {
        find(cluster, &key).map(|job| whole_job(job, &job.latest, cluster.job_status(job)))
    })
    .await
}

pub async fn summary(read: Read, Id(id): Id<String>) -> Result<Response> {
    let key = read.params.job_key(&id)?;
    // A parent's summary counts its children, so a change to any job can change it.
    let is_parent = read.api.replica.read().cluster.job(&key).is_some_and(|job| job.spec().is_parent());
    let watch = if is_parent { Watch::Jobs } else { Watch::Job(key.clone()) };
    read.one(watch, |cluster| Ok(job::summary(cluster, find(cluster, &key)?))).await
}

pub async fn stop(write: Write, Id(id): Id<String>) -> Result<Response> {
    let params = &write.params;
    if params.number::<u32>("eval_priority")?.is_some_and(|priority| priority != 0) {
        return Err(Error::Unsupported("the parameter `eval_priority`"));
    }
    let purge = params.flag("purge")?;
    let skip_shutdown_delay = params.flag("no_shutdown_delay")?;
    let job = params.job_key(&id)?;
    if purge {
        let may_purge = Need::Namespace(&[Capability::SubmitJob, Capability::PurgeJob]);
        params.caller().require(may_purge, Some(job.namespace()))?;
    }
    let to_body = |reply| JobStopReply { write: write_reply(reply), unused: Default::default() };
    write.submit(Command::Deregister { job, purge, skip_shutdown_delay }, to_body).await
}

pub async fn evaluate(write: Write, Id(id): Id<String>, Json(body): Json<EvaluateRequest>) -> Result<Response> {
    let job = job_to_write(&write.params, &id, body.job_id, body.namespace)?;
    let force_reschedule = body.eval_options.and_then(|options| options.force_reschedule).unwrap_or(false);
    write.submit(Command::Evaluate { job, force_reschedule }, write_reply).await
}

/// Returns the key of the job that a write is about. An ID in the body must match the one in the path. The body's
/// namespace is used if the query has none.
pub(super) fn job_to_write(
    params: &Params,
    id: &str,
    id_in_body: Option<String>,
    namespace_in_body: Option<String>,
) -> Result<JobKey> {
    check_body_matches("job's ID", id, id_in_body)?;
    match (params.text("namespace"), namespace_in_body.filter(|namespace| !namespace.is_empty())) {
        (None, Some(namespace)) => {
            let invalid = Error::Invalid { name: "Namespace", expected: "the name of one namespace" };
            let job = JobKey::new(&namespace, id).ok_or(invalid)?;
            // The route's access check saw only the query's namespace.
            params.caller().require_job_access(&job)?;
            Ok(job)
        }
        (in_query, in_body) => {
            check_body_matches("namespace", in_query.unwrap_or_default(), in_body)?;
            params.job_key(id)
        }
    }
}

pub(super) fn find<'a>(cluster: &'a Cluster, key: &JobKey) -> Result<&'a Arc<Job>> {
    cluster.job(key).ok_or_else(|| Rejection::UnknownJob(key.clone()).into())
}

/// The incarnations whose allocs, evals and deployments are listed under a job's ID. Purged ones are included on
/// request, and also while no job has that ID.
pub(super) fn listed_incarnations(
    cluster: &Cluster,
    key: &JobKey,
    include_purged: bool,
) -> impl Iterator<Item = Incarnation> {
    let only = if include_purged { None } else { cluster.job(key).map(|job| job.incarnation()) };
    cluster.incarnations(key).filter(move |&incarnation| only.is_none_or(|only| only == incarnation))
}
