//! Finds nodes for the copies of one group.
//!
//! It packs: each copy goes to the fullest node that has room for it. But a node takes only its share of a group, a
//! sixteenth or one copy, for as long as any other node can take one. So losing a node costs a small part of a service,
//! and a large job still fills few nodes.

use std::collections::BTreeMap;
use std::ops::Bound;

use orch_events::alloc::{PortGrant, Resources};
use orch_events::eval::Obstacle;
use orch_events::job::{Group, JobSpec};
use orch_events::{Entropy, Name, NodeId};
use orch_projections::Cluster;
use orch_projections::cluster::{Alloc, Node};

use super::distinct::Distinct;
use super::requirement::Requirement;
use super::shortlist::{Shelf, Shortlist, Spot};
use super::{Fleet, Host, ports};

/// A group is spread over at least this many nodes, where it has the copies and there are the nodes.
const SHARES: u32 = 16;

/// Room that has been claimed for one alloc.
pub(crate) struct Berth {
    pub node: NodeId,
    pub resources: Resources,
    pub ports: Vec<PortGrant>,
}

pub(crate) struct Placer<'a> {
    pub(super) fleet: &'a mut Fleet,
    cluster: &'a Cluster,
    group: &'a Group,
    pub(super) ask: Resources,
    least_needed: Resources,
    distinct: Distinct<'a>,
    /// How many copies of the group each node has.
    copies: BTreeMap<NodeId, u32>,
    /// How many a node may have for now. It grows by a share whenever that is all that stands in the way.
    quota: u32,
    /// Whether the search has passed over a node for its quota alone.
    quota_mattered: bool,
    /// On each shelf, the last of the nodes that the search has found of no use at this quota.
    passed: BTreeMap<Shelf, Spot>,
    /// The node that took the last copy.
    filling: Option<NodeId>,
}

impl<'a> Placer<'a> {
    /// `staying` counts the job's allocs that are not on their way out, by group and node.
    pub fn new(
        fleet: &'a mut Fleet,
        cluster: &'a Cluster,
        job: &'a JobSpec,
        group: &'a Group,
        staying: &BTreeMap<Name, BTreeMap<NodeId, u32>>,
    ) -> Self {
        fleet.bring_forward(Requirement::of(job, group));
        let mut distinct = Distinct::new(job, group);
        if !distinct.is_empty() {
            for (name, nodes) in staying {
                for (node, &copies) in nodes.iter().filter_map(|(&id, copies)| Some((cluster.node(id)?, copies))) {
                    distinct.count(node.id, node.info(), *name == group.name, copies.cast_signed());
                }
            }
        }
        Self {
            fleet,
            cluster,
            group,
            ask: group.resources(),
            least_needed: group.resources(),
            distinct,
            copies: staying.get(&group.name).cloned().unwrap_or_default(),
            quota: share(group),
            quota_mattered: false,
            passed: BTreeMap::new(),
            filling: None,
        }
    }

    /// Where the group's copies are, with those that were placed since.
    pub fn into_copies(self) -> BTreeMap<NodeId, u32> {
        self.copies
    }

    /// Whether the node is of the right kind, however full or ineligible it is.
    pub fn suits(&self, node: Node) -> bool {
        let list = self.shortlist();
        list.members.contains(&node.id) || list.sieve.obstacle(node.id, node.info()).is_none()
    }

    /// Every node that takes allocs and is of the right kind.
    pub fn suitable_nodes(&self) -> Vec<NodeId> {
        self.shortlist().members.iter().copied().collect()
    }

    /// Claims room on the best node, which is `shunned` only if no other has any.
    pub fn place(&mut self, shunned: Option<NodeId>, entropy: &mut Entropy) -> Option<Berth> {
        let keeps_filling = |&id: &NodeId| Some(id) != shunned && self.has_quota(id) && self.obstacle(id).is_none();
        let node = self.filling.filter(keeps_filling).or_else(|| self.search(shunned)).or(shunned)?;
        self.filling = Some(node).filter(|&node| Some(node) != shunned);
        self.place_on(node, entropy).ok()
    }

    pub fn place_on(&mut self, id: NodeId, entropy: &mut Entropy) -> Result<Berth, Obstacle> {
        self.obstacle(id).map_or(Ok(()), Err)?;
        let host = &self.fleet.hosts[&id];
        let taken = |port| self.is_taken(id, host, port);
        let ports =
            ports::grant(&self.group.ports, &host.info.dynamic_ports, taken, entropy).ok_or(Obstacle::DynamicPorts)?;
        let room = host.room - self.ask;
        self.count(id, 1);
        self.fleet.resize(id, room);
        self.fleet.claimed.insert(id);
        if let Some(host) = self.fleet.hosts.get_mut(&id) {
            host.granted.extend(ports.iter().map(|grant| grant.port));
            host.live += 1;
        }
        Ok(Berth { node: id, resources: self.ask, ports })
    }

    /// Finds room for a successor of `old` on its own node, for when `old` has ended. What the successor needs beyond
    /// that is set aside for this round, so that no second alloc counts on it.
    pub fn reserve_after(&mut self, old: &Alloc) -> Result<(), Obstacle> {
        let (id, extra) = (old.node(), self.ask - old.placement.resources);
        if let Some(obstacle) = self.obstacle_without(id, Some(old)) {
            self.least_needed = self.least_needed.min_each(extra);
            return Err(obstacle);
        }
        self.count(id, 1);
        self.fleet.resize(id, self.fleet.room(id) - extra);
        self.fleet.claimed.insert(id);
        Ok(())
    }

    /// No node with less room than this is of any use to what could not be placed.
    pub fn least_needed(&self) -> Resources {
        self.least_needed
    }

    /// Counts `copies` more of the group on a node, or fewer when it is negative.
    pub fn count(&mut self, id: NodeId, copies: i32) {
        let count = self.copies.entry(id).or_default();
        *count = count.saturating_add_signed(copies);
        if !self.distinct.is_empty()
            && let Some(node) = self.cluster.node(id)
        {
            self.distinct.count(id, node.info(), true, copies);
        }
    }

    pub(super) fn shortlist(&self) -> &Shortlist {
        &self.fleet.shortlists[0]
    }

    pub(super) fn obstacle(&self, id: NodeId) -> Option<Obstacle> {
        self.obstacle_without(id, None)
    }

    fn obstacle_without(&self, id: NodeId, leaving: Option<&Alloc>) -> Option<Obstacle> {
        let Some(host) = self.fleet.hosts.get(&id) else { return Some(Obstacle::Ineligible) };
        if !self.shortlist().members.contains(&id) {
            return self.shortlist().sieve.obstacle(id, &host.info);
        }
        let (freed, freed_ports) =
            leaving.map(|it| (it.placement.resources, &it.placement.ports[..])).unwrap_or_default();
        let taken = |port| self.is_taken(id, host, port) && freed_ports.iter().all(|grant| grant.port != port);
        (self.distinct.obstacle(id, &host.info))
            .or_else(|| exhausted(self.ask, host.room + freed))
            .or_else(|| ports::obstacle(&self.group.ports, &host.info.dynamic_ports, taken))
    }

    fn is_taken(&self, id: NodeId, host: &Host, port: u16) -> bool {
        host.granted.contains(&port) || self.cluster.occupancy(id).ports.contains(&port)
    }

    fn has_quota(&self, id: NodeId) -> bool {
        self.copies.get(&id).is_none_or(|&copies| copies < self.quota)
    }

    fn search(&mut self, shunned: Option<NodeId>) -> Option<NodeId> {
        loop {
            let found = self.fullest(shunned);
            if found.is_some() || !std::mem::take(&mut self.quota_mattered) {
                return found;
            }
            self.quota = self.quota.saturating_add(share(self.group));
            self.passed.clear();
        }
    }

    /// The fullest of the nodes that come first on their shelves and can take a copy.
    fn fullest(&mut self, shunned: Option<NodeId>) -> Option<NodeId> {
        let (mut passed, mut quota_mattered) = (std::mem::take(&mut self.passed), self.quota_mattered);
        let mut best: Option<(u64, NodeId)> = None;
        for (&shelf, nodes) in self.shortlist().shelves.iter().filter(|(shelf, _)| shelf.may_hold(self.ask)) {
            let least = Bound::Included((self.ask.memory_mb, NodeId::from_u128(0)));
            let from = passed.get(&shelf).copied().map_or(least, Bound::Excluded);
            let mut all_useless = true;
            for (&spot @ (_, id), &room) in nodes.range((from, Bound::Unbounded)) {
                let fits = self.ask.fits_in(room) && self.obstacle(id).is_none();
                if fits && self.has_quota(id) {
                    if Some(id) == shunned {
                        all_useless = false;
                        continue;
                    }
                    let candidate = (emptiness(room - self.ask, self.fleet.hosts[&id].info.capacity), id);
                    best = Some(best.map_or(candidate, |best| best.min(candidate)));
                    break;
                }
                quota_mattered |= fits;
                if all_useless {
                    passed.insert(shelf, spot);
                }
            }
        }
        (self.passed, self.quota_mattered) = (passed, quota_mattered);
        best.map(|(_, id)| id)
    }
}

fn share(group: &Group) -> u32 {
    group.count.div_ceil(SHARES).max(1)
}

/// The parts of its CPU and of its memory that a node has free, in millionths, added up.
fn emptiness(room: Resources, capacity: Resources) -> u64 {
    let part = |free: u64, all: u64| free.saturating_mul(1_000_000).checked_div(all).unwrap_or(0);
    part(room.cpu_mhz, capacity.cpu_mhz) + part(room.memory_mb, capacity.memory_mb)
}

pub(super) fn exhausted(ask: Resources, room: Resources) -> Option<Obstacle> {
    if ask.cpu_mhz > room.cpu_mhz {
        Some(Obstacle::Cpu)
    } else if ask.memory_mb > room.memory_mb {
        Some(Obstacle::Memory)
    } else {
        (ask.disk_mb > room.disk_mb).then_some(Obstacle::Disk)
    }
}
