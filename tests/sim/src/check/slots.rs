//! Checks each slot of each job once the faults are over. It must be filled, have finished its work, have used up its
//! reschedule attempts, or be reported as waiting for capacity that no node has.

use anyhow::{Result, ensure};
use orch_model::alloc::{Outcome, StopCause};
use orch_model::deployment::DeploymentStatus;
use orch_model::job::{Group, JobKind, JobVersion};
use orch_model::ledger::Slot;
use orch_model::{Incarnation, NodeId};
use orch_state::cluster::Node;

use super::decisions::{meets_constraints, wants_distinct_hosts};
use super::truth::{Alloc, Job};
use crate::simulation::Simulation;

pub fn are_accounted_for(sim: &Simulation) -> Result<()> {
    for job in sim.truth.jobs.values().filter_map(Job::in_force) {
        if job.spec.kind == JobKind::Sysbatch && job.spec.origin.is_some() {
            has_run_or_waits(sim, job)?;
            continue;
        }
        let is_feasible = |node: &Node| node.takes_allocs() && meets_constraints(&job.spec, *node);
        let nodes: Vec<Node> = sim.truth.view.cluster.nodes(..).filter(is_feasible).collect();
        for group in job.spec.groups.iter().filter(|group| group.count > 0) {
            if job.spec.kind.runs_on_every_node() {
                nodes.iter().try_for_each(|node| account_for(sim, (job, group, Slot::Node(node.id)), &[*node]))?;
            } else {
                (0..group.count)
                    .try_for_each(|ordinal| account_for(sim, (job, group, Slot::Ordinal(ordinal)), &nodes))?;
            }
        }
    }
    Ok(())
}

/// A sysbatch child runs once, on the nodes that exist at the time.
fn has_run_or_waits(sim: &Simulation, job: &JobVersion) -> Result<()> {
    let has_run = sim.truth.allocs.values().any(|alloc| alloc.placement.incarnation == job.incarnation);
    let is_empty = job.spec.groups.iter().all(|group| group.count == 0);
    let waits = !sim.truth.view.cluster.backlog(job.incarnation).is_empty();
    ensure!(has_run || is_empty || waits, "P2: {} has never run, and nothing says why", job.job);
    Ok(())
}

fn account_for(sim: &Simulation, (job, group, slot): (&JobVersion, &Group, Slot), nodes: &[Node]) -> Result<()> {
    let truth = &sim.truth;
    let cluster = &sim.truth.view.cluster;
    let what = format!("{slot:?} of {}.{}", job.job, group.name);
    let rollout = cluster.deployments_of(job.incarnation).find(|rollout| rollout.state.version == job.version);
    let progress = rollout.and_then(|rollout| rollout.state.groups.get(&group.name));
    // While a rollout is not finished, old versions keep running. While it awaits promotion, empty slots are also
    // filled with an old version.
    let is_rollout_unfinished =
        progress.is_some() && rollout.is_some_and(|rollout| rollout.state.status != DeploymentStatus::Successful);
    let awaits_promotion =
        progress.is_some_and(|group| group.awaits_promotion()) && !job.spec.kind.runs_on_every_node();

    let all = truth.occupants(&(job.incarnation, group.name.clone(), slot));
    let occupants =
        all.clone().filter(|alloc| !alloc.discarded && !truth.is_unpromoted_canary(&alloc.placement, alloc.version));
    let mut live = occupants.clone().filter(|alloc| alloc.outcome.is_none());
    let holder = live.next();
    ensure!(live.next().is_none(), "P5: {what} has two allocs");

    let runs_to_completion = job.spec.kind.runs_to_completion();
    let is_cut_short = |alloc: &Alloc| {
        runs_to_completion && (alloc.was_unreachable || matches!(alloc.outcome, Some(Outcome::Stopped | Outcome::Lost)))
    };
    let failures = all.filter(|alloc| alloc.outcome == Some(Outcome::Failed) || is_cut_short(alloc)).count();
    let is_accounted_for = |last: &Alloc| match last.outcome {
        None => last.version == job.version || is_rollout_unfinished,
        Some(_) if last.version != job.version && !awaits_promotion => false,
        Some(Outcome::Complete) => runs_to_completion,
        Some(_) if runs_to_completion && last.stop_cause == Some(StopCause::Drained) => true,
        Some(outcome) if outcome == Outcome::Failed || runs_to_completion => truth
            .groups_of(last)
            .any(|group| attempts(job.spec.kind, group).is_some_and(|attempts| failures > attempts)),
        Some(_) => false,
    };
    if holder.or(occupants.clone().next_back()).is_some_and(is_accounted_for) {
        return holder
            .filter(|alloc| alloc.version == job.version)
            .map_or(Ok(()), |alloc| is_distinct(sim, group, alloc));
    }
    let what = format!("{what} is not at version {}", job.version);
    let backlog = cluster.backlog(job.incarnation);
    ensure!(backlog.iter().any(|waiting| waiting.group == group.name), "P2: {what}, and nothing says why");
    let free_node = nodes.iter().find(|&&node| !awaits_promotion && has_capacity(sim, job, group, node));
    ensure!(free_node.is_none(), "P2: {what}, and {} has room", free_node.map_or("", |node| &node.info().name));
    Ok(())
}

/// How many times a failed alloc is replaced. `None` means without limit.
fn attempts(kind: JobKind, group: &Group) -> Option<usize> {
    match group.reschedule {
        Some(policy) => policy.limit.map(|limit| limit.attempts as usize),
        None => (kind == JobKind::Sysbatch).then_some(0),
    }
}

fn copies_on<'a>(
    sim: &'a Simulation,
    job: Incarnation,
    group: &'a Group,
    node: NodeId,
) -> impl Iterator<Item = &'a Alloc> {
    sim.truth.live().filter(move |Alloc { placement, .. }| {
        (placement.incarnation, &placement.group, placement.node) == (job, &group.name, node)
    })
}

fn is_distinct(sim: &Simulation, group: &Group, alloc: &Alloc) -> Result<()> {
    let copies = copies_on(sim, alloc.placement.incarnation, group, alloc.placement.node);
    let is_alone = copies.filter(|other| other.version == alloc.version).count() == 1;
    ensure!(
        is_alone || !wants_distinct_hosts(group),
        "{} shares its node, against distinct_hosts",
        alloc.placement.name()
    );
    Ok(())
}

fn has_capacity(sim: &Simulation, job: &JobVersion, group: &Group, node: Node) -> bool {
    let ports = &node.occupancy.ports;
    let has_dynamic = ports.range(node.info().dynamic_ports.clone()).count() < sim.services.dynamic_ports;
    let has_ports = group.ports.iter().all(|port| port.fixed.map_or(has_dynamic, |port| !ports.contains(&port)));
    let is_taken = wants_distinct_hosts(group) && copies_on(sim, job.incarnation, group, node.id).next().is_some();
    has_ports && !is_taken && group.resources().fits_in(node.free_capacity())
}
