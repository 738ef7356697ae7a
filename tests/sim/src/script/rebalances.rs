//! The verbs that rebalance jobs, as `orchctl rebalance` does.

use std::ops::ControlFlow;
use std::time::Duration;

use anyhow::{Result, ensure};
use orch_api_core::{Operation, RebalanceOrder};
use orch_model::FormatLevel;
use orch_model::rebalance::{Consent, RebalanceOutcome, RebalancePlan};
use orch_scheduler_core::plan_rebalance;

use super::forecasts::has_new_unhealthy_alloc;
use super::operations::operate;
use super::progress::wait_until;
use super::requests::key;
use super::{Line, Verb};
use crate::check::settled;
use crate::simulation::Simulation;
use crate::world::Note;

pub const VERBS: &[(&str, Verb)] = &[
    ("rebalance", |sim, line| start(sim, line).map(drop)),
    ("cancel-rebalance", cancel),
    ("rebalance-fully", rebalance_fully),
];

fn consent(line: &Line) -> Consent {
    Consent { batch: line.has("batch"), move_disks: line.has("disks"), leave_data: line.has("disks") }
}

fn plan(sim: &Simulation, line: &Line) -> Result<RebalancePlan> {
    let cluster = &sim.truth.view.cluster;
    let jobs: Vec<_> = cluster.jobs(..).map(|job| job.key().clone()).filter(|job| line.is_about(job.id())).collect();
    Ok(plan_rebalance(cluster.clone(), &jobs, consent(line), &mut |_| ControlFlow::Continue(()))?)
}

/// `rebalance JOB [batch] [disks] [deadline=TIME]`, where the job can be a prefix that ends in `*`.
fn start(sim: &mut Simulation, line: &Line) -> Result<RebalancePlan> {
    let plan = plan(sim, line)?;
    let deadline = sim.world.now() + line.time("deadline", "5m")?;
    for skipped in &plan.skipped {
        sim.world.journal.add(Note::Remark(format!("{}.{} stays: {}", skipped.job, skipped.group, skipped.hindrance)));
    }
    for job in &plan.jobs {
        let moves = job.moves.iter().map(|planned| (planned.step.alloc, planned.step.to)).collect();
        let order = RebalanceOrder { version: job.version, moves, consent: consent(line), deadline };
        operate(sim, Operation::Rebalance { job: job.job.clone(), order });
    }
    Ok(plan)
}

/// `cancel-rebalance JOB`
fn cancel(sim: &mut Simulation, line: &Line) -> Result<()> {
    operate(sim, Operation::CancelRebalance { job: key(line)? });
    Ok(())
}

/// `rebalance-fully JOB [disks]` is for a cluster that has settled. It checks that every move is made as it was
/// planned, and that a second rebalance then has nothing to do.
fn rebalance_fully(sim: &mut Simulation, line: &Line) -> Result<()> {
    let cluster = &sim.truth.view.cluster;
    // The room that a move leaves goes to an alloc that waits for it, which may change what the next move finds.
    let has_backlog = cluster.families().any(|(job, _)| !cluster.backlog(job).is_empty());
    if cluster.level() < FormatLevel::TWO {
        return Ok(());
    }
    let began = cluster.changes().index;
    let planned = start(sim, line)?;
    if planned.jobs.is_empty() {
        return Ok(());
    }
    sim.run_for(Duration::from_secs(1))?;
    wait_until(sim, settled::is_settled)?;
    if has_backlog || has_new_unhealthy_alloc(sim, began) {
        return Ok(());
    }
    let cluster = &sim.truth.view.cluster;
    for job in &planned.jobs {
        let end = cluster.job(&job.job).and_then(|job| cluster.last_rebalance(job.incarnation())?.end());
        let is_complete =
            end.is_some_and(|end| end.outcome == RebalanceOutcome::Complete && end.moved as usize == job.moves.len());
        ensure!(is_complete, "the rebalance of {} has {} moves, and ends as {end:?}", job.job, job.moves.len());
    }
    let again = plan(sim, line)?.jobs;
    ensure!(again.is_empty(), "a second rebalance has moves to make: {again:?}");
    sim.exercised.insert("a rebalance that is run twice");
    Ok(())
}
