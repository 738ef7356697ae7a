//! A group's slots, and the allocs in each.
//!
//! A slot is the place of one alloc: an ordinal below the group's count, as in `web[3]`, or a node for a job that runs
//! on every node. Allocs follow one another in a slot as they fail or are replaced.

use std::collections::{BTreeMap, BTreeSet};

use orch_model::NodeId;
use orch_model::job::{Group, JobKind};
use orch_model::ledger::{KeptDisk, Slot};
use orch_state::cluster::{Alloc, Job, disk_location};

use super::deployment::RolloutLimits;
use super::plan_builder::PlanBuilder;

/// What every phase of a group's reconciliation works on.
pub(super) struct GroupState<'a> {
    pub job: &'a Job,
    pub group: &'a Group,
    pub wanted: WantedSlots,
    /// All allocs but the unpromoted canaries.
    pub slots: Slots<'a>,
    /// The unpromoted canaries. A promotion moves each of them into the regular slot with the same ordinal.
    pub canary_slots: Slots<'a>,
}

impl GroupState<'_> {
    pub fn runs_on_every_node(&self) -> bool {
        self.job.spec().kind.runs_on_every_node()
    }

    /// Whether the group is waiting for the promotion of canaries that run beside its regular allocs. A job that runs
    /// on every node has no such canaries: it replaces a few of its regular allocs instead.
    pub fn awaits_separate_canaries(&self, limits: RolloutLimits) -> bool {
        limits.canaries.is_some() && !self.runs_on_every_node()
    }
}

pub(super) type Slots<'a> = BTreeMap<Slot, SlotAllocs<'a>>;

pub(super) struct SlotAllocs<'a> {
    /// The allocs that fill the slot, oldest first: those that are live, have not been told to stop, and are not
    /// unreachable with a replacement allowed. This is as of [`sort`], so a later phase may have stopped one since.
    pub holders: Vec<&'a Alloc>,
    /// The last alloc that was placed in the slot, live or ended, not counting those that were stopped in favour of
    /// another alloc of the slot.
    pub newest: Option<&'a Alloc>,
    /// Where the slot's sticky disk is, according to these allocs.
    pub disk: Option<KeptDisk>,
}

/// The slots that should have an alloc. A count can be a million, so no code goes through the ordinals one by one.
pub(super) enum WantedSlots {
    /// The ordinals below this count.
    Ordinals(u32),
    Nodes(BTreeSet<NodeId>),
}

impl WantedSlots {
    pub fn len(&self) -> usize {
        match self {
            Self::Ordinals(count) => *count as usize,
            Self::Nodes(nodes) => nodes.len(),
        }
    }

    pub fn contains(&self, slot: Slot) -> bool {
        match (self, slot) {
            (Self::Ordinals(count), Slot::Ordinal(ordinal)) => ordinal < *count,
            (Self::Nodes(nodes), Slot::Node(node)) => nodes.contains(&node),
            _ => false,
        }
    }
}

/// Sorts a group's allocs into their slots. `holds_slot` says which allocs are [holders](SlotAllocs::holders).
pub(super) fn sort<'a>(kind: JobKind, mut allocs: Vec<&'a Alloc>, holds_slot: impl Fn(&Alloc) -> bool) -> Slots<'a> {
    allocs.sort_by_key(|alloc| (alloc.slot(kind), alloc.placed.index));
    let slots = allocs.chunk_by(|one, other| one.slot(kind) == other.slot(kind)).map(|in_slot| {
        let holders = in_slot.iter().copied().filter(|alloc| holds_slot(alloc)).collect();
        let newest = in_slot.iter().copied().rfind(|alloc| !alloc.was_discarded());
        (in_slot[0].slot(kind), SlotAllocs { holders, newest, disk: disk_location(in_slot) })
    });
    slots.collect()
}

/// Whether the slot has no holder, once the stops of this plan are taken into account.
pub(super) fn is_empty(plan: &PlanBuilder, slots: &Slots, slot: &Slot) -> bool {
    slots.get(slot).is_none_or(|allocs| allocs.holders.iter().all(|alloc| plan.is_leaving(alloc)))
}
