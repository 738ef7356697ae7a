//! Moves allocs off draining nodes.
//!
//! A service's allocs leave as fast as its `migrate` block allows. Batch work may finish first, and system jobs leave
//! last. At the drain's deadline, whatever is left is stopped.

use std::collections::BTreeMap;

use orch_model::alloc::StopCause;
use orch_model::job::JobKind;
use orch_model::{Index, NodeId, Timestamp};
use orch_state::Cluster;
use orch_state::cluster::{Alloc, Node};

use super::availability::{self, is_running, is_serving};
use super::context::Context;
use super::filler::{AllocTemplate, Filler};
use super::slots::GroupState;

/// The deadlines of drains by this scheduler's own clock.
///
/// The deadline in the log is by the clock of the api service that accepted the drain, which may differ. So the
/// scheduler times each drain that is set during its term itself, and uses the logged deadline only for older drains.
#[derive(Default)]
pub(crate) struct DrainDeadlines(BTreeMap<NodeId, LocalDeadline>);

struct LocalDeadline {
    /// The index at which the drain was set, which tells it from a later drain of the same node.
    drain: Index,
    at: Timestamp,
}

impl DrainDeadlines {
    /// Sets the deadline of the drain at index `drain`, unless that drain already has one.
    pub fn set_once(&mut self, node: NodeId, drain: Index, at: Timestamp) {
        if self.0.get(&node).is_none_or(|known| known.drain != drain) {
            self.0.insert(node, LocalDeadline { drain, at });
        }
    }

    pub fn remove(&mut self, node: NodeId) {
        self.0.remove(&node);
    }

    /// Returns `None` if the node is not draining, or its drain has no deadline.
    pub fn of(&self, node: Node) -> Option<Timestamp> {
        let (drain, set_at) = node.drain()?;
        match self.0.get(&node.id) {
            Some(local) if local.drain == set_at.index => Some(local.at),
            _ => drain.deadline,
        }
    }
}

/// Whether the node has a live alloc of any job other than a system or sysbatch job.
pub(crate) fn has_non_system_allocs(cluster: &Cluster, node: NodeId) -> bool {
    let job_of = |alloc: &Alloc| cluster.incarnation(alloc.placement.incarnation);
    cluster.live_allocs_on(node).any(|alloc| job_of(alloc).is_none_or(|job| !job.spec().kind.runs_on_every_node()))
}

/// Stops an alloc on a draining node if the drain's deadline has passed, or if it belongs to a system job and only such
/// allocs are left. Before the deadline, a service's allocs are moved by [`migrate`].
pub(super) fn stop_if_due(cx: &mut Context, alloc: &Alloc, kind: JobKind, node: Node) {
    let Some((drain, _)) = node.drain() else { return };
    if kind.runs_on_every_node() && drain.ignore_system_jobs {
        return;
    }
    // A system job often serves the node's other allocs, so it is stopped once they have gone.
    let only_system_jobs_remain = kind.runs_on_every_node() && !has_non_system_allocs(cx.cluster, alloc.node());
    let deadline = cx.drain_deadlines.of(node);
    if only_system_jobs_remain || deadline.is_some_and(|deadline| deadline <= cx.now) {
        cx.plan.stop(alloc, StopCause::Drained);
        return;
    }
    if let Some(deadline) = deadline {
        cx.wakeups.wake_at(deadline);
    }
    if kind != JobKind::Service {
        cx.plan.report_draining(alloc, drain);
    }
}

/// The phase that stops as many of a service's allocs on draining nodes as the group's `migrate` block allows.
/// Returns whether it allowed any.
pub(super) fn migrate(cx: &mut Context, state: &GroupState) -> bool {
    if state.job.spec().kind != JobKind::Service {
        return false;
    }
    let cluster = cx.cluster;
    let drain_of = |alloc: &Alloc| cluster.node(alloc.node())?.drain().map(|(drain, _)| drain);
    let mut draining: Vec<&Alloc> =
        availability::holders(cx, state).filter(|alloc| drain_of(alloc).is_some()).collect();
    if draining.is_empty() {
        return false;
    }
    // This plan may fill an empty slot with an alloc that has no health rule. The next alloc may leave once that one
    // has started, but a start alone does not cause the job to be reconciled. So ask for that on any change.
    if availability::holders(cx, state).count() < state.wanted.len() {
        cx.wakeups.on_change_to.push(state.job.key().clone());
    }

    // An alloc is *unjudged* until it has a health verdict. A running, unjudged alloc may be migrated if it replaced no
    // other alloc, or if its group has no `migrate` block. It does not count as up when deciding whether a serving
    // (running and healthy) alloc may be migrated.
    let may_leave_unjudged = |cx: &Context, alloc: &Alloc| {
        is_running(cx, alloc)
            && alloc.health.is_none()
            && (state.group.migrate.is_none() || alloc.placement.replaces.is_none())
    };
    let max_down = state.group.migrate.map_or(usize::MAX, |migrate| migrate.max_parallel.max(1) as usize);
    // There are two budgets: `serving_budget` is how many serving allocs may be stopped, and `total_budget` is how many
    // serving and unjudged allocs may be stopped together.
    let mut serving_budget = max_down.saturating_sub(availability::count_slots_not_serving(cx, state));
    let is_up = |alloc: &Alloc| is_serving(cx, alloc) || may_leave_unjudged(cx, alloc);
    let mut total_budget = max_down.saturating_sub(availability::count_slots_down(cx, state, is_up));
    let unconfirmed = availability::unconfirmed_holders(cx, state, max_down);

    // The nodes with the earliest deadlines go first, and those without a deadline go last.
    draining.sort_by_key(|alloc| drain_of(alloc).map(|drain| (drain.deadline.is_none(), drain.deadline)));
    let mut needs_confirmation = false;
    let mut has_stopped_one = false;
    for alloc in draining {
        let is_already_down = !is_running(cx, alloc) || alloc.health.is_some_and(|health| !health.healthy);
        let serves = is_serving(cx, alloc);
        let is_within_budget =
            total_budget > 0 && if serves { serving_budget > 0 } else { may_leave_unjudged(cx, alloc) };
        // The budget must hold even if every alloc that its node has not confirmed as running turns out to be down.
        let awaits_confirmation = is_within_budget && serves && serving_budget <= unconfirmed.len();
        needs_confirmation |= awaits_confirmation;

        if is_already_down {
            cx.stop_or_lose(alloc, StopCause::Drained);
        } else if is_within_budget && !awaits_confirmation {
            total_budget -= 1;
            serving_budget -= usize::from(serves);
            has_stopped_one = true;
            cx.stop_or_lose(alloc, StopCause::Drained);
        } else if let Some(drain) = drain_of(alloc) {
            cx.plan.report_draining(alloc, drain);
        }
    }
    if needs_confirmation {
        cx.await_confirmation(&unconfirmed);
    }
    has_stopped_one
}

/// Stops the group's allocs on draining nodes for as long as their replacements fit, whatever `migrate` allows. Only a
/// [fast forecast](super::Mode::FastForecast) does that.
pub(super) fn migrate_all_that_fit<'a>(cx: &mut Context<'a, '_>, state: &GroupState<'a>) {
    let is_draining = |alloc: &&Alloc| cx.cluster.node(alloc.node()).is_some_and(|node| node.drain().is_some());
    let serving = availability::holders(cx, state).filter(is_draining).filter(|alloc| is_serving(cx, alloc));
    let serving: Vec<&Alloc> = serving.collect();
    let mut filler = Filler::new(cx, AllocTemplate::regular(state));
    for alloc in serving {
        if !filler.stop_to_move(alloc, None, StopCause::Drained) {
            break;
        }
    }
    filler.finish();
}
