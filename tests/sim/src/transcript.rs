//! Turns the notes of a run into text: in full for debugging, or as an outline for a scenario to compare with.

use std::collections::BTreeMap;
use std::time::Duration;

use orch_model::{Event, Name, NodeId};
use orch_node_core::AttemptId;

use crate::world::{Note, ProcessEvent};

#[derive(Default)]
pub struct Transcript {
    nodes: BTreeMap<NodeId, Name>,
    notes: Vec<(Duration, Note)>,
    /// How many of the notes come before the final phase that every run has.
    scripted: Option<usize>,
}

impl Transcript {
    pub(crate) fn new(nodes: BTreeMap<NodeId, Name>) -> Self {
        Self { nodes, ..Self::default() }
    }

    pub(crate) fn add(&mut self, at: Duration, note: Note) {
        if !matches!(note, Note::Decided(_) | Note::Checked(..)) {
            self.notes.push((at, note));
        }
    }

    pub(crate) fn end_script(&mut self) {
        self.scripted = Some(self.notes.len());
    }

    /// Every note with its time, and each event with its index and its writer.
    pub fn full(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for (at, note) in &self.notes {
            let mut say = |text: String| lines.push(format!("{:8.3} {text}", at.as_secs_f64()));
            match note {
                Note::Line(text) => say(format!("> {text}")),
                Note::Remark(text) => say(text.clone()),
                Note::Process(node, id, process_event) => say(self.process_event(*node, id, *process_event)),
                Note::Logged(batch) => {
                    for entry in &batch.entries {
                        let index = entry.index;
                        let writer = &entry.record.actor.name;
                        for event in entry.events() {
                            say(format!("#{index} {writer}: {}", self.event(event)));
                        }
                    }
                }
                Note::CommitEnded(..) | Note::Acknowledged(_) | Note::Decided(_) | Note::Checked(..) => {}
            }
        }
        lines
    }

    /// The script with its outcome: what became of allocs, processes and nodes. It has no times, and has numbers in
    /// place of ids, so it changes only when the outcome or its order does. Without `details`, it has only the script
    /// and the faults.
    pub fn outline(&self, details: bool) -> String {
        let mut text = String::new();
        let mut ids = Vec::new();
        for (_, note) in &self.notes[..self.scripted.unwrap_or(self.notes.len())] {
            match note {
                Note::Line(line) => text += &format!("> {line}\n"),
                Note::Remark(remark) if !remark.contains("index") => text += &format!("{remark}\n"),
                Note::Process(node, id, process_event) if details => {
                    ids.push(id.alloc.short());
                    text += &format!("{}\n", self.process_event(*node, id, *process_event));
                }
                Note::Logged(batch) if details => {
                    for event in batch.entries.iter().flat_map(|entry| entry.events()).filter(|event| is_outcome(event))
                    {
                        ids.extend(event.alloc().map(|alloc| alloc.short()));
                        text += &format!("{}\n", self.outcome(event));
                    }
                }
                _ => {}
            }
        }
        let text = number_ids(text, 'a', ids);
        number_ids(text, 'd', self.deployments())
    }

    fn deployments(&self) -> impl Iterator<Item = String> {
        let batches =
            self.notes.iter().filter_map(|(_, note)| if let Note::Logged(batch) = note { Some(batch) } else { None });
        let events = batches.flat_map(|batch| &batch.entries).flat_map(|entry| entry.events());
        events.filter_map(|event| {
            if let Event::DeploymentStarted(state) = event { Some(state.deployment.short()) } else { None }
        })
    }

    fn outcome(&self, event: &Event) -> String {
        match event {
            Event::SchedulerElected { name, .. } => format!("{name} takes over"),
            Event::OrphanDetected { node, orphans, .. } => {
                let each: Vec<_> =
                    orphans.iter().map(|orphan| format!("alloc {} is {}", orphan.alloc.short(), orphan.kind)).collect();
                format!("found on {}: {}", self.nodes[node], each.join(", "))
            }
            Event::OrphanResolved { node, .. } => format!("the finding on {} is resolved", self.nodes[node]),
            Event::DeploymentEnded(state) => {
                format!("the deployment of version {} of {} {}", state.version, state.job, state.status)
            }
            Event::AllocUnreachable { alloc, .. } => format!("alloc {} is unreachable", alloc.short()),
            Event::AllocDiskSettled { alloc, left: Some(reason), .. } => {
                format!("alloc {} starts empty: {}", alloc.short(), reason.split(';').next().unwrap_or_default())
            }
            _ => self.event(event),
        }
    }

    fn event(&self, event: &Event) -> String {
        self.nodes
            .iter()
            .fold(event.to_string(), |text, (id, name)| text.replace(&format!("node {}", id.short()), name))
    }

    fn process_event(
        &self,
        node: NodeId,
        AttemptId { alloc, task, number }: &AttemptId,
        process_event: ProcessEvent,
    ) -> String {
        let what = match process_event {
            ProcessEvent::Started => "started".to_owned(),
            ProcessEvent::FailedToStart => "failed to start".to_owned(),
            ProcessEvent::Appeared { foreign } => {
                if foreign { "appeared, from another epoch" } else { "appeared" }.to_owned()
            }
            ProcessEvent::Signalled => "was signalled".to_owned(),
            ProcessEvent::Exited { exit, .. } => exit.to_string(),
        };
        format!("{}: process {}/{task}/{number} {what}", self.nodes[&node], alloc.short())
    }
}

/// Replaces each of `ids` that occurs in the text with `letter` and a serial number.
fn number_ids(mut text: String, letter: char, ids: impl IntoIterator<Item = String>) -> String {
    let mut number = 0;
    for id in ids {
        if text.contains(&id) {
            number += 1;
            text = text.replace(&id, &format!("{letter}{number}"));
        }
    }
    text
}

fn is_outcome(event: &Event) -> bool {
    use Event::*;
    let of_allocs = matches!(event, AllocPlaced(_) | AllocUpdated { .. } | AllocStopOrdered { .. } | AllocLost { .. });
    let of_gc =
        matches!(event, OrphanDetected { .. } | OrphanResolved { .. } | AllocsCollected { .. } | JobCollected { .. });
    let of_rollouts_and_drains =
        matches!(event, DeploymentEnded(_) | NodeDrained { .. } | AllocHealthJudged { .. } | AllocDiskSettled { .. });
    let of_disconnects = matches!(event, AllocUnreachable { .. } | AllocReconnected { .. });
    of_allocs
        || of_gc
        || of_rollouts_and_drains
        || of_disconnects
        || matches!(event, AllocEnded { .. } | SchedulerElected { .. } | NodeMarkedDown { .. } | RebalanceEnded { .. })
}
