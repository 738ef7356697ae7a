//! What becomes of a live alloc whatever its slot needs: its node is down or being drained, or nobody wants it.

use std::time::Duration;

use orch_model::NodeId;
use orch_model::alloc::{LossCause, StopCause};
use orch_model::job::JobKind;
use orch_model::record::Stamp;
use orch_state::Cluster;
use orch_state::cluster::{Alloc, Desire, Job, Node, NodeStatus, Unreachable};

use super::{Context, Verdict};

/// How long a node that is back has to say what became of an alloc, before that is weighed against its replacement.
const REPORTING_TIME: Duration = Duration::from_secs(2);

pub(super) fn triage(cx: &mut Context, job: Option<&Job>, alloc: &Alloc, verdict: Option<Verdict>) {
    let unwanted =
        reason_to_stop(job, alloc).or((verdict == Some(Verdict::Stop)).then_some((StopCause::Orphaned, false)));
    let Some(node) = cx.cluster.node(alloc.node()) else { return cx.orders.lose(alloc, LossCause::NodeDown) };
    let drain = node.drain().map(|(drain, _)| drain);

    if let NodeStatus::Down { since } = node.status() {
        return match unwanted.is_none() && alloc.stop.is_none() {
            true => cut_off(cx, alloc, node, since),
            false => cx.orders.lose(alloc, LossCause::NodeDown),
        };
    }
    if let Some(Unreachable { until, .. }) = alloc.unreachable {
        let is_contested = unwanted.is_none() && drain.is_none() && has_stand_in(cx.cluster, alloc);
        let reported = node.decisions.sync.map(|sync| sync.at.time + REPORTING_TIME);
        if let Some(reported) = reported.filter(|&reported| is_contested && verdict.is_none() && reported > cx.now) {
            cx.watch.wake_at(reported);
            return cx.orders.mark_unreachable(alloc, until, false);
        }
        cx.orders.reconnect(alloc);
    }
    if verdict == Some(Verdict::Lose) {
        cx.orders.lose(alloc, LossCause::NodeUnresponsive);
    } else if let Some((cause, skip_shutdown_delay)) = unwanted {
        cx.orders.stop(alloc, cause, skip_shutdown_delay);
    } else if let Some(job) = job.filter(|_| alloc.stop.is_none()) {
        evict(cx, alloc, job.spec().kind, node);
    }
}

fn has_stand_in(cluster: &Cluster, alloc: &Alloc) -> bool {
    let mut successors = std::iter::successors(cluster.successor(alloc.id()), |&id| cluster.successor(id));
    successors.any(|id| cluster.alloc(id).is_some_and(|successor| successor.is_live()))
}

/// Why nobody wants the alloc, and whether its stop skips the shutdown delay.
fn reason_to_stop(job: Option<&Job>, alloc: &Alloc) -> Option<(StopCause, bool)> {
    let Some(job) = job else { return Some((StopCause::JobPurged, false)) };
    match job.latest.desire {
        Desire::Stop { purge: true, skip_shutdown_delay } => Some((StopCause::JobPurged, skip_shutdown_delay)),
        Desire::Stop { purge: false, skip_shutdown_delay } => Some((StopCause::JobStopped, skip_shutdown_delay)),
        Desire::Run if job.spec().group(&alloc.placement.group).is_none() => Some((StopCause::GroupRemoved, false)),
        Desire::Run => alloc.stop_request.map(|request| (StopCause::Requested, request.skip_shutdown_delay)),
    }
}

/// Has an alloc wait for its node, which has been down `since`.
fn cut_off(cx: &mut Context, alloc: &Alloc, node: Node, since: Stamp) {
    let disconnect = cx.cluster.group_of(alloc).map(|group| group.disconnect).unwrap_or_default();
    let yields = disconnect.yields_to_a_replacement();
    let patience = if yields { cx.lost_after } else { disconnect.grace() };
    let mut until = (!disconnect.irreplaceable).then_some(since.time + patience);
    if let Some((_, drained)) = node.drain() {
        // To drain a node that is down is to give it up. But an earlier drain has given batch work time to finish.
        let is_batch = cx.cluster.definition_of(alloc).is_some_and(|job| job.spec.kind == JobKind::Batch);
        let may_finish = yields && is_batch && drained.index < since.index;
        let deadline = if may_finish { cx.drains.deadline(node) } else { Some(cx.now) };
        until = until.into_iter().chain(deadline).min();
    }
    if until.is_some_and(|until| until <= cx.now) {
        return cx.orders.lose(alloc, LossCause::NodeDown);
    }
    cx.orders.mark_unreachable(alloc, until, yields);
    until.into_iter().for_each(|until| cx.watch.wake_at(until));
}

/// A service's allocs leave at the pace of their group, which is not decided here.
fn evict(cx: &mut Context, alloc: &Alloc, kind: JobKind, node: Node) {
    let Some((drain, _)) = node.drain() else { return };
    if kind.runs_on_every_node() && drain.ignore_system_jobs {
        return;
    }
    // What runs on every node tends to serve the other allocs there, so it goes last.
    let is_last = kind.runs_on_every_node() && !has_ordinary_allocs(cx.cluster, alloc.node());
    let deadline = cx.drains.deadline(node);
    if is_last || deadline.is_some_and(|deadline| deadline <= cx.now) {
        cx.orders.stop(alloc, StopCause::Drained, false);
        return;
    }
    deadline.into_iter().for_each(|deadline| cx.watch.wake_at(deadline));
    if kind != JobKind::Service {
        cx.orders.await_drain(alloc, drain);
    }
}

/// Whether any live alloc of the node is of a job that does not run on every node.
pub(crate) fn has_ordinary_allocs(cluster: &Cluster, node: NodeId) -> bool {
    let job = |alloc: &Alloc| cluster.incarnation(alloc.placement.incarnation);
    cluster.live_allocs_on(node).any(|alloc| job(alloc).is_none_or(|job| !job.spec().kind.runs_on_every_node()))
}
