//! The keys under which the search index files a record, and the selections that look records up by them.
//!
//! A key is a hint. Ids and long names are cut short, so a selection can find records that its reader does not want,
//! and every reader still filters what it gets. A selection never misses a record.

use std::ops::RangeInclusive;

use orch_model::id::AccessorId;
use orch_model::{AllocId, Entry, Event, NodeId};

use crate::mentions;

/// Raise this whenever the same records would get other keys, so that stored indexes are built again.
pub const VERSION: u32 = 1;

const MAX_TEXT_BYTES: usize = 256;

/// Ends the text of a key. It never occurs in UTF-8, so no key is the start of another.
const END: u8 = 0xff;

/// The key of every event that [configures](mentions::configured) something.
const CONFIGURATION: [u8; 1] = [b'c'];

/// What a key with a text stands for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum ByText {
    /// Any event that mentions a job with this ID, in any namespace.
    Job = b'j',
    /// The versions, evals, plans and rebalances of a job with this ID.
    Decisions = b'd',
    /// The registrations, stops, placements and ends in the children of a job with this ID.
    Launches = b'l',
    /// The events that give a job, a node, a token or a variable this name.
    Naming = b'm',
    /// The records of this actor, as `ROLE:NAME`.
    Actor = b'u',
    /// The records of the audit trail whose actor has this name. Each is also filed under the empty name.
    Trail = b't',
    /// Any event about a variable with this path.
    Variable = b'v',
}

/// What a key with an id stands for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum ById {
    /// Any event that mentions the alloc, or places its replacement.
    Alloc = b'A',
    /// Any event about the node, or on its subjects.
    Node = b'N',
    /// The node's registrations, drains and outages.
    NodeStatus = b'S',
    /// The event that introduces an eval, a deployment, a node or a token.
    Creation = b'C',
    /// Any event about the token, and any record that was written with it.
    Token = b'T',
}

/// Calls `file_under` with each key of `entry`. A key can come more than once.
pub fn for_each_key(entry: &Entry, file_under: impl FnMut(&[u8])) {
    let mut keys = Keys { buffer: Vec::with_capacity(64), file_under };
    let actor = &entry.record.actor;
    keys.text(ByText::Actor, &[actor.role.as_str(), ":", &actor.name]);
    if mentions::is_in_audit_trail(entry) {
        keys.text(ByText::Trail, &[]);
        keys.text(ByText::Trail, &[&actor.name]);
    }
    if let Some(token) = mentions::sender(entry) {
        keys.id(ById::Token, token.as_u128());
    }
    // Most records hold many events of one job on one node, whose keys need not be repeated.
    let mut last_job = None;
    let mut last_node = None;
    for event in entry.events() {
        for job in mentions::jobs(event).filter(|&job| last_job.replace(job) != Some(job)) {
            keys.text(ByText::Job, &[job.id()]);
        }
        if let Some(node) = mentions::node(entry, event).filter(|&node| last_node.replace(node) != Some(node)) {
            keys.id(ById::Node, node.as_u128());
        }
        for alloc in mentions::allocs(event) {
            keys.id(ById::Alloc, alloc.as_u128());
        }
        if let Some(variable) = mentions::variable(event) {
            keys.text(ByText::Variable, &[&variable.path]);
        }
        if let Some(token) = mentions::token(event) {
            keys.id(ById::Token, token.as_u128());
        }
        if let Some(parent) = event.job().filter(|_| shapes_launch(event)).and_then(|job| job.launched_by()) {
            keys.text(ByText::Launches, &[parent]);
        }
        if mentions::configured(event).is_some() {
            (keys.file_under)(&CONFIGURATION);
        }
        keys.of_kind(event);
    }
}

fn shapes_launch(event: &Event) -> bool {
    use Event::*;
    matches!(
        event,
        JobRegistered { .. } | JobDeregistered { .. } | AllocPlaced(_) | AllocEnded { .. } | AllocLost { .. }
    )
}

struct Keys<F> {
    buffer: Vec<u8>,
    file_under: F,
}

impl<F: FnMut(&[u8])> Keys<F> {
    /// Files the record under the keys that only some kinds of event have.
    fn of_kind(&mut self, event: &Event) {
        match event {
            Event::JobRegistered { definition, .. } | Event::JobDeregistered { definition, .. } => {
                self.text(ByText::Naming, &[definition.job.id()]);
                self.text(ByText::Decisions, &[definition.job.id()]);
            }
            Event::EvalCreated(evaluation) => {
                self.id(ById::Creation, evaluation.eval.as_u128());
                self.text(ByText::Decisions, &[evaluation.job.id()]);
            }
            Event::PlanCommitted(plan) => self.text(ByText::Decisions, &[plan.job.id()]),
            Event::RebalanceRequested(rebalance) => self.text(ByText::Decisions, &[rebalance.job.id()]),
            Event::AllocPlaced(placement) => {
                if let Some(replaced) = &placement.replaces {
                    self.id(ById::Alloc, replaced.previous.as_u128());
                }
            }
            // The oldest base may hold only a deployment's latest event.
            Event::DeploymentStarted(state) | Event::DeploymentProgressed(state) | Event::DeploymentEnded(state) => {
                self.id(ById::Creation, state.deployment.as_u128());
            }
            Event::NodeRegistered { node, info, .. } => {
                self.id(ById::Creation, node.as_u128());
                self.id(ById::NodeStatus, node.as_u128());
                self.text(ByText::Naming, &[&info.name]);
            }
            Event::NodeMarkedDown { node } | Event::NodeDrainSet { node, .. } => {
                self.id(ById::NodeStatus, node.as_u128());
            }
            Event::TokenSet(token) => {
                self.id(ById::Creation, token.accessor.as_u128());
                self.text(ByText::Naming, &[&token.name]);
            }
            Event::VariableSet(_) | Event::VariableResealed { .. } => {
                self.text(ByText::Naming, &[mentions::variable(event).map_or("", |variable| &variable.path)]);
            }
            _ => {}
        }
    }

    fn text(&mut self, kind: ByText, parts: &[&str]) {
        write_text(&mut self.buffer, kind, parts);
        self.buffer.push(END);
        (self.file_under)(&self.buffer);
    }

    fn id(&mut self, kind: ById, id: u128) {
        (self.file_under)(&id_key(kind, id));
    }
}

fn write_text(key: &mut Vec<u8>, kind: ByText, parts: &[&str]) {
    key.clear();
    key.push(kind as u8);
    parts.iter().for_each(|part| key.extend(part.as_bytes()));
    key.truncate(1 + MAX_TEXT_BYTES);
}

/// The key holds the id's first eight hex digits, which are as many as people type.
fn id_key(kind: ById, id: u128) -> [u8; 5] {
    let [a, b, c, d, ..] = id.to_be_bytes();
    [kind as u8, a, b, c, d]
}

/// The records that have a key in any of some ranges.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Selection(Vec<RangeInclusive<Vec<u8>>>);

impl Selection {
    pub fn text(kind: ByText, text: &str) -> Self {
        let mut key = Vec::new();
        write_text(&mut key, kind, &[text]);
        key.push(END);
        Self(vec![key.clone()..=key])
    }

    pub fn text_prefix(kind: ByText, prefix: &str) -> Self {
        let mut first = Vec::new();
        write_text(&mut first, kind, &[prefix]);
        let last = [&first[..], &[END]].concat();
        Self(vec![first..=last])
    }

    pub fn ids(kind: ById, first: u128, last: u128) -> Self {
        Self(vec![id_key(kind, first).to_vec()..=id_key(kind, last).to_vec()])
    }

    pub fn id(kind: ById, id: u128) -> Self {
        Self::ids(kind, id, id)
    }

    pub fn allocs(ids: &RangeInclusive<AllocId>) -> Self {
        Self::ids(ById::Alloc, ids.start().as_u128(), ids.end().as_u128())
    }

    pub fn nodes(ids: &RangeInclusive<NodeId>) -> Self {
        Self::ids(ById::Node, ids.start().as_u128(), ids.end().as_u128())
    }

    pub fn token(accessor: AccessorId) -> Self {
        Self::id(ById::Token, accessor.as_u128())
    }

    pub fn configuration() -> Self {
        Self(vec![CONFIGURATION.to_vec()..=CONFIGURATION.to_vec()])
    }

    /// The job's own events, and those of the children that it has launched.
    pub fn job_with_children(id: &str) -> Self {
        Self::text(ByText::Job, id).or(Self::text_prefix(ByText::Job, &format!("{id}/")))
    }

    #[must_use]
    pub fn or(mut self, other: Self) -> Self {
        self.0.extend(other.0);
        self
    }

    pub fn ranges(&self) -> &[RangeInclusive<Vec<u8>>] {
        &self.0
    }

    pub fn contains(&self, key: &[u8]) -> bool {
        self.0.iter().any(|range| &range.start()[..] <= key && key <= &range.end()[..])
    }
}
