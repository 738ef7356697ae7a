//! The conditions that must come to hold once the faults are over. When all of them hold, the cluster has *settled*.
//!
//! The numbers P1 to P10 in failure messages are the guarantees that `docs/internals/simulator.md` lists.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use orch_model::alloc::{Phase, Placement};
use orch_model::deployment::{DeploymentStatus, GroupProgress};
use orch_model::eval::{WaitReason, Waiting};
use orch_model::job::{DiskPolicy, Group};
use orch_model::{AllocId, Event, Index, Name};
use orch_state::cluster::{Alloc, AllocState, DeploymentRow, NodeStatus, PendingDiskCopy};

use super::max_parallel::serves;
use super::{audit, hooks, launches, rebalances, same_view, slots};
use crate::simulation::Simulation;
use crate::world::is_meant_to_end;

const SETTLED: &[fn(&Simulation) -> Result<()>] = &[
    nodes_are_back,
    rollouts_have_ended,
    drains_have_ended,
    rebalances::have_ended,
    just_the_wanted_processes_run,
    reserved_cores_are_not_shared,
    hooks::only_live_allocs_have_hooks,
    nothing_is_open,
    slots::are_accounted_for,
    launches::no_job_waits_needlessly,
    views_agree,
    audit::every_read_is_counted_once,
];

pub fn is_settled(sim: &Simulation) -> Result<()> {
    SETTLED.iter().try_for_each(|check| check(sim))
}

pub(super) fn nodes_are_back(sim: &Simulation) -> Result<()> {
    for machine in &sim.services.machines {
        let node = sim.truth.view.cluster.node(machine.id);
        let is_back = node.is_some_and(|node| node.status() == NodeStatus::Ready && !node.awaits_sync());
        ensure!(is_back, "P2: {} is not ready", machine.host.name());
    }
    ensure!(sim.services.agents.running().iter().all(|agent| agent.is_synced()), "P2: a node still waits for its sync");
    Ok(())
}

fn reserved_cores_are_not_shared(sim: &Simulation) -> Result<()> {
    for alloc in sim.truth.live().map(|alloc| &alloc.placement).filter(|alloc| !alloc.cores.is_empty()) {
        for machine in sim.services.machines.iter().filter(|machine| machine.id == alloc.node) {
            let table = machine.table();
            let placed = table.processes.iter().filter(|(id, _)| sim.truth.allocs.contains_key(&id.alloc));
            for (id, process) in placed.filter(|(id, _)| id.alloc != alloc.alloc) {
                let intrudes = process.cores.is_empty() || process.cores.iter().any(|core| alloc.cores.contains(core));
                ensure!(!intrudes, "P10: alloc {} runs on a core of alloc {}", id.alloc.short(), alloc.alloc.short());
            }
        }
    }
    Ok(())
}

fn just_the_wanted_processes_run(sim: &Simulation) -> Result<()> {
    let cluster = &sim.truth.view.cluster;
    let mut wanted = BTreeSet::new();
    for alloc in sim.truth.live() {
        let id = alloc.placement.alloc;
        let job = &sim.truth.jobs[&alloc.placement.incarnation];
        let group = job.in_force().and_then(|job| job.spec.group(&alloc.placement.group));
        let is_unpromoted_canary = sim.truth.is_unpromoted_canary(&alloc.placement, alloc.version);
        let may_be_promoted =
            cluster.alloc(id).and_then(|row| cluster.deployment_of(row)).is_some_and(|rollout| rollout.is_active());
        ensure!(!is_unpromoted_canary || may_be_promoted, "P1: canary {} outlives its deployment", id.short());
        let is_wanted = |group: &&Group| alloc.placement.ordinal < group.count || is_unpromoted_canary;
        let is_leaving = job.stopped || alloc.asked_to_stop || alloc.told_to_stop;
        ensure!(
            !is_leaving && group.filter(is_wanted).is_some(),
            "P1: alloc {} is unwanted, and has not ended",
            id.short()
        );

        let row = cluster.alloc(id).filter(|row| row.state == AllocState::Live(Phase::Running) && row.acks.place);
        let (Some(row), kind) = (row, job.latest.spec.kind) else { bail!("P2: alloc {} is pending", id.short()) };
        ensure!(!kind.runs_to_completion(), "P2: alloc {} does not finish", id.short());
        ensure!(row.unreachable.is_none(), "P2: alloc {} reads unreachable", id.short());
        let is_acked = row.update.as_ref().is_none_or(|update| row.acks.update == Some(update.version));
        ensure!(is_acked, "P2: the update of alloc {} is not acknowledged", id.short());
        let Some(group) = cluster.group_of(row) else { bail!("P4: the version of alloc {} is collected", id.short()) };
        let awaits_verdict = row.placement.health_rule(group, row.version()).is_some() && row.is_healthy().is_none();
        ensure!(!awaits_verdict, "P2: alloc {} is not judged", id.short());
        wanted
            .extend(group.tasks.iter().filter(|task| !is_meant_to_end(kind, task)).map(|task| (id, task.name.clone())));
    }
    for machine in &sim.services.machines {
        for id in machine.table().processes.keys() {
            let is_wanted = wanted.remove(&(id.alloc, id.task.clone()));
            ensure!(is_wanted, "P1: task {} of alloc {} still runs", id.task, id.alloc.short());
        }
    }
    wanted.first().map_or(Ok(()), |(id, task)| bail!("P2: task {task} of alloc {} has no process", id.short()))
}

/// No finding or suspected orphan is left, and no eval is open unless it waits for something that may never come.
pub(super) fn nothing_is_open(sim: &Simulation) -> Result<()> {
    let cluster = &sim.truth.view.cluster;
    let orphans = &sim.truth.view.orphans;
    ensure!(cluster.open_findings().next().is_none(), "P1: a finding is still open");
    for machine in &sim.services.machines {
        ensure!(orphans.suspicions(machine.id).next().is_none(), "P1: {} still has a suspect", machine.host.name());
    }
    for eval in cluster.evals(..).filter(|eval| eval.answer.is_none()) {
        let may_last = |waiting: &Waiting| {
            matches!(
                waiting.reason,
                WaitReason::NoRoom(_) | WaitReason::Drain { until: None } | WaitReason::Dependency(..)
            )
        };
        let is_blocked = eval.backlog().is_some_and(|backlog| backlog.iter().all(may_last));
        ensure!(is_blocked, "P2: eval {} of job {} is still open", eval.id().short(), eval.evaluation.job);
    }
    Ok(())
}

/// A deployment that has not ended must be waiting for an operator, and its state must show that.
fn rollouts_have_ended(sim: &Simulation) -> Result<()> {
    let cluster = &sim.truth.view.cluster;
    for DeploymentRow { state, steering, .. } in cluster.deployments(..).map(AsRef::as_ref) {
        let job = &sim.truth.jobs[&state.incarnation];
        let is_current = job.in_force().is_some_and(|job| job.version == state.version);
        let waits = |(name, group): (&Name, &GroupProgress)| {
            if group.awaits_promotion() && group.is_satisfied() {
                !steering.promoted.contains(name)
            } else {
                !group.is_satisfied() && group.progress_deadline.is_zero()
            }
        };
        let needs_no_operator = state.groups.values().all(|group| group.auto_promote && group.is_satisfied());
        let is_at_rest = match state.status {
            status if status.is_active() && (!is_current || steering.fail) => false,
            DeploymentStatus::Paused => steering.paused,
            DeploymentStatus::Running if steering.paused || needs_no_operator => false,
            DeploymentStatus::Running => {
                state.groups.iter().any(waits) && state.groups.values().all(|group| group.due.is_none())
            }
            DeploymentStatus::Failed { revert_to, .. } => revert_to.is_none() || job.latest.version != state.version,
            _ => true,
        };
        ensure!(is_at_rest, "P2: the deployment of version {} of {} {}", state.version, state.job, state.status);
    }
    Ok(())
}

/// A drain that has not ended must have no deadline, and one of two reasons. Either `max_parallel` keeps its allocs
/// from leaving, which their job's plan must report. Or its sticky disks are to be copied to allocs that cannot be
/// placed yet.
fn drains_have_ended(sim: &Simulation) -> Result<()> {
    let cluster = &sim.truth.view.cluster;
    for (node, (drain, _)) in cluster.nodes(..).filter_map(|node| Some((node, node.drain()?))) {
        let job = |alloc: &Alloc| &sim.truth.jobs[&alloc.placement.incarnation].latest.spec;
        let mut left = cluster.live_allocs_on(node.id).filter(|alloc| !job(alloc).kind.runs_on_every_node()).peekable();
        let lacks_capacity = |copy: &PendingDiskCopy| {
            let mut backlog = cluster.incarnations(&copy.job).flat_map(|job| cluster.backlog(job));
            let awaits_promotion = cluster
                .incarnations(&copy.job)
                .flat_map(|job| cluster.deployments_of(job))
                .any(|rollout| rollout.state.groups.values().any(GroupProgress::awaits_promotion));
            copy.receiver.is_none()
                && (awaits_promotion || backlog.any(|waiting| matches!(waiting.reason, WaitReason::NoRoom(_))))
        };
        let copies = cluster.pending_disk_copies(&[node.id].into());
        ensure!(
            drain.deadline.is_none()
                && (left.peek().is_some() || (!copies.is_empty() && copies.iter().all(lacks_capacity))),
            "P2: the drain of {} does not end",
            node.info().name
        );
        for alloc in left {
            let Placement { incarnation, group: ref name, .. } = alloc.placement;
            let Some(group) = sim.truth.jobs[&incarnation].in_force().and_then(|job| job.spec.group(name)) else {
                continue;
            };
            let up =
                cluster.allocs_of(incarnation).filter(|alloc| alloc.placement.group == *name && serves(cluster, alloc));
            let down = (group.count as usize).saturating_sub(up.count());
            let is_needed = group.migrate.is_some_and(|migrate| down >= migrate.max_parallel as usize);
            ensure!(is_needed, "P2: alloc {} could leave its draining node, and stays", alloc.id().short());
            let is_about_the_drain =
                |waiting: &Waiting| waiting.group == *name && matches!(waiting.reason, WaitReason::Drain { .. });
            let is_named = cluster.backlog(incarnation).iter().any(is_about_the_drain);
            ensure!(is_named, "P2: alloc {} holds a drain up, and nothing says so", alloc.id().short());
        }
    }
    Ok(())
}

pub(super) fn views_agree(sim: &Simulation) -> Result<()> {
    for replica in sim.services.replicas() {
        let name = replica.host.name();
        ensure!(same_view(&replica.view(), &sim.truth.view), "P4: {name}'s view is not what the whole history gives");
    }
    Ok(())
}

/// Checks the state just after a forced GC.
pub fn only_live_state_is_left(sim: &Simulation) -> Result<()> {
    let cluster = &sim.truth.view.cluster;
    // gc collects the allocs of a slot oldest first. So an ended canary or temporary replacement stays for as long as
    // an older alloc of its slot is live.
    let follows_a_live_one = |alloc: &Alloc| {
        let slot = sim.truth.occupants(&sim.truth.slot_of(&alloc.placement));
        let mut others = slot.filter_map(|alloc| cluster.alloc(alloc.placement.alloc));
        !alloc.was_discarded() && others.any(|other| other.is_live() && other.placed.index <= alloc.placed.index)
    };
    // While a version has unpromoted canaries, the last alloc of each slot stays, and so does its last canary.
    let is_kept_for_canaries = |alloc: &Alloc| {
        let job = cluster.incarnation(alloc.placement.incarnation).filter(|job| !job.is_stopped());
        let mut rollouts = cluster.deployments_of(alloc.placement.incarnation);
        let rollout = rollouts.rfind(|rollout| Some(rollout.state.version) == job.map(|job| job.planned_version()));
        let slot = sim.truth.occupants(&sim.truth.slot_of(&alloc.placement));
        let is_alike = |other: &&Arc<Alloc>| {
            !other.was_discarded() && cluster.is_unpromoted_canary(other) == cluster.is_unpromoted_canary(alloc)
        };
        let last = slot.filter_map(|alloc| cluster.alloc(alloc.placement.alloc)).rfind(is_alike);
        rollout.is_some_and(|rollout| rollout.state.groups.values().any(GroupProgress::awaits_promotion))
            && last.is_some_and(|last| last.id() == alloc.id())
    };
    if let Some(alloc) =
        cluster.allocs(..).find(|alloc| !alloc.is_live() && !follows_a_live_one(alloc) && !is_kept_for_canaries(alloc))
    {
        bail!("P4: alloc {} has ended, and a forced GC has left it", alloc.id().short());
    }
    for (incarnation, family) in cluster.families() {
        let job = cluster.incarnation(incarnation);
        let live = family.allocs.len();
        let has_disks = cluster
            .ledger(incarnation)
            .is_some_and(|ledger| ledger.groups.values().any(|group| !group.disks.is_empty()));
        ensure!(
            job.is_some_and(|job| !job.is_stopped() || job.is_kept_by_a_tag() || (has_disks && !job.is_purged())),
            "P4: job {} is stopped, and a forced GC has left it",
            family.job
        );
        let is_finished_child =
            job.is_some_and(|job| job.spec().origin.is_some()) && live + family.open_evals.len() == 0;
        ensure!(!is_finished_child, "P4: child {} has finished, and a forced GC has left it", family.job);
        ensure!(family.evals.len() <= 2 + 2 * live, "P4: job {} keeps {} evals", family.job, family.evals.len());
    }
    ensure!(cluster.findings().next().is_none(), "P4: a forced GC has left a finding");

    let first: Index = sim.world.stream.extent().first;
    let batches = sim.world.stream.batches();
    let mut hot = batches.iter().flat_map(|batch| &batch.entries).filter(|entry| entry.index >= first);
    let stale = hot.find(|entry| entry.events().any(|event| !matches!(event, Event::LogCompacted(_))));
    stale.map_or(Ok(()), |entry| bail!("P4: a forced GC has left record {} in the log", entry.index))
}

/// Checks the state after every job has been purged and collected.
pub fn nothing_is_left(sim: &Simulation) -> Result<()> {
    let cluster = &sim.truth.view.cluster;
    ensure!(cluster.families().next().is_none(), "P4: something is left of the jobs");
    ensure!(sim.truth.view.orphans.ended_allocs() == 0, "P4: the orphan projection keeps allocs that are collected");
    for machine in &sim.services.machines {
        let may_be_kept = |id: &&AllocId| {
            let versions = sim.truth.allocs.get(id).map(|alloc| &sim.truth.jobs[&alloc.placement.incarnation].versions);
            let mut groups =
                versions.into_iter().flat_map(|versions| versions.values()).flat_map(|(job, _)| &job.spec.groups);
            groups.any(|group| group.disk_policy != DiskPolicy::Scratch)
        };
        let directories = machine.table().directories.iter().filter(|id| !may_be_kept(id)).count();
        ensure!(
            directories <= sim.services.kept_directories,
            "P4: {} keeps {directories} directories",
            machine.host.name()
        );
    }
    Ok(())
}
