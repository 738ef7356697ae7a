//! The nodes that are feasible for one group, indexed so that the tightest fit is found without looking at every node.
//!
//! A bucket holds nodes with about the same free CPU and disk, ordered by free memory. A search skips the buckets that
//! are too small, and within each other bucket it skips the nodes with too little free memory.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use orch_model::NodeId;
use orch_model::alloc::Resources;
use orch_model::eval::Obstacle;
use orch_model::node::NodeInfo;

use super::preferences::PreferenceClass;
use super::requirement::NodeFilter;

/// The free CPU and disk of a bucket's nodes, rounded down.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct BucketKey {
    cpu_mhz: u64,
    disk_mb: u64,
}

impl BucketKey {
    /// There are four buckets for each doubling of CPU, and one for each doubling of disk, which seldom runs out.
    pub fn of(free: Resources) -> Self {
        Self { cpu_mhz: round_down(free.cpu_mhz, 3), disk_mb: round_down(free.disk_mb, 1) }
    }

    /// Whether a node in this bucket could have enough CPU and disk for `needed`.
    pub fn may_fit(self, needed: Resources) -> bool {
        let least = Self::of(needed);
        self.cpu_mhz >= least.cpu_mhz && self.disk_mb >= least.disk_mb
    }
}

/// Keeps the highest `bits` significant bits of `amount`, and clears the rest.
fn round_down(amount: u64, bits: u32) -> u64 {
    let dropped = (u64::BITS - amount.leading_zeros()).saturating_sub(bits);
    amount >> dropped << dropped
}

/// A node's position in its bucket.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Position {
    pub free_memory_mb: u64,
    pub node: NodeId,
}

/// The nodes of one bucket, each with its free capacity.
pub(super) type Bucket = BTreeMap<Position, Resources>;

pub(super) type Buckets = BTreeMap<BucketKey, Bucket>;

pub(super) struct FeasibleNodes {
    pub filter: NodeFilter,
    /// The feasible nodes by preference class, which is a set of nodes that get the same score for affinity and spread.
    /// A group with no affinity and no spread has only one class.
    pub classes: BTreeMap<Arc<PreferenceClass>, Buckets>,
    /// The feasible nodes, each with its class.
    pub members: BTreeMap<NodeId, Arc<PreferenceClass>>,
    /// The other nodes, by the first obstacle that rules each out.
    pub infeasible: BTreeMap<Obstacle, BTreeSet<NodeId>>,
}

impl FeasibleNodes {
    pub fn new(filter: NodeFilter) -> Self {
        Self { filter, classes: BTreeMap::new(), members: BTreeMap::new(), infeasible: BTreeMap::new() }
    }

    pub fn insert(&mut self, id: NodeId, info: &NodeInfo, free: Resources) {
        if let Some(obstacle) = self.filter.obstacle(id, info) {
            self.infeasible.entry(obstacle).or_default().insert(id);
            return;
        }
        let class = self.classes.entry(Arc::new(self.filter.preference_class(id, info)));
        self.members.insert(id, Arc::clone(class.key()));
        add_to_bucket(class.or_default(), id, free);
    }

    /// `free` must be the capacity that the node was last inserted or updated with.
    pub fn remove(&mut self, id: NodeId, free: Resources) {
        let Some(class) = self.members.remove(&id) else {
            self.infeasible.retain(|_, nodes| {
                nodes.remove(&id);
                !nodes.is_empty()
            });
            return;
        };
        if let Some(buckets) = self.classes.get_mut(&class) {
            remove_from_bucket(buckets, id, free);
            if buckets.is_empty() {
                self.classes.remove(&class);
            }
        }
    }

    pub fn update_free_capacity(&mut self, id: NodeId, from: Resources, to: Resources) {
        if let Some(buckets) = self.members.get(&id).and_then(|class| self.classes.get_mut(class)) {
            remove_from_bucket(buckets, id, from);
            add_to_bucket(buckets, id, to);
        }
    }
}

fn add_to_bucket(buckets: &mut Buckets, node: NodeId, free: Resources) {
    buckets.entry(BucketKey::of(free)).or_default().insert(Position { free_memory_mb: free.memory_mb, node }, free);
}

fn remove_from_bucket(buckets: &mut Buckets, node: NodeId, free: Resources) {
    let key = BucketKey::of(free);
    let Some(bucket) = buckets.get_mut(&key) else { return };
    bucket.remove(&Position { free_memory_mb: free.memory_mb, node });
    if bucket.is_empty() {
        buckets.remove(&key);
    }
}
