//! Picks the lines of an explanation out of the history, in one pass.
//!
//! An explanation shows why an alloc was placed or stopped: the job version, eval and plan that led to the order. Those
//! come before the order in the log, when it is not yet known that they are relevant. So the explainer remembers the
//! job's latest versions, evals and plans, and adds those that an order later refers to.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use orch_model::eval::{Plan, Trigger};
use orch_model::task::{TaskEvent, TaskReport};
use orch_model::{AllocId, Entry, EvalId, Event, Incarnation, Name, NodeId, Version};
use orch_state::mentions;

use super::WhySubject;
use super::lines::{Line, Lines, MAX_DETAILS};
use crate::http::Namespaces;

/// How many of the job's latest versions, evals and plans are remembered, of each.
const REMEMBERED: usize = 256;

pub struct Explainer {
    subject: WhySubject,
    /// The explanation of a node shows only the allocs in these namespaces.
    namespaces: Namespaces,
    lines: Lines,
    node_names: BTreeMap<NodeId, Name>,
    versions: Recent<(Incarnation, Version)>,
    evals: Recent<EvalId>,
    plans: Recent<Arc<Plan>>,
    /// When explaining an alloc: its node, while the alloc is live.
    alloc_node: Option<NodeId>,
    /// When explaining an alloc: the last event of each task that is already in the explanation.
    last_task_events: BTreeMap<Name, TaskEvent>,
    /// When explaining an eval: the first of the evals that its plan completed, which is the one that the plan's orders
    /// name.
    ordering_eval: Option<EvalId>,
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
            node_names: BTreeMap::new(),
            versions: Recent(VecDeque::new()),
            evals: Recent(VecDeque::new()),
            plans: Recent(VecDeque::new()),
            alloc_node: None,
            last_task_events: BTreeMap::new(),
            ordering_eval: None,
        }
    }

    pub fn visit(&mut self, entry: &Entry) {
        for (position, event) in entry.events().enumerate() {
            self.remember(entry, position, event);
            let belongs = match self.subject {
                WhySubject::Job(ref job) => mentions::jobs(event).any(|named| named == job) && !is_routine(event),
                WhySubject::Alloc(id, _) => self.is_about_alloc(id, entry, event),
                WhySubject::Eval(id, _) => self.is_about_eval(id, entry, event),
                WhySubject::Node(id) => {
                    let visible = mentions::jobs(event).all(|job| self.namespaces.includes_job(job));
                    let is_noise = is_routine(event) || matches!(event, Event::AllocTransitioned { .. });
                    mentions::node(entry, event) == Some(id) && visible && !is_noise
                }
            };
            if belongs && self.namespaces.caller.sees_event(event) {
                let line = self.line_for(entry, position, event);
                self.lines.add(line);
            }
        }
    }

    /// Returns the lines, and the number that were left out.
    pub fn finish(self) -> (Vec<Line>, u64) {
        self.lines.finish()
    }

    fn remember(&mut self, entry: &Entry, position: usize, event: &Event) {
        let line = || Line::new(entry, position, event);
        match event {
            Event::NodeRegistered { node, info, .. } => drop(self.node_names.insert(*node, info.name.clone())),
            Event::NodeCollected { node } => drop(self.node_names.remove(node)),
            _ if event.job() != self.subject.job() => {}
            Event::JobRegistered { definition, .. } | Event::JobDeregistered { definition, .. } => {
                self.versions.remember((definition.incarnation, definition.version), line());
            }
            Event::EvalCreated(evaluation) => self.evals.remember(evaluation.eval, line()),
            Event::PlanCommitted(plan) => self.plans.remember(Arc::clone(plan), line()),
            _ => {}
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
            Event::NodeMarkedDown { .. } | Event::NodeRegistered { .. } => {
                mentions::node(entry, event) == self.alloc_node
            }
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
        for (_, line) in self.evals.0.iter().filter(|(eval, _)| plan.evals.contains(eval)) {
            self.lines.add(line.clone());
        }
        if let Some(version) = plan.version {
            self.add_version_line(plan.incarnation, version);
        }
    }

    fn add_version_line(&mut self, incarnation: Incarnation, version: Version) {
        if let Some((_, line)) = self.versions.find(|&change| change == (incarnation, version)) {
            self.lines.add(line.clone());
        }
    }

    fn line_for(&mut self, entry: &Entry, position: usize, event: &Event) -> Line {
        let mut line = Line::new(entry, position, event);
        match event {
            Event::AllocPlaced(placement) => {
                if let Some(name) = self.node_names.get(&placement.node) {
                    let node = placement.node.short();
                    line.text = line.text.replacen(&format!("on node {node}"), &format!("on node {name} ({node})"), 1);
                }
            }
            Event::AllocTransitioned { tasks, .. } | Event::AllocEnded { tasks, .. } => {
                if matches!(self.subject, WhySubject::Alloc(..)) {
                    line.details = self.new_task_events(tasks);
                }
            }
            _ => {}
        }
        line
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
