//! The phase that places and stops a group's canaries, and the rule for when a canary may be promoted.

use std::collections::BTreeSet;

use orch_model::alloc::StopCause;
use orch_model::job::HealthCheck;
use orch_model::ledger::Slot;
use orch_model::service::CheckStatus;
use orch_model::task::TaskState;
use orch_state::cluster::{Alloc, Job};

use super::availability;
use super::context::Context;
use super::deployment::RolloutLimits;
use super::filler::{AllocTemplate, Filler};
use super::slots::{GroupState, WantedSlots};
use super::vacancies::SlotHistory;

/// Keeps as many canaries as the deployment wants, and stops any others. Returns how many could be promoted now.
pub(super) fn reconcile<'a>(cx: &mut Context<'a, '_>, state: &GroupState<'a>, limits: RolloutLimits) -> u32 {
    let job = state.job;
    let wanted = WantedSlots::Ordinals(match limits.canaries {
        // A job that runs on every node has no separate canaries. See `rolling_update`.
        Some(count) if !limits.has_failed && !state.runs_on_every_node() => count,
        _ => 0,
    });
    let mut promotable = 0;
    let mut occupied = BTreeSet::new();
    for (&slot, allocs) in &state.canary_slots {
        for canary in &allocs.holders {
            if canary.version() != job.version() || !wanted.contains(slot) || occupied.contains(&slot) {
                cx.stop_or_lose(canary, StopCause::CanaryAbandoned);
            } else if is_on_draining_node(cx, canary) {
                cx.stop_or_lose(canary, StopCause::Drained);
            } else {
                occupied.insert(slot);
                promotable += u32::from(is_promotable(cx, job, canary));
                // A job is reconciled again on each health verdict. This canary can become promotable without one, so
                // the job has to be reconciled on any change.
                if availability::serves_once_started(cx, canary) || is_restarting_or_failing(cx, canary) {
                    cx.wakeups.on_change_to.push(job.key().clone());
                }
            }
        }
    }
    if occupied.len() < wanted.len() && !limits.is_halted() {
        place_missing(cx, state, &wanted, &occupied);
    }
    promotable
}

fn place_missing<'a>(
    cx: &mut Context<'a, '_>,
    state: &GroupState<'a>,
    wanted: &WantedSlots,
    occupied: &BTreeSet<Slot>,
) {
    let template = AllocTemplate { is_canary: true, ..AllocTemplate::regular(state) };
    let history = SlotHistory::new(cx, state.job, state.job.version(), state.group, &state.canary_slots)
        .of_canaries_beside(&state.slots);
    let empty = history.find(wanted, &state.slots, |slot| !occupied.contains(slot));

    // A promotion stops the regular allocs that have the same ordinals as the canaries. So nodes are ranked for the
    // canaries as if those allocs had already gone.
    let same_ordinals = state.slots.iter().take_while(|(slot, _)| wanted.contains(**slot));
    let holders = same_ordinals.flat_map(|(_, allocs)| allocs.holders.iter().copied());
    let to_be_replaced: Vec<_> =
        holders.filter(|alloc| !cx.plan.is_leaving(alloc) && !cx.plan.is_lost_on_replacement(alloc)).collect();

    let mut filler = Filler::new(cx, template);
    for alloc in to_be_replaced {
        filler.ignore_for_ranking(alloc);
    }
    filler.fill(empty, &history);
    filler.finish();
}

/// Promoting a canary stops the regular alloc in its slot. So a healthy verdict in the past is not enough: the canary
/// has to be running well now, on a node that it can stay on.
pub(super) fn is_promotable(cx: &Context, job: &Job, canary: &Alloc) -> bool {
    availability::is_current_and_healthy(cx, job, canary)
        && availability::is_serving(cx, canary)
        && !is_on_draining_node(cx, canary)
        && !is_restarting_or_failing(cx, canary)
}

fn is_on_draining_node(cx: &Context, alloc: &Alloc) -> bool {
    cx.cluster.node(alloc.node()).is_some_and(|node| node.drain().is_some())
}

/// Whether one of the alloc's tasks is waiting for a restart, or a check that counts for its health is critical.
fn is_restarting_or_failing(cx: &Context, alloc: &Alloc) -> bool {
    if alloc.tasks.iter().any(|task| task.started.is_some() && matches!(task.state, TaskState::Pending { .. })) {
        return true;
    }
    let rule = cx.cluster.group_of(alloc).and_then(|group| alloc.placement.health_rule(group, alloc.version()));
    let mut checks = alloc.services().iter().flat_map(|service| &service.checks);
    rule.is_some_and(|rule| rule.check == HealthCheck::Checks)
        && checks.any(|check| !check.advisory && check.status == CheckStatus::Critical)
}
