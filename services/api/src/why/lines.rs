//! The lines of an explanation, in the log's order and bounded in number.

use std::collections::BTreeMap;

use orch_model::eval::{WaitReason, Waiting};
use orch_model::record::Role;
use orch_model::{Actor, AllocId, Entry, Event, Index, Name, NodeId, Timestamp};
use orch_state::Cluster;
use orch_state::search::{ById, Selection};

use crate::scan::Visitor;

/// The most lines that are kept in each of three categories: users' requests, plans or reads, and all else. With separate
/// limits, a thousand status reports never push out the line that says who stopped the job.
pub const MAX_PER_CATEGORY: usize = 100;

/// When a category has too many lines, this many of the first are kept, and the rest are the latest.
const KEEP_FIRST: usize = 10;

pub const MAX_DETAILS: usize = 40;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Line {
    pub index: Index,
    /// The position of the line's event in its record.
    pub(super) position: usize,
    pub(super) alloc: Option<AllocId>,
    /// For a placement, the node, whose name is added to the text at the end.
    pub(super) placed_on: Option<NodeId>,
    pub time: Timestamp,
    pub actor: Actor,
    pub kind: &'static str,
    pub text: String,
    pub details: Vec<String>,
}

impl Line {
    pub(super) fn new(entry: &Entry, position: usize, event: &Event) -> Self {
        let details = match event {
            Event::PlanCommitted(plan) => plan.waiting.iter().flat_map(passed_over).take(MAX_DETAILS).collect(),
            Event::OrphanDetected { orphans, .. } => {
                orphans.iter().map(|orphan| orphan.evidence.clone()).take(MAX_DETAILS).collect()
            }
            _ => Vec::new(),
        };
        let index = entry.index;
        // Repeated reads are written some time after they were made.
        let time = if let Event::Audited { occurrences, .. } = event { occurrences.last } else { entry.record.time };
        let actor = entry.record.actor.clone();
        let placed_on = if let Event::AllocPlaced(placement) = event { Some(placement.node) } else { None };
        let alloc = event.alloc();
        Self { index, position, alloc, placed_on, time, actor, kind: event.kind(), text: event.to_string(), details }
    }

    pub(super) fn is_by_user(&self) -> bool {
        self.actor.role == Role::User
    }

    fn category(&self) -> usize {
        match (self.actor.role, self.kind) {
            (_, "PlanCommitted" | "Audited") => 1,
            (Role::User, _) => 0,
            _ => 2,
        }
    }
}

/// Describes the nodes that could not take a group, sorted by name.
fn passed_over(waiting: &Waiting) -> Vec<String> {
    let WaitReason::NoRoom(shortfall) = &waiting.reason else { return Vec::new() };
    let group = &waiting.group;
    let mut lines: Vec<_> = (shortfall.examples.iter())
        .map(|(id, node)| format!("group {group} passed over node {} ({}): {}", node.name, id.short(), node.obstacle))
        .collect();
    lines.sort_unstable();
    let counted: usize = shortfall.obstacles.iter().map(|&(_, count)| count as usize).sum();
    let others = counted.saturating_sub(lines.len());
    if others > 0 {
        lines.push(format!("group {group} passed over {others} more, for the reasons above"));
    }
    lines
}

#[derive(Default)]
pub(super) struct Lines {
    categories: [BTreeMap<(Index, usize), Line>; 3],
    omitted: u64,
}

impl Lines {
    /// Adds a line, unless it has been added before.
    pub fn add(&mut self, line: Line) {
        let category = &mut self.categories[line.category()];
        category.entry((line.index, line.position)).or_insert(line);
        if let Some(&key) = category.keys().nth(KEEP_FIRST).filter(|_| category.len() > MAX_PER_CATEGORY) {
            category.remove(&key);
            self.omitted += 1;
        }
    }

    pub fn remove(&mut self, line: &Line) {
        self.categories[line.category()].remove(&(line.index, line.position));
    }

    /// Removes the lines about an alloc, except for what users asked of it.
    pub fn remove_alloc(&mut self, alloc: AllocId) {
        for category in &mut self.categories {
            category.retain(|_, line| line.alloc != Some(alloc) || line.is_by_user());
        }
    }

    /// Returns the lines, and the number that were left out.
    pub fn finish(self) -> (Vec<Line>, u64) {
        let all: BTreeMap<_, _> = self.categories.into_iter().flatten().collect();
        (all.into_values().collect(), self.omitted)
    }
}

/// The names of the nodes that some lines place allocs on.
pub struct NodeNames(BTreeMap<NodeId, Option<Name>>);

impl NodeNames {
    pub fn of(lines: &[Line], cluster: &Cluster) -> Self {
        let nodes = lines.iter().filter_map(|line| line.placed_on);
        Self(nodes.map(|id| (id, cluster.node(id).map(|node| node.info().name.clone()))).collect())
    }

    /// The records that hold the names which the state did not have.
    pub fn missing(&self) -> Option<Selection> {
        let missing = self.0.iter().filter(|(_, name)| name.is_none());
        missing.map(|(id, _)| Selection::id(ById::Creation, id.as_u128())).reduce(Selection::or)
    }

    pub fn put_into(&self, lines: &mut [Line]) {
        for line in lines {
            if let Some((id, Some(name))) = line.placed_on.and_then(|id| self.0.get_key_value(&id)) {
                let id = id.short();
                line.text = line.text.replacen(&format!("on node {id}"), &format!("on node {name} ({id})"), 1);
            }
        }
    }
}

impl Visitor for NodeNames {
    fn visit(&mut self, entry: &Entry) {
        for event in entry.events() {
            if let Event::NodeRegistered { node, info, .. } = event
                && let Some(name @ None) = self.0.get_mut(node)
            {
                *name = Some(info.name.clone());
            }
        }
    }

    fn is_done(&self) -> bool {
        self.0.values().all(Option::is_some)
    }
}
