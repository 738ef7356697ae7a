//! What must come to hold once the faults are over.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use orch_events::alloc::{Outcome, Phase};
use orch_events::eval::WaitReason;
use orch_events::job::{Group, JobKind, JobVersion};
use orch_events::ledger::Slot;
use orch_events::{Event, Index};
use orch_projections::cluster::{AllocState, Node, NodeStatus};

use super::same_view;
use crate::simulation::Simulation;
use crate::world::is_meant_to_end;

const SETTLED: &[fn(&Simulation) -> Result<()>] =
    &[nodes_are_back, just_the_wanted_processes_run, nothing_is_open, every_slot_is_accounted_for, views_agree];

pub fn is_settled(sim: &Simulation) -> Result<()> {
    SETTLED.iter().try_for_each(|check| check(sim))
}

fn nodes_are_back(sim: &Simulation) -> Result<()> {
    for machine in &sim.services.machines {
        let node = sim.truth.view.cluster.node(machine.id);
        let is_back = node.is_some_and(|node| node.status() == NodeStatus::Ready && !node.awaits_sync());
        ensure!(is_back, "P2: {} is not ready", machine.host.name());
    }
    ensure!(sim.services.agents.running().iter().all(|agent| agent.is_synced()), "P2: a node still waits for its sync");
    Ok(())
}

fn just_the_wanted_processes_run(sim: &Simulation) -> Result<()> {
    let (cluster, mut wanted) = (&sim.truth.view.cluster, BTreeSet::new());
    for alloc in sim.truth.live() {
        let (id, job) = (alloc.placement.alloc, &sim.truth.jobs[&alloc.placement.incarnation]);
        let group = job.latest.spec.group(&alloc.placement.group);
        let is_wanted = |group: &&Group| alloc.placement.ordinal < group.count;
        let is_leaving = job.stopped || alloc.asked_to_stop || alloc.told_to_stop;
        ensure!(
            !is_leaving && group.filter(is_wanted).is_some(),
            "P1: alloc {} is unwanted, and has not ended",
            id.short()
        );

        let row = cluster.alloc(id).filter(|row| row.state == AllocState::Live(Phase::Running) && row.acks.place);
        let (Some(row), kind) = (row, job.latest.spec.kind) else { bail!("P2: alloc {} is pending", id.short()) };
        ensure!(!kind.runs_to_completion(), "P2: alloc {} does not finish", id.short());
        let is_acked = row.update.as_ref().is_none_or(|update| row.acks.update == Some(update.version));
        ensure!(is_acked, "P2: the update of alloc {} is not acknowledged", id.short());
        let Some(group) = cluster.group_of(row) else { bail!("P4: the version of alloc {} is collected", id.short()) };
        wanted.extend(group.tasks.iter().filter(|it| !is_meant_to_end(kind, it)).map(|it| (id, it.name.clone())));
    }
    for machine in &sim.services.machines {
        for id in machine.table().processes.keys() {
            let is_wanted = wanted.remove(&(id.alloc, id.task.clone()));
            ensure!(is_wanted, "P1: task {} of alloc {} still runs", id.task, id.alloc.short());
        }
    }
    wanted.first().map_or(Ok(()), |(id, task)| bail!("P2: task {task} of alloc {} has no process", id.short()))
}

fn nothing_is_open(sim: &Simulation) -> Result<()> {
    let (cluster, orphans) = (&sim.truth.view.cluster, &sim.truth.view.orphans);
    ensure!(cluster.open_findings().next().is_none(), "P1: a finding is still open");
    for machine in &sim.services.machines {
        ensure!(orphans.suspicions(machine.id).next().is_none(), "P1: {} still has a suspect", machine.host.name());
    }
    for eval in cluster.evals(..).filter(|eval| eval.answer.is_none()) {
        let lacks_room =
            eval.backlog().is_some_and(|it| it.iter().all(|it| matches!(it.reason, WaitReason::NoRoom(_))));
        ensure!(lacks_room, "P2: eval {} of job {} is still open", eval.id().short(), eval.evaluation.job);
    }
    Ok(())
}

fn every_slot_is_accounted_for(sim: &Simulation) -> Result<()> {
    for job in sim.truth.jobs.values().filter(|job| !job.stopped).map(|job| &job.latest) {
        let on = |node: &Node| job.spec.constraints.iter().all(|constraint| constraint.right == node.info().name);
        let nodes: Vec<Node> =
            sim.truth.view.cluster.nodes(..).filter(|node| node.takes_allocs() && on(node)).collect();
        for group in job.spec.groups.iter().filter(|group| group.count > 0) {
            if job.spec.kind.runs_on_every_node() {
                nodes.iter().try_for_each(|node| account_for(sim, (job, group, Slot::Node(node.id)), &[*node]))?;
            } else {
                (0..group.count).try_for_each(|it| account_for(sim, (job, group, Slot::Ordinal(it)), &nodes))?;
            }
        }
    }
    Ok(())
}

/// A slot is filled, done, out of attempts, or said to wait for room that none of `nodes` has.
fn account_for(sim: &Simulation, (job, group, slot): (&JobVersion, &Group, Slot), nodes: &[Node]) -> Result<()> {
    let key = (job.incarnation, group.name.clone(), slot);
    let occupants = sim.truth.occupants(&key);
    let failures = occupants.clone().filter(|alloc| alloc.outcome == Some(Outcome::Failed)).count();
    let attempts = match group.reschedule {
        Some(policy) => policy.limit.map(|limit| limit.attempts as usize),
        None => (job.spec.kind == JobKind::Sysbatch).then_some(0),
    };
    match occupants.clone().next_back().filter(|last| last.version == job.version).map(|last| last.outcome) {
        Some(None) => return Ok(()),
        Some(Some(Outcome::Complete)) if job.spec.kind.runs_to_completion() => return Ok(()),
        Some(Some(Outcome::Failed)) if attempts.is_some_and(|attempts| failures > attempts) => return Ok(()),
        _ => {}
    }
    let what = format!("{slot:?} of {}.{} is not at version {}", job.job, group.name, job.version);
    let backlog = sim.truth.view.cluster.backlog(job.incarnation);
    ensure!(backlog.iter().any(|waiting| waiting.group == group.name), "P2: {what}, and nothing says why");
    for node in nodes {
        let ports = &node.occupancy.ports;
        let has_dynamic = ports.range(node.info().dynamic_ports.clone()).count() < sim.services.dynamic_ports;
        let has_ports = group.ports.iter().all(|port| port.fixed.map_or(has_dynamic, |port| !ports.contains(&port)));
        ensure!(!has_ports || !group.resources().fits_in(node.room()), "P2: {what}, and {} has room", node.info().name);
    }
    Ok(())
}

fn views_agree(sim: &Simulation) -> Result<()> {
    for replica in sim.services.replicas() {
        let name = replica.host.name();
        ensure!(same_view(&replica.view(), &sim.truth.view), "P4: {name}'s view is not what the whole history gives");
    }
    Ok(())
}

/// For just after a forced GC.
pub fn only_live_state_is_left(sim: &Simulation) -> Result<()> {
    let cluster = &sim.truth.view.cluster;
    if let Some(alloc) = cluster.allocs(..).find(|alloc| !alloc.is_live()) {
        bail!("P4: alloc {} has ended, and a forced GC has left it", alloc.id().short());
    }
    for (incarnation, family) in cluster.families() {
        let (job, live) = (cluster.incarnation(incarnation), family.allocs.len());
        ensure!(
            job.is_some_and(|job| !job.is_stopped()),
            "P4: job {} is stopped, and a forced GC has left it",
            family.job
        );
        ensure!(family.evals.len() <= 2 + 2 * live, "P4: job {} keeps {} evals", family.job, family.evals.len());
    }
    ensure!(cluster.findings().next().is_none(), "P4: a forced GC has left a finding");

    let first: Index = sim.world.stream.extent().first;
    let batches = sim.world.stream.batches();
    let mut hot = batches.iter().flat_map(|batch| &batch.entries).filter(|entry| entry.index >= first);
    let stale = hot.find(|entry| entry.events().any(|event| !matches!(event, Event::LogCompacted(_))));
    stale.map_or(Ok(()), |entry| bail!("P4: a forced GC has left record {} in the log", entry.index))
}

/// For when every job has been purged and collected.
pub fn nothing_is_left(sim: &Simulation) -> Result<()> {
    let cluster = &sim.truth.view.cluster;
    ensure!(cluster.families().next().is_none(), "P4: something is left of the jobs");
    ensure!(sim.truth.view.orphans.ended_allocs() == 0, "P4: the orphan projection keeps allocs that are collected");
    for machine in &sim.services.machines {
        let folders = machine.table().folders.len();
        ensure!(folders <= sim.services.kept_folders, "P4: {} keeps {folders} folders", machine.host.name());
    }
    Ok(())
}
