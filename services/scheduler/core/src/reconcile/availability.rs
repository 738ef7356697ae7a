//! Counts which of a group's allocs are up, for the phases of reconciliation that take allocs down: drains, rolling
//! updates and rebalances.
//!
//! A slot's *holder* is the live alloc that fills it and has not been told to stop. An alloc *serves*, or is up, if it
//! runs, is reachable, and is healthy or has no health rule.
//!
//! Each phase has a `max_parallel` limit, and counts against it every slot that is down for any reason. So together
//! they never exceed the largest of the limits. Before a phase stops an alloc because others are up, the nodes
//! of those others have to confirm that they still run.

use orch_model::alloc::Phase;
use orch_model::eval::WaitReason;
use orch_model::job::{Disconnect, Group};
use orch_state::cluster::{Alloc, AllocState, Job};

use super::context::Context;
use super::slots::GroupState;

/// Returns the holders of the wanted slots, except for those that this plan has stopped.
pub(super) fn holders<'a>(cx: &Context, state: &GroupState<'a>) -> impl Iterator<Item = &'a Alloc> {
    let wanted = state.slots.iter().filter(|(slot, _)| state.wanted.contains(**slot));
    wanted.filter_map(|(_, allocs)| allocs.holders.first().copied()).filter(|alloc| !cx.plan.is_leaving(alloc))
}

pub(super) fn is_running(cx: &Context, alloc: &Alloc) -> bool {
    alloc.state == AllocState::Live(Phase::Running) && !cx.plan.is_unreachable(alloc)
}

/// Whether the alloc's last health verdict was healthy, or its group has no rule by which its node would give one.
fn is_healthy_or_unchecked(cx: &Context, alloc: &Alloc) -> bool {
    match alloc.health {
        Some(health) => health.healthy,
        None => {
            cx.cluster.group_of(alloc).and_then(|group| alloc.placement.health_rule(group, alloc.version())).is_none()
        }
    }
}

/// Whether the alloc counts as up.
pub(super) fn is_serving(cx: &Context, alloc: &Alloc) -> bool {
    is_running(cx, alloc) && is_healthy_or_unchecked(cx, alloc)
}

/// Whether the alloc is pending, and will serve as soon as its tasks run. A job is reconciled again on each health
/// verdict, but not when an alloc starts, and this alloc will get no verdict. So a phase that waits for it must add the
/// job to `Wakeups::on_change_to`.
pub(super) fn serves_once_started(cx: &Context, alloc: &Alloc) -> bool {
    alloc.state == AllocState::Live(Phase::Pending) && is_healthy_or_unchecked(cx, alloc)
}

/// Whether the alloc counts as healthy for the deployment of the job's version.
pub(super) fn is_current_and_healthy(cx: &Context, job: &Job, alloc: &Alloc) -> bool {
    alloc.version() == job.version() && alloc.is_healthy() == Some(true) && !cx.plan.is_leaving(alloc)
}

/// Counts the wanted slots that have no holder for which `is_up` is true.
pub(super) fn count_slots_down(cx: &Context, state: &GroupState, is_up: impl Fn(&Alloc) -> bool) -> usize {
    state.wanted.len() - holders(cx, state).filter(|holder| is_up(holder)).count()
}

/// Counts the wanted slots that have no serving holder, and arranges for the job to be reconciled again when one of
/// them starts to serve.
pub(super) fn count_slots_not_serving(cx: &mut Context, state: &GroupState) -> usize {
    if holders(cx, state).any(|alloc| serves_once_started(cx, alloc)) {
        cx.wakeups.on_change_to.push(state.job.key().clone());
    }
    count_slots_down(cx, state, |alloc| is_serving(cx, alloc))
}

/// Returns the holders that serve according to the view, but whose nodes have not confirmed that. If `max_down` lets
/// all slots be down at once, nothing needs a confirmation.
pub(super) fn unconfirmed_holders<'a>(cx: &Context, state: &GroupState<'a>, max_down: usize) -> Vec<&'a Alloc> {
    if max_down >= state.wanted.len() {
        return Vec::new();
    }
    holders(cx, state).filter(|alloc| is_serving(cx, alloc) && !cx.is_confirmed(alloc)).collect()
}

/// Reports in the plan how many slots are held by unreachable allocs that may not be replaced.
pub(super) fn report_irreplaceable(cx: &mut Context, state: &GroupState) {
    let is_irreplaceable = |alloc| disconnect_rules(cx, alloc, state.group).any(|rule| rule.irreplaceable);
    let count = holders(cx, state).filter(|&alloc| cx.plan.is_unreachable(alloc) && is_irreplaceable(alloc)).count();
    if count > 0 {
        cx.plan.report_waiting(&state.group.name, count as u32, WaitReason::Unreachable);
    }
}

/// Returns the group's `disconnect` blocks in the alloc's own version and in the job's current version. Both apply: if
/// an alloc was started under a block that forbids a second copy, a later version must not allow one beside it.
pub(super) fn disconnect_rules(cx: &Context, alloc: &Alloc, group: &Group) -> impl Iterator<Item = Disconnect> + use<> {
    cx.cluster.group_of(alloc).map(|own| own.disconnect).into_iter().chain([group.disconnect])
}
