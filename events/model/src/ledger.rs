//! A job's ledger: a summary of its collected allocs, which lets the scheduler make the same decisions as if they had
//! not been collected.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::alloc::Reschedule;
use crate::disk::DiskHolder;
use crate::job::ReschedulePolicy;
use crate::{AllocId, Index, Name, NodeId, Timestamp, Version, is_default};

/// A position in a group, which one alloc at a time fills.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Slot {
    /// An index below the group's count.
    Ordinal(u32),
    /// A node, for a job that runs on every node.
    Node(NodeId),
}

/// A summary of all the collected allocs of one incarnation of a job. It keeps finished work from running again.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Ledger {
    /// The version that each group's `done` and `failed` apply to. They are ignored under a later version.
    pub version: Version,
    /// The summary for each group, by name.
    pub groups: BTreeMap<Name, GroupLedger>,
    /// When the last of the collected allocs ended. A dead job's age is counted from this time.
    #[serde(default, skip_serializing_if = "is_default")]
    pub last_end: Timestamp,
}

/// A summary of the collected allocs of one group.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct GroupLedger {
    /// The slots whose last alloc completed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub done: SlotSet,
    /// The slots whose last alloc failed, sorted by slot.
    #[serde(default, skip_serializing_if = "is_default")]
    pub failed: Vec<(Slot, Failure)>,
    /// Where the files of each slot with a sticky disk were left, sorted by slot. This applies under any version.
    #[serde(default, skip_serializing_if = "is_default")]
    pub disks: Vec<(Slot, KeptDisk)>,
    /// How the collected allocs ended, for the job's summary.
    pub tally: OutcomeCounts,
}

impl GroupLedger {
    pub fn failure(&self, slot: Slot) -> Option<&Failure> {
        let found = self.failed.binary_search_by_key(&slot, |(slot, _)| *slot).ok()?;
        Some(&self.failed[found].1)
    }

    pub fn disk(&self, slot: Slot) -> Option<KeptDisk> {
        let found = self.disks.binary_search_by_key(&slot, |(slot, _)| *slot).ok()?;
        Some(self.disks[found].1)
    }
}

/// Where the files of a slot's `sticky` or `migrate` disk are, according to one alloc of the slot. If allocs disagree,
/// the one with the highest `as_of` is right.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct KeptDisk {
    /// The last index at which that alloc was known to be live.
    pub as_of: Index,
    pub holder: DiskHolder,
}

/// What rescheduling needs to know about a failed alloc.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Failure {
    pub alloc: AllocId,
    pub node: NodeId,
    /// When the alloc failed.
    pub at: Timestamp,
    /// The slot's earlier reschedules, oldest first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reschedules: Vec<Reschedule>,
    /// Whether the alloc was batch work that a drain cut short. Such work is never rescheduled.
    #[serde(default, skip_serializing_if = "is_default")]
    pub drained: bool,
}

impl Failure {
    /// Whether `policy` allows no further reschedule after this failure.
    pub fn is_last_attempt(&self, policy: Option<ReschedulePolicy>) -> bool {
        let Some(policy) = policy.filter(|_| !self.drained) else { return true };
        policy.limit.is_some_and(|limit| self.attempts_within(limit.interval) >= limit.attempts as usize)
    }

    /// How many reschedules happened within `interval` before this failure.
    pub fn attempts_within(&self, interval: Duration) -> usize {
        self.reschedules.iter().filter(|earlier| self.at.since(earlier.at) < interval).count()
    }
}

/// How many allocs ended in each way.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct OutcomeCounts {
    /// Allocs that completed or were stopped. Nomad counts both as complete.
    pub complete: u64,
    pub failed: u64,
    pub lost: u64,
}

/// A set of slots, as sorted runs. Each run is its first and its last slot, so a million consecutive ordinals take one
/// entry.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(transparent)]
pub struct SlotSet(Vec<(Slot, Slot)>);

impl SlotSet {
    pub fn contains(&self, slot: Slot) -> bool {
        let run = self.0.partition_point(|&(_, last)| last < slot);
        self.0.get(run).is_some_and(|&(first, _)| first <= slot)
    }

    pub fn insert(&mut self, slot: Slot) {
        if self.contains(slot) {
            return;
        }
        let adjacent = |a, b| matches!((a, b), (Slot::Ordinal(a), Slot::Ordinal(b)) if a.checked_add(1) == Some(b));
        let at = self.0.partition_point(|&(_, last)| last < slot);
        let before = at.checked_sub(1).filter(|&run| adjacent(self.0[run].1, slot));
        let joins_next = self.0.get(at).is_some_and(|&(first, _)| adjacent(slot, first));
        match (before, joins_next) {
            (Some(run), true) => self.0[run].1 = self.0.remove(at).1,
            (Some(run), false) => self.0[run].1 = slot,
            (None, true) => self.0[at].0 = slot,
            (None, false) => self.0.insert(at, (slot, slot)),
        }
    }

    pub fn remove(&mut self, slot: Slot) {
        let run = self.0.partition_point(|&(_, last)| last < slot);
        let Some(&(first, last)) = self.0.get(run).filter(|&&(first, _)| first <= slot) else { return };
        let rest = match slot {
            Slot::Ordinal(ordinal) => [
                (first < slot).then(|| (first, Slot::Ordinal(ordinal - 1))),
                (slot < last).then(|| (Slot::Ordinal(ordinal + 1), last)),
            ],
            Slot::Node(_) => [None, None],
        };
        self.0.splice(run..=run, rest.into_iter().flatten());
    }

    /// The runs of ordinals in the set, in order.
    pub fn ordinals(&self) -> impl Iterator<Item = Range<u32>> {
        self.0.iter().filter_map(|run| match *run {
            (Slot::Ordinal(first), Slot::Ordinal(last)) => Some(first..last.saturating_add(1)),
            _ => None,
        })
    }

    /// How many nodes are in the set.
    pub fn nodes(&self) -> usize {
        self.0.iter().filter(|(first, _)| matches!(first, Slot::Node(_))).count()
    }

    /// How many of the ordinals below `count` are in the set.
    pub fn ordinals_below(&self, count: u32) -> u32 {
        self.ordinals().map(|run| run.end.min(count).saturating_sub(run.start)).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neighbouring_ordinals_merge_in_any_order() {
        let mut set = SlotSet::default();
        for ordinal in [4, 0, 2, 3, 1, 1, 7] {
            set.insert(Slot::Ordinal(ordinal));
        }
        set.insert(Slot::Node(NodeId::from_u128(5)));
        assert_eq!(set.0.len(), 3);
        let held: Vec<u32> = (0..10).filter(|&ordinal| set.contains(Slot::Ordinal(ordinal))).collect();
        assert_eq!(held, [0, 1, 2, 3, 4, 7]);
        assert!(set.contains(Slot::Node(NodeId::from_u128(5))));
        assert!(!set.contains(Slot::Node(NodeId::from_u128(6))));
    }

    #[test]
    fn removing_a_slot_leaves_its_neighbours() {
        let mut set = SlotSet::default();
        for ordinal in 0..7 {
            set.insert(Slot::Ordinal(ordinal));
        }
        for ordinal in [0, 3, 6, 9] {
            set.remove(Slot::Ordinal(ordinal));
        }
        let held: Vec<u32> = (0..10).filter(|&ordinal| set.contains(Slot::Ordinal(ordinal))).collect();
        assert_eq!(held, [1, 2, 4, 5]);
        assert_eq!(set.ordinals_below(5), 3);
    }
}
