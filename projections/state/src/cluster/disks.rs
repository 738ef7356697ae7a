//! Where the files of sticky disks are, and which of them a drain has to wait for.
//!
//! Each alloc of a slot says where the files are: with itself, or still with the holder that its placement names. The
//! one that was live last knows best, and the job's ledger speaks for those that have been collected.

use std::collections::{BTreeMap, BTreeSet};

use orch_model::disk::DiskHolder;
use orch_model::job::{DiskPolicy, Group};
use orch_model::ledger::{GroupLedger, KeptDisk, Slot};
use orch_model::{AllocId, Incarnation, JobKey, Name, NodeId};

use super::{Alloc, Cluster, Desire, Job, SlotOutcome};

/// Files that have yet to be copied from their node.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct OwedCopy {
    pub job: JobKey,
    pub group: Name,
    pub ordinal: u32,
    pub holder: DiskHolder,
    /// The alloc that is fetching them. `None` while none has been placed.
    pub receiver: Option<AllocId>,
}

/// Where a slot's files are, by its allocs. The ledger may know better.
pub fn kept_disk(allocs: &[&Alloc]) -> Option<KeptDisk> {
    allocs.iter().filter(|alloc| !alloc.was_discarded()).map(|alloc| alloc.kept_disk()).max()
}

impl Cluster {
    /// The files on `nodes` whose allocs have ended, and that a copy elsewhere is to start with.
    pub fn owed_copies(&self, nodes: &BTreeSet<NodeId>) -> Vec<OwedCopy> {
        let ended = nodes.iter().flat_map(|&node| self.allocs_on(node)).map(|alloc| alloc.placement.incarnation);
        let lies_there = |group: &GroupLedger| group.disks.iter().any(|(_, kept)| nodes.contains(&kept.holder.node));
        let collected = self.rows.ledgers.unordered().filter(|(_, it)| it.ledger.groups.values().any(lies_there));
        let jobs: BTreeSet<Incarnation> = ended.chain(collected.map(|(&job, _)| job)).collect();

        let mut owed = Vec::new();
        for job in jobs.into_iter().filter_map(|job| self.incarnation(job)) {
            let in_force = job.in_force().filter(|it| it.desire == Desire::Run).map(|it| &it.definition.spec);
            let groups = in_force.filter(|spec| !spec.kind.runs_on_every_node()).into_iter().flat_map(|it| &it.groups);
            for group in groups.filter(|group| group.disk_policy == DiskPolicy::Migrate) {
                owed.extend(self.owed_to(job, group).filter(|copy| nodes.contains(&copy.holder.node)));
            }
        }
        owed
    }

    fn owed_to<'a>(&'a self, job: &'a Job, group: &'a Group) -> impl Iterator<Item = OwedCopy> {
        let (kind, version, ledger) = (job.spec().kind, job.planned_version(), self.ledger(job.incarnation()));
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
            let holder = kept_disk(&allocs).max(ledger.and_then(|ledger| ledger.disk(slot)))?.holder;
            let last = allocs.into_iter().max_by_key(|alloc| alloc.placed.index);
            let legacy = match last {
                Some(last) => last.slot_outcome(kind, version),
                None => ledger.filter(|_| is_current).map(|ledger| SlotOutcome::of_collected(ledger, slot)),
            };
            let goes_on = match legacy {
                Some(SlotOutcome::Done) => false,
                Some(SlotOutcome::Failed(failure)) => !failure.is_last_attempt(group.reschedule),
                Some(SlotOutcome::Vacant) | None => ordinal < group.count,
            };
            let has_ended = self.alloc(holder.alloc).is_none_or(|alloc| !alloc.is_live());
            let receiver = last.filter(|last| last.is_live()).map(Alloc::id);
            let (job, group) = (job.key().clone(), group.name.clone());
            (goes_on && has_ended).then_some(OwedCopy { job, group, ordinal, holder, receiver })
        })
    }

    /// Why no alloc is to wait any longer for a copy from this node, if that is so.
    pub fn disk_out_of_reach(&self, node: NodeId) -> Option<&'static str> {
        let Some(node) = self.node(node).filter(|node| !node.is_down()) else { return Some("their node is down") };
        // A drain waits for its copies, so one that has ended without them has passed its deadline.
        let had_deadline = matches!(&node.decisions.drain, Some((Some(drain), _)) if drain.deadline.is_some());
        let is_overdue = had_deadline && node.drain().is_none() && !node.is_eligible();
        is_overdue.then_some("the drain of their node has passed its deadline")
    }
}
