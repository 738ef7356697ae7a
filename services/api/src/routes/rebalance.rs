//! `orchctl rebalance`: planning the moves, and starting, following and cancelling one job's part of them.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use axum::response::Response;
use orch_api_core::{Command, Operation, RebalanceOrder, Rejection};
use orch_model::rebalance::{Rebalance, RebalancePlan};
use orch_model::{JobKey, Timestamp};
use orch_nomad::rebalance::{
    AllocMove, JobMoves, PlannedMove, RebalancePlanReply, RebalancePlanRequest, RebalanceRequest, RebalanceStatus,
    SkippedGroup,
};
use orch_state::Cluster;
use orch_state::cluster::RebalanceRow;

use crate::error::{Error, Result};
use crate::http::{Id, Json, Read, Write, respond_with_progress};
use crate::limits;
use crate::nomad::job::write_reply;
use crate::planner::run_on_copy;
use crate::wakeups::Watch;

pub async fn plan(read: Read, Json(body): Json<RebalancePlanRequest>) -> Result<Response> {
    let caller = read.params.caller().clone();
    let namespaces = read.params.namespaces();
    let select = |cluster: &Cluster| -> Result<Vec<JobKey>> {
        let Some(named) = body.jobs else {
            return Ok(cluster
                .jobs(..)
                .map(|job| job.key())
                .filter(|key| namespaces.includes_job(key))
                .cloned()
                .collect());
        };
        for key in &named {
            caller.require_job_access(key)?;
            cluster.job(key).ok_or_else(|| Rejection::UnknownJob(key.clone()))?;
        }
        Ok(named)
    };
    let jobs = read.query(&Watch::Nothing, select).await?.1?;
    let past = read.past().await?;
    let consent = body.allow.unwrap_or_default().into();

    let (api, client) = (Arc::clone(&read.api), read.params.client());
    let work = async move |meter| {
        let run = run_on_copy(&api, client, past, meter, move |planner, cluster, observer| {
            (planner.plan_rebalance)(cluster, &jobs, consent, observer)
        });
        let (_, plan) = run.await?;
        // The caller's policies may have changed during the work.
        caller.reauthorize(api.replica.read().cluster.access(), Timestamp::now())?;
        Ok(plan_reply(plan, |job| caller.sees(job)))
    };
    Ok(read.with_headers(read.index(), respond_with_progress(&read.api, &read.params, work).await?))
}

fn plan_reply(plan: RebalancePlan, is_visible: impl Fn(&JobKey) -> bool) -> RebalancePlanReply {
    let jobs = plan.jobs.into_iter().filter(|planned| is_visible(&planned.job)).map(|planned| {
        let job = &planned.job;
        let moves = planned.moves.into_iter().map(|planned| PlannedMove {
            step: AllocMove { alloc_id: planned.step.alloc, node_id: planned.step.to },
            name: format!("{}.{}[{}]", job.id(), planned.step.group, planned.step.ordinal),
            from: planned.from,
            to: planned.to,
        });
        JobMoves {
            namespace: job.namespace().into(),
            job_id: job.id().into(),
            job_version: planned.version,
            moves: moves.collect(),
        }
    });
    let skipped = plan.skipped.into_iter().filter(|skipped| is_visible(&skipped.job)).map(|skipped| SkippedGroup {
        namespace: skipped.job.namespace().into(),
        job_id: skipped.job.id().into(),
        task_group: skipped.group,
        reason: skipped.hindrance.to_string(),
    });
    RebalancePlanReply { jobs: jobs.collect(), skipped: skipped.collect() }
}

pub async fn start(write: Write, Id(id): Id<String>, Json(body): Json<RebalanceRequest>) -> Result<Response> {
    let time = body.deadline.map_or(Rebalance::DEFAULT_TIME, Duration::from_nanos);
    if time.is_zero() || time > limits::REBALANCE_TIME {
        return Err(Error::Invalid { name: "Deadline", expected: "more than 0, and at most 30 days" });
    }
    let order = RebalanceOrder {
        version: body.job_version,
        moves: body.moves.iter().map(|step| (step.alloc_id, step.node_id)).collect(),
        consent: body.allow.unwrap_or_default().into(),
        deadline: Timestamp::now() + time,
    };
    write.submit(Command::Operate(Operation::Rebalance { job: write.params.job_key(&id)?, order }), write_reply).await
}

pub async fn cancel(write: Write, Id(id): Id<String>) -> Result<Response> {
    write.submit(Command::Operate(Operation::CancelRebalance { job: write.params.job_key(&id)? }), write_reply).await
}

pub async fn status(read: Read, Id(id): Id<String>) -> Result<Response> {
    let key = read.params.job_key(&id)?;
    read.one(Watch::Job(key.clone()), |cluster| {
        let job = cluster.job(&key).ok_or_else(|| Rejection::UnknownJob(key.clone()))?;
        Ok(cluster.last_rebalance(job.incarnation()).map(|row| RebalanceStatus {
            create_index: row.requested.index,
            moves: row.request.moves.len() as u32,
            moved: row.end().map_or_else(|| count_moved(cluster, row), |end| end.moved),
            deadline: row.request.deadline,
            outcome: row.end().map(|end| end.outcome),
        }))
    })
    .await
}

/// Counts the slots that have a new alloc on the node that was chosen for them.
fn count_moved(cluster: &Cluster, row: &RebalanceRow) -> u32 {
    let wanted: BTreeSet<_> = row.request.moves.iter().map(|step| (&step.group, step.ordinal, step.to)).collect();
    let live = cluster.allocs_of(row.request.incarnation).filter(|alloc| alloc.is_live()).map(|alloc| &alloc.placement);
    live.filter(|placement| wanted.contains(&(&placement.group, placement.ordinal, placement.node))).count() as u32
}
