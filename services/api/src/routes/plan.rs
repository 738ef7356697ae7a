//! `job plan`: what registering a job would change. It appends nothing.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::response::Response;
use orch_api_core::check_job;
use orch_jobspec::json::Translated;
use orch_model::job::JobVersion;
use orch_model::live::{DryRun, Forecast};
use orch_model::{Incarnation, Index, Name, Timestamp, Version};
use orch_rpc::{BusError, Topic};
use orch_state::Cluster;
use orch_state::cluster::Job;

use super::submit::{Submission, translate, warned};
use crate::access::jobs::{authorise, seal};
use crate::error::{Error, Result};
use crate::http::{Id, Json, Read};
use crate::limits;
use crate::nomad::diff::Diff;
use crate::nomad::plan::Planned;
use crate::wakeups::Watch;

pub async fn plan(read: Read, Id(id): Id<String>, Json(body): Json<Submission>) -> Result<Response> {
    let (read, wants_diff, preserve) = (read.of_the_present()?, body.diff == Some(true), body.preserve());
    let Translated { key, mut spec, stop, warnings } = translate(&read.api, &read.params, Some(id), body).await?;
    authorise(read.params.caller(), &key, &spec)?;
    seal(&read.api, &key, &mut spec).await?;
    let watch = Watch::Job(key.clone());
    let looked = read.look(&watch, |cluster| {
        let current = cluster.job(&key).cloned();
        let mut wanted: BTreeMap<_, _> = spec.groups.iter().map(|group| (group.name.clone(), 0)).collect();
        wanted.extend(current.iter().flat_map(|job| wanted_allocs(cluster, job)));
        check_job(cluster, &read.api.config.region, &key, &spec).map(|()| (current, wanted, cluster.changes().index))
    });
    let (current, wanted, as_of) = looked.await?.1?;
    let spec = preserve.apply(current.as_deref(), &spec).into_owned();

    // As at a submit, a job that is unchanged keeps its version. No job has the incarnation that a new one gets here.
    let (incarnation, version) = match &current {
        Some(job) if *job.spec() == spec && job.is_stopped() == stop => (job.incarnation(), job.version()),
        Some(job) => (job.incarnation(), job.version().next()),
        None => (Incarnation::from_u128(0), Version::ZERO),
    };
    let definition = Arc::new(JobVersion { job: key, incarnation, version, spec });
    let dry_run = DryRun { definition: Arc::clone(&definition), stop, as_of };
    let forecast: Forecast =
        read.api.bus.ask(Topic::DryRun, dry_run, limits::DRY_RUN_TIME).await.map_err(|error| match error {
            BusError::NoResponders => Error::NoScheduler,
            error => Error::SchedulerUnanswered(error),
        })?;

    let answer = move || {
        let old = current.as_ref().map(|job| (&*job.latest.definition, job.is_stopped()));
        let diff = wants_diff.then(|| Diff::of_jobs(old, (&definition, stop)));
        let index = current.as_ref().map_or(Index::ZERO, |job| job.latest.submitted.index);
        let launch = definition.spec.schedule().and_then(|schedule| schedule.first_slot_after(Timestamp::now()));
        Planned::new(&forecast, &wanted, &definition.spec.node_pool, index, diff, warned(&warnings))
            .launching_at(launch)
    };
    read.answer(&read.api.parsers.run(read.params.cost(), read.params.client(), answer).await?)
}

fn wanted_allocs(cluster: &Cluster, job: &Job) -> BTreeMap<Name, u32> {
    let mut counts = BTreeMap::new();
    for alloc in cluster.allocs_of(job.incarnation()).filter(|alloc| alloc.is_live() && alloc.stop.is_none()) {
        *counts.entry(alloc.placement.group.clone()).or_default() += 1;
    }
    counts
}
