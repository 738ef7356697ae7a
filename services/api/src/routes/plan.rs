//! `job plan`: asks a scheduler what registering a job would change. It writes nothing to the log.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::response::Response;
use orch_api_core::preview_version;
use orch_jobspec::json::Translated;
use orch_model::job::JobVersion;
use orch_model::live::{DryRun, DryRunResult};
use orch_model::{Index, Name, Timestamp};
use orch_nomad::job::JobRequest;
use orch_rpc::{BusError, Topic};
use orch_state::Cluster;
use orch_state::cluster::Job;

use super::submit::{format_warnings, preserved_settings, translate};
use crate::access::jobs::{authorize_job, seal};
use crate::error::{Error, Result};
use crate::http::{Id, Json, Read};
use crate::limits;
use crate::nomad::diff::{DiffSide, diff_jobs};
use crate::nomad::job::diff_side;
use crate::nomad::plan::PlanResult;
use crate::wakeups::Watch;

/// What a plan reads from the cluster's state, all at the index `as_of`.
struct Snapshot {
    current: Option<Arc<Job>>,
    /// The version that the job would get.
    definition: Arc<JobVersion>,
    live_allocs: BTreeMap<Name, u32>,
    as_of: Index,
}

pub async fn plan(read: Read, Id(id): Id<String>, Json(body): Json<JobRequest>) -> Result<Response> {
    let read = read.reject_past_reads()?;
    let wants_diff = body.diff == Some(true);
    let preserve = preserved_settings(&body);
    let Translated { key, mut spec, stop, warnings } = translate(&read.api, &read.params, Some(id), body).await?;
    authorize_job(read.params.caller(), &key, &spec)?;
    seal(&read.api, &key, &mut spec).await?;

    let watch = Watch::Job(key.clone());
    let take_snapshot = |cluster: &Cluster| -> Result<Snapshot> {
        let definition = Arc::new(preview_version(cluster, &read.api.config.region, &key, &spec, stop, preserve)?);
        Ok(Snapshot {
            current: cluster.job(&key).cloned(),
            live_allocs: count_live_allocs(cluster, &definition),
            definition,
            as_of: cluster.changes().index,
        })
    };
    let (_, snapshot) = read.query(&watch, take_snapshot).await?;
    let Snapshot { current, definition, live_allocs, as_of } = snapshot?;

    let dry_run = DryRun { definition: Arc::clone(&definition), stop, as_of };
    let dry_run_result: DryRunResult =
        read.api.bus.request(Topic::DryRun, dry_run, limits::DRY_RUN_TIME).await.map_err(|error| match error {
            BusError::NoResponders => Error::NoScheduler,
            error => Error::SchedulerUnanswered(error),
        })?;

    let build_reply = move || {
        let old = current.as_ref().map(|job| diff_side(&job.latest));
        let schedule = definition.spec.schedule();
        let result = PlanResult {
            dry_run_result: &dry_run_result,
            live_allocs: &live_allocs,
            node_pool: &definition.spec.node_pool,
            job_modify_index: current.as_ref().map_or(Index::ZERO, |job| job.latest.submitted.index),
            diff: wants_diff.then(|| diff_jobs(old, DiffSide { definition: &definition, is_stopped: stop })),
            next_periodic_launch: schedule.and_then(|schedule| schedule.first_slot_after(Timestamp::now())),
            warnings: format_warnings(&warnings),
        };
        result.into_reply()
    };
    read.respond(&read.api.parsers.run(read.params.cost(), read.params.client(), build_reply).await?)
}

/// Counts, for each group, the job's live allocs that have not been told to stop.
fn count_live_allocs(cluster: &Cluster, definition: &JobVersion) -> BTreeMap<Name, u32> {
    let mut counts: BTreeMap<_, _> = definition.spec.groups.iter().map(|group| (group.name.clone(), 0)).collect();
    for alloc in cluster.allocs_of(definition.incarnation).filter(|alloc| alloc.is_live() && alloc.stop.is_none()) {
        *counts.entry(alloc.placement.group.clone()).or_default() += 1;
    }
    counts
}
