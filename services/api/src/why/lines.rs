//! A story's lines, in the log's order and within a bound.

use std::collections::BTreeMap;

use orch_model::eval::{WaitReason, Waiting};
use orch_model::record::Role;
use orch_model::{Actor, Entry, Event, Index, Timestamp};
use serde::Serialize;

/// The most lines that are kept of each sort: what users asked, what was planned, and all the rest. So a thousand
/// reports never push out who stopped the job.
pub const PER_SORT: usize = 100;

/// Of a sort with too many lines, this many of the first stay, and otherwise the last.
const OPENING: usize = 10;

pub const MAX_DETAILS: usize = 40;

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Line {
    pub index: Index,
    /// Its event's place in the record.
    #[serde(skip)]
    position: usize,
    pub time: Timestamp,
    pub actor: Actor,
    #[serde(rename = "Type")]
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
        let (index, time, actor) = (entry.index, entry.record.time, entry.record.actor.clone());
        Self { index, position, time, actor, kind: event.kind(), text: event.to_string(), details }
    }

    fn sort(&self) -> usize {
        match (self.actor.role, self.kind) {
            (Role::User, _) => 0,
            (_, "PlanCommitted") => 1,
            _ => 2,
        }
    }
}

/// The nodes that could not take a group, by name.
fn passed_over(waiting: &Waiting) -> Vec<String> {
    let WaitReason::NoRoom(shortfall) = &waiting.reason else { return Vec::new() };
    let group = &waiting.group;
    let mut lines: Vec<_> = (shortfall.examples.iter())
        .map(|(id, node)| format!("group {group} passed over node {} ({}): {}", node.name, id.short(), node.obstacle))
        .collect();
    lines.sort();
    let counted: usize = shortfall.obstacles.iter().map(|&(_, count)| count as usize).sum();
    let others = counted.saturating_sub(lines.len());
    lines.extend((others > 0).then(|| format!("group {group} passed over {others} more, for the reasons above")));
    lines
}

#[derive(Default)]
pub(super) struct Lines {
    sorts: [BTreeMap<(Index, usize), Line>; 3],
    omitted: u64,
}

impl Lines {
    /// Adding a line again changes nothing.
    pub fn add(&mut self, line: Line) {
        let sort = &mut self.sorts[line.sort()];
        sort.entry((line.index, line.position)).or_insert(line);
        if let Some(&place) = sort.keys().nth(OPENING).filter(|_| sort.len() > PER_SORT) {
            sort.remove(&place);
            self.omitted += 1;
        }
    }

    /// With how many were left out.
    pub fn finish(self) -> (Vec<Line>, u64) {
        let all: BTreeMap<_, _> = self.sorts.into_iter().flatten().collect();
        (all.into_values().collect(), self.omitted)
    }
}
