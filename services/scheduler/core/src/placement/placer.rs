//! Finds nodes for the allocs of one group.
//!
//! Affinity and spread come first. Among the nodes that score equally on those, the placer does bin packing: each alloc
//! goes to the fullest node that can take it. But each node gets at most a sixteenth of the group's count, rounded up,
//! until no equally scored node can take an alloc within that limit. So losing a node costs a small part of a service,
//! and a large job still fills few nodes. With the scheduler algorithm `spread`, each alloc goes to the emptiest node
//! instead.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use orch_model::alloc::{AllocatedPort, Resources};
use orch_model::eval::{Algorithm, Obstacle};
use orch_model::job::{Group, JobSpec, Port};
use orch_model::{Entropy, NodeId};
use orch_state::Cluster;
use orch_state::cluster::Alloc;

use super::distinct::DistinctRules;
use super::fleet::{Fleet, FleetNode};
use super::preferences::{PreferenceClass, Scorer};
use super::search::{Fit, NodeCandidate, Search};
use super::{AllocCounts, ports};

/// A group is spread over at least this many nodes, if it has that many allocs and there are that many nodes.
const MIN_NODES_PER_GROUP: u32 = 16;

/// What has been reserved on a node for one alloc.
pub(crate) struct Reservation {
    pub node: NodeId,
    pub resources: Resources,
    pub ports: Vec<AllocatedPort>,
    pub cores: Vec<u16>,
}

pub(crate) struct Placer<'a> {
    pub(super) fleet: &'a mut Fleet,
    pub(super) cluster: &'a Cluster,
    group: &'a Group,
    /// What one alloc needs, without the CPU of its whole cores, which depends on the node.
    pub(super) needed: Resources,
    /// How many whole cores one alloc needs.
    needed_cores: usize,
    /// See [`Self::least_needed`].
    least_needed: Resources,
    pub(super) distinct: DistinctRules<'a>,
    pub(super) scorer: Scorer<'a>,
    /// How many allocs of the group each node has.
    allocs_by_node: &'a mut BTreeMap<NodeId, u32>,
    /// How many of those allocs are [ignored for ranking](Self::ignore_for_ranking).
    ignored_by_node: BTreeMap<NodeId, u32>,
    searches: BTreeMap<PreferenceClass, Search>,
    /// The node that took the last alloc. Bin packing keeps using it until it has its limit of the group's allocs, and
    /// only then searches again.
    last_chosen: Option<NodeCandidate>,
}

impl<'a> Placer<'a> {
    pub fn new(
        fleet: &'a mut Fleet,
        cluster: &'a Cluster,
        job: &'a JobSpec,
        group: &'a Group,
        counts: &'a mut AllocCounts,
    ) -> Self {
        fleet.select_group(job, group);
        let distinct = DistinctRules::new(cluster, job, group, counts);
        let mut scorer = Scorer::new(job, group, fleet.selected_set().classes.keys().map(AsRef::as_ref));
        let allocs_by_node = counts.entry(group.name.clone()).or_default();
        if scorer.has_spreads() {
            for (&id, allocs) in allocs_by_node.iter() {
                if let Some(node) = cluster.node(id) {
                    scorer.adjust_count(id, node.info(), allocs.cast_signed());
                }
            }
        }
        let needed = group.resources();
        Self {
            fleet,
            cluster,
            group,
            needed,
            needed_cores: group.cores(),
            least_needed: needed,
            distinct,
            scorer,
            allocs_by_node,
            ignored_by_node: BTreeMap::new(),
            searches: BTreeMap::new(),
            last_chosen: None,
        }
    }

    /// Reserves capacity on the best node. The node given as `avoid` is used only if no other node can take the alloc.
    pub fn place(&mut self, avoid: Option<NodeId>, entropy: &mut Entropy) -> Option<Reservation> {
        let fills_nodes_in_turn = self.algorithm() == Algorithm::Binpack && !self.scorer.has_spreads();
        let can_take_another = |&NodeCandidate { node, limit, .. }: &NodeCandidate| {
            fills_nodes_in_turn
                && Some(node) != avoid
                && self.ranked_allocs_on(node) < limit
                && self.obstacle(node).is_none()
        };
        self.last_chosen = self.last_chosen.filter(can_take_another).or_else(|| self.search(avoid));
        let node = self.last_chosen.map(|chosen| chosen.node).or(avoid)?;
        self.reserve_on(node, entropy).ok()
    }

    /// Reserves capacity on this one node.
    pub fn reserve_on(&mut self, id: NodeId, entropy: &mut Entropy) -> Result<Reservation, Obstacle> {
        if let Some(obstacle) = self.obstacle(id) {
            return Err(obstacle);
        }
        let node = self.fleet.node(id).ok_or(Obstacle::Ineligible)?;
        let is_taken = |port| node.reserved_ports.contains(&port) || self.is_held_by_an_alloc(id, port);
        let ports = ports::grant(&self.group.ports, id, &node.info, is_taken, entropy).ok_or(Obstacle::DynamicPorts)?;
        let cores: Vec<u16> = self.free_cores(id, node, &[]).take(self.needed_cores).collect();
        let resources = self.needed_on(node);

        let node = self.reserve(id, resources)?;
        node.reserved_ports.extend(ports.iter().filter(|grant| !grant.shared).map(|grant| grant.port));
        node.reserved_cores.extend(&cores);
        node.live_allocs += 1;
        Ok(Reservation { node: id, resources, ports, cores })
    }

    /// Whether any node could take one more alloc.
    pub fn has_room(&mut self) -> bool {
        self.search(None).is_some()
    }

    /// Whether the node has the resources for one more alloc, besides `set_aside`.
    pub fn has_room_beside(&self, id: NodeId, set_aside: Resources) -> bool {
        self.fleet.node(id).is_some_and(|node| (self.needed_on(node) + set_aside).fits_in(node.free))
    }

    /// Checks that a replacement for `old` will fit on the same node once `old` has ended. Whatever the replacement
    /// needs beyond the resources of `old` is reserved for this round, so that no other alloc counts on it.
    pub fn reserve_replacement(&mut self, old: &Alloc) -> Result<(), Obstacle> {
        let needed = self.fleet.node(old.node()).map_or(self.needed, |node| self.needed_on(node));
        let extra = needed - old.placement.resources;
        if let Some(obstacle) = self.obstacle_without(old.node(), &[old]) {
            self.least_needed = self.least_needed.min_each(extra);
            return Err(obstacle);
        }
        self.reserve(old.node(), extra).map(drop)
    }

    /// Reserves, for this round, the capacity that an alloc will have on a node once `victims` have ended.
    pub(super) fn reserve_after_preemption(&mut self, id: NodeId, victims: &[&Alloc]) {
        let Some(node) = self.fleet.node(id) else { return };
        let needed = self.needed_on(node);
        let from_victims = needed - node.free;
        let static_ports = self.group.ports.iter().filter_map(Port::exclusive);
        if let Ok(node) = self.reserve(id, needed) {
            node.promised = node.promised + from_victims;
            node.reserved_ports.extend(static_ports);
            node.preempted.extend(victims.iter().map(|victim| victim.id()));
        }
    }

    /// Whether this round has already chosen to preempt the alloc.
    pub(super) fn is_preempted(&self, alloc: &Alloc) -> bool {
        self.fleet.node(alloc.node()).is_some_and(|node| node.preempted.contains(&alloc.id()))
    }

    /// The least free capacity with which a node could take one of the allocs that this placer failed to place. It can
    /// be less than one alloc needs, because a replacement also gets the resources of the alloc that it replaces.
    pub fn least_needed(&self) -> Resources {
        self.least_needed
    }

    /// Changes the count of the group's allocs on a node by `change`.
    pub fn adjust_count(&mut self, id: NodeId, change: i32) {
        let count = self.allocs_by_node.entry(id).or_default();
        *count = count.saturating_add_signed(change);
        if (!self.distinct.is_empty() || self.scorer.has_spreads())
            && let Some(node) = self.cluster.node(id)
        {
            self.distinct.adjust_count(id, node.info(), change);
            self.scorer.adjust_count(id, node.info(), change);
        }
    }

    /// Ranks the nodes as if one alloc on this node had ended. That alloc still holds its resources, and still counts
    /// for the `distinct_*` constraints.
    pub fn ignore_for_ranking(&mut self, id: NodeId) {
        *self.ignored_by_node.entry(id).or_default() += 1;
        if let Some(node) = self.cluster.node(id) {
            self.scorer.adjust_count(id, node.info(), -1);
        }
    }

    /// Returns the first reason why the node cannot take one more alloc.
    pub(super) fn obstacle(&self, id: NodeId) -> Option<Obstacle> {
        self.obstacle_without(id, &[])
    }

    /// Returns the first reason why the node could not take one more alloc, even after the allocs in `leaving` have
    /// ended.
    pub fn obstacle_without(&self, id: NodeId, leaving: &[&Alloc]) -> Option<Obstacle> {
        let Some(node) = self.fleet.node(id) else { return Some(Obstacle::Ineligible) };
        let feasible = self.fleet.selected_set();
        if !feasible.members.contains_key(&id) {
            return feasible.filter.obstacle(id, &node.info);
        }
        self.obstacle_on_feasible_node(id, node, leaving)
    }

    /// Like [`Self::obstacle_without`], for a node that is known to meet the group's requirement.
    pub(super) fn obstacle_on_feasible_node(
        &self,
        id: NodeId,
        node: &FleetNode,
        leaving: &[&Alloc],
    ) -> Option<Obstacle> {
        if let Some(obstacle) = self.distinct.obstacle(id, &node.info) {
            return Some(obstacle);
        }
        let freed = leaving.iter().map(|alloc| alloc.placement.resources).sum::<Resources>() - node.promised;
        if let Some(obstacle) = exhausted_resource(self.needed_on(node), node.free + freed) {
            return Some(obstacle);
        }
        if self.free_cores(id, node, leaving).take(self.needed_cores).count() < self.needed_cores {
            return Some(Obstacle::Cores);
        }
        let is_freed = |port| leaving.iter().flat_map(|alloc| alloc.placement.held_ports()).any(|held| held == port);
        let is_taken =
            |port| node.reserved_ports.contains(&port) || (self.is_held_by_an_alloc(id, port) && !is_freed(port));
        ports::obstacle(&self.group.ports, &node.info.dynamic_ports, is_taken)
    }

    fn algorithm(&self) -> Algorithm {
        self.cluster.scheduler_settings().algorithm
    }

    fn reserve(&mut self, id: NodeId, resources: Resources) -> Result<&mut FleetNode, Obstacle> {
        self.adjust_count(id, 1);
        self.fleet.reserve(id, resources).ok_or(Obstacle::Ineligible)
    }

    /// What one alloc needs on this node, including the CPU of its whole cores.
    fn needed_on(&self, node: &FleetNode) -> Resources {
        let per_core = node.info.capacity.cpu_mhz.checked_div(node.info.cores.len() as u64).unwrap_or(0);
        self.needed + Resources { cpu_mhz: per_core.saturating_mul(self.needed_cores as u64), ..Resources::default() }
    }

    fn free_cores(&self, id: NodeId, node: &FleetNode, leaving: &[&Alloc]) -> impl Iterator<Item = u16> {
        let is_held = move |core| {
            self.cluster.occupancy(id).cores.contains(core)
                && !leaving.iter().any(|alloc| alloc.placement.cores.contains(core))
        };
        node.info.cores.iter().filter(move |core| !node.reserved_cores.contains(core) && !is_held(core)).copied()
    }

    fn is_held_by_an_alloc(&self, id: NodeId, port: u16) -> bool {
        self.cluster.occupancy(id).ports.contains(&port)
    }

    /// How many of the group's allocs the node has, without those that are ignored for ranking.
    fn ranked_allocs_on(&self, id: NodeId) -> u32 {
        let all = self.allocs_by_node.get(&id).copied().unwrap_or(0);
        let ignored = self.ignored_by_node.get(&id).copied().unwrap_or(0);
        all.saturating_sub(ignored)
    }

    fn fit(&self, id: NodeId) -> Fit {
        let Some(node) = self.fleet.node(id).filter(|_| self.obstacle(id).is_none()) else { return Fit::No };
        Fit::Yes {
            allocs: self.ranked_allocs_on(id),
            emptiness: emptiness(node.free - self.needed, node.info.capacity),
        }
    }

    /// Forgets which nodes were found unusable, for when an alloc has left and so may have lifted a `distinct_*` rule.
    pub(super) fn restart_searches(&mut self) {
        self.searches.clear();
    }

    /// Goes through the preference classes from the highest score down. Classes with equal scores are searched
    /// together, and the best node of any of them wins.
    pub(super) fn search(&mut self, avoid: Option<NodeId>) -> Option<NodeCandidate> {
        // The searches are moved out, because they call back into `self` while they are borrowed mutably.
        let mut searches = std::mem::take(&mut self.searches);
        let limit_step = self.group.count.div_ceil(MIN_NODES_PER_GROUP).max(1);
        let classes = self.fleet.selected_set().classes.iter();
        let mut scored: Vec<_> = classes.map(|(class, buckets)| (self.scorer.score(class), class, buckets)).collect();
        scored.sort_by_key(|&(score, ..)| Reverse(score));

        let best = scored.chunk_by(|(one, ..), (other, ..)| one == other).find_map(|equally_scored| {
            let candidates = equally_scored.iter().filter_map(|&(_, class, buckets)| {
                let search = searches
                    .entry(PreferenceClass::clone(class))
                    .or_insert_with(|| Search::new(self.algorithm(), limit_step));
                search.next(buckets, self.needed, avoid, |id| self.fit(id))
            });
            candidates.min()
        });
        self.searches = searches;
        best
    }
}

/// The fraction of a node's CPU that is free plus the fraction of its memory that is free, in millionths.
fn emptiness(free: Resources, capacity: Resources) -> u64 {
    let fraction = |free: u64, total: u64| free.saturating_mul(1_000_000).checked_div(total).unwrap_or(0);
    fraction(free.cpu_mhz, capacity.cpu_mhz) + fraction(free.memory_mb, capacity.memory_mb)
}

/// Returns the first resource of which there is less free than needed.
pub(super) fn exhausted_resource(needed: Resources, free: Resources) -> Option<Obstacle> {
    if needed.cpu_mhz > free.cpu_mhz {
        Some(Obstacle::Cpu)
    } else if needed.memory_mb > free.memory_mb {
        Some(Obstacle::Memory)
    } else if needed.disk_mb > free.disk_mb {
        Some(Obstacle::Disk)
    } else {
        None
    }
}
