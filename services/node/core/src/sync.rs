//! Turns the orders and syncs on the node's assign subject into allocs.
//!
//! The assign subject is the NATS subject on which the scheduler writes to this node.

use std::sync::Arc;

use orch_model::id::RegistrationId;
use orch_model::{AllocId, Entry, Epoch, Index, Now, Subject};
use orch_state::orders::Change;

use crate::alloc::Alloc;
use crate::reports::Unreported;
use crate::{Core, Effect, Provenance, TrackedAlloc};

impl Core {
    pub(crate) fn apply_entry(&mut self, entry: &Entry, now: Now) {
        if entry.subject != Subject::Assign(self.settings.node) {
            return;
        }
        self.pacer.saw(entry.index);
        for change in self.orders.follow(entry) {
            match change {
                // A record was missed, but the sync that is awaited makes up for it.
                Change::Skipped if !self.session.is_synced() => {}
                Change::Skipped => self.session.renew(&mut self.shared.entropy),
                Change::Alloc(id) => self.order_changed(id, now),
                Change::Synced { registration, as_of } if self.is_current(registration) => {
                    self.clock.estimate(entry.record.time, now);
                    self.apply_sync(as_of, entry.record.epoch, now);
                }
                Change::SyncIncomplete { registration } if self.is_current(registration) => {
                    self.session.renew(&mut self.shared.entropy);
                }
                // This sync answers an earlier registration, so it is ignored. It may lack an alloc that was placed
                // after it was made, and that runs here.
                Change::Synced { .. } | Change::SyncIncomplete { .. } => {}
            }
        }
    }

    fn is_current(&self, registration: RegistrationId) -> bool {
        registration == self.session.registration
    }

    /// Handles a new order. Until the node is synced, the placement of an unknown alloc is not acted on, because that
    /// alloc may have ended long ago. An order to end an alloc is safe to follow at any time.
    fn order_changed(&mut self, id: AllocId, now: Now) {
        let is_order_to_end = self.orders.get(id).is_some_and(|order| order.stop.is_some() || order.lost);
        if self.session.is_synced()
            || self.allocs.contains_key(&id)
            || (is_order_to_end && self.untracked.has_claims(id))
        {
            self.apply_order(id, now);
        }
    }

    /// Brings the alloc in line with its order, and creates the alloc if need be.
    pub(crate) fn apply_order(&mut self, id: AllocId, now: Now) {
        let Some(order) = self.orders.get(id).map(Arc::clone) else { return };
        self.forget_unlisted(id);
        let job = self.orders.job(&order);
        let saved_epoch =
            self.allocs.get(&id).map(|tracked| tracked.alloc.order.epoch).or(self.untracked.provenance_epoch(id));
        if saved_epoch != Some(order.epoch) && !self.ending_everything {
            let provenance = Provenance::of(&order, job.and_then(|job| job.spec.group(&order.placement.group)));
            self.disks.record(id, &provenance);
            self.shared.effects.push(Effect::SaveProvenance(id, provenance));
        }
        let unreported = if let Some(tracked) = self.allocs.get_mut(&id) {
            let before = &tracked.alloc.order;
            let (update, stop) = (order.version != before.version, order.stop != before.stop);
            tracked.alloc.update(order, job, now);
            Unreported { update, stop, ..Unreported::default() }
        } else if self.ending_everything {
            return;
        } else {
            let mut history = self.untracked.history(id);
            history.has_run |= order.started | self.directory_gc.withdraw(id);
            let (update, stop) = (order.version != order.placement.version, order.stop.is_some());
            let mut alloc = Alloc::new(order, job, &history, &mut self.shared.context(now));
            self.untracked.release_to(&alloc);
            let (mut node, mut cx) = self.split_borrow(now);
            alloc.create_hooks(&mut node, &mut cx);
            self.allocs.insert(id, Box::new(TrackedAlloc::new(alloc)));
            Unreported { place: true, update, stop, ..Unreported::default() }
        };
        if let Some(tracked) = self.allocs.get_mut(&id).filter(|_| self.session.is_synced()) {
            tracked.alloc.confirm();
        }
        self.mark_unreported(id, unreported);
        self.dirty.push_back(id);
    }

    /// Applies a complete sync, which shows the log as it was at the index `as_of`.
    fn apply_sync(&mut self, as_of: Index, epoch: Epoch, now: Now) {
        let was_awaited = !self.session.is_synced();
        self.session.synced();

        for id in self.orders.allocs().collect::<Vec<_>>() {
            let is_known_only_from_sync = self.orders.get(id).is_some_and(|order| order.placed == Index::ZERO);
            match self.allocs.get(&id) {
                Some(tracked) if tracked.alloc.ended().is_some() => {
                    self.mark_unreported(id, Unreported { state: true, ..Unreported::default() })
                }
                // The sync is older than the end of some alloc that the directory GC has removed, so this unknown alloc
                // may be that one, and must not start again. A node that was already synced knows every live alloc, and
                // can ignore it. Any other node has to ask for a new sync.
                None if is_known_only_from_sync && as_of < self.directory_gc.latest_removed_end() => {
                    self.orders.release(id);
                    if was_awaited {
                        self.session.renew(&mut self.shared.entropy);
                        return;
                    }
                }
                _ => self.apply_order(id, now),
            }
        }

        self.review_unlisted(epoch, now);
        self.check_unlisted();
        self.queue_untracked_for_removal(now);
        self.outbox.recheck_inventory();
    }
}
