//! Picks a story's lines out of history, in one pass.
//!
//! What led to an order comes before it in the log, when it is not yet known to matter. So the teller remembers the
//! latest changes, evals and plans of the job, and adds those that an order turns out to name.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use orch_model::eval::{Plan, Trigger};
use orch_model::task::{TaskEvent, TaskReport};
use orch_model::{AllocId, Entry, EvalId, Event, Incarnation, Name, NodeId, Version};
use orch_state::mentions;

use super::Hero;
use super::lines::{Line, Lines, MAX_DETAILS};
use crate::http::Namespaces;

/// How many of a job's changes, of its evals and of its plans are remembered.
const REMEMBERED: usize = 256;

pub struct Teller {
    hero: Hero,
    /// A node's story shows only the allocs in these.
    namespaces: Namespaces,
    lines: Lines,
    names: BTreeMap<NodeId, Name>,
    changes: Recent<(Incarnation, Version)>,
    evals: Recent<EvalId>,
    plans: Recent<Arc<Plan>>,
    /// In an alloc's story, its node while it lives.
    home: Option<NodeId>,
    /// In an alloc's story, the last event told of each task.
    told: BTreeMap<Name, TaskEvent>,
    /// In an eval's story, the eval that its plan's orders name.
    signature: Option<EvalId>,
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

impl Teller {
    pub fn new(hero: Hero, namespaces: Namespaces) -> Self {
        Self {
            hero,
            namespaces,
            lines: Lines::default(),
            names: BTreeMap::new(),
            changes: Recent(VecDeque::new()),
            evals: Recent(VecDeque::new()),
            plans: Recent(VecDeque::new()),
            home: None,
            told: BTreeMap::new(),
            signature: None,
        }
    }

    pub fn read(&mut self, entry: &Entry) {
        for (position, event) in entry.events().enumerate() {
            self.remember(entry, position, event);
            let belongs = match self.hero {
                Hero::Job(ref job) => mentions::jobs(event).any(|named| named == job) && !is_routine(event),
                Hero::Alloc(id, _) => self.follow_alloc(id, entry, event),
                Hero::Eval(id, _) => self.follow_eval(id, entry, event),
                Hero::Node(id) => {
                    let visible = mentions::jobs(event).all(|job| self.namespaces.hold(job));
                    let chatter = is_routine(event) || matches!(event, Event::AllocTransitioned { .. });
                    mentions::node(entry, event) == Some(id) && visible && !chatter
                }
            };
            if belongs && self.namespaces.caller.sees_event(event) {
                let line = self.tell(entry, position, event);
                self.lines.add(line);
            }
        }
    }

    /// The lines, and how many more there were.
    pub fn finish(self) -> (Vec<Line>, u64) {
        self.lines.finish()
    }

    fn remember(&mut self, entry: &Entry, position: usize, event: &Event) {
        let line = || Line::new(entry, position, event);
        match event {
            Event::NodeRegistered { node, info, .. } => drop(self.names.insert(*node, info.name.clone())),
            Event::NodeCollected { node } => drop(self.names.remove(node)),
            _ if event.job() != self.hero.job() => {}
            Event::JobRegistered { definition, .. } | Event::JobDeregistered { definition, .. } => {
                self.changes.remember((definition.incarnation, definition.version), line());
            }
            Event::EvalCreated(evaluation) => self.evals.remember(evaluation.eval, line()),
            Event::PlanCommitted(plan) => self.plans.remember(Arc::clone(plan), line()),
            _ => {}
        }
    }

    fn follow_alloc(&mut self, id: AllocId, entry: &Entry, event: &Event) -> bool {
        if event.alloc() == Some(id) {
            ordered_by(event).into_iter().for_each(|eval| self.explain(eval));
        }
        match event {
            Event::AllocPlaced(placement) if placement.alloc == id => {
                self.home = Some(placement.node);
                self.explain_version(placement.incarnation, placement.version);
                true
            }
            Event::AllocPlaced(placement) => placement.replaces.as_ref().is_some_and(|it| it.previous == id),
            Event::AllocEnded { alloc, .. } | Event::AllocLost { alloc, .. } if *alloc == id => {
                self.home = None;
                true
            }
            Event::NodeMarkedDown { .. } | Event::NodeRegistered { .. } => mentions::node(entry, event) == self.home,
            Event::AllocsListed { .. } => false,
            _ => mentions::allocs(event).any(|alloc| alloc == id),
        }
    }

    fn follow_eval(&mut self, id: EvalId, entry: &Entry, event: &Event) -> bool {
        let named = mentions::evals(event).contains(&id);
        match event {
            Event::PlanCommitted(plan) if named => {
                self.signature = plan.evals.first().copied();
                self.explain(id);
            }
            Event::EvalCreated(evaluation) => match evaluation.trigger {
                Trigger::FollowUp { previous, .. } if named => self.explain(previous),
                Trigger::FollowUp { previous, .. } => return Some(previous) == self.signature || previous == id,
                _ if named => {
                    let asked = self.changes.0.front().filter(|(_, line)| line.index == entry.index);
                    asked.into_iter().for_each(|(_, line)| self.lines.add(line.clone()));
                }
                _ => {}
            },
            _ => {}
        }
        named || ordered_by(event).is_some_and(|eval| Some(eval) == self.signature)
    }

    /// Adds the plan that answered `eval`, all that it answered, and the change of the job that it planned for.
    fn explain(&mut self, eval: EvalId) {
        let Some((plan, line)) = self.plans.find(|plan| plan.evals.contains(&eval)).cloned() else { return };
        self.lines.add(line);
        for (_, line) in self.evals.0.iter().filter(|(eval, _)| plan.evals.contains(eval)) {
            self.lines.add(line.clone());
        }
        plan.version.into_iter().for_each(|version| self.explain_version(plan.incarnation, version));
    }

    fn explain_version(&mut self, incarnation: Incarnation, version: Version) {
        if let Some((_, line)) = self.changes.find(|&change| change == (incarnation, version)) {
            self.lines.add(line.clone());
        }
    }

    fn tell(&mut self, entry: &Entry, position: usize, event: &Event) -> Line {
        let mut line = Line::new(entry, position, event);
        match event {
            Event::AllocPlaced(placement) => {
                if let Some(name) = self.names.get(&placement.node) {
                    let node = placement.node.short();
                    line.text = line.text.replacen(&format!("on node {node}"), &format!("on node {name} ({node})"), 1);
                }
            }
            Event::AllocTransitioned { tasks, .. } | Event::AllocEnded { tasks, .. } => {
                if matches!(self.hero, Hero::Alloc(..)) {
                    line.details = self.news(tasks);
                }
            }
            _ => {}
        }
        line
    }

    /// What has happened to the tasks since the last report. A lone event is in the line's own text.
    fn news(&mut self, tasks: &[TaskReport]) -> Vec<String> {
        let mut news = Vec::new();
        for TaskReport { name, events, .. } in tasks {
            let told = events.iter().rposition(|event| Some(event) == self.told.get(name)).map_or(0, |at| at + 1);
            news.extend(events[told..].iter().map(|event| (event.at, format!("{name}: {}", event.what))));
            self.told.extend(events.last().map(|last| (name.clone(), last.clone())));
        }
        news.sort_by_key(|&(at, _)| at);
        if news.len() == 1 { Vec::new() } else { news.into_iter().map(|(_, text)| text).take(MAX_DETAILS).collect() }
    }
}

/// The eval whose plan gave this order.
fn ordered_by(event: &Event) -> Option<EvalId> {
    match event {
        Event::AllocPlaced(placement) => Some(placement.eval),
        Event::AllocStopOrdered { order, .. } => Some(order.eval),
        Event::AllocUpdated { eval, .. } | Event::AllocLost { eval, .. } => Some(*eval),
        _ => None,
    }
}

/// Bookkeeping, which explains nothing about a job or a node.
fn is_routine(event: &Event) -> bool {
    use Event::*;
    matches!(
        event,
        AllocAcked { .. } | LedgerCarried { .. } | ChildrenCounted { .. } | OrdersSent { .. } | AllocsListed { .. }
    )
}
