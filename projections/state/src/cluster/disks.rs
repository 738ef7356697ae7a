//! Where the files of sticky disks are, and which of them a drain has to wait for.
//!
//! A sticky disk's files pass from each alloc of a slot to the next, and the alloc whose directory has them is their
//! *holder*. Each alloc's row implies a holder: the alloc itself, or an earlier alloc whose files it has not taken over
//! yet. Where rows disagree, the alloc that was live most recently is right. For allocs that have been collected, the
//! job's ledger has the same information.

use std::collections::{BTreeMap, BTreeSet};

use orch_model::disk::DiskHolder;
use orch_model::job::{DiskPolicy, Group};
use orch_model::ledger::{GroupLedger, KeptDisk, Slot};
use orch_model::{AllocId, Incarnation, JobKey, Name, NodeId};

use super::{Alloc, Cluster, Desire, Job, SlotOutcome};

/// A sticky disk that has yet to be copied from its node.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PendingDiskCopy {
    pub job: JobKey,
    pub group: Name,
    /// The slot's index within the group.
    pub ordinal: u32,
    pub holder: DiskHolder,
    /// The alloc that is fetching the disk, or `None` if it has not been placed yet.
    pub receiver: Option<AllocId>,
}

/// Returns where a slot's sticky disk is, given the slot's allocs. The ledger may have a more recent answer from a
/// collected alloc, so callers take the `max` of the two.
pub fn disk_location(allocs: &[&Alloc]) -> Option<KeptDisk> {
    allocs.iter().filter(|alloc| !alloc.was_discarded()).map(|alloc| alloc.disk_location()).max()
}

impl Cluster {
    /// Returns the disks on `nodes` whose allocs have ended, and that have to be migrated to a replacement.
    pub fn pending_disk_copies(&self, nodes: &BTreeSet<NodeId>) -> Vec<PendingDiskCopy> {
        let with_allocs = nodes.iter().flat_map(|&node| self.allocs_on(node)).map(|alloc| alloc.placement.incarnation);
        let has_disk_there =
            |group: &GroupLedger| group.disks.iter().any(|(_, kept)| nodes.contains(&kept.holder.node));
        let in_ledgers =
            self.rows.ledgers.unordered().filter(|(_, row)| row.ledger.groups.values().any(has_disk_there));
        let jobs: BTreeSet<Incarnation> = with_allocs.chain(in_ledgers.map(|(&job, _)| job)).collect();

        let mut copies = Vec::new();
        for job in jobs.into_iter().filter_map(|job| self.incarnation(job)) {
            let Some(in_force) = job.in_force().filter(|revision| revision.desire == Desire::Run) else { continue };
            let spec = &in_force.definition.spec;
            if spec.kind.runs_on_every_node() {
                continue;
            }
            for group in spec.groups.iter().filter(|group| group.disk_policy == DiskPolicy::Migrate) {
                copies.extend(self.pending_copies_of(job, group).filter(|copy| nodes.contains(&copy.holder.node)));
            }
        }
        copies
    }

    /// Returns the group's slots that will get another alloc, and whose disk is held by an alloc that has ended.
    fn pending_copies_of<'a>(&'a self, job: &'a Job, group: &'a Group) -> impl Iterator<Item = PendingDiskCopy> {
        let kind = job.spec().kind;
        let version = job.planned_version();
        let ledger = self.ledger(job.incarnation());
        let is_current = ledger.is_some_and(|ledger| ledger.version == version);
        let ledger = ledger.and_then(|ledger| ledger.groups.get(&group.name));
        let collected = ledger.into_iter().flat_map(|ledger| &ledger.disks);
        let mut slots: BTreeMap<Slot, Vec<&Alloc>> = collected.map(|&(slot, _)| (slot, Vec::new())).collect();
        for alloc in self.allocs_of(job.incarnation()).filter(|alloc| alloc.placement.group == group.name) {
            if !self.is_unpromoted_canary(alloc) && !alloc.was_discarded() {
                slots.entry(alloc.slot(kind)).or_default().push(alloc);
            }
        }
        slots.into_iter().filter_map(move |(slot, allocs)| {
            let Slot::Ordinal(ordinal) = slot else { return None };
            let holder = disk_location(&allocs).max(ledger.and_then(|ledger| ledger.disk(slot)))?.holder;
            let last = allocs.into_iter().max_by_key(|alloc| alloc.placed.index);
            let outcome = match last {
                Some(last) => last.slot_outcome(kind, version),
                None => ledger.filter(|_| is_current).map(|ledger| SlotOutcome::of_collected(ledger, slot)),
            };
            let needs_disk = match outcome {
                Some(SlotOutcome::Done) => false,
                Some(SlotOutcome::Failed(failure)) => !failure.is_last_attempt(group.reschedule),
                Some(SlotOutcome::Vacant) | None => ordinal < group.count,
            };
            let holder_has_ended = self.alloc(holder.alloc).is_none_or(|alloc| !alloc.is_live());
            let receiver = last.filter(|last| last.is_live()).map(Alloc::id);
            let job = job.key().clone();
            let group = group.name.clone();
            (needs_disk && holder_has_ended).then_some(PendingDiskCopy { job, group, ordinal, holder, receiver })
        })
    }

    /// Returns why the sticky disks on this node cannot be fetched, so that the allocs which wait for them should start
    /// without them. Returns `None` if they should keep waiting.
    pub fn disk_unavailable_reason(&self, node: NodeId) -> Option<&'static str> {
        let Some(node) = self.node(node).filter(|node| !node.is_down()) else { return Some("their node is down") };
        // A drain waits until its disks have been copied. So if it is complete while a copy is still pending, it must
        // have passed its deadline.
        let had_deadline = matches!(&node.decisions.drain, Some((Some(drain), _)) if drain.deadline.is_some());
        let is_overdue = had_deadline && node.drain().is_none() && !node.is_eligible();
        is_overdue.then_some("the drain of their node has passed its deadline")
    }
}
