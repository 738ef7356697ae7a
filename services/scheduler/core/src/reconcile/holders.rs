//! The phase that stops surplus allocs: duplicates in one slot, and allocs in slots that are no longer wanted.
//!
//! A slot's *holder* is the live alloc that fills it and has not been told to stop.

use orch_model::alloc::{Phase, StopCause};
use orch_model::eval::{Obstacle, Shortfall, WaitReason};
use orch_model::job::{Group, JobKind, Reconcile};
use orch_model::ledger::Slot;
use orch_state::cluster::{Alloc, AllocState, Job};

use super::availability;
use super::context::Context;
use super::slots::GroupState;
use crate::placement::DistinctRules;

/// Leaves each slot with at most one holder. Returns the reachable holders that run an older version of the job.
pub(super) fn stop_surplus<'a>(cx: &mut Context, state: &mut GroupState<'a>) -> Vec<&'a Alloc> {
    let GroupState { job, group, .. } = *state;
    let mut of_older_versions = Vec::new();
    let mut on_outdated_nodes = 0;
    // The `distinct_*` rules are built on first use, because that takes a pass over the job's nodes.
    let mut distinct = None;
    for (&slot, allocs) in &mut state.slots {
        let Some(holder) = stop_duplicates(cx, job, group, &allocs.holders) else { continue };
        allocs.holders.clear();

        // This node's agent is too old to read the job's new version. A system job's alloc cannot move to another node,
        // so it keeps running its old version until the agent is upgraded.
        if matches!(slot, Slot::Node(_))
            && group.count > 0
            && cx.cluster.node(holder.node()).is_some_and(|node| node.info().level() < job.spec().level)
        {
            allocs.holders.push(holder);
            on_outdated_nodes += 1;
        } else if let Some(cause) = reason_to_stop(cx, job, group, slot, holder, &mut distinct) {
            cx.stop_or_lose(holder, cause);
        } else {
            allocs.holders.push(holder);
            if holder.version() != job.version() && !cx.plan.is_unreachable(holder) {
                of_older_versions.push(holder);
            }
        }
    }
    if on_outdated_nodes > 0 {
        let obstacles = vec![(Obstacle::Outdated(job.spec().level), on_outdated_nodes)];
        let shortfall = Shortfall { nodes: on_outdated_nodes, obstacles, ..Shortfall::default() };
        cx.plan.report_waiting(&group.name, on_outdated_nodes, WaitReason::NoRoom(shortfall));
    }
    of_older_versions
}

/// Chooses which of a slot's holders stays, and stops the others. A slot has several holders when a canary has been
/// promoted, or when an unreachable alloc has reconnected beside its replacement.
fn stop_duplicates<'a>(cx: &mut Context, job: &Job, group: &Group, holders: &[&'a Alloc]) -> Option<&'a Alloc> {
    let winner = holders.iter().copied().reduce(|original, replacement| preferred(group, original, replacement))?;
    for duplicate in holders.iter().filter(|alloc| alloc.id() != winner.id()) {
        let is_promotion = winner.placement.canary && winner.version() > duplicate.version();
        // An alloc that runs is stopped only in favour of one that is known to run too.
        if availability::is_running(cx, duplicate) {
            let winner_runs = availability::is_running(cx, winner);
            if winner_runs && !cx.is_confirmed(winner) {
                cx.await_confirmation(&[winner]);
                continue;
            }
            if !winner_runs && is_promotion && !cx.plan.is_unreachable(winner) {
                cx.wakeups.on_change_to.push(job.key().clone());
                continue;
            }
        }
        cx.stop_or_lose(duplicate, if is_promotion { StopCause::CanaryPromoted } else { StopCause::Reconciled });
    }
    Some(winner)
}

/// Returns the alloc with the newer version, or else the one that the group's `disconnect.reconcile` setting prefers.
fn preferred<'a>(group: &Group, original: &'a Alloc, replacement: &'a Alloc) -> &'a Alloc {
    let is_running = |alloc: &Alloc| alloc.state == AllocState::Live(Phase::Running);
    let running_since =
        |alloc: &Alloc| alloc.tasks.iter().filter_map(|task| task.started).max().filter(|_| is_running(alloc));
    let keeps_replacement = match group.disconnect.reconcile {
        _ if original.version() != replacement.version() => replacement.version() > original.version(),
        Reconcile::KeepOriginal => false,
        Reconcile::KeepReplacement => true,
        Reconcile::BestScore => is_running(replacement) && !is_running(original),
        Reconcile::LongestRunning => {
            running_since(replacement).is_some_and(|since| running_since(original).is_none_or(|other| since < other))
        }
    };
    if keeps_replacement { replacement } else { original }
}

/// Returns the reason why a slot's only holder must be stopped, if there is one.
fn reason_to_stop<'a>(
    cx: &Context,
    job: &'a Job,
    group: &'a Group,
    slot: Slot,
    holder: &Alloc,
    distinct: &mut Option<DistinctRules<'a>>,
) -> Option<StopCause> {
    if group.count == 0 {
        return Some(StopCause::ScaledDown);
    }
    let is_on_wrong_node = match slot {
        Slot::Ordinal(ordinal) if ordinal >= group.count => return Some(StopCause::ScaledDown),
        Slot::Node(_) => !cx.cluster.node(holder.node()).is_some_and(|node| cx.fleet.is_feasible(node)),
        // An unreachable alloc may be left out of the counts for the `distinct_*` constraints. So another alloc may
        // have been placed meanwhile, such that the two together violate one.
        Slot::Ordinal(_) if is_reconnecting_service(cx, job, holder) => {
            let distinct =
                distinct.get_or_insert_with(|| DistinctRules::new(cx.cluster, job.spec(), group, &cx.alloc_counts));
            cx.cluster.node(holder.node()).is_some_and(|node| distinct.remove_if_over_limit(node.id, node.info()))
        }
        Slot::Ordinal(_) => false,
    };
    is_on_wrong_node.then_some(StopCause::NodeUnsuited)
}

/// Whether the alloc runs the current version of a service, and stops being unreachable with this plan.
fn is_reconnecting_service(cx: &Context, job: &Job, alloc: &Alloc) -> bool {
    alloc.unreachable.is_some()
        && !cx.plan.is_unreachable(alloc)
        && job.spec().kind == JobKind::Service
        && alloc.version() == job.version()
}
