//! What has really happened, with nothing ever collected. It shares no code with the folds, so it can judge them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use orch_events::alloc::{Outcome, Placement};
use orch_events::id::{OrderCount, RecordId};
use orch_events::job::JobVersion;
use orch_events::ledger::Slot;
use orch_events::log::Delivery;
use orch_events::{AllocId, Entry, EvalId, Event, Incarnation, Index, Name, NodeId, Version};
use orch_node::core::AttemptId;
use orch_projections::{Projection, View};

use crate::world::Deed;

#[derive(Default)]
pub struct Truth {
    /// The real folds over the whole history, which every service's view must equal.
    pub view: View,
    pub last_append: Duration,
    pub records: BTreeMap<RecordId, Index>,
    /// The records whose writers were told that they would never land.
    pub disowned: BTreeSet<RecordId>,
    pub evals: BTreeMap<EvalId, Index>,
    pub elected: Option<Name>,
    pub orders: BTreeMap<NodeId, OrderCount>,
    pub jobs: BTreeMap<Incarnation, Job>,
    pub allocs: BTreeMap<AllocId, Alloc>,
    live: BTreeSet<AllocId>,
    /// The allocs of each slot, oldest first.
    pub slots: BTreeMap<SlotKey, Vec<AllocId>>,
    pub started: BTreeSet<AttemptId>,
    /// With whether each is from another epoch.
    pub strays: BTreeMap<AttemptId, bool>,
}

pub type SlotKey = (Incarnation, Name, Slot);

pub struct Job {
    pub latest: Arc<JobVersion>,
    pub stopped: bool,
}

pub struct Alloc {
    pub placement: Placement,
    pub version: Version,
    pub asked_to_stop: bool,
    pub told_to_stop: bool,
    /// Its first end.
    pub outcome: Option<Outcome>,
    /// Whether a scheduler has given it up, which it may have done just after another end.
    pub given_up: bool,
    /// The tasks that have exited, or failed to start.
    pub faltered: BTreeSet<Name>,
    /// The tasks that have done their work.
    pub finished: BTreeSet<Name>,
}

impl Truth {
    pub fn live(&self) -> impl Iterator<Item = &Alloc> + Clone {
        self.live.iter().map(|id| &self.allocs[id])
    }

    pub fn slot_of(&self, placement: &Placement) -> SlotKey {
        let everywhere = self.jobs[&placement.incarnation].latest.spec.kind.runs_on_every_node();
        let slot = if everywhere { Slot::Node(placement.node) } else { Slot::Ordinal(placement.ordinal) };
        (placement.incarnation, placement.group.clone(), slot)
    }

    pub fn occupants(&self, slot: &SlotKey) -> impl DoubleEndedIterator<Item = &Alloc> + Clone {
        self.slots.get(slot).into_iter().flatten().map(|id| &self.allocs[id])
    }

    /// A batch lands as one, so an alloc has made way for its successor even where that comes first in it.
    pub fn take_dismissals(&mut self, batch: &Delivery) {
        for event in batch.entries.iter().flat_map(Entry::events) {
            if let Some(alloc) = event.alloc().and_then(|id| self.allocs.get_mut(&id)) {
                alloc.told_to_stop |= matches!(event, Event::AllocStopOrdered { .. });
                alloc.given_up |= matches!(event, Event::AllocLost { .. });
            }
        }
    }

    pub fn take_record(&mut self, entry: &Entry, now: Duration) {
        self.view.apply(entry);
        self.records.insert(entry.record.id, entry.index);
        self.last_append = now;
    }

    pub fn take_event(&mut self, event: &Event, entry: &Entry) {
        match event {
            Event::JobRegistered { definition, .. } | Event::JobDeregistered { definition, .. } => {
                let stopped = matches!(event, Event::JobDeregistered { .. });
                self.jobs.insert(definition.incarnation, Job { latest: Arc::clone(definition), stopped });
            }
            Event::EvalCreated(evaluation) => drop(self.evals.insert(evaluation.eval, entry.index)),
            Event::SchedulerElected { name, .. } => self.elected = Some(name.clone()),
            &Event::OrdersSent { node, count, .. } => drop(self.orders.insert(node, count)),
            Event::AllocPlaced(placement) => self.place(placement),
            _ => {}
        }
        let Some(alloc) = event.alloc().and_then(|id| self.allocs.get_mut(&id)) else { return };
        match *event {
            Event::AllocStopRequested { .. } => alloc.asked_to_stop = true,
            Event::AllocUpdated { version, .. } if alloc.outcome.is_none() => alloc.version = version,
            Event::AllocEnded { outcome, .. } => alloc.outcome = alloc.outcome.or(Some(outcome)),
            Event::AllocLost { .. } => alloc.outcome = alloc.outcome.or(Some(Outcome::Lost)),
            _ => {}
        }
        if alloc.outcome.is_some() {
            self.live.remove(&alloc.placement.alloc);
        }
    }

    fn place(&mut self, placement: &Placement) {
        let alloc = Alloc {
            placement: placement.clone(),
            version: placement.version,
            asked_to_stop: false,
            told_to_stop: false,
            outcome: None,
            given_up: false,
            faltered: BTreeSet::new(),
            finished: BTreeSet::new(),
        };
        self.allocs.insert(placement.alloc, alloc);
        self.live.insert(placement.alloc);
        self.slots.entry(self.slot_of(placement)).or_default().push(placement.alloc);
    }

    pub fn take_deed(&mut self, id: &AttemptId, deed: Deed) {
        match (deed, self.allocs.get_mut(&id.alloc)) {
            (Deed::Started, _) => drop(self.started.insert(id.clone())),
            (Deed::Strayed { foreign }, _) => drop(self.strays.insert(id.clone(), foreign)),
            (Deed::FailedToStart | Deed::Exited { .. }, Some(alloc)) => {
                alloc.faltered.insert(id.task.clone());
                alloc.finished.extend(matches!(deed, Deed::Exited { finished: true, .. }).then(|| id.task.clone()));
            }
            _ => {}
        }
    }
}
