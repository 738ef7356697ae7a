//! The decisions about a live alloc that do not depend on the rest of its group. They come first in a reconciliation.
//!
//! An alloc on a node that is down is marked as unreachable or lost, and an unreachable alloc whose node is back is
//! reconnected. An alloc is stopped if its job or an operator wants that, or if a drain of its node requires it.

use std::time::Duration;

use orch_model::alloc::{LossCause, StopCause};
use orch_model::job::JobKind;
use orch_model::record::Stamp;
use orch_state::Cluster;
use orch_state::cluster::{Alloc, Desire, Job, Node, NodeStatus, Unreachable};

use super::context::Context;
use super::drain;
use super::plan_builder::{OnReplacement, StopReason};

/// How long a node that has reconnected gets to report on an alloc, before the scheduler chooses between that alloc
/// and its replacement.
const REPORT_GRACE: Duration = Duration::from_secs(2);

/// What one of gc's findings demands for an orphaned alloc, whatever its job wants.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum OrphanRepair {
    Stop,
    Lose,
}

pub(super) fn triage(cx: &mut Context, job: Option<&Job>, alloc: &Alloc, repair: Option<OrphanRepair>) {
    let stop_reason = reason_to_stop(job, alloc, repair);
    let Some(node) = cx.cluster.node(alloc.node()) else {
        cx.plan.lose(alloc, LossCause::NodeDown);
        return;
    };
    if let NodeStatus::Down { since } = node.status() {
        if stop_reason.is_none() && alloc.stop.is_none() {
            wait_for_node(cx, alloc, node, since);
        } else {
            cx.plan.lose(alloc, LossCause::NodeDown);
        }
        return;
    }
    if let Some(Unreachable { until, .. }) = alloc.unreachable {
        // The node is back. If the alloc has been replaced meanwhile, one of the two will be stopped. The alloc stays
        // unreachable for a moment longer, so that its node can first report whether it still runs.
        let competes_with_replacement = stop_reason.is_none()
            && repair.is_none()
            && node.drain().is_none()
            && has_live_replacement(cx.cluster, alloc);
        if competes_with_replacement
            && let Some(sync) = node.decisions.sync
            && cx.now < sync.at.time + REPORT_GRACE
        {
            cx.wakeups.wake_at(sync.at.time + REPORT_GRACE);
            cx.plan.mark_unreachable(alloc, until, OnReplacement::Keep);
            return;
        }
        cx.plan.reconnect(alloc);
    }
    if repair == Some(OrphanRepair::Lose) {
        cx.plan.lose(alloc, LossCause::NodeUnresponsive);
    } else if let Some(reason) = stop_reason {
        cx.plan.stop(alloc, reason);
    } else if let Some(job) = job
        && alloc.stop.is_none()
    {
        drain::stop_if_due(cx, alloc, job.spec().kind, node);
    }
}

fn has_live_replacement(cluster: &Cluster, alloc: &Alloc) -> bool {
    let mut successors = std::iter::successors(cluster.successor(alloc.id()), |&id| cluster.successor(id));
    successors.any(|id| cluster.alloc(id).is_some_and(|successor| successor.is_live()))
}

/// Returns the reason why the alloc is no longer wanted, if there is one.
fn reason_to_stop(job: Option<&Job>, alloc: &Alloc, repair: Option<OrphanRepair>) -> Option<StopReason> {
    let Some(job) = job else { return Some(StopCause::JobPurged.into()) };
    if let Desire::Stop { purge, skip_shutdown_delay } = job.latest.desire {
        let cause = if purge { StopCause::JobPurged } else { StopCause::JobStopped };
        Some(StopReason { cause, skip_shutdown_delay })
    } else if job.spec().group(&alloc.placement.group).is_none() {
        Some(StopCause::GroupRemoved.into())
    } else if let Some(request) = alloc.stop_request {
        Some(StopReason { cause: StopCause::Requested, skip_shutdown_delay: request.skip_shutdown_delay })
    } else if repair == Some(OrphanRepair::Stop) {
        Some(StopCause::Orphaned.into())
    } else {
        None
    }
}

/// Marks an alloc on a node that is down as unreachable, or as lost if the time to wait for the node is over.
fn wait_for_node(cx: &mut Context, alloc: &Alloc, node: Node, down_since: Stamp) {
    let disconnect = cx.cluster.group_of(alloc).map(|group| group.disconnect).unwrap_or_default();
    // If the `disconnect` block sets no time and allows a replacement, the alloc is lost when it is replaced, or after
    // the scheduler's default time. Otherwise it stays unreachable for the time that the block sets.
    let (on_replacement, timeout) = if disconnect.is_lost_when_replaced() {
        (OnReplacement::Lose, cx.lost_after)
    } else {
        (OnReplacement::Keep, disconnect.grace())
    };
    let mut lost_at = (!disconnect.irreplaceable).then_some(down_since.time + timeout);
    if let Some((_, drain_set_at)) = node.drain() {
        // When a node is both down and draining, its allocs are marked as lost at once. The exception is a batch alloc
        // whose node was draining before it went down: it still has until the drain's deadline to finish.
        let is_batch = cx.cluster.definition_of(alloc).is_some_and(|job| job.spec.kind == JobKind::Batch);
        let may_finish = on_replacement == OnReplacement::Lose && is_batch && drain_set_at.index < down_since.index;
        let deadline = if may_finish { cx.drain_deadlines.of(node) } else { Some(cx.now) };
        lost_at = lost_at.into_iter().chain(deadline).min();
    }
    if lost_at.is_some_and(|lost_at| lost_at <= cx.now) {
        cx.plan.lose(alloc, LossCause::NodeDown);
        return;
    }
    cx.plan.mark_unreachable(alloc, lost_at, on_replacement);
    if let Some(lost_at) = lost_at {
        cx.wakeups.wake_at(lost_at);
    }
}
