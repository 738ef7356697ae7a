//! Records the outcomes of collected allocs in their job's ledger. The scheduler reads there whether a slot is done,
//! has failed or is vacant, and where its sticky disk is.

use orch_model::alloc::Outcome;
use orch_model::job::DiskPolicy;
use orch_model::ledger::{GroupLedger, Ledger, Slot};
use orch_model::record::encoded_len;
use orch_state::Cluster;
use orch_state::cluster::{Alloc, Job, SlotOutcome};

use super::rules::{awaits_canary_promotion, is_in_slot_history};

/// This limit leaves space in a record for the tombstones that go with the ledger.
pub(crate) const MAX_LEDGER_BYTES: usize = 320 * 1024;

/// Builds a job's next ledger.
pub(super) struct LedgerBuilder<'a> {
    cluster: &'a Cluster,
    job: &'a Job,
    awaits_canary_promotion: bool,
    ledger: Ledger,
    /// An estimate of the ledger's encoded size.
    bytes: usize,
}

impl<'a> LedgerBuilder<'a> {
    pub fn new(cluster: &'a Cluster, job: &'a Job) -> Self {
        let mut ledger = cluster.ledger(job.incarnation()).map(|ledger| Ledger::clone(ledger)).unwrap_or_default();
        let awaits_canary_promotion = awaits_canary_promotion(cluster, job);
        // Done and failed slots hold for only one version. They are cleared for a new version, once that fills the
        // slots.
        if ledger.version != job.planned_version() && !awaits_canary_promotion {
            ledger.version = job.planned_version();
            for group in ledger.groups.values_mut() {
                group.done = Default::default();
                group.failed.clear();
            }
        }
        // A node that was collected can come back with its files, so its disks are forgotten only if the ledger is
        // getting large.
        if encoded_len(&ledger) > MAX_LEDGER_BYTES / 2 {
            let is_known = |slot| !matches!(slot, Slot::Node(node) if cluster.node(node).is_none());
            for group in ledger.groups.values_mut() {
                group.disks.retain(|&(slot, _)| is_known(slot));
            }
        }
        Self { cluster, job, awaits_canary_promotion, bytes: encoded_len(&ledger), ledger }
    }

    /// Adds an ended alloc, and returns false if the alloc has to stay, as when the ledger would grow too large. The
    /// allocs of a slot must come oldest first.
    ///
    /// `superseded` says that the slot has a later alloc. The scheduler then goes by that alloc, so the ledger records
    /// this slot as vacant.
    pub fn carry(&mut self, alloc: &Alloc, superseded: bool) -> bool {
        let kind = self.job.spec().kind;
        let Some((outcome, slot_outcome)) = alloc.outcome().zip(alloc.slot_outcome(kind, self.ledger.version)) else {
            return false;
        };
        // Until the promotion, the scheduler needs the last alloc of each slot. See `rules::awaits_canary_promotion`.
        if self.awaits_canary_promotion && !superseded {
            return false;
        }
        let slot_outcome = if superseded { SlotOutcome::Vacant } else { slot_outcome };
        let name = &alloc.placement.group;
        let slot = alloc.slot(kind);

        let known = self.ledger.groups.get(name);
        let growth = known.map_or_else(|| encoded_len(&(name, GroupLedger::default())), |_| 0)
            + match &slot_outcome {
                SlotOutcome::Vacant => 0,
                SlotOutcome::Done if known.is_some_and(|group| extends_done_range(group, slot)) => 0,
                SlotOutcome::Done => encoded_len(&(slot, slot)),
                SlotOutcome::Failed(failure) => encoded_len(&(slot, failure)),
            };
        if growth > 0 && self.bytes + growth > MAX_LEDGER_BYTES {
            return false;
        }
        self.bytes += growth;

        let is_in_slot_history = is_in_slot_history(self.cluster, alloc);
        let mut disk = (is_in_slot_history && self.keeps_files(alloc)).then(|| alloc.disk_location());
        let growth = disk
            .filter(|_| known.is_none_or(|group| group.disk(slot).is_none()))
            .map_or(0, |disk| encoded_len(&(slot, disk)));
        if self.bytes + growth <= MAX_LEDGER_BYTES {
            self.bytes += growth;
        } else if self.job.is_stopped() || slot_outcome == SlotOutcome::Done {
            // No replacement will need the disk, so a lack of space for it is no reason to keep the alloc.
            disk = None;
        } else if growth > 0 {
            return false;
        }

        self.ledger.last_end = self.ledger.last_end.max(alloc.modified.time);
        let group = self.ledger.groups.entry(name.clone()).or_default();
        match outcome {
            Outcome::Complete | Outcome::Stopped => group.tally.complete += 1,
            Outcome::Failed => group.tally.failed += 1,
            Outcome::Lost => group.tally.lost += 1,
        }
        if !is_in_slot_history {
            return true;
        }
        match (disk, group.disks.binary_search_by_key(&slot, |(slot, _)| *slot)) {
            (Some(disk), Ok(found)) => group.disks[found].1 = group.disks[found].1.max(disk),
            (Some(disk), Err(gap)) => group.disks.insert(gap, (slot, disk)),
            // The slot's latest alloc kept no files, so the ledger's entry for an older disk is out of date.
            (None, Ok(found)) => drop(group.disks.remove(found)),
            (None, Err(_)) => {}
        }
        group.done.remove(slot);
        let position = match group.failed.binary_search_by_key(&slot, |(slot, _)| *slot) {
            Ok(earlier) => {
                group.failed.remove(earlier);
                earlier
            }
            Err(gap) => gap,
        };
        match slot_outcome {
            SlotOutcome::Vacant => {}
            SlotOutcome::Done => group.done.insert(slot),
            SlotOutcome::Failed(failure) => group.failed.insert(position, (slot, failure)),
        }
        true
    }

    /// Whether the alloc's own version or its job's latest has a sticky disk.
    fn keeps_files(&self, alloc: &Alloc) -> bool {
        let groups = self.cluster.group_of(alloc).into_iter().chain(self.job.spec().group(&alloc.placement.group));
        groups.map(|group| group.disk_policy).any(|policy| policy != DiskPolicy::Scratch)
    }

    pub fn finish(self) -> Ledger {
        self.ledger
    }
}

/// Whether `slot` is next to a slot that is done. Done slots are stored as ranges, so it then takes no space.
fn extends_done_range(group: &GroupLedger, slot: Slot) -> bool {
    let Slot::Ordinal(ordinal) = slot else { return false };
    [ordinal.saturating_sub(1), ordinal.saturating_add(1)]
        .into_iter()
        .any(|neighbour| group.done.contains(Slot::Ordinal(neighbour)))
}
