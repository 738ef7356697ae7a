//! What the node does about an alloc that runs here, and that a sync does not list.
//!
//! Absence is never an order to kill. The log may have given the alloc up and collected it, but it may also have been
//! rewound to before the placement. So the node notes, outside `state`, a record that told it of each alloc, and ends an
//! unlisted one only once the log has shown that it holds that record. Any other runs on as a stray, for an operator to
//! decide on.

use orch_model::job::{DiskPolicy, Group};
use orch_model::live::NodeError;
use orch_model::node::GroupKey;
use orch_model::{AllocId, Epoch, Index, Now};
use orch_state::orders::Ordered;
use serde::{Deserialize, Serialize};

use super::Core;
use super::io::Effect;

/// Where an alloc came from.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Provenance {
    pub epoch: Epoch,
    /// A record on the node's assign subject that names the alloc.
    pub index: Index,
    pub group: GroupKey,
    /// Whether the log has said that it does not hold that record. It is not asked again.
    pub forgotten: bool,
    /// Whether its files are kept for a replacement.
    #[serde(default)]
    pub sticky: bool,
    /// The alloc on this node whose files it is to take over.
    #[serde(default)]
    pub disk_from: Option<AllocId>,
}

impl Provenance {
    pub(super) fn of(order: &Ordered, group: Option<&Group>) -> Self {
        let (placement, sticky) = (&order.placement, group.is_some_and(|it| it.disk_policy != DiskPolicy::Scratch));
        let source = placement.disk_source().filter(|it| sticky && !it.in_use && it.holder.node == placement.node);
        let (group, disk_from) =
            (GroupKey { job: placement.job.clone(), name: placement.group.clone() }, source.map(|it| it.holder.alloc));
        Self { epoch: order.epoch, index: order.modified, group, forgotten: false, sticky, disk_from }
    }
}

/// An unlisted alloc, of which the log has yet to say whether it remembers it.
#[derive(Debug, Clone)]
pub(super) struct Doubt {
    provenance: Provenance,
    is_asking: bool,
}

impl Core {
    /// Deals with all that runs here, and that the sync of this epoch has left out.
    pub(super) fn review_unlisted(&mut self, epoch: Epoch, now: Now) {
        let unlisted =
            self.allocs.iter().filter(|&(&id, it)| self.orders.get(id).is_none() && it.alloc.ended().is_none());
        let unlisted = unlisted.map(|(&id, it)| (id, it.alloc.is_active().then(|| it.alloc.provenance())));
        for (id, provenance) in unlisted.collect::<Vec<_>>() {
            match provenance {
                None => self.end_unlisted(id, now),
                Some(provenance) if provenance.epoch == epoch => self.doubt(id, provenance),
                Some(provenance) => self.estrange(id, provenance, now),
            }
        }
        let is_ours = |provenance: &Provenance| provenance.epoch == epoch && !provenance.forgotten;
        let strangers = self.strangers.with_provenance().filter(|(_, it)| is_ours(it)).map(|(id, it)| (id, it.clone()));
        for (id, provenance) in strangers.collect::<Vec<_>>() {
            self.doubt(id, provenance);
        }
        self.strangers.end_leftovers(epoch, &mut self.shared.effects);
    }

    fn doubt(&mut self, id: AllocId, provenance: Provenance) {
        self.doubts.entry(id).or_insert(Doubt { provenance, is_asking: false });
    }

    /// Asks about each doubt that has no question under way.
    pub(super) fn raise_doubts(&mut self) {
        for (&alloc, doubt) in self.doubts.iter_mut().filter(|(_, doubt)| !doubt.is_asking) {
            doubt.is_asking = true;
            let Provenance { epoch, index, .. } = doubt.provenance;
            self.shared.effects.push(Effect::Recall { alloc, epoch, index });
        }
    }

    pub(super) fn recalled(&mut self, id: AllocId, remembered: Option<bool>, now: Now) {
        let Some(doubt) = self.doubts.get_mut(&id) else { return };
        doubt.is_asking = false;
        match remembered {
            None => {}
            Some(true) => self.end_unlisted(id, now),
            Some(false) => {
                let provenance = Provenance { forgotten: true, ..doubt.provenance.clone() };
                self.shared.effects.push(Effect::Note(id, provenance.clone()));
                self.estrange(id, provenance, now);
            }
        }
    }

    /// Takes in an operator's request. Follow it with [`Input::Timer`](super::Input::Timer).
    pub fn end_stray(&mut self, id: AllocId, now: Now) -> Result<(), NodeError> {
        if !self.session.is_synced() {
            return Err(NodeError::Inapplicable("the node is waiting for its orders; try again".into()));
        }
        if self.orders.get(id).is_some() || !(self.strangers.has_live(id) || self.doubts.contains_key(&id)) {
            return Err(NodeError::Inapplicable("the node runs no such stray; it may have ended".into()));
        }
        // Only a foreign stray keeps its group waiting, so it stays one until it is gone.
        self.end_processes(id, now);
        Ok(())
    }

    fn end_unlisted(&mut self, id: AllocId, now: Now) {
        self.strangers.forget_provenance(id);
        self.end_processes(id, now);
    }

    fn end_processes(&mut self, id: AllocId, now: Now) {
        self.settle_doubt(id);
        self.with_alloc(id, now, |alloc, _| alloc.abandon(now));
        self.strangers.end_if(|attempt| attempt.id.alloc == id, &mut self.shared.effects);
    }

    /// Stops looking after an alloc, and leaves its processes running.
    fn estrange(&mut self, id: AllocId, provenance: Provenance, now: Now) {
        self.settle_doubt(id);
        let slot = self.allocs.remove(&id);
        self.stirred.extend(slot.iter().flat_map(|slot| self.ports.release(&slot.alloc)));
        self.strangers.take_over(id, provenance, slot.iter().flat_map(|slot| slot.alloc.attempts(now)));
    }

    pub(super) fn settle_doubt(&mut self, id: AllocId) {
        if self.doubts.remove(&id).is_some() {
            self.stirred.extend(self.ports.take_waiters());
            self.outbox.review_inventory();
        }
    }
}
