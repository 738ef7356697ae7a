//! What the node does about an alloc that runs here, but that a sync does not list.
//!
//! Such an alloc is *unlisted*, which alone is no reason to kill it. The scheduler may have declared it lost, but the
//! log may also have been rewound to before its placement. So the node saves each alloc's *provenance* outside its
//! `state` directory: the epoch and index of a record that ordered the alloc. The node ends an unlisted alloc only once
//! it has learned that the log still holds that record. Otherwise the alloc runs on as a stray, for an operator to
//! decide on.

use orch_model::job::{DiskPolicy, Group};
use orch_model::live::NodeError;
use orch_model::node::GroupKey;
use orch_model::{AllocId, Epoch, Index, Now};
use orch_state::orders::AllocOrders;
use serde::{Deserialize, Serialize};

use crate::{Core, Effect};

/// Where an alloc came from. It is stored on the node, so its field names must stay.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Provenance {
    pub epoch: Epoch,
    /// The index of a record on the node's assign subject that names the alloc.
    pub index: Index,
    pub group: GroupKey,
    /// Whether the log has said that it does not hold that record. The log is then not asked again.
    pub forgotten: bool,
    /// Whether the alloc's files are kept for a replacement.
    #[serde(default)]
    pub sticky: bool,
    /// The previous alloc on this node, whose files this alloc is to take over.
    #[serde(default)]
    pub disk_from: Option<AllocId>,
}

impl Provenance {
    pub(crate) fn of(order: &AllocOrders, group: Option<&Group>) -> Self {
        let placement = &order.placement;
        let sticky = group.is_some_and(|group| group.disk_policy != DiskPolicy::Scratch);
        let source =
            placement.disk_source().filter(|source| sticky && !source.in_use && source.holder.node == placement.node);
        Self {
            epoch: order.epoch,
            index: order.modified,
            group: GroupKey { job: placement.job.clone(), name: placement.group.clone() },
            forgotten: false,
            sticky,
            disk_from: source.map(|source| source.holder.alloc),
        }
    }
}

/// An alloc that a sync did not list, until the log's history says whether it knows the alloc.
#[derive(Debug, Clone)]
pub(crate) struct UnlistedAlloc {
    provenance: Provenance,
    is_checking: bool,
}

impl Core {
    /// Deals with everything that runs here, and that a sync of this epoch has left out.
    pub(crate) fn review_unlisted(&mut self, epoch: Epoch, now: Now) {
        for id in self.allocs.keys().copied().filter(|&id| self.orders.get(id).is_none()).collect::<Vec<_>>() {
            let alloc = &self.allocs[&id].alloc;
            if alloc.ended().is_some() {
                continue;
            }
            let provenance = alloc.provenance();
            if !alloc.is_active() {
                self.end_unlisted(id, now);
            } else if provenance.epoch == epoch {
                self.add_unlisted(id, provenance);
            } else {
                self.release_as_stray(id, provenance, now);
            }
        }
        let untracked: Vec<_> =
            self.untracked.with_provenance().map(|(id, provenance)| (id, provenance.clone())).collect();
        for (id, provenance) in untracked {
            if provenance.epoch == epoch && !provenance.forgotten {
                self.add_unlisted(id, provenance);
            }
        }
        self.untracked.end_without_provenance(epoch, &mut self.shared.effects);
    }

    fn add_unlisted(&mut self, id: AllocId, provenance: Provenance) {
        self.unlisted.entry(id).or_insert(UnlistedAlloc { provenance, is_checking: false });
    }

    /// Asks the log's history about each unlisted alloc that has no such request in flight.
    pub(crate) fn check_unlisted(&mut self) {
        for (&alloc, unlisted) in self.unlisted.iter_mut().filter(|(_, unlisted)| !unlisted.is_checking) {
            unlisted.is_checking = true;
            let Provenance { epoch, index, .. } = unlisted.provenance;
            self.shared.effects.push(Effect::CheckHistory { alloc, epoch, index });
        }
    }

    pub(crate) fn history_checked(&mut self, id: AllocId, is_known: Option<bool>, now: Now) {
        let Some(unlisted) = self.unlisted.get_mut(&id) else { return };
        unlisted.is_checking = false;
        match is_known {
            None => {}
            Some(true) => self.end_unlisted(id, now),
            Some(false) => {
                let provenance = Provenance { forgotten: true, ..unlisted.provenance.clone() };
                self.shared.effects.push(Effect::SaveProvenance(id, provenance.clone()));
                self.release_as_stray(id, provenance, now);
            }
        }
    }

    /// Ends a stray at an operator's request. Follow this with [`Input::Timer`](crate::Input::Timer).
    pub fn end_stray(&mut self, id: AllocId, now: Now) -> Result<(), NodeError> {
        if !self.session.is_synced() {
            return Err(NodeError::Inapplicable("the node is waiting for its orders; try again".into()));
        }
        if self.orders.get(id).is_some() || !(self.untracked.has_live(id) || self.unlisted.contains_key(&id)) {
            return Err(NodeError::Inapplicable("the node runs no such stray; it may have ended".into()));
        }
        // The provenance stays until the processes are gone. It is what keeps the stray's group from starting a second
        // copy.
        self.end_processes(id, now);
        Ok(())
    }

    fn end_unlisted(&mut self, id: AllocId, now: Now) {
        self.untracked.forget_provenance(id);
        self.end_processes(id, now);
    }

    fn end_processes(&mut self, id: AllocId, now: Now) {
        self.forget_unlisted(id);
        self.with_alloc(id, now, |alloc, _| alloc.shut_down_immediately(now));
        self.untracked.end_if(|attempt| attempt.id.alloc == id, &mut self.shared.effects);
    }

    /// Stops managing an alloc, and leaves its processes running.
    fn release_as_stray(&mut self, id: AllocId, provenance: Provenance, now: Now) {
        self.forget_unlisted(id);
        let tracked = self.allocs.remove(&id);
        if let Some(tracked) = &tracked {
            self.dirty.extend(self.ports.release(&tracked.alloc.order.placement));
        }
        self.untracked.add_stray(id, provenance, tracked.iter().flat_map(|tracked| tracked.alloc.live_attempts(now)));
    }

    pub(crate) fn forget_unlisted(&mut self, id: AllocId) {
        if self.unlisted.remove(&id).is_some() {
            self.dirty.extend(self.ports.take_waiters());
            self.outbox.recheck_inventory();
        }
    }
}
