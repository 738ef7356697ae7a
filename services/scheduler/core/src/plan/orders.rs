//! Writes one job's plan into the round: its orders as they are decided, and at the end the plan that names its evals.

use std::collections::BTreeMap;
use std::sync::Arc;

use orch_model::alloc::{LossCause, Placement, StopCause, StopOrder, Succession};
use orch_model::disk::DiskSource;
use orch_model::eval::{Evaluation, Plan, Trigger, WaitReason, Waiting};
use orch_model::job::{Group, JobVersion};
use orch_model::live::{Forecast, GroupChanges};
use orch_model::node::Drain;
use orch_model::record::encoded_len;
use orch_model::{AllocId, DeploymentId, Entropy, EvalId, Event, Incarnation, JobKey, Name, Timestamp, Version};
use orch_state::cluster::{Alloc, Eval};

use crate::fleet::Berth;
use crate::round::Round;

/// The most evals that one plan answers. Any others get the next.
const MAX_EVALS: usize = 2_000;

/// What a plan says of its waiting work is cut off here. The work is not forgotten, since each plan finds it anew.
const MAX_WAITING_BYTES: usize = 128 * 1024;
/// A forecast is not stored, and only has to fit a reply.
const MAX_FORECAST_BYTES: usize = 640 * 1024;

/// What a plan has ordered for an alloc, which the view does not show yet.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Fate {
    Stopped(StopCause),
    Lost,
}

/// An alloc that is to be placed.
pub(super) struct Newcomer<'a> {
    pub definition: &'a Arc<JobVersion>,
    pub group: &'a Group,
    pub ordinal: u32,
    pub canary: bool,
    pub replaces: Option<Succession>,
    pub disk: Option<DiskSource>,
}

pub(super) struct Orders<'a, 'r> {
    round: &'a mut Round<'r>,
    /// The evals that were asked for, oldest first, and then the follow-up.
    open: Vec<&'a Eval>,
    /// The first open eval, or one that is created if the plan is written.
    eval: EvalId,
    plan: Plan,
    /// The orders that did not fit in the round, by group.
    deferred: BTreeMap<Name, u32>,
    dismissed: BTreeMap<AllocId, Fate>,
    /// With whether each is lost once it is replaced.
    unreachable: BTreeMap<AllocId, bool>,
    /// Those of them that the log has yet to hear of, with their groups and deadlines.
    unmarked: Vec<(AllocId, Name, Option<Timestamp>)>,
    /// The allocs that wait on draining nodes, by group and deadline.
    draining: BTreeMap<(Name, Option<Timestamp>), u32>,
    groups: BTreeMap<Name, GroupChanges>,
    more_evals: bool,
}

impl<'a, 'r> Orders<'a, 'r> {
    pub fn new(
        round: &'a mut Round<'r>,
        (job, incarnation, version): (JobKey, Incarnation, Option<Version>),
        mut open: Vec<&'a Eval>,
        entropy: &mut Entropy,
    ) -> Self {
        open.sort_by_key(|eval| (eval.backlog().is_some(), eval.created.index));
        let more_evals = open.len() > MAX_EVALS;
        if more_evals {
            open.drain(MAX_EVALS - 1..open.len() - 1);
        }
        let eval = open.first().map_or_else(|| EvalId::random(entropy), |eval| eval.id());
        let (evals, waiting) = (Vec::new(), Vec::new());
        let plan = Plan {
            job,
            incarnation,
            version,
            evals,
            placed: 0,
            updated: 0,
            stopped: 0,
            lost: 0,
            waiting,
            follow_up: None,
            deployment: None,
            preempted: 0,
        };
        let (deferred, dismissed, unreachable, unmarked, draining, groups) = Default::default();
        Self { round, open, eval, plan, deferred, dismissed, unreachable, unmarked, draining, groups, more_evals }
    }

    pub fn forces_reschedule(&self) -> bool {
        self.open.iter().any(|eval| eval.evaluation.trigger == Trigger::Requested { force_reschedule: true })
    }

    /// Whether the round has room for one more order for `group`. If not, that order is counted as waiting.
    pub fn admit(&mut self, group: &Name) -> bool {
        let full = self.round.is_full();
        if full {
            self.defer(group, 1);
        }
        !full
    }

    /// Counts orders that the round has no room for.
    pub fn defer(&mut self, group: &Name, count: u32) {
        *self.deferred.entry(group.clone()).or_default() += count;
    }

    pub fn is_dry_run(&self) -> bool {
        self.round.is_dry()
    }

    pub fn is_full(&self) -> bool {
        self.round.is_full()
    }

    pub fn fate(&self, alloc: &Alloc) -> Option<Fate> {
        self.dismissed.get(&alloc.id()).copied()
    }

    /// Whether it has been told to stop or is lost, by this plan or an earlier one.
    pub fn is_leaving(&self, alloc: &Alloc) -> bool {
        alloc.stop.is_some() || self.fate(alloc).is_some()
    }

    /// Whether it is live on a node that is down, as this plan leaves it.
    pub fn is_unreachable(&self, alloc: &Alloc) -> bool {
        self.unreachable.contains_key(&alloc.id())
    }

    /// Whether it is unreachable, and is lost once it is replaced.
    pub fn yields(&self, alloc: &Alloc) -> bool {
        self.unreachable.get(&alloc.id()) == Some(&true) && self.fate(alloc).is_none()
    }

    pub fn changes(&mut self, group: &Name) -> &mut GroupChanges {
        self.groups.entry(group.clone()).or_default()
    }

    /// Adds an event that is no order, and stands whether or not the plan is worth writing.
    pub fn state(&mut self, event: Event) {
        self.round.state(event);
    }

    pub fn belong_to(&mut self, deployment: DeploymentId) {
        self.plan.deployment = Some(deployment);
    }

    /// The caller has been admitted.
    pub fn place(&mut self, newcomer: Newcomer, berth: Berth, entropy: &mut Entropy) {
        let (Newcomer { definition, group, ordinal, canary, replaces, disk }, Berth { node, resources, ports, cores }) =
            (newcomer, berth);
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
        self.round.order(node, Event::AllocPlaced(placement), &[definition]);
        self.plan.placed += 1;
        let changes = self.changes(&group.name);
        *if canary { &mut changes.canaries } else { &mut changes.placed } += 1;
    }

    pub fn update(&mut self, alloc: &Alloc, definition: &Arc<JobVersion>) {
        if self.admit(&alloc.placement.group) {
            let (job, version) = (self.plan.job.clone(), definition.version);
            let event = Event::AllocUpdated { alloc: alloc.id(), job, version, eval: self.eval };
            self.round.order(alloc.node(), event, &[definition]);
            self.plan.updated += 1;
            self.changes(&alloc.placement.group).updated += 1;
        }
    }

    /// An alloc is told only once, so that nothing can put off its deadline.
    pub fn stop(&mut self, alloc: &Alloc, cause: StopCause, skip_shutdown_delay: bool) {
        if !self.is_leaving(alloc) && self.admit(&alloc.placement.group) {
            self.order_stop(alloc, cause, skip_shutdown_delay);
            self.plan.stopped += 1;
            let changes = self.changes(&alloc.placement.group);
            match cause {
                StopCause::Superseded => {}
                StopCause::Drained => changes.migrated += 1,
                _ => changes.stopped += 1,
            }
        }
    }

    /// Stops another job's alloc, to make room for a copy of `group`.
    pub fn preempt(&mut self, victim: &Alloc, group: &Name) {
        if !self.is_leaving(victim) && self.admit(group) {
            self.order_stop(victim, StopCause::Preempted, false);
            self.plan.preempted += 1;
            self.changes(group).preempted += 1;
        }
    }

    fn order_stop(&mut self, alloc: &Alloc, cause: StopCause, skip_shutdown_delay: bool) {
        let (job, order) = (alloc.placement.job.clone(), StopOrder { eval: self.eval, cause, skip_shutdown_delay });
        self.round.order(alloc.node(), Event::AllocStopOrdered { alloc: alloc.id(), job, order }, &[]);
        self.dismissed.insert(alloc.id(), Fate::Stopped(cause));
    }

    pub fn lose(&mut self, alloc: &Alloc, cause: LossCause) {
        if self.admit(&alloc.placement.group) {
            self.order_loss(alloc, cause);
        }
    }

    /// Gives up an alloc that [yields](Self::yields). That is in the same batch as its replacement, however full that is.
    pub fn lose_to_replacement(&mut self, alloc: &Alloc) {
        self.order_loss(alloc, LossCause::NodeDown);
    }

    fn order_loss(&mut self, alloc: &Alloc, cause: LossCause) {
        let event = Event::AllocLost { alloc: alloc.id(), job: self.plan.job.clone(), eval: self.eval, cause };
        self.round.order(alloc.node(), event, &[]);
        self.dismissed.insert(alloc.id(), Fate::Lost);
        self.plan.lost += 1;
        self.changes(&alloc.placement.group).stopped += 1;
    }

    /// The log hears of it when the plan is finished, unless the alloc is lost by then.
    pub fn mark_unreachable(&mut self, alloc: &Alloc, until: Option<Timestamp>, yields: bool) {
        self.unreachable.insert(alloc.id(), yields);
        if alloc.unreachable.is_none_or(|known| known.until != until) {
            self.unmarked.push((alloc.id(), alloc.placement.group.clone(), until));
        }
    }

    pub fn reconnect(&mut self, alloc: &Alloc) {
        if self.admit(&alloc.placement.group) {
            self.state(Event::AllocReconnected { alloc: alloc.id(), job: self.plan.job.clone() });
        }
    }

    /// Counts an alloc that stays on a draining node for now.
    pub fn await_drain(&mut self, alloc: &Alloc, drain: &Drain) {
        *self.draining.entry((alloc.placement.group.clone(), drain.deadline)).or_default() += 1;
    }

    pub fn wait(&mut self, group: &Name, count: u32, reason: WaitReason) {
        self.plan.waiting.push(Waiting { group: group.clone(), count, reason });
    }

    /// Writes the plan, unless nobody asked for it and it has nothing new to say. Returns whether another is needed.
    pub fn finish(mut self, unasked: &Trigger, entropy: &mut Entropy) -> (bool, Forecast) {
        for (alloc, group, until) in std::mem::take(&mut self.unmarked) {
            if !self.dismissed.contains_key(&alloc) && self.admit(&group) {
                self.state(Event::AllocUnreachable { alloc, job: self.plan.job.clone(), until });
            }
        }
        let unfinished = self.more_evals || !self.deferred.is_empty();
        for ((group, until), count) in std::mem::take(&mut self.draining) {
            self.wait(&group, count, WaitReason::Drain { until });
        }
        for (group, count) in std::mem::take(&mut self.deferred) {
            self.wait(&group, count, WaitReason::NextPlan);
        }
        let forecast = Forecast {
            groups: std::mem::take(&mut self.groups),
            waiting: abridge(&self.plan.waiting, MAX_FORECAST_BYTES),
        };
        self.plan.waiting = abridge(&self.plan.waiting, MAX_WAITING_BYTES);
        if self.is_worth_writing() {
            self.write(unasked, entropy);
        }
        (unfinished, forecast)
    }

    fn write(self, unasked: &Trigger, entropy: &mut Entropy) {
        let Self { round, open, eval, mut plan, .. } = self;
        let created = |eval, trigger| {
            Event::EvalCreated(Evaluation { eval, job: plan.job.clone(), incarnation: plan.incarnation, trigger })
        };
        match open.first() {
            Some(first) => round.caused_by(first.created.index),
            None => round.state(created(eval, unasked.clone())),
        }
        let follow_up = (!plan.waiting.is_empty()).then(|| EvalId::random(entropy));
        let waits =
            follow_up.map(|id| created(id, Trigger::FollowUp { previous: eval, waiting: plan.waiting.clone() }));
        plan.evals = [eval].into_iter().chain(open.iter().skip(1).map(|eval| eval.id())).collect();
        plan.follow_up = follow_up;
        round.state(Event::PlanCommitted(Arc::new(plan)));
        waits.into_iter().for_each(|event| round.state(event));
    }

    fn is_worth_writing(&self) -> bool {
        let Plan { placed, updated, stopped, lost, preempted, waiting, .. } = &self.plan;
        let before = self.open.iter().find_map(|eval| eval.backlog()).unwrap_or_default();
        self.open.iter().any(|eval| eval.backlog().is_none())
            || placed + updated + stopped + lost + preempted > 0
            || before.len() != waiting.len()
            || before.iter().zip(waiting).any(|(before, now)| is_news(before, now))
    }
}

/// As much as fits in `most` bytes. Past a quarter of that, it names no nodes as examples.
fn abridge(all: &[Waiting], most: usize) -> Vec<Waiting> {
    let mut bytes = 0;
    let next = |mut waiting: Waiting| {
        if let WaitReason::NoRoom(shortfall) = &mut waiting.reason
            && bytes > most / 4
        {
            shortfall.examples.clear();
        }
        bytes += encoded_len(&waiting);
        (bytes <= most).then_some(waiting)
    };
    all.iter().cloned().map_while(next).collect()
}

/// How many nodes an obstacle rules out is no news, or a flapping node would write a plan for each blocked job.
fn is_news(before: &Waiting, now: &Waiting) -> bool {
    let other_reason = match (&before.reason, &now.reason) {
        (WaitReason::NoRoom(before), WaitReason::NoRoom(now)) => {
            now.obstacles.iter().any(|(obstacle, _)| before.obstacles.iter().all(|(known, _)| known != obstacle))
        }
        (WaitReason::Exit { .. }, WaitReason::Exit { .. }) => false,
        (before, now) => before != now,
    };
    other_reason || before.group != now.group || before.count != now.count
}
