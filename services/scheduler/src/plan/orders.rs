//! Writes one job's plan into the round: its orders as they are decided, and at the end the plan that names its evals.

use std::collections::BTreeMap;
use std::sync::Arc;

use orch_events::alloc::{LossCause, Placement, StopCause, StopOrder, Succession};
use orch_events::eval::{Evaluation, Plan, Trigger, WaitReason, Waiting};
use orch_events::job::JobVersion;
use orch_events::record::encoded_len;
use orch_events::{AllocId, Entropy, EvalId, Event, Incarnation, JobKey, Name, Version};
use orch_projections::cluster::{Alloc, Eval};

use super::slots::Fate;
use crate::core::round::Round;
use crate::fleet::Berth;

/// The most evals that one plan answers. Any others get the next.
const MAX_EVALS: usize = 2_000;

/// What a plan says of its waiting work is cut off here. The work is not forgotten, since each plan finds it anew.
const MAX_WAITING_BYTES: usize = 128 * 1024;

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
        Self { round, open, eval, plan, deferred: BTreeMap::new(), dismissed: BTreeMap::new(), more_evals }
    }

    pub fn forces_reschedule(&self) -> bool {
        self.open.iter().any(|eval| eval.evaluation.trigger == Trigger::Requested { force_reschedule: true })
    }

    /// Whether the round has room for one more order for `group`. If not, that order is counted as waiting.
    pub fn admit(&mut self, group: &Name) -> bool {
        let full = self.round.is_full();
        if full {
            *self.deferred.entry(group.clone()).or_default() += 1;
        }
        !full
    }

    pub fn has_dismissed(&self, alloc: &Alloc) -> bool {
        self.fate(alloc).is_some()
    }

    pub fn fate(&self, alloc: &Alloc) -> Option<Fate> {
        self.dismissed.get(&alloc.id()).copied()
    }

    /// The caller has been admitted.
    pub fn place(
        &mut self,
        (definition, group, ordinal): (&Arc<JobVersion>, &Name, u32),
        Berth { node, resources, ports }: Berth,
        replaces: Option<Succession>,
        entropy: &mut Entropy,
    ) {
        let placement = Placement {
            alloc: AllocId::random(entropy),
            job: definition.job.clone(),
            incarnation: definition.incarnation,
            version: definition.version,
            group: group.clone(),
            ordinal,
            node,
            eval: self.eval,
            resources,
            ports,
            cores: Vec::new(),
            canary: false,
            replaces: replaces.map(Box::new),
        };
        self.round.order(node, Event::AllocPlaced(placement), &[definition]);
        self.plan.placed += 1;
    }

    pub fn update(&mut self, alloc: &Alloc, definition: &Arc<JobVersion>) {
        if self.admit(&alloc.placement.group) {
            let (job, version) = (self.plan.job.clone(), definition.version);
            let event = Event::AllocUpdated { alloc: alloc.id(), job, version, eval: self.eval };
            self.round.order(alloc.node(), event, &[definition]);
            self.plan.updated += 1;
        }
    }

    /// An alloc is told only once, so that nothing can put off its deadline. Returns whether it has now been told.
    pub fn stop(&mut self, alloc: &Alloc, cause: StopCause, skip_shutdown_delay: bool) -> bool {
        if alloc.stop.is_some() || self.has_dismissed(alloc) {
            return true;
        }
        let order = StopOrder { eval: self.eval, cause, skip_shutdown_delay };
        let event = Event::AllocStopOrdered { alloc: alloc.id(), job: self.plan.job.clone(), order };
        let sent = self.dismiss(alloc, Fate::Stopped(cause), event);
        self.plan.stopped += u32::from(sent);
        sent
    }

    pub fn lose(&mut self, alloc: &Alloc, cause: LossCause) {
        let event = Event::AllocLost { alloc: alloc.id(), job: self.plan.job.clone(), eval: self.eval, cause };
        self.plan.lost += u32::from(self.dismiss(alloc, Fate::Lost, event));
    }

    fn dismiss(&mut self, alloc: &Alloc, fate: Fate, event: Event) -> bool {
        let admitted = self.admit(&alloc.placement.group);
        if admitted {
            self.round.order(alloc.node(), event, &[]);
            self.dismissed.insert(alloc.id(), fate);
        }
        admitted
    }

    pub fn wait(&mut self, group: &Name, count: u32, reason: WaitReason) {
        self.plan.waiting.push(Waiting { group: group.clone(), count, reason });
    }

    /// Writes the plan, unless nobody asked for it and it has nothing new to say. Returns whether another is needed.
    pub fn finish(mut self, unasked: &Trigger, entropy: &mut Entropy) -> bool {
        let unfinished = self.more_evals || !self.deferred.is_empty();
        for (group, count) in std::mem::take(&mut self.deferred) {
            self.wait(&group, count, WaitReason::NextPlan);
        }
        let mut bytes = 0;
        self.plan.waiting.retain(|waiting| {
            bytes += encoded_len(waiting);
            bytes <= MAX_WAITING_BYTES
        });
        if !self.is_worth_writing() {
            return unfinished;
        }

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
        unfinished
    }

    fn is_worth_writing(&self) -> bool {
        let Plan { placed, updated, stopped, lost, waiting, .. } = &self.plan;
        let before = self.open.iter().find_map(|eval| eval.backlog()).unwrap_or_default();
        self.open.iter().any(|eval| eval.backlog().is_none())
            || placed + updated + stopped + lost > 0
            || before.len() != waiting.len()
            || before.iter().zip(waiting).any(|(before, now)| is_news(before, now))
    }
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
