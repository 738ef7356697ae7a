//! Carries what collected allocs mean for their slots into their job's ledger.

use orch_model::alloc::Outcome;
use orch_model::job::DiskPolicy;
use orch_model::ledger::{GroupLedger, Ledger, Slot};
use orch_model::record::encoded_len;
use orch_state::Cluster;
use orch_state::cluster::{Alloc, Job, SlotOutcome};

use super::rules::{has_slot, tries_canaries};

/// It leaves room in a record for the tombstones that go with the ledger.
pub(crate) const MAX_LEDGER_BYTES: usize = 320 * 1024;

/// A job's next ledger, as it is being written.
pub(super) struct Carrier<'a> {
    cluster: &'a Cluster,
    job: &'a Job,
    tries_canaries: bool,
    ledger: Ledger,
    /// About its encoded size.
    bytes: usize,
}

impl<'a> Carrier<'a> {
    pub fn new(cluster: &'a Cluster, job: &'a Job) -> Self {
        let mut ledger = cluster.ledger(job.incarnation()).map(|ledger| Ledger::clone(ledger)).unwrap_or_default();
        let tries_canaries = tries_canaries(cluster, job);
        if ledger.version != job.planned_version() && !tries_canaries {
            ledger.version = job.planned_version();
            ledger.groups.values_mut().for_each(|group| (group.done, group.failed) = Default::default());
        }
        // A node that was collected can come back with its files, so it is forgotten only to make room.
        if encoded_len(&ledger) > MAX_LEDGER_BYTES / 2 {
            let is_known = |slot| !matches!(slot, Slot::Node(node) if cluster.node(node).is_none());
            ledger.groups.values_mut().for_each(|group| group.disks.retain(|&(slot, _)| is_known(slot)));
        }
        Self { cluster, job, tries_canaries, bytes: encoded_len(&ledger), ledger }
    }

    /// Takes in an ended alloc, unless the ledger would grow too large. The allocs of a slot must come oldest first.
    ///
    /// One that is `superseded` by a later alloc leaves nothing, since the scheduler goes by that one.
    pub fn carry(&mut self, alloc: &Alloc, superseded: bool) -> bool {
        let kind = self.job.spec().kind;
        let Some((outcome, legacy)) = alloc.outcome().zip(alloc.slot_outcome(kind, self.ledger.version)) else {
            return false;
        };
        if self.tries_canaries && !superseded {
            return false;
        }
        let legacy = if superseded { SlotOutcome::Vacant } else { legacy };
        let (name, slot) = (&alloc.placement.group, alloc.slot(kind));

        let known = self.ledger.groups.get(name);
        let growth = known.map_or_else(|| encoded_len(&(name, GroupLedger::default())), |_| 0)
            + match &legacy {
                SlotOutcome::Vacant => 0,
                SlotOutcome::Done if known.is_some_and(|group| joins_a_run(group, slot)) => 0,
                SlotOutcome::Done => encoded_len(&(slot, slot)),
                SlotOutcome::Failed(failure) => encoded_len(&(slot, failure)),
            };
        if growth > 0 && self.bytes + growth > MAX_LEDGER_BYTES {
            return false;
        }
        self.bytes += growth;

        let has_slot = has_slot(self.cluster, alloc);
        let mut disk = (has_slot && self.keeps_files(alloc)).then(|| alloc.kept_disk());
        let growth =
            disk.filter(|_| known.is_none_or(|it| it.disk(slot).is_none())).map_or(0, |it| encoded_len(&(slot, it)));
        if self.bytes + growth <= MAX_LEDGER_BYTES {
            self.bytes += growth;
        } else if self.job.is_stopped() || legacy == SlotOutcome::Done {
            // No replacement is to come, so this is no reason to keep the alloc.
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
        if !has_slot {
            return true;
        }
        match (disk, group.disks.binary_search_by_key(&slot, |(slot, _)| *slot)) {
            (Some(disk), Ok(found)) => group.disks[found].1 = group.disks[found].1.max(disk),
            (Some(disk), Err(gap)) => group.disks.insert(gap, (slot, disk)),
            // The slot has gone on without the files.
            (None, Ok(found)) => drop(group.disks.remove(found)),
            (None, Err(_)) => {}
        }
        group.done.remove(slot);
        let place = group.failed.binary_search_by_key(&slot, |(slot, _)| *slot);
        let place = place.inspect(|&earlier| drop(group.failed.remove(earlier))).unwrap_or_else(|gap| gap);
        match legacy {
            SlotOutcome::Vacant => {}
            SlotOutcome::Done => group.done.insert(slot),
            SlotOutcome::Failed(failure) => group.failed.insert(place, (slot, failure)),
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

fn joins_a_run(group: &GroupLedger, slot: Slot) -> bool {
    let Slot::Ordinal(ordinal) = slot else { return false };
    [ordinal.saturating_sub(1), ordinal.saturating_add(1)].into_iter().any(|it| group.done.contains(Slot::Ordinal(it)))
}
