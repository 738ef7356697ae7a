//! The invariants that hold at every step, whatever faults are active.
//!
//! `sim.truth` is the checks' own record of what has happened. The numbers P1 to P10 in failure messages are the
//! guarantees that `docs/internals/simulator.md` lists.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use orch_model::alloc::{Outcome, Placement, Resources};
use orch_model::job::{Group, HealthCheck};
use orch_model::task::{TaskState, TaskWait};
use orch_model::{Entry, Event, NodeId, Subject, Version};
use orch_node_core::AttemptId;

use super::decisions::SCHEDULER_STOPS;
use super::truth::Alloc;
use super::{disks, hooks, launches, reruns};
use crate::services::CAPACITY;
use crate::simulation::Simulation;
use crate::world::ProcessEvent;

type EventCheck = fn(&Simulation, &Event, &Entry) -> Result<()>;
type ProcessCheck = fn(&Simulation, NodeId, &AttemptId, ProcessEvent) -> Result<()>;
type StateCheck = fn(&Simulation) -> Result<()>;

/// The checks on each event. Each sees the truth as it was just before the event.
pub const ON_EVENT: &[EventCheck] = &[
    writers_are_fenced,
    no_event_exceeds_a_readers_format_level,
    a_slot_is_filled_once,
    a_stop_has_a_cause,
    only_a_silent_node_is_down,
    a_wait_has_a_deadline,
    only_what_has_ended_is_collected,
    a_tag_is_unique_and_keeps_its_version,
    no_finding_without_a_fault,
    health_is_earned_and_final,
    a_drained_node_is_empty,
    disks::a_start_without_files_has_a_cause,
    disks::a_drain_waits_for_disk_copies,
    reruns::a_replacement_keeps_to_the_policy,
    launches::a_slot_launches_once,
    launches::a_child_has_a_cause,
    launches::a_version_waits_for_its_dependencies,
];
/// The checks on each start, signal or exit of a process. Each sees the truth as it was just before.
pub const ON_PROCESS_EVENT: &[ProcessCheck] = &[
    a_start_is_wanted_and_new,
    a_main_task_follows_its_prestart_task,
    a_signal_has_a_reason,
    disks::a_start_has_its_files,
    hooks::a_task_starts_after_its_hooks,
];
/// The checks on the whole state, after each step that changed the log or a process table.
pub const ON_STATE: &[StateCheck] = &[
    ended_is_final,
    ended_means_gone,
    no_node_is_overcommitted,
    no_port_is_shared,
    disks::what_was_written_is_somewhere,
    hooks::an_ended_alloc_has_no_hook_left,
    hooks::a_wait_for_a_hook_ends_by_its_deadline,
];

/// The longest time from a decision to mark a node down until that event is in the log. The scheduler can be frozen in
/// between, and its append can be delayed.
const MAX_DECISION_DELAY: Duration = Duration::from_secs(120);

fn writers_are_fenced(sim: &Simulation, event: &Event, entry: &Entry) -> Result<()> {
    let truth = &sim.truth;
    let writer = &entry.record.actor;
    match event {
        Event::SchedulerElected { .. } => {}
        _ if entry.subject == Subject::Plan => {
            ensure!(
                truth.elected.as_ref() == Some(&writer.name),
                "P5: {writer} has planned, and is not the elected one"
            );
        }
        // Each record of orders for a node has the next number. The numbers start again when the node is collected, and
        // that can race with its orders, so they are not checked just after that.
        &Event::OrdersSent { node, count, .. } if count.0 > 1 && truth.view.cluster.decisions(node).orders.0 > 0 => {
            ensure!(truth.orders[&node].next() == count, "P5: two plans were made from the same state");
        }
        Event::JobRegistered { definition, .. } | Event::JobDeregistered { definition, .. } => {
            let next = truth.jobs.get(&definition.incarnation).map_or(Version::ZERO, |job| job.latest.version.next());
            let holder = truth.view.cluster.job(&definition.job).map(|job| job.incarnation());
            let follows =
                definition.version == next && holder == (next > Version::ZERO).then_some(definition.incarnation);
            ensure!(follows, "P5: job {} was changed by a writer that had missed a change", definition.job);
        }
        _ => {}
    }
    Ok(())
}

fn no_event_exceeds_a_readers_format_level(sim: &Simulation, event: &Event, entry: &Entry) -> Result<()> {
    let level = if let &Event::FormatRaised { level } = event { level } else { sim.truth.view.cluster.level() };
    ensure!(event.level() <= level, "P7: {} is written to a log of level {level}", event.kind());
    for machine in sim.services.machines.iter().filter(|machine| entry.subject == Subject::Assign(machine.id)) {
        ensure!(event.level() <= machine.level.get(), "P7: {} is sent what it would misread", machine.host.name());
    }
    Ok(())
}

/// No alloc is placed in a slot that another alloc still holds, or whose batch work is already done.
fn a_slot_is_filled_once(sim: &Simulation, event: &Event, _: &Entry) -> Result<()> {
    let Event::AllocPlaced(placement) = event else { return Ok(()) };
    let job = &sim.truth.jobs[&placement.incarnation].versions[&placement.version].0.spec;
    let runs_to_completion = job.kind.runs_to_completion();
    for earlier in sim.truth.occupants(&sim.truth.slot_of(placement)) {
        let name = placement.name();
        let short = earlier.placement.alloc.short();
        let is_vacated = earlier.outcome.is_some() || earlier.told_to_stop || earlier.marked_lost;
        let is_canary_pair = placement.canary != sim.truth.is_unpromoted_canary(&earlier.placement, earlier.version);
        let row = sim.truth.view.cluster.alloc(earlier.placement.alloc);
        let may_have_second_copy = row.is_some_and(|row| row.unreachable.is_some())
            && sim.truth.groups_of(earlier).next_back().is_some_and(|group| group.disconnect.allows_a_second_copy());
        ensure!(
            is_vacated || is_canary_pair || may_have_second_copy,
            "P5: {name} is placed while alloc {short} holds it"
        );

        let is_done = earlier.outcome == Some(Outcome::Complete) && earlier.version == placement.version;
        let was_given_up = earlier.marked_lost || earlier.was_unreachable || earlier.discarded;
        ensure!(
            !(runs_to_completion && is_done) || was_given_up,
            "P4: {name} runs again, after alloc {short} finished it"
        );
    }
    Ok(())
}

/// An alloc is told to stop only if its job has changed or a user has asked for it. The stops that a scheduler orders
/// on its own initiative pass here, and are checked in `decisions`.
fn a_stop_has_a_cause(sim: &Simulation, event: &Event, _: &Entry) -> Result<()> {
    let Event::AllocStopOrdered { alloc: id, order, .. } = event else { return Ok(()) };
    let alloc = &sim.truth.allocs[id];
    let has_changed = sim.truth.jobs[&alloc.placement.incarnation].latest.version != alloc.version;
    let is_gone = sim.truth.view.cluster.incarnation(alloc.placement.incarnation).is_none();
    let is_schedulers_choice = SCHEDULER_STOPS.contains(&order.cause) || alloc.placement.canary;
    let has_cause = has_changed || is_gone || alloc.asked_to_stop || is_schedulers_choice;
    ensure!(has_cause, "P7: alloc {} is told to stop ({}), and nobody asked for that", id.short(), order.cause);
    Ok(())
}

fn only_a_silent_node_is_down(sim: &Simulation, event: &Event, _: &Entry) -> Result<()> {
    let &Event::NodeMarkedDown { node } = event else { return Ok(()) };
    for machine in sim.services.machines.iter().filter(|machine| machine.id == node) {
        let until = machine.host.unreachable_until();
        let was_silent = !until.is_zero() && until + MAX_DECISION_DELAY > sim.world.clock.now();
        ensure!(was_silent, "P7: {} is marked down, and has missed no heartbeat", machine.host.name());
    }
    Ok(())
}

fn a_wait_has_a_deadline(_: &Simulation, event: &Event, _: &Entry) -> Result<()> {
    match event {
        Event::AllocTransitioned { alloc, tasks, .. } => {
            for task in tasks.iter() {
                if let TaskState::Pending { waits_for: TaskWait::Start | TaskWait::RestartDelay, until: None } =
                    task.state
                {
                    bail!("P2: task {} of alloc {} waits with no deadline", task.name, alloc.short());
                }
            }
        }
        Event::PlanCommitted(plan) => {
            ensure!(plan.waiting.is_empty() || plan.follow_up.is_some(), "P2: work waits, and no eval stands for it");
        }
        _ => {}
    }
    Ok(())
}

fn only_what_has_ended_is_collected(sim: &Simulation, event: &Event, _: &Entry) -> Result<()> {
    let Event::AllocsCollected { allocs, .. } = event else { return Ok(()) };
    let live = allocs.iter().find(|id| sim.truth.allocs[id].outcome.is_none());
    live.map_or(Ok(()), |id| bail!("P4: alloc {} is collected, and has not ended", id.short()))
}

fn a_tag_is_unique_and_keeps_its_version(sim: &Simulation, event: &Event, _: &Entry) -> Result<()> {
    let job_of = |incarnation| sim.truth.view.cluster.incarnation(incarnation);
    let is_right = match *event {
        Event::JobVersionTagged { incarnation, version, ref tag, .. } => job_of(incarnation).is_some_and(|job| {
            job.revision(version).is_some()
                && job.tagged(&tag.name).is_none_or(|revision| revision.definition.version == version)
        }),
        Event::JobVersionsCollected { incarnation, ref versions, .. } => versions
            .iter()
            .filter_map(|&version| job_of(incarnation)?.revision(version))
            .all(|revision| revision.tag.is_none()),
        Event::JobCollected { incarnation, .. } => job_of(incarnation).is_none_or(|job| !job.is_kept_by_a_tag()),
        _ => true,
    };
    ensure!(is_right, "P9: against a tag, {event}");
    Ok(())
}

fn no_finding_without_a_fault(sim: &Simulation, event: &Event, _: &Entry) -> Result<()> {
    let is_alarm = matches!(event, Event::OrphanDetected { .. } | Event::AllocLost { .. });
    ensure!(sim.has_faults || !is_alarm, "P1: with no fault at all, {event}");
    Ok(())
}

/// A node reports an alloc as healthy only if it has started and passed any checks, and never reverses a verdict.
fn health_is_earned_and_final(sim: &Simulation, event: &Event, entry: &Entry) -> Result<()> {
    let &Event::AllocHealthJudged { alloc: id, version, healthy, .. } = event else { return Ok(()) };
    let Some(alloc) = sim.truth.allocs.get(&id).filter(|_| entry.subject != Subject::Intent) else { return Ok(()) };
    let is_reversed = alloc.outcome.is_none() && alloc.verdicts.get(&version) == Some(&!healthy);
    ensure!(!is_reversed, "the verdict on version {version} of alloc {} is taken back", id.short());

    let goes_by_checks = |group: &Group| {
        let rule = alloc.placement.health_rule(group, version);
        !group.services.is_empty() && rule.is_some_and(|rule| rule.check == HealthCheck::Checks)
    };
    let has_worked = alloc.began.is_some() && (alloc.passed_a_check || !sim.truth.groups_of(alloc).all(goes_by_checks));
    ensure!(!healthy || has_worked, "alloc {} is called healthy, and has never worked", id.short());
    Ok(())
}

fn a_drained_node_is_empty(sim: &Simulation, event: &Event, _: &Entry) -> Result<()> {
    let &Event::NodeDrained { node, drain } = event else { return Ok(()) };
    let may_stay = |alloc: &Alloc| {
        let kind = sim.truth.jobs[&alloc.placement.incarnation].latest.spec.kind;
        kind.runs_on_every_node() && sim.truth.drains[&(node, drain)].ignore_system_jobs
    };
    let left = sim.truth.live().find(|alloc| alloc.placement.node == node && !may_stay(alloc));
    left.map_or(Ok(()), |alloc| bail!("P3: a drain is done, and alloc {} has not ended", alloc.placement.alloc.short()))
}

fn a_start_is_wanted_and_new(
    sim: &Simulation,
    node: NodeId,
    id: &AttemptId,
    process_event: ProcessEvent,
) -> Result<()> {
    if process_event != ProcessEvent::Started {
        return Ok(());
    }
    let what = || format!("task {} of alloc {}", id.task, id.alloc.short());
    let Some(alloc) = sim.truth.allocs.get(&id.alloc).filter(|alloc| alloc.placement.node == node) else {
        bail!("P1: {} starts where it was never placed", what());
    };
    ensure!(!sim.truth.started.contains(id), "P1: attempt {} of {} starts a second time", id.number, what());
    let is_repeat = alloc.finished.contains(&id.task) && !alloc.asked_to_restart;
    ensure!(!is_repeat, "P1: {} starts again after it has done its work", what());
    Ok(())
}

/// A main task must not start while its prestart task runs. This holds only in runs without faults, because an agent
/// that dies while it records a restart of all tasks restarts only some.
fn a_main_task_follows_its_prestart_task(
    sim: &Simulation,
    node: NodeId,
    id: &AttemptId,
    process_event: ProcessEvent,
) -> Result<()> {
    let is_prestart = |other: &AttemptId| other.alloc == id.alloc && other.task == "init";
    let mut machines = sim.services.machines.iter().filter(|machine| machine.id == node);
    let is_early = process_event == ProcessEvent::Started
        && id.task == "main"
        && machines.any(|machine| machine.table().processes.keys().any(is_prestart));
    ensure!(!is_early || sim.has_faults, "P9: task main of alloc {} starts beside its prestart task", id.alloc.short());
    Ok(())
}

fn a_signal_has_a_reason(sim: &Simulation, node: NodeId, id: &AttemptId, process_event: ProcessEvent) -> Result<()> {
    let has_reason = match sim.truth.allocs.get(&id.alloc) {
        _ if process_event != ProcessEvent::Signalled => true,
        Some(alloc) if alloc.told_to_stop || alloc.marked_lost || alloc.asked_to_restart => true,
        Some(alloc) if alloc.exited_tasks.iter().any(|task| *task != id.task) => true,
        Some(alloc) => sim.truth.groups_of(alloc).any(|group| job_rules_call_for_a_stop(sim, node, alloc, group)),
        // A planted stray may be killed, unless it is from another epoch.
        None => sim.truth.strays.get(id) == Some(&false),
    };
    ensure!(has_reason, "P7: task {} of alloc {} is signalled, with no order and no reason", id.task, id.alloc.short());
    Ok(())
}

/// Whether `max_run_duration`, `stop_on_client_after` or `check_restart` tells the node to stop a task by now.
fn job_rules_call_for_a_stop(sim: &Simulation, node: NodeId, alloc: &Alloc, group: &Group) -> bool {
    // The node counts the run time from just before the start, which a fault can delay, and a restarted agent goes by
    // its wall clock. So with faults, the limit may be reached at any time.
    let age = sim.world.clock.now() - alloc.began.unwrap_or_default() + Duration::from_millis(100);
    let is_out_of_time = group.max_run_duration.is_some_and(|limit| age >= limit || sim.has_faults);
    let mut machines = sim.services.machines.iter().filter(|machine| machine.id == node);
    let is_cut_off = group
        .disconnect
        .stop_on_node_after
        .is_some_and(|limit| machines.any(|machine| machine.longest_silence() >= limit));
    let mut checks = group.services.iter().flat_map(|service| &service.checks);
    is_out_of_time || is_cut_off || (alloc.failed_a_check && checks.any(|check| check.restart.is_some()))
}

/// The view shows each alloc with the outcome of the first event that ended it, and shows every alloc that is live.
fn ended_is_final(sim: &Simulation) -> Result<()> {
    let cluster = &sim.truth.view.cluster;
    for row in cluster.allocs(..) {
        let in_view = row.outcome();
        let in_truth = sim.truth.allocs[&row.id()].outcome;
        ensure!(
            in_view == in_truth,
            "P3: alloc {} reads {:?}, and its first end is {in_truth:?}",
            row.id().short(),
            row.state
        );
    }
    let hidden = sim.truth.live().find(|alloc| cluster.alloc(alloc.placement.alloc).is_none());
    hidden.map_or(Ok(()), |alloc| {
        bail!("P3: alloc {} is gone from the view, and has not ended", alloc.placement.alloc.short())
    })
}

/// An alloc that has ended has no process, unless it was marked as lost. No task has two processes.
fn ended_means_gone(sim: &Simulation) -> Result<()> {
    for machine in &sim.services.machines {
        let table = machine.table();
        let mut tasks = BTreeSet::new();
        for AttemptId { alloc, task, .. } in table.processes.keys() {
            let outcome = sim.truth.allocs.get(alloc).and_then(|alloc| alloc.outcome);
            if let Some(outcome) = outcome.filter(|&outcome| outcome != Outcome::Lost) {
                bail!("P3: alloc {} reads {outcome:?}, and its task {task} is running", alloc.short());
            }
            ensure!(tasks.insert((alloc, task)), "P1: task {task} of alloc {} runs twice", alloc.short());
        }
    }
    Ok(())
}

fn no_node_is_overcommitted(sim: &Simulation) -> Result<()> {
    let mut by_node: BTreeMap<NodeId, Vec<&Placement>> = BTreeMap::new();
    for alloc in sim.truth.live() {
        by_node.entry(alloc.placement.node).or_default().push(&alloc.placement);
    }
    for machine in &sim.services.machines {
        let name = machine.host.name();
        let mut ports = BTreeSet::new();
        let placements = by_node.remove(&machine.id).unwrap_or_default();
        let used: Resources = placements.iter().map(|placement| placement.resources).sum();
        ensure!(used.fits_in(CAPACITY), "P5: {name} is overcommitted, with {used:?}");
        for grant in placements.iter().flat_map(|placement| &placement.ports) {
            ensure!(ports.insert(grant.port), "P5: port {} of {name} is granted twice", grant.port);
        }
    }
    Ok(())
}

fn no_port_is_shared(sim: &Simulation) -> Result<()> {
    for machine in &sim.services.machines {
        let mut holders = BTreeMap::new();
        for (id, process) in &machine.table().processes {
            for &port in &process.ports {
                let holder = *holders.entry(port).or_insert(id.alloc);
                let both = || format!("{} and {}", holder.short(), id.alloc.short());
                ensure!(holder == id.alloc, "P3: processes of allocs {} both hold port {port}", both());
            }
        }
    }
    Ok(())
}
