//! A node's rows: its registration, what has been decided about it, and what its allocs hold.
//!
//! The registration and the decisions are in separate tables. A base keeps only a node's last registration, so in a
//! base a decision about the node can come before the registration.

use std::collections::BTreeSet;
use std::sync::Arc;

use orch_model::alloc::Resources;
use orch_model::eval::Closure;
use orch_model::id::{OrderCount, RegistrationId};
use orch_model::node::{Drain, NodeInfo};
use orch_model::record::Stamp;
use orch_model::{AllocId, Epoch, Index, NodeId};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Registration {
    pub id: RegistrationId,
    pub info: Arc<NodeInfo>,
    /// The log's epoch when the node registered.
    pub epoch: Epoch,
    /// Whether the node has reported that the log was rewound, in this registration or an earlier one of the same
    /// epoch.
    pub rewound: bool,
    pub at: Stamp,
}

impl Registration {
    /// Whether the node has found that the log of `epoch` was rewound.
    pub fn indicates_rewind(&self, epoch: Epoch) -> bool {
        self.rewound && self.epoch == epoch
    }
}

/// What the scheduler and operators have decided about a node.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeDecisions {
    /// How many records of orders the node has been sent, on `orch.assign.NODE`.
    pub orders: OrderCount,
    /// The last full sync.
    pub sync: Option<NodeSync>,
    /// When the node was last marked down. A later sync means that it is up again.
    pub down: Option<Stamp>,
    pub eligibility: Option<Eligibility>,
    /// The last `NodeDrainSet`, and when it was written. The inner `None` means that it cancelled the drain.
    pub drain: Option<(Option<Drain>, Stamp)>,
    /// The last completed drain: the index of the `NodeDrainSet` that started it, and when it completed.
    pub drained: Option<(Index, Stamp)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeSync {
    /// The registration that the sync was a reply to.
    pub registration: RegistrationId,
    /// The sync lists the node's allocs as they were at this index.
    pub as_of: Index,
    pub at: Stamp,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Eligibility {
    pub eligible: bool,
    pub reason: String,
    pub at: Stamp,
}

/// A node's allocs, and the resources, ports and cores that the live ones hold.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Occupancy {
    pub used: Resources,
    pub ports: BTreeSet<u16>,
    pub cores: BTreeSet<u16>,
    pub live: BTreeSet<AllocId>,
    pub ended: BTreeSet<AllocId>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NodeStatus {
    /// The node has registered, and has not had its first sync.
    Initializing,
    Ready,
    Down {
        since: Stamp,
    },
}

/// Everything about one registered node.
#[derive(Debug, Clone, Copy)]
pub struct Node<'a> {
    pub id: NodeId,
    pub registration: &'a Registration,
    pub decisions: &'a NodeDecisions,
    pub occupancy: &'a Occupancy,
}

impl<'a> Node<'a> {
    pub fn info(self) -> &'a Arc<NodeInfo> {
        &self.registration.info
    }

    pub fn status(self) -> NodeStatus {
        match (self.decisions.sync, self.decisions.down) {
            (Some(sync), Some(since)) if since.index > sync.at.index => NodeStatus::Down { since },
            (Some(_), _) => NodeStatus::Ready,
            (None, Some(since)) => NodeStatus::Down { since },
            (None, None) => NodeStatus::Initializing,
        }
    }

    pub fn is_down(self) -> bool {
        matches!(self.status(), NodeStatus::Down { .. })
    }

    pub fn is_eligible(self) -> bool {
        self.decisions.eligibility.as_ref().is_none_or(|eligibility| eligibility.eligible)
    }

    /// Whether the node's latest registration has had no full sync yet.
    pub fn awaits_sync(self) -> bool {
        self.decisions.sync.is_none_or(|sync| sync.registration != self.registration.id)
    }

    /// The drain that is under way, and when it was set.
    pub fn drain(self) -> Option<(&'a Drain, Stamp)> {
        let (drain, at) = self.decisions.drain.as_ref()?;
        let completed = self.decisions.drained.is_some_and(|(index, _)| index == at.index);
        drain.as_ref().filter(|_| !completed).map(|drain| (drain, *at))
    }

    /// Whether new allocs may be placed on the node.
    pub fn takes_allocs(self) -> bool {
        self.status() == NodeStatus::Ready && self.is_eligible() && self.drain().is_none()
    }

    /// Why the node takes no new allocs although it is ready, or `None` if it takes them or is not ready.
    pub fn closure(self) -> Option<Closure> {
        if self.status() != NodeStatus::Ready {
            return None;
        }
        if self.drain().is_some() {
            return Some(Closure::Draining);
        }
        let closed_at = self.decisions.eligibility.as_ref().filter(|eligibility| !eligibility.eligible)?.at;
        let was_drained = self.decisions.drained.is_some_and(|(_, at)| at.index > closed_at.index);
        Some(if was_drained { Closure::Drained } else { Closure::Ineligible })
    }

    /// The resources that no live alloc holds.
    pub fn free_capacity(self) -> Resources {
        self.info().capacity - self.occupancy.used
    }

    /// The last change to the node itself. Changes to its allocs do not count.
    pub fn modified(self) -> Stamp {
        let NodeDecisions { sync, down, eligibility, drain, drained, .. } = self.decisions;
        let later = [
            sync.map(|sync| sync.at),
            *down,
            eligibility.as_ref().map(|eligibility| eligibility.at),
            drain.as_ref().map(|&(_, at)| at),
            drained.map(|(_, at)| at),
        ];
        later.into_iter().flatten().fold(self.registration.at, Stamp::max)
    }
}
