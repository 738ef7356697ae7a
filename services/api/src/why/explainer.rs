//! Picks the lines of an explanation out of the history, in one pass.
//!
//! An explanation shows why an alloc was placed or stopped: the job version, eval and plan that led to the order. Those
//! come before the order in the log, when it is not yet known that they are relevant. So the explainer remembers the
//! job's latest versions, evals and plans, and adds those that an order later refers to.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use orch_model::eval::{Plan, Trigger, WaitReason, Waiting};
use orch_model::job::JobVersion;
use orch_model::task::{TaskEvent, TaskReport};
use orch_model::{AllocId, DeploymentId, Entry, EvalId, Event, Incarnation, Name, NodeId, Version};
use orch_state::mentions;

use super::WhySubject;
use super::crashes::Crashes;
use super::headline::Headline;
use super::lines::{Line, Lines, MAX_DETAILS};
use super::status::Standing;
use crate::http::Namespaces;
use crate::scan::Visitor;

/// How many of the job's latest versions, evals and plans are remembered, of each.
const REMEMBERED: usize = 256;

pub struct Explainer {
    subject: WhySubject,
    /// The explanation of a node shows only the allocs in these namespaces.
    namespaces: Namespaces,
    lines: Lines,
    crashes: Crashes,
    headline: Headline,
    /// The text of the last line about a deployment's progress.
    last_progress: Option<String>,
    versions: Recent<Arc<JobVersion>>,
    /// Each eval comes with whether it only serves to replace allocs that have ended.
    evals: Recent<(EvalId, bool)>,
    plans: Recent<Arc<Plan>>,
    /// When explaining an alloc: its node, while the alloc is live.
    alloc_node: Option<NodeId>,
    /// When explaining an alloc: the last event of each task that is already in the explanation.
    last_task_events: BTreeMap<Name, TaskEvent>,
    /// When explaining an eval: the first of the evals that its plan completed, which is the one that the plan's orders
    /// name.
    ordering_eval: Option<EvalId>,
    /// When explaining a deployment: its version while it is active, and the allocs that it has placed or updated.
    deployed_version: Option<(Incarnation, Version)>,
    deployed_allocs: BTreeSet<AllocId>,
}

pub struct Story {
    pub summary: String,
    pub lines: Vec<Line>,
    /// How many lines were left out.
    pub omitted: u64,
}

struct Recent<K>(VecDeque<(K, Line)>);

impl<K> Recent<K> {
    fn remember(&mut self, key: K, line: Line) {
        self.0.push_front((key, line));
        self.0.truncate(REMEMBERED);
    }

    fn find(&self, wanted: impl Fn(&K) -> bool) -> Option<&(K, Line)> {
        self.0.iter().find(|(key, _)| wanted(key))
    }
}

impl Explainer {
    pub fn new(subject: WhySubject, namespaces: Namespaces) -> Self {
        Self {
            subject,
            namespaces,
            lines: Lines::default(),
            crashes: Crashes::default(),
            headline: Headline::default(),
            last_progress: None,
            versions: Recent(VecDeque::new()),
            evals: Recent(VecDeque::new()),
            plans: Recent(VecDeque::new()),
            alloc_node: None,
            last_task_events: BTreeMap::new(),
            ordering_eval: None,
            deployed_version: None,
            deployed_allocs: BTreeSet::new(),
        }
    }

    pub fn finish(self, standing: &Standing) -> Story {
        let crash = self.crashes.latest.as_ref().filter(|_| self.subject.job().is_some());
        let summary = self.headline.sentence(&self.subject, standing, crash);
        let (lines, omitted) = self.lines.finish();
        Story { summary, lines, omitted }
    }

    /// Whether the subject is a job that launches others, or was one.
    pub fn is_parent(&self) -> bool {
        self.versions.find(|version| version.spec.is_parent()).is_some()
    }

    fn remember(&mut self, entry: &Entry, position: usize, event: &Event) {
        let line = || Line::new(entry, position, event);
        match event {
            _ if event.job() != self.subject.job() => {}
            Event::JobRegistered { definition, .. } | Event::JobDeregistered { definition, .. } => {
                self.versions.remember(Arc::clone(definition), line());
            }
            Event::EvalCreated(evaluation) => {
                self.evals.remember((evaluation.eval, only_replaces(&evaluation.trigger)), line())
            }
            Event::PlanCommitted(plan) => self.plans.remember(Arc::clone(plan), line()),
            _ => {}
        }
    }

    /// Whether the event belongs in the explanation. This also adds the remembered lines that led to it.
    fn is_relevant(&mut self, entry: &Entry, event: &Event) -> bool {
        match self.subject {
            WhySubject::Job(ref job) => {
                mentions::jobs(event).any(|named| named == job) && !is_routine(event) && !self.is_rescheduling(event)
            }
            WhySubject::Alloc(id, ..) => self.is_about_alloc(id, entry, event),
            WhySubject::Eval(id, _) => self.is_about_eval(id, entry, event),
            WhySubject::Deployment(id, _) => self.is_about_deployment(id, event),
            WhySubject::Node(id) => {
                let visible = mentions::jobs(event).all(|job| self.namespaces.includes_job(job));
                let is_noise = is_routine(event) || matches!(event, Event::AllocTransitioned { .. });
                mentions::node(entry, event) == Some(id) && visible && !is_noise
            }
            WhySubject::Variable(ref key) => mentions::variable(event) == Some(key),
            WhySubject::Token(accessor) => {
                // These two only accompany the request that they belong to.
                let is_request = !matches!(event, Event::EvalCreated(_) | Event::JobSourceKept { .. });
                mentions::token(event) == Some(accessor) || (is_request && mentions::sender(entry) == Some(accessor))
            }
        }
    }

    /// Whether the event is an eval or a plan that only replaces ended allocs. A crash loop has several for each
    /// failure, and they say no more than the placement does.
    fn is_rescheduling(&self, event: &Event) -> bool {
        match event {
            Event::EvalCreated(evaluation) => only_replaces(&evaluation.trigger),
            Event::PlanCommitted(plan) => {
                plan.updated + plan.stopped + plan.lost + plan.preempted == 0
                    && only_waits_for_delay(&plan.waiting)
                    && plan.evals.iter().all(|&eval| self.evals.find(|&known| known == (eval, true)).is_some())
            }
            _ => false,
        }
    }

    fn is_about_deployment(&mut self, id: DeploymentId, event: &Event) -> bool {
        use Event::*;
        let version = self.deployed_version.filter(|_| event.job() == self.subject.job());
        match event {
            DeploymentStarted(state) | DeploymentProgressed(state) | DeploymentEnded(state)
                if state.deployment == id =>
            {
                self.add_version_line(state.incarnation, state.version);
                self.deployed_version = state.status.is_active().then_some((state.incarnation, state.version));
                true
            }
            DeploymentPromoted { deployment, .. }
            | DeploymentPauseSet { deployment, .. }
            | DeploymentFailRequested { deployment, .. } => *deployment == id,
            DeploymentsCollected { deployments, .. } => deployments.contains(&id),
            PlanCommitted(plan) => plan.deployment == Some(id) && !self.is_rescheduling(event),
            JobRegistered { .. } | JobDeregistered { .. } => version.is_some(),
            AllocPlaced(placed) if version == Some((placed.incarnation, placed.version)) => {
                self.deployed_allocs.insert(placed.alloc)
            }
            AllocUpdated { alloc, version: to, .. } if version.is_some_and(|(_, version)| version == *to) => {
                self.deployed_allocs.insert(*alloc)
            }
            _ => {
                let is_deployed = event.alloc().is_some_and(|alloc| self.deployed_allocs.contains(&alloc));
                is_deployed && version.is_some() && !is_routine(event)
            }
        }
    }

    /// Whether the event belongs in the explanation of the alloc. This also adds the remembered lines that led to it.
    fn is_about_alloc(&mut self, id: AllocId, entry: &Entry, event: &Event) -> bool {
        if event.alloc() == Some(id)
            && let Some(eval) = ordered_by(event)
        {
            self.add_plan_lines(eval);
        }
        match event {
            Event::AllocPlaced(placement) if placement.alloc == id => {
                self.alloc_node = Some(placement.node);
                self.add_version_line(placement.incarnation, placement.version);
                true
            }
            Event::AllocPlaced(placement) => {
                placement.replaces.as_ref().is_some_and(|replaced| replaced.previous == id)
            }
            Event::AllocEnded { alloc, .. } | Event::AllocLost { alloc, .. } if *alloc == id => {
                self.alloc_node = None;
                true
            }
            Event::NodeMarkedDown { .. } | Event::NodeRegistered { .. } | Event::NodeDrainSet { .. } => {
                mentions::node(entry, event) == self.alloc_node
            }
            Event::RebalanceRequested(rebalance) => rebalance.moves.iter().any(|planned| planned.alloc == id),
            Event::AllocsListed { .. } => false,
            _ => mentions::allocs(event).any(|alloc| alloc == id),
        }
    }

    /// Whether the event belongs in the explanation of the eval. This also adds the remembered lines that led to it.
    fn is_about_eval(&mut self, id: EvalId, entry: &Entry, event: &Event) -> bool {
        let named = mentions::evals(event).contains(&id);
        match event {
            Event::PlanCommitted(plan) if named => {
                self.ordering_eval = plan.evals.first().copied();
                self.add_plan_lines(id);
            }
            Event::EvalCreated(evaluation) => match evaluation.trigger {
                Trigger::FollowUp { previous, .. } if named => self.add_plan_lines(previous),
                Trigger::FollowUp { previous, .. } => return Some(previous) == self.ordering_eval || previous == id,
                _ if named => {
                    if let Some((_, line)) = self.versions.0.front()
                        && line.index == entry.index
                    {
                        self.lines.add(line.clone());
                    }
                }
                _ => {}
            },
            _ => {}
        }
        named || ordered_by(event).is_some_and(|eval| Some(eval) == self.ordering_eval)
    }

    /// Adds lines for the plan that completed `eval`, for all of that plan's evals, and for the job version that it was
    /// for.
    fn add_plan_lines(&mut self, eval: EvalId) {
        let Some((plan, line)) = self.plans.find(|plan| plan.evals.contains(&eval)).cloned() else { return };
        self.lines.add(line);
        for (_, line) in self.evals.0.iter().filter(|((eval, _), _)| plan.evals.contains(eval)) {
            self.lines.add(line.clone());
        }
        if let Some(version) = plan.version {
            self.add_version_line(plan.incarnation, version);
        }
    }

    fn version(&self, incarnation: Incarnation, version: Version) -> Option<&(Arc<JobVersion>, Line)> {
        self.versions.find(|known| (known.incarnation, known.version) == (incarnation, version))
    }

    fn add_version_line(&mut self, incarnation: Incarnation, version: Version) {
        if let Some((_, line)) = self.version(incarnation, version).cloned() {
            self.lines.add(line);
        }
    }

    fn add(&mut self, entry: &Entry, position: usize, event: &Event) {
        let mut line = Line::new(entry, position, event);
        match (event, &self.subject) {
            (Event::AllocPlaced(placement), _) => {
                let definition =
                    self.version(placement.incarnation, placement.version).map(|(found, _)| Arc::clone(found));
                self.crashes.note_placement(placement, definition);
            }
            (Event::AllocTransitioned { tasks, .. } | Event::AllocEnded { tasks, .. }, WhySubject::Alloc(..)) => {
                line.details = self.new_task_events(tasks);
            }
            // A deployment also progresses by counts that its line does not show.
            (Event::DeploymentStarted(_) | Event::DeploymentProgressed(_), _)
                if self.last_progress.replace(line.text.clone()).is_some_and(|last| last == line.text) =>
            {
                return;
            }
            // A user's new version answers the crashes before it.
            (Event::JobRegistered { .. }, WhySubject::Job(_)) if line.is_by_user() => self.crashes.latest = None,
            _ => {}
        }
        self.headline.observe(&self.subject, entry, event);
        self.crashes.add(event, line, &mut self.lines);
    }

    /// Returns the task events since the last report. A single event is not returned, because the line's own text has
    /// it.
    fn new_task_events(&mut self, tasks: &[TaskReport]) -> Vec<String> {
        let mut details = Vec::new();
        for TaskReport { name, events, .. } in tasks {
            let first_new =
                events.iter().rposition(|event| Some(event) == self.last_task_events.get(name)).map_or(0, |at| at + 1);
            details.extend(events[first_new..].iter().map(|event| (event.at, format!("{name}: {}", event.what))));
            self.last_task_events.extend(events.last().map(|last| (name.clone(), last.clone())));
        }
        details.sort_by_key(|&(at, _)| at);
        if details.len() == 1 {
            Vec::new()
        } else {
            details.into_iter().map(|(_, text)| text).take(MAX_DETAILS).collect()
        }
    }
}

impl Visitor for Explainer {
    fn visit(&mut self, entry: &Entry) {
        for (position, event) in entry.events().enumerate() {
            self.remember(entry, position, event);
            if self.is_relevant(entry, event) && self.namespaces.caller.sees_event(event) {
                self.add(entry, position, event);
            }
        }
    }
}

fn only_replaces(trigger: &Trigger) -> bool {
    match trigger {
        Trigger::FollowUp { waiting, .. } => only_waits_for_delay(waiting),
        trigger => *trigger == Trigger::AllocEnded,
    }
}

fn only_waits_for_delay(waiting: &[Waiting]) -> bool {
    waiting.iter().all(|waiting| matches!(waiting.reason, WaitReason::RescheduleDelay { .. }))
}

/// Returns the eval whose plan gave this order.
fn ordered_by(event: &Event) -> Option<EvalId> {
    match event {
        Event::AllocPlaced(placement) => Some(placement.eval),
        Event::AllocStopOrdered { order, .. } => Some(order.eval),
        Event::AllocUpdated { eval, .. } | Event::AllocLost { eval, .. } => Some(*eval),
        _ => None,
    }
}

/// Whether the event is bookkeeping that explains nothing about a job or a node.
fn is_routine(event: &Event) -> bool {
    use Event::*;
    matches!(
        event,
        AllocAcked { .. } | LedgerCarried { .. } | ChildrenCounted { .. } | OrdersSent { .. } | AllocsListed { .. }
    )
}
