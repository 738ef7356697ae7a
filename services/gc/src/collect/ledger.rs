//! Carries what collected allocs mean for their slots into their job's ledger.

use orch_events::alloc::Outcome;
use orch_events::ledger::{GroupLedger, Ledger, Slot};
use orch_events::record::encoded_len;
use orch_projections::Cluster;
use orch_projections::cluster::{Alloc, Job, Legacy};

use super::rules::has_slot;

/// It leaves room in a record for the tombstones that go with the ledger.
pub(crate) const MAX_LEDGER_BYTES: usize = 320 * 1024;

/// A job's next ledger, as it is being written.
pub(super) struct Carrier<'a> {
    job: &'a Job,
    ledger: Ledger,
    /// About its encoded size.
    bytes: usize,
}

impl<'a> Carrier<'a> {
    pub fn new(cluster: &Cluster, job: &'a Job) -> Self {
        let mut ledger = cluster.ledger(job.incarnation()).map(|ledger| Ledger::clone(ledger)).unwrap_or_default();
        if ledger.version != job.planned_version() {
            ledger.version = job.planned_version();
            for group in ledger.groups.values_mut() {
                *group = GroupLedger { tally: group.tally, ..GroupLedger::default() };
            }
        }
        Self { job, bytes: encoded_len(&ledger), ledger }
    }

    /// Takes in an ended alloc, unless the ledger would grow too large. The allocs of a slot must come oldest first.
    ///
    /// One that is `superseded` by a later alloc leaves nothing, since the scheduler goes by that one.
    pub fn carry(&mut self, alloc: &Alloc, superseded: bool) -> bool {
        let kind = self.job.spec().kind;
        let Some((outcome, legacy)) = alloc.outcome().zip(alloc.legacy(kind, self.ledger.version)) else {
            return false;
        };
        let legacy = if superseded { Legacy::Vacant } else { legacy };
        let (name, slot) = (&alloc.placement.group, alloc.slot(kind));

        let known = self.ledger.groups.get(name);
        let growth = known.map_or_else(|| encoded_len(&(name, GroupLedger::default())), |_| 0)
            + match &legacy {
                Legacy::Vacant => 0,
                Legacy::Done if known.is_some_and(|group| joins_a_run(group, slot)) => 0,
                Legacy::Done => encoded_len(&(slot, slot)),
                Legacy::Failed(failure) => encoded_len(&(slot, failure)),
            };
        if growth > 0 && self.bytes + growth > MAX_LEDGER_BYTES {
            return false;
        }
        self.bytes += growth;

        self.ledger.last_end = self.ledger.last_end.max(alloc.modified.time);
        let group = self.ledger.groups.entry(name.clone()).or_default();
        match outcome {
            Outcome::Complete | Outcome::Stopped => group.tally.complete += 1,
            Outcome::Failed => group.tally.failed += 1,
            Outcome::Lost => group.tally.lost += 1,
        }
        if !has_slot(alloc, Some(self.job)) {
            return true;
        }
        group.done.remove(slot);
        let place = group.failed.binary_search_by_key(&slot, |(slot, _)| *slot);
        let place = place.inspect(|&earlier| drop(group.failed.remove(earlier))).unwrap_or_else(|gap| gap);
        match legacy {
            Legacy::Vacant => {}
            Legacy::Done => group.done.insert(slot),
            Legacy::Failed(failure) => group.failed.insert(place, (slot, failure)),
        }
        true
    }

    pub fn finish(self) -> Ledger {
        self.ledger
    }
}

fn joins_a_run(group: &GroupLedger, slot: Slot) -> bool {
    let Slot::Ordinal(ordinal) = slot else { return false };
    [ordinal.saturating_sub(1), ordinal.saturating_add(1)].into_iter().any(|it| group.done.contains(Slot::Ordinal(it)))
}
