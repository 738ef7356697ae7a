//! The state that the steps of one job's reconciliation share, and the conditions for reconciling the job again.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use orch_model::alloc::{LossCause, Resources, StopCause};
use orch_model::eval::WaitReason;
use orch_model::{Entropy, JobKey, Name, NodeId, Timestamp};
use orch_state::Cluster;
use orch_state::cluster::Alloc;

use super::DrainDeadlines;
use super::plan_builder::PlanBuilder;
use crate::placement::{AllocCounts, Fleet};

/// What the caller provides for a reconciliation, besides the job and the round.
pub(crate) struct Environment<'a> {
    pub cluster: &'a Cluster,
    pub fleet: &'a mut Fleet,
    pub entropy: &'a mut Entropy,
    pub now: Timestamp,
    /// How long a node may be down before its allocs are marked as lost, unless their `disconnect` block sets a time.
    pub lost_after: Duration,
    pub drain_deadlines: &'a DrainDeadlines,
    /// Tells whether an alloc's node has just confirmed that the view is up to date on that alloc.
    pub confirmed_by_node: &'a dyn Fn(&Alloc) -> bool,
    /// Whether the job has waited for such a confirmation for long enough that the plan should say so.
    pub confirmation_is_overdue: bool,
    pub mode: Mode,
}

/// Whether the plans are for a real cluster, or for the copy of one in a forecast.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    Real,
    /// Time jumps from timer to timer, so no deployment has a progress deadline, and nothing is polled for.
    Forecast,
    /// As `Forecast`, and a drain or a rollout that may take down one alloc takes down all whose replacements fit. It
    /// comes to the same end in a few plans, where it would need a plan for each alloc.
    FastForecast,
}

/// The conditions on which to reconcile, or *wake*, a job again. Apart from these, a job is reconciled whenever it gets
/// a new version or an eval, and whenever one of its allocs ends or changes its health.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Wakeups {
    /// Set if the round was full, or if this plan has made a further step possible.
    pub immediately: bool,
    pub at: Option<Timestamp>,
    /// When a node starts or stops taking allocs, or registers with other attributes.
    pub on_membership_change: bool,
    /// When a node gains enough free capacity for any of these.
    pub on_capacity_for: Vec<Resources>,
    /// When anything changes about one of these jobs, its evals or its allocs.
    pub on_change_to: Vec<JobKey>,
    /// When these nodes have replied to a request for confirmation.
    pub on_confirmation_from: BTreeSet<NodeId>,
}

impl Wakeups {
    /// Wakes the job at `time`, unless an earlier time is set already.
    pub(super) fn wake_at(&mut self, time: Timestamp) {
        self.at = Some(self.at.map_or(time, |at| at.min(time)));
    }
}

/// The [`Environment`], and what the reconciliation has decided so far.
pub(super) struct Context<'a, 'r> {
    pub cluster: &'a Cluster,
    pub fleet: &'a mut Fleet,
    pub entropy: &'a mut Entropy,
    pub now: Timestamp,
    pub lost_after: Duration,
    pub drain_deadlines: &'a DrainDeadlines,
    pub mode: Mode,
    confirmed_by_node: &'a dyn Fn(&Alloc) -> bool,
    confirmation_is_overdue: bool,

    pub plan: PlanBuilder<'a, 'r>,
    pub alloc_counts: AllocCounts,
    pub wakeups: Wakeups,
    /// For each group that waits for a confirmation, one of the nodes that it waits for.
    awaited_nodes: BTreeMap<Name, NodeId>,
}

impl<'a, 'r> Context<'a, 'r> {
    pub fn new(env: Environment<'a>, plan: PlanBuilder<'a, 'r>) -> Self {
        Self {
            cluster: env.cluster,
            fleet: env.fleet,
            entropy: env.entropy,
            now: env.now,
            lost_after: env.lost_after,
            drain_deadlines: env.drain_deadlines,
            mode: env.mode,
            confirmed_by_node: env.confirmed_by_node,
            confirmation_is_overdue: env.confirmation_is_overdue,
            plan,
            alloc_counts: AllocCounts::new(),
            wakeups: Wakeups::default(),
            awaited_nodes: BTreeMap::new(),
        }
    }

    /// Stops an alloc, and takes it out of the counts that placement uses. An unreachable alloc is marked as lost
    /// instead, and its node stops it when it reconnects.
    pub fn stop_or_lose(&mut self, alloc: &Alloc, cause: StopCause) {
        if self.plan.is_unreachable(alloc) {
            self.plan.lose(alloc, LossCause::NodeDown);
        } else {
            self.plan.stop(alloc, cause);
        }
        // If the round is full, the order was deferred and the alloc still counts.
        if self.plan.is_leaving(alloc)
            && let Some(by_node) = self.alloc_counts.get_mut(&alloc.placement.group)
            && let Some(count) = by_node.get_mut(&alloc.node())
        {
            *count = count.saturating_sub(1);
        }
    }

    pub fn is_confirmed(&self, alloc: &Alloc) -> bool {
        (self.confirmed_by_node)(alloc)
    }

    /// Requests a confirmation from the nodes of `allocs`, and has the job reconciled again when they reply.
    pub fn await_confirmation(&mut self, allocs: &[&Alloc]) {
        for alloc in allocs {
            self.wakeups.on_confirmation_from.insert(alloc.node());
            self.awaited_nodes.entry(alloc.placement.group.clone()).or_insert(alloc.node());
        }
    }

    /// If confirmations are overdue, records in the plan which node each group waits for. A wait of the usual, short
    /// length is not worth a record in the log.
    pub fn report_overdue_confirmations(&mut self) {
        if !self.confirmation_is_overdue {
            return;
        }
        for (group, &node) in &self.awaited_nodes {
            let Some(node) = self.cluster.node(node) else { continue };
            let reason = WaitReason::Confirmation { node: node.info().name.clone() };
            // The reason is recorded only if the cluster's format level allows it.
            if reason.level() <= self.cluster.level() {
                self.plan.report_waiting(group, 1, reason);
            }
        }
    }
}
