//! A node's rows: what it said of itself, what was decided about it, and what its allocs hold.
//!
//! The first two are separate tables. A base keeps only a node's last registration, so in a base a decision about the
//! node can come before it.

use std::collections::BTreeSet;
use std::sync::Arc;

use orch_model::alloc::Resources;
use orch_model::id::{OrderCount, RegistrationId};
use orch_model::node::{Drain, NodeInfo};
use orch_model::record::Stamp;
use orch_model::{AllocId, Epoch, Index, NodeId};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Registration {
    pub id: RegistrationId,
    pub info: Arc<NodeInfo>,
    pub epoch: Epoch,
    /// Whether the node has found the log rewound, at this registration or an earlier one of the epoch.
    pub rewound: bool,
    pub at: Stamp,
}

impl Registration {
    pub fn indicates_rewind(&self, epoch: Epoch) -> bool {
        self.rewound && self.epoch == epoch
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Decisions {
    pub orders: OrderCount,
    pub sync: Option<Sync>,
    /// When it was last marked down. A later sync lifts that.
    pub down: Option<Stamp>,
    pub eligibility: Option<Eligibility>,
    /// The last drain that was set, or its cancellation.
    pub drain: Option<(Option<Drain>, Stamp)>,
    /// The index of the last drain that was completed, and when that was.
    pub drained: Option<(Index, Stamp)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sync {
    pub registration: RegistrationId,
    pub as_of: Index,
    pub at: Stamp,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Eligibility {
    pub eligible: bool,
    pub reason: String,
    pub at: Stamp,
}

/// What a node's allocs add up to.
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
    /// It has registered, and has not had its first sync.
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
    pub decisions: &'a Decisions,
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

    /// Whether its latest registration is still unanswered.
    pub fn awaits_sync(self) -> bool {
        self.decisions.sync.is_none_or(|sync| sync.registration != self.registration.id)
    }

    /// The drain that is under way, and when it was set.
    pub fn drain(self) -> Option<(&'a Drain, Stamp)> {
        let (drain, at) = self.decisions.drain.as_ref()?;
        let completed = self.decisions.drained.is_some_and(|(index, _)| index == at.index);
        drain.as_ref().filter(|_| !completed).map(|drain| (drain, *at))
    }

    pub fn takes_allocs(self) -> bool {
        self.status() == NodeStatus::Ready && self.is_eligible() && self.drain().is_none()
    }

    pub fn room(self) -> Resources {
        self.info().capacity - self.occupancy.used
    }

    /// The last change to the node itself, its allocs aside.
    pub fn modified(self) -> Stamp {
        let Decisions { sync, down, eligibility, drain, drained, .. } = self.decisions;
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
