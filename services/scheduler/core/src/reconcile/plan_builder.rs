//! Writes one job's plan into the round: each order as it is decided, and at the end the `PlanCommitted` event that
//! completes the job's open evals.
//!
//! The view shows none of this yet, so the builder also tells the later phases what the earlier ones have ordered.

use std::collections::BTreeMap;
use std::sync::Arc;

use orch_model::alloc::{LossCause, Placement, ReplacedAlloc, StopCause, StopOrder};
use orch_model::disk::DiskSource;
use orch_model::eval::{Evaluation, Plan, Trigger, WaitReason, Waiting};
use orch_model::job::{Group, JobVersion};
use orch_model::live::{DryRunResult, GroupChanges};
use orch_model::node::Drain;
use orch_model::record::encoded_len;
use orch_model::{AllocId, DeploymentId, Entropy, EvalId, Event, Incarnation, JobKey, Name, Timestamp, Version};
use orch_state::Cluster;
use orch_state::cluster::{Alloc, Eval};

use crate::placement::Reservation;
use crate::round::Round;

/// The most evals that one plan completes. Any others are left for the next plan.
const MAX_EVALS: usize = 2_000;

/// A plan's list of the allocs that wait, and why, is truncated at this size. The list is only a report, so nothing is
/// lost: each plan works out anew what has to be placed.
const MAX_WAITING_BYTES: usize = 128 * 1024;
/// The same limit for the result of a dry run, which is not stored and only has to fit in a reply.
const MAX_FORECAST_BYTES: usize = 640 * 1024;

/// How this plan ends an alloc.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum PlannedEnd {
    Stopped(StopCause),
    Lost,
}

/// Why an alloc is stopped. A bare [`StopCause`] converts to a stop that waits out the shutdown delay.
#[derive(Clone, Copy)]
pub(super) struct StopReason {
    pub cause: StopCause,
    pub skip_shutdown_delay: bool,
}

impl From<StopCause> for StopReason {
    fn from(cause: StopCause) -> Self {
        Self { cause, skip_shutdown_delay: false }
    }
}

/// What happens to an unreachable alloc when a replacement is placed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum OnReplacement {
    /// It is marked as lost.
    Lose,
    /// It stays unreachable. If its node reconnects, the group's `disconnect` block chooses between the two.
    Keep,
}

/// An alloc that is to be placed.
pub(super) struct NewAlloc<'a> {
    pub definition: &'a Arc<JobVersion>,
    pub group: &'a Group,
    pub ordinal: u32,
    pub canary: bool,
    pub replaces: Option<ReplacedAlloc>,
    pub disk: Option<DiskSource>,
}

/// An alloc that is newly unreachable, or whose deadline for reconnecting has changed.
struct NewlyUnreachable {
    alloc: AllocId,
    group: Name,
    until: Option<Timestamp>,
}

pub(super) struct FinishedPlan {
    /// Whether orders or evals were left over because the round or the plan was full.
    pub needs_another_plan: bool,
    pub forecast: DryRunResult,
}

pub(super) struct PlanBuilder<'a, 'r> {
    round: &'a mut Round<'r>,
    /// The evals that this plan completes: the requested ones, oldest first, and then the follow-up eval. A plan that
    /// leaves work waiting creates a *follow-up* eval, which is like Nomad's blocked eval.
    open_evals: Vec<&'a Eval>,
    has_more_evals: bool,
    /// The eval that the orders name. It is the first open eval, or else one that is created if the plan is written.
    eval: EvalId,
    plan: Plan,
    changes: BTreeMap<Name, GroupChanges>,
    /// How many orders did not fit in the round, by group.
    deferred: BTreeMap<Name, u32>,
    ended: BTreeMap<AllocId, PlannedEnd>,
    unreachable: BTreeMap<AllocId, OnReplacement>,
    newly_unreachable: Vec<NewlyUnreachable>,
    /// How many allocs remain on draining nodes, by group and by the drain's deadline.
    draining: BTreeMap<(Name, Option<Timestamp>), u32>,
}

impl<'a, 'r> PlanBuilder<'a, 'r> {
    pub fn new(
        round: &'a mut Round<'r>,
        cluster: &'a Cluster,
        job: &JobKey,
        incarnation: Incarnation,
        version: Option<Version>,
        entropy: &mut Entropy,
    ) -> Self {
        let mut open_evals: Vec<&Eval> = cluster.open_evals(incarnation).map(AsRef::as_ref).collect();
        // Only a follow-up eval has a backlog, so it sorts last.
        open_evals.sort_by_key(|eval| (eval.backlog().is_some(), eval.created.index));
        let has_more_evals = open_evals.len() > MAX_EVALS;
        if has_more_evals {
            // The last eval is kept, because it may be the follow-up. This plan may create a new follow-up, and a job
            // must never have two open.
            open_evals.drain(MAX_EVALS - 1..open_evals.len() - 1);
        }
        let plan = Plan {
            job: job.clone(),
            incarnation,
            version,
            evals: Vec::new(),
            placed: 0,
            updated: 0,
            stopped: 0,
            lost: 0,
            waiting: Vec::new(),
            follow_up: None,
            deployment: None,
            preempted: 0,
        };
        Self {
            round,
            eval: open_evals.first().map_or_else(|| EvalId::random(entropy), |eval| eval.id()),
            open_evals,
            has_more_evals,
            plan,
            changes: BTreeMap::new(),
            deferred: BTreeMap::new(),
            ended: BTreeMap::new(),
            unreachable: BTreeMap::new(),
            newly_unreachable: Vec::new(),
            draining: BTreeMap::new(),
        }
    }

    pub fn forces_reschedule(&self) -> bool {
        self.open_evals.iter().any(|eval| eval.evaluation.trigger == Trigger::Requested { force_reschedule: true })
    }

    pub fn is_dry_run(&self) -> bool {
        self.round.is_dry_run()
    }

    pub fn is_round_full(&self) -> bool {
        self.round.is_full()
    }

    /// If the round is full, counts one order for `group` as deferred and returns true.
    pub fn defer_if_full(&mut self, group: &Name) -> bool {
        let is_full = self.round.is_full();
        if is_full {
            self.defer(group, 1);
        }
        is_full
    }

    /// Counts orders that have to wait for the next round.
    pub fn defer(&mut self, group: &Name, count: u32) {
        *self.deferred.entry(group.clone()).or_default() += count;
    }

    pub fn planned_end(&self, alloc: &Alloc) -> Option<PlannedEnd> {
        self.ended.get(&alloc.id()).copied()
    }

    /// Whether the alloc has been told to stop, by this plan or an earlier one, or is marked as lost by this plan.
    pub fn is_leaving(&self, alloc: &Alloc) -> bool {
        alloc.stop.is_some() || self.planned_end(alloc).is_some()
    }

    /// Whether triage has found the alloc unreachable in this plan. The view's own field may be out of date.
    pub fn is_unreachable(&self, alloc: &Alloc) -> bool {
        self.unreachable.contains_key(&alloc.id())
    }

    /// Whether the alloc is unreachable, and is to be marked as lost when its replacement is placed.
    pub fn is_lost_on_replacement(&self, alloc: &Alloc) -> bool {
        self.unreachable.get(&alloc.id()) == Some(&OnReplacement::Lose) && self.planned_end(alloc).is_none()
    }

    /// The counts of what this plan does to a group.
    pub fn changes_mut(&mut self, group: &Name) -> &mut GroupChanges {
        self.changes.entry(group.clone()).or_default()
    }

    /// Adds an event on the plan subject. It is appended even if this plan ends up writing no `PlanCommitted`.
    pub fn add_event(&mut self, event: Event) {
        self.round.add_event(event);
    }

    pub fn set_deployment(&mut self, deployment: DeploymentId) {
        self.plan.deployment = Some(deployment);
    }

    /// Orders a placement. The caller checks that the round is not full, before it reserves capacity.
    pub fn place(&mut self, alloc: NewAlloc, reservation: Reservation, entropy: &mut Entropy) {
        let NewAlloc { definition, group, ordinal, canary, replaces, disk } = alloc;
        let Reservation { node, resources, ports, cores } = reservation;
        let placement = Placement {
            alloc: AllocId::random(entropy),
            job: definition.job.clone(),
            incarnation: definition.incarnation,
            version: definition.version,
            group: group.name.clone(),
            ordinal,
            node,
            eval: self.eval,
            resources,
            ports,
            cores,
            canary,
            replaces: replaces.map(Box::new),
            disk: disk.map(Box::new),
        };
        self.round.add_order(node, Event::AllocPlaced(placement), &[definition]);
        self.plan.placed += 1;
        let changes = self.changes_mut(&group.name);
        if canary {
            changes.canaries += 1;
        } else {
            changes.placed += 1;
        }
    }

    /// Orders an update in place.
    pub fn update(&mut self, alloc: &Alloc, definition: &Arc<JobVersion>) {
        if self.defer_if_full(&alloc.placement.group) {
            return;
        }
        let job = self.plan.job.clone();
        let event = Event::AllocUpdated { alloc: alloc.id(), job, version: definition.version, eval: self.eval };
        self.round.add_order(alloc.node(), event, &[definition]);
        self.plan.updated += 1;
        self.changes_mut(&alloc.placement.group).updated += 1;
    }

    /// Orders a stop. An alloc is told to stop only once, because a second order could postpone the deadline for
    /// killing it.
    pub fn stop(&mut self, alloc: &Alloc, reason: impl Into<StopReason>) {
        if self.is_leaving(alloc) || self.defer_if_full(&alloc.placement.group) {
            return;
        }
        let reason = reason.into();
        self.order_stop(alloc, reason);
        self.plan.stopped += 1;
        let changes = self.changes_mut(&alloc.placement.group);
        match reason.cause {
            // `in_place::update` has already counted the alloc in `changes.outdated`.
            StopCause::Superseded => {}
            StopCause::Drained | StopCause::Rebalanced => changes.migrated += 1,
            _ => changes.stopped += 1,
        }
    }

    /// Stops another job's alloc, to free capacity for an alloc of `group`.
    pub fn preempt(&mut self, victim: &Alloc, group: &Name) {
        if self.is_leaving(victim) || self.defer_if_full(group) {
            return;
        }
        self.order_stop(victim, StopCause::Preempted.into());
        self.plan.preempted += 1;
        self.changes_mut(group).preempted += 1;
    }

    fn order_stop(&mut self, alloc: &Alloc, StopReason { cause, skip_shutdown_delay }: StopReason) {
        let order = StopOrder { eval: self.eval, cause, skip_shutdown_delay };
        let event = Event::AllocStopOrdered { alloc: alloc.id(), job: alloc.placement.job.clone(), order };
        self.round.add_order(alloc.node(), event, &[]);
        self.ended.insert(alloc.id(), PlannedEnd::Stopped(cause));
    }

    /// Marks an alloc as lost, which ends it in the log without any report from its node.
    pub fn lose(&mut self, alloc: &Alloc, cause: LossCause) {
        if !self.defer_if_full(&alloc.placement.group) {
            self.order_loss(alloc, cause);
        }
    }

    /// Marks an unreachable alloc as lost in the same batch as its replacement, even if the round is full.
    pub fn mark_replaced_alloc_lost(&mut self, alloc: &Alloc) {
        self.order_loss(alloc, LossCause::NodeDown);
    }

    fn order_loss(&mut self, alloc: &Alloc, cause: LossCause) {
        let event = Event::AllocLost { alloc: alloc.id(), job: self.plan.job.clone(), eval: self.eval, cause };
        self.round.add_order(alloc.node(), event, &[]);
        self.ended.insert(alloc.id(), PlannedEnd::Lost);
        self.plan.lost += 1;
        self.changes_mut(&alloc.placement.group).stopped += 1;
    }

    /// Notes that an alloc is unreachable, and will be marked as lost at `until`, or never if that is `None`. The event
    /// is added when the plan is finished, unless the alloc has been marked as lost by then.
    pub fn mark_unreachable(&mut self, alloc: &Alloc, until: Option<Timestamp>, on_replacement: OnReplacement) {
        self.unreachable.insert(alloc.id(), on_replacement);
        if alloc.unreachable.is_none_or(|logged| logged.until != until) {
            let group = alloc.placement.group.clone();
            self.newly_unreachable.push(NewlyUnreachable { alloc: alloc.id(), group, until });
        }
    }

    pub fn reconnect(&mut self, alloc: &Alloc) {
        if !self.defer_if_full(&alloc.placement.group) {
            self.add_event(Event::AllocReconnected { alloc: alloc.id(), job: self.plan.job.clone() });
        }
    }

    /// Counts an alloc that stays on a draining node for now.
    pub fn report_draining(&mut self, alloc: &Alloc, drain: &Drain) {
        *self.draining.entry((alloc.placement.group.clone(), drain.deadline)).or_default() += 1;
    }

    /// Whether this plan places an alloc of `group`, or leaves one waiting to be placed.
    pub fn has_placements_for(&self, group: &Name) -> bool {
        self.changes.get(group).is_some_and(|changes| changes.placed > 0)
            || self.deferred.contains_key(group)
            || self.plan.waiting.iter().any(|waiting| waiting.group == *group && waiting.reason.is_for_a_placement())
    }

    /// Records that `count` allocs of `group` have to wait, and why.
    pub fn report_waiting(&mut self, group: &Name, count: u32, reason: WaitReason) {
        self.plan.waiting.push(Waiting { group: group.clone(), count, reason });
    }

    /// Writes the plan if it is worth writing. `trigger` is for the eval that is created if the job has no open one.
    pub fn finish(mut self, trigger: &Trigger, entropy: &mut Entropy) -> FinishedPlan {
        for NewlyUnreachable { alloc, group, until } in std::mem::take(&mut self.newly_unreachable) {
            if !self.ended.contains_key(&alloc) && !self.defer_if_full(&group) {
                self.add_event(Event::AllocUnreachable { alloc, job: self.plan.job.clone(), until });
            }
        }
        let needs_another_plan = self.has_more_evals || !self.deferred.is_empty();
        for ((group, until), count) in std::mem::take(&mut self.draining) {
            self.report_waiting(&group, count, WaitReason::Drain { until });
        }
        for (group, count) in std::mem::take(&mut self.deferred) {
            self.report_waiting(&group, count, WaitReason::NextPlan);
        }
        let forecast = DryRunResult {
            groups: std::mem::take(&mut self.changes),
            waiting: truncate(&self.plan.waiting, MAX_FORECAST_BYTES),
        };
        self.plan.waiting = truncate(&self.plan.waiting, MAX_WAITING_BYTES);
        if self.is_worth_writing() {
            self.write(trigger, entropy);
        }
        FinishedPlan { needs_another_plan, forecast }
    }

    /// Adds `PlanCommitted`, and a follow-up eval that stays open for as long as any work waits.
    fn write(self, trigger: &Trigger, entropy: &mut Entropy) {
        let Self { round, open_evals, eval, mut plan, .. } = self;
        let eval_created = |eval, trigger| {
            Event::EvalCreated(Evaluation { eval, job: plan.job.clone(), incarnation: plan.incarnation, trigger })
        };
        match open_evals.first() {
            Some(first) => round.add_cause(first.created.index),
            None => round.add_event(eval_created(eval, trigger.clone())),
        }
        let follow_up = (!plan.waiting.is_empty()).then(|| EvalId::random(entropy));
        let follow_up_created =
            follow_up.map(|id| eval_created(id, Trigger::FollowUp { previous: eval, waiting: plan.waiting.clone() }));
        plan.evals = [eval].into_iter().chain(open_evals.iter().skip(1).map(|eval| eval.id())).collect();
        plan.follow_up = follow_up;
        round.add_event(Event::PlanCommitted(Arc::new(plan)));
        if let Some(event) = follow_up_created {
            round.add_event(event);
        }
    }

    /// A plan is written if an eval requested it, if it has orders, or if the waiting work differs from the last
    /// plan's.
    fn is_worth_writing(&self) -> bool {
        let Plan { placed, updated, stopped, lost, preempted, waiting, .. } = &self.plan;
        let was_waiting = self.open_evals.iter().find_map(|eval| eval.backlog()).unwrap_or_default();
        self.open_evals.iter().any(|eval| eval.backlog().is_none())
            || placed + updated + stopped + lost + preempted > 0
            || was_waiting.len() != waiting.len()
            || was_waiting.iter().zip(waiting).any(|(before, now)| differs_materially(before, now))
    }
}

/// Returns the entries that fit in `max_bytes`. After the first quarter of that size, entries lose their example nodes.
fn truncate(entries: &[Waiting], max_bytes: usize) -> Vec<Waiting> {
    let mut kept = Vec::new();
    let mut bytes = 0;
    for mut entry in entries.iter().cloned() {
        if let WaitReason::NoRoom(shortfall) = &mut entry.reason
            && bytes > max_bytes / 4
        {
            shortfall.examples.clear();
        }
        bytes += encoded_len(&entry);
        if bytes > max_bytes {
            break;
        }
        kept.push(entry);
    }
    kept
}

/// Whether an entry of waiting work has changed enough to be worth a new plan. A change in how many nodes an obstacle
/// rules out is not enough. Otherwise a flapping node would cause a plan for each blocked job.
fn differs_materially(before: &Waiting, now: &Waiting) -> bool {
    let has_new_reason = match (&before.reason, &now.reason) {
        (WaitReason::NoRoom(before), WaitReason::NoRoom(now)) => {
            now.obstacles.iter().any(|(obstacle, _)| before.obstacles.iter().all(|(known, _)| known != obstacle))
                || before.closed != now.closed
        }
        (WaitReason::Exit { .. }, WaitReason::Exit { .. }) => false,
        (before, now) => before != now,
    };
    has_new_reason || before.group != now.group || before.count != now.count
}
