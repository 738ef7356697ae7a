//! The nodes that accept new allocs (ready, eligible and not draining), and the capacity that each has free.
//!
//! A round reserves capacity here as it goes, so that its later plans see its earlier ones. The next round first reads
//! those nodes from the view again, which gives the right result whether or not the round reached the log.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use orch_model::alloc::Resources;
use orch_model::eval::Closure;
use orch_model::job::{Group, JobSpec};
use orch_model::node::NodeInfo;
use orch_model::{AllocId, NodeId};
use orch_state::Cluster;
use orch_state::cluster::Node;

use super::constraint::PatternCache;
use super::feasible::FeasibleNodes;
use super::requirement::{NodeFilter, Requirement};

/// How many sets of feasible nodes are cached. Each cached set is updated whenever a node changes, and a set that was
/// evicted takes a pass over every node to build again.
const MAX_FEASIBLE_SETS: usize = 32;

#[derive(Default)]
pub(crate) struct Fleet {
    nodes: BTreeMap<NodeId, FleetNode>,
    /// The nodes that are ready and accept no new allocs. A shortfall names those on which its alloc would fit.
    closed: BTreeMap<NodeId, Closure>,
    /// A cache of feasible nodes, one set for each [`Requirement`], with the most recently used first. The first set is
    /// that of the group which was last passed to [`Self::select_group`].
    feasible_sets: Vec<FeasibleNodes>,
    patterns: PatternCache,
    /// The nodes on which the current round has reserved something.
    reserved_on: BTreeSet<NodeId>,
}

/// A node that takes allocs, with the reservations that the current round has made on it.
pub(super) struct FleetNode {
    pub info: Arc<NodeInfo>,
    pub free: Resources,
    /// The ports that this round has reserved. The view has the ports of existing allocs.
    pub reserved_ports: BTreeSet<u16>,
    /// The cores that this round has reserved. The view has the cores of existing allocs.
    pub reserved_cores: BTreeSet<u16>,
    /// The allocs that this round preempts.
    pub preempted: BTreeSet<AllocId>,
    /// How much of the preempted allocs' resources this round has promised to other allocs.
    pub promised: Resources,
    /// How many allocs hold resources on the node, including this round's placements.
    pub live_allocs: usize,
}

/// How a node has changed, as far as that matters to a job that waits for capacity.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum NodeChange {
    /// The node has started or stopped taking allocs, takes none for another reason than before, or has registered with
    /// other attributes.
    Membership,
    /// The node has more free resources or more free ports.
    GainedCapacity,
    None,
}

impl Fleet {
    pub fn of(cluster: &Cluster) -> Self {
        let mut fleet = Self::default();
        for node in cluster.nodes(..) {
            fleet.refresh(node.id, Some(node));
        }
        fleet
    }

    pub fn ids(&self) -> impl Iterator<Item = NodeId> {
        self.nodes.keys().chain(self.closed.keys()).copied()
    }

    /// Returns zero for a node that takes no allocs.
    pub fn free_capacity(&self, id: NodeId) -> Resources {
        self.nodes.get(&id).map_or_else(Resources::default, |node| node.free)
    }

    /// Returns the nodes on which the last round reserved something. Each must be refreshed before the next round.
    pub fn take_reserved_nodes(&mut self) -> BTreeSet<NodeId> {
        std::mem::take(&mut self.reserved_on)
    }

    /// Replaces what is known of a node, including reservations, with the view's row. `None` is a collected node.
    pub fn refresh(&mut self, id: NodeId, node: Option<Node>) -> NodeChange {
        let closure = node.and_then(Node::closure);
        let closure_before = match closure {
            Some(closure) => self.closed.insert(id, closure),
            None => self.closed.remove(&id),
        };
        let node = node.filter(|node| node.takes_allocs());
        match (self.nodes.get_mut(&id), node) {
            (None, None) if closure != closure_before => NodeChange::Membership,
            (None, None) => NodeChange::None,
            (Some(known), Some(node)) if Arc::ptr_eq(&known.info, node.info()) || known.info == *node.info() => {
                // Only the scheduler adds allocs. So if there are fewer than it counted, one has ended, and that may
                // have freed ports or cores.
                let gained = node.occupancy.live.len() < known.live_allocs || !node.free_capacity().fits_in(known.free);
                *known = FleetNode { free: known.free, ..FleetNode::new(node) };
                self.set_free_capacity(id, node.free_capacity());
                if gained { NodeChange::GainedCapacity } else { NodeChange::None }
            }
            (_, node) => {
                self.remove(id);
                if let Some(node) = node {
                    self.insert(id, FleetNode::new(node));
                }
                NodeChange::Membership
            }
        }
    }

    /// Selects the group that [`Self::is_feasible`] and [`Self::feasible_nodes`] answer for.
    pub fn select_group(&mut self, job: &JobSpec, group: &Group) {
        let requirement = Requirement::of(job, group);
        let set = match self.feasible_sets.iter().position(|set| set.filter.requirement == requirement) {
            Some(cached) => self.feasible_sets.remove(cached),
            None => {
                let mut set = FeasibleNodes::new(NodeFilter::new(requirement, &mut self.patterns));
                for (&id, node) in &self.nodes {
                    set.insert(id, &node.info, node.free);
                }
                set
            }
        };
        self.feasible_sets.truncate(MAX_FEASIBLE_SETS - 1);
        self.feasible_sets.insert(0, set);
    }

    /// Whether the node meets the selected group's requirement, even if the node is full or ineligible.
    pub fn is_feasible(&self, node: Node) -> bool {
        let set = self.selected_set();
        set.members.contains_key(&node.id) || set.filter.obstacle(node.id, node.info()).is_none()
    }

    /// Returns every node that takes allocs and meets the selected group's requirement.
    pub fn feasible_nodes(&self) -> impl Iterator<Item = NodeId> {
        self.selected_set().members.keys().copied()
    }

    /// The feasible nodes of the group that was last passed to [`Self::select_group`].
    pub(super) fn selected_set(&self) -> &FeasibleNodes {
        &self.feasible_sets[0]
    }

    pub(super) fn node(&self, id: NodeId) -> Option<&FleetNode> {
        self.nodes.get(&id)
    }

    pub(super) fn closed_nodes(&self) -> impl Iterator<Item = (NodeId, Closure)> {
        self.closed.iter().map(|(&id, &closure)| (id, closure))
    }

    pub(super) fn node_count(&self) -> usize {
        self.nodes.len()
    }

    /// Takes `resources` from a node's free capacity until the node is next refreshed.
    pub(super) fn reserve(&mut self, id: NodeId, resources: Resources) -> Option<&mut FleetNode> {
        self.set_free_capacity(id, self.free_capacity(id) - resources);
        self.reserved_on.insert(id);
        self.nodes.get_mut(&id)
    }

    fn insert(&mut self, id: NodeId, node: FleetNode) {
        for set in &mut self.feasible_sets {
            set.insert(id, &node.info, node.free);
        }
        self.nodes.insert(id, node);
    }

    fn remove(&mut self, id: NodeId) {
        let Some(node) = self.nodes.remove(&id) else { return };
        for set in &mut self.feasible_sets {
            set.remove(id, node.free);
        }
    }

    fn set_free_capacity(&mut self, id: NodeId, free: Resources) {
        let Some(node) = self.nodes.get_mut(&id).filter(|node| node.free != free) else { return };
        for set in &mut self.feasible_sets {
            set.update_free_capacity(id, node.free, free);
        }
        node.free = free;
    }
}

impl FleetNode {
    pub fn new(node: Node) -> Self {
        Self {
            info: Arc::clone(node.info()),
            free: node.free_capacity(),
            reserved_ports: BTreeSet::new(),
            reserved_cores: BTreeSet::new(),
            preempted: BTreeSet::new(),
            promised: Resources::default(),
            live_allocs: node.occupancy.live.len(),
        }
    }
}
