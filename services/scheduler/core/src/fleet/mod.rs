//! The nodes that take allocs, and the room that each has left.
//!
//! A round claims room here as it goes, so that its later plans see its earlier ones. The next round first reads those
//! nodes from the view again, which is right whether or not the draft landed.

mod constraint;
mod distinct;
mod placer;
mod ports;
mod preemption;
mod requirement;
mod search;
mod shortfall;
mod shortlist;
mod wishes;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use orch_model::alloc::Resources;
use orch_model::job::{Group, JobSpec};
use orch_model::node::NodeInfo;
use orch_model::{AllocId, NodeId};
use orch_state::cluster::Node;

use self::constraint::Patterns;
pub(crate) use self::distinct::Distinct;
pub(crate) use self::placer::{Berth, Placer, Staying};
pub(crate) use self::preemption::Preemption;
use self::requirement::{BaseFilter, Requirement};
use self::shortlist::Shortlist;

/// Each is kept up to date as nodes change, and one that was dropped takes a pass over every node to make again.
const MAX_SHORTLISTS: usize = 32;

#[derive(Default)]
pub(crate) struct Fleet {
    hosts: BTreeMap<NodeId, Host>,
    /// The one used last comes first.
    shortlists: Vec<Shortlist>,
    patterns: Patterns,
    claimed: BTreeSet<NodeId>,
}

struct Host {
    info: Arc<NodeInfo>,
    room: Resources,
    /// The ports and cores that this round has handed out. The view has the others.
    ports: BTreeSet<u16>,
    cores: BTreeSet<u16>,
    /// The allocs that this round preempts, and how much of their room it has promised.
    doomed: BTreeSet<AllocId>,
    owed: Resources,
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

    /// Whether the node is of the right kind for the group that was last brought forward, however full or ineligible.
    pub fn suits(&self, node: Node) -> bool {
        let list = self.shortlist();
        list.members.contains_key(&node.id) || list.sieve.obstacle(node.id, node.info()).is_none()
    }

    /// Every node that takes allocs, and suits the group that was last brought forward.
    pub fn suitable_nodes(&self) -> impl Iterator<Item = NodeId> {
        self.shortlist().members.keys().copied()
    }

    fn shortlist(&self) -> &Shortlist {
        &self.shortlists[0]
    }

    /// Makes this group's shortlist the one in use.
    pub fn bring_forward(&mut self, job: &JobSpec, group: &Group) {
        let requirement = Requirement::of(job, group);
        let list = match self.shortlists.iter().position(|list| list.sieve.requirement == requirement) {
            Some(found) => self.shortlists.remove(found),
            None => Shortlist::new(BaseFilter::new(requirement, &mut self.patterns), &self.hosts),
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
            ports: BTreeSet::new(),
            cores: BTreeSet::new(),
            doomed: BTreeSet::new(),
            owed: Resources::default(),
            live: node.occupancy.live.len(),
        }
    }
}
