//! The nodes that take allocs, and the room that each has left.
//!
//! A round claims room here as it goes, so that its later plans see its earlier ones. The next round first reads those
//! nodes from the view again, which is right whether or not the draft landed.

mod constraint;
mod distinct;
mod placer;
mod ports;
mod requirement;
mod shortfall;
mod shortlist;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use orch_events::NodeId;
use orch_events::alloc::Resources;
use orch_events::node::NodeInfo;
use orch_projections::cluster::Node;

pub(crate) use self::placer::{Berth, Placer};
use self::requirement::Requirement;
use self::shortlist::Shortlist;

/// Each is kept up to date as nodes change, and one that was dropped takes a pass over every node to make again.
const MAX_SHORTLISTS: usize = 32;

#[derive(Default)]
pub(crate) struct Fleet {
    hosts: BTreeMap<NodeId, Host>,
    /// The one used last comes first.
    shortlists: Vec<Shortlist>,
    claimed: BTreeSet<NodeId>,
}

struct Host {
    info: Arc<NodeInfo>,
    room: Resources,
    /// The ports that this round has handed out. The view has the others.
    granted: BTreeSet<u16>,
    /// How many allocs hold room on it, with this round's claims.
    live: usize,
}

/// How a node has changed, as far as a waiting job cares.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Shift {
    /// It has joined, left, or changed what it is.
    Reshaped,
    /// It has more room or more free ports.
    Roomier,
    None,
}

impl Fleet {
    pub fn ids(&self) -> impl Iterator<Item = NodeId> {
        self.hosts.keys().copied()
    }

    /// None at all on a node that takes no allocs.
    pub fn room(&self, id: NodeId) -> Resources {
        self.hosts.get(&id).map_or_else(Resources::default, |host| host.room)
    }

    /// The nodes on which the last round claimed something. They must be refreshed before the next.
    pub fn take_claimed(&mut self) -> BTreeSet<NodeId> {
        std::mem::take(&mut self.claimed)
    }

    pub fn refresh(&mut self, id: NodeId, node: Option<Node>) -> Shift {
        let node = node.filter(|node| node.takes_allocs());
        match (self.hosts.get_mut(&id), node) {
            (None, None) => Shift::None,
            (Some(host), Some(node)) if Arc::ptr_eq(&host.info, node.info()) || host.info == *node.info() => {
                // Only the scheduler adds allocs, so one fewer than it counted is one that has let go of something.
                let roomier = node.occupancy.live.len() < host.live || !node.room().fits_in(host.room);
                *host = Host { room: host.room, ..Host::of(node) };
                self.resize(id, node.room());
                if roomier { Shift::Roomier } else { Shift::None }
            }
            (_, node) => {
                if let Some(host) = self.hosts.remove(&id) {
                    self.shortlists.iter_mut().for_each(|list| list.dismiss(id, host.room));
                }
                if let Some(node) = node {
                    let host = Host::of(node);
                    self.shortlists.iter_mut().for_each(|list| list.admit(id, &host));
                    self.hosts.insert(id, host);
                }
                Shift::Reshaped
            }
        }
    }

    /// Makes this requirement's shortlist the first.
    fn bring_forward(&mut self, requirement: Requirement) {
        let list = match self.shortlists.iter().position(|list| list.sieve.requirement == requirement) {
            Some(found) => self.shortlists.remove(found),
            None => Shortlist::new(requirement, &self.hosts),
        };
        self.shortlists.truncate(MAX_SHORTLISTS - 1);
        self.shortlists.insert(0, list);
    }

    fn resize(&mut self, id: NodeId, room: Resources) {
        if let Some(host) = self.hosts.get_mut(&id).filter(|host| host.room != room) {
            self.shortlists.iter_mut().for_each(|list| list.resize(id, host.room, room));
            host.room = room;
        }
    }
}

impl Host {
    fn of(node: Node) -> Self {
        Self {
            info: Arc::clone(node.info()),
            room: node.room(),
            granted: BTreeSet::new(),
            live: node.occupancy.live.len(),
        }
    }
}
