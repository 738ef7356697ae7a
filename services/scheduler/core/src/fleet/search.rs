//! Looks through the shelves of nodes with the same traits, for the fullest or the emptiest that can take a copy.
//!
//! It remembers how far along each shelf it has come, so placing many copies passes over each node only a few times.

use std::collections::BTreeMap;
use std::ops::Bound;

use orch_model::NodeId;
use orch_model::alloc::Resources;
use orch_model::eval::Algorithm;

use super::shortlist::{Shelf, Shelves, Spot};

/// What the placer says of a node that has the room.
pub(super) enum Fit {
    No,
    /// It has `copies` of the group already, and with one more would be `emptiness` free.
    Yes {
        copies: u32,
        emptiness: u64,
    },
}

pub(super) struct Search {
    algorithm: Algorithm,
    share: u32,
    /// How many copies a node may have for now. It grows by a share whenever that is all that stands in the way.
    pub quota: u32,
    /// Whether a higher quota, and a fresh start, could find a node that this one does not.
    quota_mattered: bool,
    /// On each shelf, the last of the nodes that are of no use at this quota.
    passed: BTreeMap<Shelf, Spot>,
}

impl Search {
    pub fn new(algorithm: Algorithm, share: u32) -> Self {
        Self { algorithm, share, quota: share, quota_mattered: false, passed: BTreeMap::new() }
    }

    /// The node with its rank, of which the lowest is the best.
    pub fn next(
        &mut self,
        shelves: &Shelves,
        ask: Resources,
        shunned: Option<NodeId>,
        fit: impl Fn(NodeId) -> Fit,
    ) -> Option<(u64, NodeId)> {
        loop {
            let roomy = shelves.iter().filter(|(shelf, _)| shelf.may_hold(ask));
            let found = roomy.filter_map(|(&shelf, nodes)| self.first_on(shelf, nodes, ask, shunned, &fit)).min();
            // A node that takes a copy moves along its shelf, perhaps to a part that has been passed.
            let may_have_more = std::mem::replace(&mut self.quota_mattered, found.is_some());
            if found.is_some() || !may_have_more {
                return found;
            }
            self.quota = self.quota.saturating_add(self.share);
            self.passed.clear();
        }
    }

    fn first_on(
        &mut self,
        shelf: Shelf,
        nodes: &BTreeMap<Spot, Resources>,
        ask: Resources,
        shunned: Option<NodeId>,
        fit: impl Fn(NodeId) -> Fit,
    ) -> Option<(u64, NodeId)> {
        let least = Bound::Included((ask.memory_mb, NodeId::from_u128(0)));
        let passed = self.passed.get(&shelf).copied().map(Bound::Excluded);
        let packs = self.algorithm == Algorithm::Binpack;
        let ahead = if packs {
            (passed.unwrap_or(least), Bound::Unbounded)
        } else {
            (least, passed.unwrap_or(Bound::Unbounded))
        };
        let (mut ahead, mut all_useless) = (nodes.range(ahead), true);
        while let Some((&spot @ (_, id), &room)) = if packs { ahead.next() } else { ahead.next_back() } {
            match if ask.fits_in(room) { fit(id) } else { Fit::No } {
                Fit::No => {}
                Fit::Yes { copies, .. } if copies >= self.quota => self.quota_mattered = true,
                Fit::Yes { .. } if Some(id) == shunned => all_useless = false,
                Fit::Yes { emptiness, .. } => return Some((if packs { emptiness } else { u64::MAX - emptiness }, id)),
            }
            if all_useless {
                self.passed.insert(shelf, spot);
            }
        }
        None
    }
}
