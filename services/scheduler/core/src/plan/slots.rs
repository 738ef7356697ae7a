//! Sorts a group's allocs into its slots.

use std::collections::{BTreeMap, BTreeSet};

use orch_model::NodeId;
use orch_model::ledger::{KeptDisk, Slot};
use orch_state::cluster::{Alloc, Job, kept_disk};

use super::Context;

pub(super) type Slots<'a> = BTreeMap<Slot, Occupants<'a>>;

pub(super) struct Occupants<'a> {
    /// The live allocs that are not on their way out, oldest first.
    pub holders: Vec<&'a Alloc>,
    /// The last alloc that has had the slot.
    pub newest: Option<&'a Alloc>,
    pub disk: Option<KeptDisk>,
}

/// The slots that are to be filled. There can be a million, so nothing goes through them one by one.
pub(super) enum Wanted {
    /// Those below this.
    Ordinals(u32),
    Nodes(BTreeSet<NodeId>),
}

impl Wanted {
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

pub(super) fn sort<'a>(job: &Job, mut allocs: Vec<&'a Alloc>, holds: impl Fn(&Alloc) -> bool) -> Slots<'a> {
    let kind = job.spec().kind;
    allocs.sort_by_key(|alloc| (alloc.slot(kind), alloc.placed.index));
    let occupants = |allocs: &[&'a Alloc]| {
        let holders = allocs.iter().copied().filter(|alloc| holds(alloc)).collect();
        let newest = allocs.iter().copied().rfind(|it| !it.was_discarded());
        (allocs[0].slot(kind), Occupants { holders, newest, disk: kept_disk(allocs) })
    };
    allocs.chunk_by(|a, b| a.slot(kind) == b.slot(kind)).map(occupants).collect()
}

pub(super) fn is_empty(cx: &Context, slots: &Slots, slot: &Slot) -> bool {
    slots.get(slot).is_none_or(|occupants| occupants.holders.iter().all(|alloc| cx.orders.is_leaving(alloc)))
}
