//! The nodes that meet one requirement, shelved so that the tightest fit is found without looking at the others.
//!
//! A shelf holds nodes with about as much free CPU and disk, in order of free memory. A search skips the shelves that
//! are too small, and enters each of the others at the memory that it needs.

use std::collections::{BTreeMap, BTreeSet};

use orch_events::NodeId;
use orch_events::alloc::Resources;
use orch_events::eval::Obstacle;

use super::Host;
use super::requirement::{Requirement, Sieve};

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

pub(super) struct Shortlist {
    pub sieve: Sieve,
    pub shelves: BTreeMap<Shelf, BTreeMap<Spot, Resources>>,
    pub members: BTreeSet<NodeId>,
    pub rejected: BTreeMap<Obstacle, BTreeSet<NodeId>>,
}

impl Shortlist {
    pub fn new(requirement: Requirement, hosts: &BTreeMap<NodeId, Host>) -> Self {
        let (shelves, members, rejected) = Default::default();
        let mut list = Self { sieve: Sieve::new(requirement), shelves, members, rejected };
        hosts.iter().for_each(|(&id, host)| list.admit(id, host));
        list
    }

    pub fn admit(&mut self, id: NodeId, host: &Host) {
        if let Some(obstacle) = self.sieve.obstacle(id, &host.info) {
            self.rejected.entry(obstacle).or_default().insert(id);
        } else {
            self.members.insert(id);
            self.shelve(id, host.room);
        }
    }

    pub fn dismiss(&mut self, id: NodeId, room: Resources) {
        if self.members.remove(&id) {
            self.unshelve(id, room);
        } else {
            self.rejected.retain(|_, nodes| !(nodes.remove(&id) && nodes.is_empty()));
        }
    }

    pub fn resize(&mut self, id: NodeId, from: Resources, to: Resources) {
        if self.members.contains(&id) {
            self.unshelve(id, from);
            self.shelve(id, to);
        }
    }

    fn shelve(&mut self, id: NodeId, room: Resources) {
        self.shelves.entry(Shelf::of(room)).or_default().insert((room.memory_mb, id), room);
    }

    fn unshelve(&mut self, id: NodeId, room: Resources) {
        let shelf = Shelf::of(room);
        if self.shelves.get_mut(&shelf).is_some_and(|it| it.remove(&(room.memory_mb, id)).is_some() && it.is_empty()) {
            self.shelves.remove(&shelf);
        }
    }
}
