//! Checks schedules, dispatches and dependencies: that they start a job when they should, and that nothing else does.
//!
//! This module does not check that a launched child runs. A child is an ordinary job, so the module `slots` checks
//! that.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use orch_model::alloc::Outcome;
use orch_model::eval::WaitReason;
use orch_model::job::{Condition, Group, JobKind, JobVersion, LaunchOutcome};
use orch_model::ledger::Slot;
use orch_model::record::Role;
use orch_model::{Entry, Event, Version};

use super::truth::{Alloc, DesiredState, Job};
use crate::simulation::Simulation;
use crate::world::Decision;

/// How late a healthy scheduler may be for a scheduled launch.
const MAX_LAUNCH_DELAY: Duration = Duration::from_secs(1);

/// A slot here is a scheduled time of a periodic job. Each is handled at most once, and in order.
pub fn a_slot_launches_once(sim: &Simulation, event: &Event, _: &Entry) -> Result<()> {
    let &Event::SlotReached { ref job, incarnation, slot, .. } = event else { return Ok(()) };
    let parent = &sim.truth.jobs[&incarnation];
    ensure!(parent.last_slot < Some(slot), "P4: the slot {slot} of {job} is dealt with again, or after a later one");
    let schedule = parent.latest.spec.schedule().filter(|_| !parent.stopped);
    ensure!(
        schedule.and_then(|schedule| schedule.last_slot_at_or_before(slot)) == Some(slot),
        "{job} has no slot at {slot}"
    );
    Ok(())
}

/// A child is launched only by a running parent: at a scheduled time, or by a user with an unused idempotency token.
pub fn a_child_has_a_cause(sim: &Simulation, event: &Event, entry: &Entry) -> Result<()> {
    let Event::JobRegistered { definition, .. } = event else { return Ok(()) };
    let JobVersion { job: child, version, spec, .. } = &**definition;
    let Some(parent) = spec.parent().filter(|_| *version == Version::ZERO) else { return Ok(()) };
    let Some(parent) = sim.truth.named(&child.sibling(parent)).filter(|parent| !parent.stopped) else {
        bail!("P1: {child} is launched by a job that is not running");
    };
    let is_its_slot = |event: &Event| matches!(event, Event::SlotReached { fate: LaunchOutcome::Launched(id), .. } if id == child.id());
    ensure!(entry.record.actor.role == Role::User || entry.events().any(is_its_slot), "P4: {child} has no slot");
    let token = spec.dispatch().and_then(|dispatch| dispatch.token.as_ref());
    ensure!(token.is_none_or(|token| !parent.tokens.contains(token)), "P4: {child} repeats an idempotency token");
    Ok(())
}

pub fn launches_do_not_overlap(decision: &Decision) -> Result<()> {
    let cluster = &decision.cluster;
    for event in &decision.events {
        let Event::JobRegistered { definition: child, .. } = event else { continue };
        let parent = child.spec.parent().and_then(|parent| cluster.job(&child.job.sibling(parent)));
        if parent.and_then(|parent| parent.spec().schedule()).is_some_and(|schedule| schedule.prohibit_overlap) {
            let mut live =
                cluster.allocs(..).filter(|alloc| alloc.is_live()).filter_map(|alloc| cluster.definition_of(alloc));
            let overlaps = live.any(|other| other.spec.parent() == child.spec.parent());
            ensure!(!overlaps, "{} is launched while another child runs, against prohibit_overlap", child.job);
        }
    }
    Ok(())
}

pub fn a_version_waits_for_its_dependencies(sim: &Simulation, event: &Event, _: &Entry) -> Result<()> {
    let truth = &sim.truth;
    let (incarnation, version) = match *event {
        Event::AllocPlaced(ref placement) => (placement.incarnation, placement.version),
        Event::AllocUpdated { alloc, version, .. } => (truth.allocs[&alloc].placement.incarnation, version),
        Event::DependenciesMet { ref job, incarnation, version } => {
            // The scheduler's view may be old, so it is enough that the dependency was met at some time.
            for dependency in &truth.jobs[&incarnation].versions[&version].0.spec.dependencies {
                let incarnations = truth.jobs.values().filter(|other| other.latest.job.id() == dependency.job);
                let mut versions = incarnations.flat_map(|other| other.versions.values());
                let meets_condition = |alloc: &Alloc| match dependency.condition {
                    Condition::Healthy => alloc.began.is_some(),
                    Condition::Complete => alloc.outcome == Some(Outcome::Complete),
                };
                let was_met = versions.any(|(other, _)| every_slot_has_had(sim, other, meets_condition));
                ensure!(was_met, "{job} is released, and should wait for {dependency}");
            }
            return Ok(());
        }
        _ => return Ok(()),
    };
    let (job, desired) = &truth.jobs[&incarnation].versions[&version];
    ensure!(
        *desired == DesiredState::Run && !job.spec.is_parent(),
        "P1: version {version} of {} is not to have allocs",
        job.job
    );
    Ok(())
}

/// Whether each slot of a version has had an alloc that passes `test`. For a job that runs on every node, one slot is
/// enough.
fn every_slot_has_had(sim: &Simulation, job: &JobVersion, test: impl Fn(&Alloc) -> bool) -> bool {
    let passes = |alloc: &Alloc| (alloc.placement.version..=alloc.version).contains(&job.version) && test(alloc);
    let fills = |group: &Group, slot| sim.truth.occupants(&(job.incarnation, group.name.clone(), slot)).any(passes);
    job.spec.groups.iter().filter(|group| group.count > 0).all(|group| {
        if job.spec.kind.runs_on_every_node() {
            sim.services.machines.iter().any(|machine| fills(group, Slot::Node(machine.id)))
        } else {
            (0..group.count).all(|ordinal| fills(group, Slot::Ordinal(ordinal)))
        }
    })
}

/// Once the cluster has settled, a job that waits for its dependencies says so, and they really are unmet, whether or
/// not they have been collected.
pub fn no_job_waits_needlessly(sim: &Simulation) -> Result<()> {
    let cluster = &sim.truth.view.cluster;
    for JobVersion { job, incarnation, spec, .. } in
        sim.truth.jobs.values().filter(|job| job.awaits_dependencies()).map(|job| &*job.latest)
    {
        let says_so =
            cluster.backlog(*incarnation).iter().any(|waiting| matches!(waiting.reason, WaitReason::Dependency(..)));
        ensure!(says_so, "P2: {job} is held, and nothing says why");
        let is_met = |other: &Job, condition| {
            let Some(version) = other.in_force().filter(|_| !other.awaits_dependencies()) else { return false };
            let is_rolling = cluster.deployments_of(version.incarnation).any(|rollout| rollout.is_active());
            let has_copies = version.spec.groups.iter().any(|group| group.count > 0);
            match (version.spec.kind, condition) {
                (JobKind::Batch, _) => every_slot_has_had(sim, version, |alloc| {
                    alloc.outcome == Some(Outcome::Complete)
                        && alloc.version == version.version
                        && !alloc.was_unreachable
                        && !alloc.discarded
                }),
                (JobKind::Service, Condition::Healthy) => {
                    has_copies && !is_rolling && every_slot_has_had(sim, version, |alloc| alloc.outcome.is_none())
                }
                _ => false,
            }
        };
        let mut dependencies = spec.dependencies.iter();
        let are_met = dependencies.all(|dependency| {
            sim.truth.named(&job.sibling(&dependency.job)).is_some_and(|other| is_met(other, dependency.condition))
        });
        ensure!(!are_met, "P2: {job} is held, though its dependencies are met");
    }
    Ok(())
}

/// Each schedule has handled a launch time, and the next one is still in the future.
pub fn schedules_are_kept(sim: &Simulation) -> Result<()> {
    for job in sim.truth.jobs.values().filter(|job| !job.stopped) {
        let Some(schedule) = job.latest.spec.schedule() else { continue };
        let next = job.last_slot.and_then(|last| schedule.first_slot_after(last));
        let is_kept = next.is_some_and(|next| next + MAX_LAUNCH_DELAY > sim.world.now());
        ensure!(is_kept, "P2: {} misses its slots", job.latest.job);
    }
    Ok(())
}
