//! Finds nodes for the copies of one group.
//!
//! Its wishes come first. Among the nodes that meet them equally well it packs: each copy goes to the fullest node that
//! has room for it. But a node takes only its share of a group, a sixteenth or one copy, for as long as any other of
//! them can take one. So losing a node costs a small part of a service, and a large job still fills few nodes.
//! With the algorithm `spread`, each copy goes to the emptiest node instead.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use orch_model::alloc::{PortGrant, Resources};
use orch_model::eval::{Algorithm, Obstacle};
use orch_model::job::{Group, JobSpec, Port};
use orch_model::{Entropy, Name, NodeId};
use orch_state::Cluster;
use orch_state::cluster::Alloc;

use super::distinct::Distinct;
use super::search::{Fit, Search};
use super::shortlist::Shortlist;
use super::wishes::{Scorer, Traits};
use super::{Fleet, Host, ports};

/// A group is spread over at least this many nodes, where it has the copies and there are the nodes.
const SHARES: u32 = 16;

/// A job's allocs that are not on their way out, by group and node.
pub(crate) type Staying = BTreeMap<Name, BTreeMap<NodeId, u32>>;

/// Room that has been claimed for one alloc.
pub(crate) struct Berth {
    pub node: NodeId,
    pub resources: Resources,
    pub ports: Vec<PortGrant>,
    pub cores: Vec<u16>,
}

pub(crate) struct Placer<'a> {
    pub(super) fleet: &'a mut Fleet,
    cluster: &'a Cluster,
    group: &'a Group,
    /// Without the CPU of whole cores, which depends on the node.
    pub(super) ask: Resources,
    cores: usize,
    least_needed: Resources,
    distinct: Distinct<'a>,
    scorer: Scorer<'a>,
    /// How many copies of the group each node has.
    copies: &'a mut BTreeMap<NodeId, u32>,
    /// How many of those are about to go.
    overlooked: BTreeMap<NodeId, u32>,
    searches: BTreeMap<Traits, Search>,
    /// The node that took the last copy, and how many it may have.
    filling: Option<(NodeId, u32)>,
}

impl<'a> Placer<'a> {
    pub fn new(
        fleet: &'a mut Fleet,
        cluster: &'a Cluster,
        job: &'a JobSpec,
        group: &'a Group,
        staying: &'a mut Staying,
    ) -> Self {
        fleet.bring_forward(job, group);
        let distinct = Distinct::new(cluster, job, group, staying);
        let mut scorer = Scorer::new(job, group, fleet.shortlist().racks.keys().map(AsRef::as_ref));
        for (&id, copies) in staying.get(&group.name).filter(|_| scorer.spreads()).into_iter().flatten() {
            cluster.node(id).into_iter().for_each(|node| scorer.count(id, node.info(), copies.cast_signed()));
        }
        let (ask, copies) = (group.resources(), staying.entry(group.name.clone()).or_default());
        let (cores, (overlooked, searches, filling)) = (group.cores(), Default::default());
        Self {
            fleet,
            cluster,
            group,
            ask,
            cores,
            least_needed: ask,
            distinct,
            scorer,
            copies,
            overlooked,
            searches,
            filling,
        }
    }

    /// Claims room on the best node, which is `shunned` only if no other has any.
    pub fn place(&mut self, shunned: Option<NodeId>, entropy: &mut Entropy) -> Option<Berth> {
        let packs = self.algorithm() == Algorithm::Binpack && !self.scorer.spreads();
        let keeps_filling = |&(id, quota): &(NodeId, u32)| {
            packs && Some(id) != shunned && self.copies_on(id) < quota && self.obstacle(id).is_none()
        };
        self.filling = self.filling.filter(keeps_filling).or_else(|| self.search(shunned));
        self.place_on(self.filling.map(|(id, _)| id).or(shunned)?, entropy).ok()
    }

    pub fn place_on(&mut self, id: NodeId, entropy: &mut Entropy) -> Result<Berth, Obstacle> {
        self.obstacle(id).map_or(Ok(()), Err)?;
        let host = &self.fleet.hosts[&id];
        let taken = |port| self.is_taken(id, host, port);
        let ports = ports::grant(&self.group.ports, (id, &host.info), taken, entropy).ok_or(Obstacle::DynamicPorts)?;
        let cores: Vec<u16> = self.free_cores(id, host, &[]).take(self.cores).collect();
        let resources = self.ask_on(host);
        let host = self.claim(id, resources)?;
        host.ports.extend(ports.iter().filter(|grant| !grant.shared).map(|grant| grant.port));
        host.cores.extend(&cores);
        host.live += 1;
        Ok(Berth { node: id, resources, ports, cores })
    }

    /// Finds room for a successor of `old` on its own node, for when `old` has ended. What the successor needs beyond
    /// that is set aside for this round, so that no second alloc counts on it.
    pub fn reserve_after(&mut self, old: &Alloc) -> Result<(), Obstacle> {
        let extra = self.fleet.hosts.get(&old.node()).map_or(self.ask, |it| self.ask_on(it)) - old.placement.resources;
        if let Some(obstacle) = self.obstacle_without(old.node(), &[old]) {
            self.least_needed = self.least_needed.min_each(extra);
            return Err(obstacle);
        }
        self.claim(old.node(), extra).map(drop)
    }

    /// Sets a copy's room aside for this round, on a node where it has that only once `victims` have ended.
    pub(super) fn promise(&mut self, id: NodeId, victims: &[&Alloc]) {
        let Some(host) = self.fleet.hosts.get(&id) else { return };
        let (ask, room) = (self.ask_on(host), host.room);
        let fixed = self.group.ports.iter().filter_map(Port::exclusive);
        if let Ok(host) = self.claim(id, ask) {
            host.owed = host.owed + (ask - room);
            host.ports.extend(fixed);
            host.doomed.extend(victims.iter().map(|victim| victim.id()));
        }
    }

    pub(super) fn is_doomed(&self, id: NodeId, alloc: &Alloc) -> bool {
        self.fleet.hosts.get(&id).is_some_and(|host| host.doomed.contains(&alloc.id()))
    }

    /// No node with less room than this is of any use to what could not be placed.
    pub fn least_needed(&self) -> Resources {
        self.least_needed
    }

    /// Counts `copies` more of the group on a node, or fewer when it is negative.
    pub fn count(&mut self, id: NodeId, copies: i32) {
        let count = self.copies.entry(id).or_default();
        *count = count.saturating_add_signed(copies);
        if (!self.distinct.is_empty() || self.scorer.spreads())
            && let Some(node) = self.cluster.node(id)
        {
            self.distinct.count(id, node.info(), true, copies);
            self.scorer.count(id, node.info(), copies);
        }
    }

    /// Ranks the nodes as if a copy on this one had gone. It still holds its room, and counts for `distinct_*`.
    pub fn overlook(&mut self, id: NodeId) {
        *self.overlooked.entry(id).or_default() += 1;
        self.cluster.node(id).into_iter().for_each(|node| self.scorer.count(id, node.info(), -1));
    }

    fn algorithm(&self) -> Algorithm {
        self.cluster.scheduler_settings().algorithm
    }

    pub(super) fn shortlist(&self) -> &Shortlist {
        self.fleet.shortlist()
    }

    pub(super) fn obstacle(&self, id: NodeId) -> Option<Obstacle> {
        self.obstacle_without(id, &[])
    }

    pub(super) fn obstacle_without(&self, id: NodeId, leaving: &[&Alloc]) -> Option<Obstacle> {
        let Some(host) = self.fleet.hosts.get(&id) else { return Some(Obstacle::Ineligible) };
        if !self.shortlist().members.contains_key(&id) {
            return self.shortlist().sieve.obstacle(id, &host.info);
        }
        let freed = leaving.iter().map(|alloc| alloc.placement.resources).sum::<Resources>() - host.owed;
        let is_freed = |port| leaving.iter().flat_map(|alloc| alloc.placement.held_ports()).any(|held| held == port);
        let taken = |port| host.ports.contains(&port) || (self.is_taken(id, host, port) && !is_freed(port));
        (self.distinct.obstacle(id, &host.info))
            .or_else(|| exhausted(self.ask_on(host), host.room + freed))
            .or_else(|| {
                (self.free_cores(id, host, leaving).take(self.cores).count() < self.cores).then_some(Obstacle::Cores)
            })
            .or_else(|| ports::obstacle(&self.group.ports, &host.info.dynamic_ports, taken))
    }

    fn claim(&mut self, id: NodeId, resources: Resources) -> Result<&mut Host, Obstacle> {
        self.count(id, 1);
        self.fleet.resize(id, self.fleet.room(id) - resources);
        self.fleet.claimed.insert(id);
        self.fleet.hosts.get_mut(&id).ok_or(Obstacle::Ineligible)
    }

    fn ask_on(&self, host: &Host) -> Resources {
        let per_core = host.info.capacity.cpu_mhz.checked_div(host.info.cores.len() as u64).unwrap_or(0);
        self.ask + Resources { cpu_mhz: per_core.saturating_mul(self.cores as u64), ..Resources::default() }
    }

    fn free_cores(&self, id: NodeId, host: &Host, leaving: &[&Alloc]) -> impl Iterator<Item = u16> {
        let is_held = move |core| {
            self.cluster.occupancy(id).cores.contains(core)
                && !leaving.iter().any(|it| it.placement.cores.contains(core))
        };
        host.info.cores.iter().filter(move |core| !host.cores.contains(core) && !is_held(core)).copied()
    }

    fn is_taken(&self, id: NodeId, host: &Host, port: u16) -> bool {
        host.ports.contains(&port) || self.cluster.occupancy(id).ports.contains(&port)
    }

    fn copies_on(&self, id: NodeId) -> u32 {
        let [all, going] = [&*self.copies, &self.overlooked].map(|counts| counts.get(&id).copied().unwrap_or(0));
        all.saturating_sub(going)
    }

    fn fit(&self, id: NodeId) -> Fit {
        let Some(host) = self.fleet.hosts.get(&id).filter(|_| self.obstacle(id).is_none()) else { return Fit::No };
        Fit::Yes { copies: self.copies_on(id), emptiness: emptiness(host.room - self.ask, host.info.capacity) }
    }

    /// The best node, and how many copies it may have.
    fn search(&mut self, shunned: Option<NodeId>) -> Option<(NodeId, u32)> {
        let mut searches = std::mem::take(&mut self.searches);
        let share = self.group.count.div_ceil(SHARES).max(1);
        let mut racks: Vec<_> = self.shortlist().racks.iter().map(|rack| (self.scorer.score(rack.0), rack)).collect();
        racks.sort_by_key(|&(score, _)| Reverse(score));
        let found = racks.chunk_by(|a, b| a.0 == b.0).find_map(|equals| {
            let candidates = equals.iter().filter_map(|(_, (traits, shelves))| {
                let search =
                    searches.entry(Traits::clone(traits)).or_insert_with(|| Search::new(self.algorithm(), share));
                let (rank, id) = search.next(shelves, self.ask, shunned, |id| self.fit(id))?;
                Some((search.quota, rank, id))
            });
            candidates.min()
        });
        self.searches = searches;
        found.map(|(quota, _, id)| (id, quota))
    }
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
