//! Searches the buckets of one preference class (see the modules `feasible` and `preferences`) for the fullest or the
//! emptiest node that can take an alloc.
//!
//! A search remembers how far it has come in each bucket, so placing many allocs visits each node only a few times.

use std::collections::BTreeMap;
use std::ops::Bound;

use orch_model::NodeId;
use orch_model::alloc::Resources;
use orch_model::eval::Algorithm;

use super::feasible::{Bucket, BucketKey, Buckets, Position};

/// The placer's judgement of a node that has enough free resources. Ports, cores or `distinct_*` may still rule it out.
pub(super) enum Fit {
    No,
    Yes {
        /// How many allocs of the group the node already has.
        allocs: u32,
        /// How much of the node would be free with one more alloc.
        emptiness: u64,
    },
}

/// A node that a search has found. Candidates are ordered by their fields, and the lowest is the best.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct NodeCandidate {
    /// The limit on the group's allocs per node under which the node was found.
    pub limit: u32,
    /// How empty the node would be with bin packing, or how full with `spread`.
    rank: u64,
    pub node: NodeId,
}

pub(super) struct Search {
    algorithm: Algorithm,
    /// How many allocs of the group one node may have. The limit starts low, so that the group is spread over nodes.
    limit: u32,
    /// The limit is raised by this much whenever every node that could take an alloc has reached it.
    limit_step: u32,
    /// Whether starting again with a higher limit could find a node that this pass does not.
    should_retry: bool,
    /// In each bucket, the position up to which every node is known to be unusable at the current limit.
    cursors: BTreeMap<BucketKey, Position>,
}

impl Search {
    pub fn new(algorithm: Algorithm, limit_step: u32) -> Self {
        Self { algorithm, limit: limit_step, limit_step, should_retry: false, cursors: BTreeMap::new() }
    }

    /// Returns the best node that has `needed` free and that `fit` accepts. It never returns the node given as `avoid`.
    pub fn next(
        &mut self,
        buckets: &Buckets,
        needed: Resources,
        avoid: Option<NodeId>,
        fit: impl Fn(NodeId) -> Fit,
    ) -> Option<NodeCandidate> {
        loop {
            let large_enough = buckets.iter().filter(|(key, _)| key.may_fit(needed));
            let best = large_enough.filter_map(|(&key, bucket)| self.best_in(key, bucket, needed, avoid, &fit)).min();
            if best.is_some() {
                // The node that takes this alloc moves within the buckets, perhaps to a position behind a cursor.
                self.should_retry = true;
                return best;
            }
            if !std::mem::take(&mut self.should_retry) {
                return None;
            }
            self.limit = self.limit.saturating_add(self.limit_step);
            self.cursors.clear();
        }
    }

    /// Bin packing walks a bucket from the least free memory upwards, and `spread` walks it from the most downwards.
    fn best_in(
        &mut self,
        key: BucketKey,
        bucket: &Bucket,
        needed: Resources,
        avoid: Option<NodeId>,
        fit: impl Fn(NodeId) -> Fit,
    ) -> Option<NodeCandidate> {
        let lowest = Bound::Included(Position { free_memory_mb: needed.memory_mb, node: NodeId::from_u128(0) });
        let cursor = self.cursors.get(&key).copied().map(Bound::Excluded);
        let is_binpack = self.algorithm == Algorithm::Binpack;
        let mut remaining = bucket.range(if is_binpack {
            (cursor.unwrap_or(lowest), Bound::Unbounded)
        } else {
            (lowest, cursor.unwrap_or(Bound::Unbounded))
        });
        let mut moves_cursor = true;
        while let Some((&position, &free)) = if is_binpack { remaining.next() } else { remaining.next_back() } {
            let node = position.node;
            let node_fit = if needed.fits_in(free) { fit(node) } else { Fit::No };
            match node_fit {
                Fit::No => {}
                Fit::Yes { allocs, .. } if allocs >= self.limit => self.should_retry = true,
                // The next alloc may use this node, so the cursor must not pass it.
                Fit::Yes { .. } if Some(node) == avoid => moves_cursor = false,
                Fit::Yes { emptiness, .. } => {
                    let rank = if is_binpack { emptiness } else { u64::MAX - emptiness };
                    return Some(NodeCandidate { limit: self.limit, rank, node });
                }
            }
            if moves_cursor {
                self.cursors.insert(key, position);
            }
        }
        None
    }
}
