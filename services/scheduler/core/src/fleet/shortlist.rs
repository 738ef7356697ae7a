//! The nodes that meet one requirement, shelved so that the tightest fit is found without looking at the others.
//!
//! A shelf holds nodes with about as much free CPU and disk, in order of free memory. A search skips the shelves that
//! are too small, and enters each of the others at the memory that it needs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use orch_model::NodeId;
use orch_model::alloc::Resources;
use orch_model::eval::Obstacle;

use super::Host;
use super::requirement::BaseFilter;
use super::wishes::Traits;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Shelf {
    cpu_mhz: u64,
    disk_mb: u64,
}

impl Shelf {
    /// Four shelves for each doubling of CPU, and one for each of disk, which is seldom what runs out.
    pub fn of(room: Resources) -> Self {
        Self { cpu_mhz: round_down(room.cpu_mhz, 3), disk_mb: round_down(room.disk_mb, 1) }
    }

    /// Whether some node on it can have room for `ask`.
    pub fn may_hold(self, ask: Resources) -> bool {
        let least = Self::of(ask);
        self.cpu_mhz >= least.cpu_mhz && self.disk_mb >= least.disk_mb
    }
}

/// Keeps the highest `bits` bits.
fn round_down(amount: u64, bits: u32) -> u64 {
    let dropped = (u64::BITS - amount.leading_zeros()).saturating_sub(bits);
    amount >> dropped << dropped
}

/// A node's place on its shelf: its free memory, and its id.
pub(super) type Spot = (u64, NodeId);

pub(super) type Shelves = BTreeMap<Shelf, BTreeMap<Spot, Resources>>;

pub(super) struct Shortlist {
    pub sieve: BaseFilter,
    /// Without affinities or spreads there is just one.
    pub racks: BTreeMap<Arc<Traits>, Shelves>,
    pub members: BTreeMap<NodeId, Arc<Traits>>,
    pub rejected: BTreeMap<Obstacle, BTreeSet<NodeId>>,
}

impl Shortlist {
    pub fn new(sieve: BaseFilter, hosts: &BTreeMap<NodeId, Host>) -> Self {
        let (racks, members, rejected) = Default::default();
        let mut list = Self { sieve, racks, members, rejected };
        hosts.iter().for_each(|(&id, host)| list.admit(id, host));
        list
    }

    pub fn admit(&mut self, id: NodeId, host: &Host) {
        if let Some(obstacle) = self.sieve.obstacle(id, &host.info) {
            self.rejected.entry(obstacle).or_default().insert(id);
            return;
        }
        let rack = self.racks.entry(Arc::new(self.sieve.traits(id, &host.info)));
        self.members.insert(id, Arc::clone(rack.key()));
        shelve(rack.or_default(), id, host.room);
    }

    pub fn dismiss(&mut self, id: NodeId, room: Resources) {
        let Some(traits) = self.members.remove(&id) else {
            return self.rejected.retain(|_, nodes| !(nodes.remove(&id) && nodes.is_empty()));
        };
        if let Some(shelves) = self.racks.get_mut(&traits) {
            unshelve(shelves, id, room);
            if shelves.is_empty() {
                self.racks.remove(&traits);
            }
        }
    }

    pub fn resize(&mut self, id: NodeId, from: Resources, to: Resources) {
        if let Some(shelves) = self.members.get(&id).and_then(|traits| self.racks.get_mut(traits)) {
            unshelve(shelves, id, from);
            shelve(shelves, id, to);
        }
    }
}

fn shelve(shelves: &mut Shelves, id: NodeId, room: Resources) {
    shelves.entry(Shelf::of(room)).or_default().insert((room.memory_mb, id), room);
}

fn unshelve(shelves: &mut Shelves, id: NodeId, room: Resources) {
    let shelf = Shelf::of(room);
    if shelves.get_mut(&shelf).is_some_and(|nodes| nodes.remove(&(room.memory_mb, id)).is_some() && nodes.is_empty()) {
        shelves.remove(&shelf);
    }
}
