//! The lines of an explanation, in the log's order and bounded in number.

use std::collections::BTreeMap;

use orch_model::eval::{WaitReason, Waiting};
use orch_model::record::Role;
use orch_model::{Actor, Entry, Event, Index, Timestamp};

/// The most lines that are kept in each of three categories: users' requests, plans, and everything else. With separate
/// limits, a thousand status reports never push out the line that says who stopped the job.
pub const MAX_PER_CATEGORY: usize = 100;

/// When a category has too many lines, this many of the first are kept, and the rest are the latest.
const KEEP_FIRST: usize = 10;

pub const MAX_DETAILS: usize = 40;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Line {
    pub index: Index,
    /// The position of the line's event in its record.
    position: usize,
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
        let time = entry.record.time;
        let actor = entry.record.actor.clone();
        Self { index, position, time, actor, kind: event.kind(), text: event.to_string(), details }
    }

    fn category(&self) -> usize {
        match (self.actor.role, self.kind) {
            (Role::User, _) => 0,
            (_, "PlanCommitted") => 1,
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

    /// Returns the lines, and the number that were left out.
    pub fn finish(self) -> (Vec<Line>, u64) {
        let all: BTreeMap<_, _> = self.categories.into_iter().flatten().collect();
        (all.into_values().collect(), self.omitted)
    }
}
