//! How orders and syncs become allocs.

use std::sync::Arc;

use orch_model::id::RegistrationId;
use orch_model::{AllocId, Entry, Epoch, Index, Now, Subject};
use orch_state::orders::Change;

use super::alloc::Alloc;
use super::reports::Owed;
use super::{Core, Effect, Provenance, Slot};

impl Core {
    pub(super) fn follow(&mut self, entry: &Entry, now: Now) {
        if entry.subject != Subject::Assign(self.settings.node) {
            return;
        }
        self.pace.saw(entry.index);
        for change in self.orders.follow(entry) {
            match change {
                // The count starts afresh with the sync that is awaited.
                Change::Skipped if !self.session.is_synced() => {}
                Change::Skipped => self.session.renew(&mut self.shared.entropy),
                Change::Alloc(id) => self.ordered(id, now),
                Change::Synced { registration, as_of } if self.is_current(registration) => {
                    self.clock.estimate(entry.record.time, now);
                    self.synced(as_of, entry.record.epoch, now);
                }
                Change::SyncIncomplete { registration } if self.is_current(registration) => {
                    self.session.renew(&mut self.shared.entropy);
                }
                // What runs here may have been placed after that sync was made.
                Change::Synced { .. } | Change::SyncIncomplete { .. } => {}
            }
        }
    }

    fn is_current(&self, registration: RegistrationId) -> bool {
        registration == self.session.registration
    }

    /// Without a sync, a placement may be one that has long since ended. An order to end is good at any time.
    fn ordered(&mut self, id: AllocId, now: Now) {
        let to_end = self.orders.get(id).is_some_and(|row| row.stop.is_some() || row.lost);
        if self.session.is_synced() || self.allocs.contains_key(&id) || (to_end && self.strangers.has_trace(id)) {
            self.assign(id, now);
        }
    }

    /// Brings the alloc in line with its row, and makes it if need be.
    pub(super) fn assign(&mut self, id: AllocId, now: Now) {
        let Some(order) = self.orders.get(id).map(Arc::clone) else { return };
        self.settle_doubt(id);
        let job = self.orders.job(&order);
        let noted = self.allocs.get(&id).map(|slot| slot.alloc.order.epoch).or(self.strangers.noted_epoch(id));
        if noted != Some(order.epoch) && !self.ending_everything {
            let provenance = Provenance::of(&order, job.and_then(|job| job.spec.group(&order.placement.group)));
            self.disks.note(id, &provenance);
            self.shared.effects.push(Effect::Note(id, provenance));
        }
        let owed = if let Some(slot) = self.allocs.get_mut(&id) {
            let before = &slot.alloc.order;
            let (update, stop) = (order.version != before.version, order.stop != before.stop);
            slot.alloc.update(order, job, now);
            Owed { update, stop, ..Owed::default() }
        } else if self.ending_everything {
            return;
        } else {
            let mut past = self.strangers.past(id);
            past.ran |= order.started | self.janitor.withdraw(id);
            let (update, stop) = (order.version != order.placement.version, order.stop.is_some());
            let mut alloc = Alloc::new(order, job, &past, &mut self.shared.turn(now));
            self.networks.present.get(&id).into_iter().for_each(|&address| alloc.adopt_network(address));
            self.strangers.hand_over(&alloc);
            alloc.local_holder().into_iter().for_each(|holder| self.janitor.keep(holder, now));
            if alloc.has_trace() {
                self.ports.take(&alloc);
            }
            self.allocs.insert(id, Box::new(Slot::new(alloc)));
            Owed { place: true, update, stop, ..Owed::default() }
        };
        if let Some(slot) = self.allocs.get_mut(&id).filter(|_| self.session.is_synced()) {
            slot.alloc.confirm();
        }
        self.owe(id, owed);
        self.stirred.push_back(id);
    }

    fn synced(&mut self, as_of: Index, epoch: Epoch, now: Now) {
        let answers = !self.session.is_synced();
        self.session.synced();

        for id in self.orders.allocs().collect::<Vec<_>>() {
            let from_sync = self.orders.get(id).is_some_and(|row| row.placed == Index::ZERO);
            match self.allocs.get(&id) {
                Some(slot) if slot.alloc.ended().is_some() => self.owe(id, Owed::STATE),
                // It may be one that ended after the sync was made, and has been cleaned up. A node that is in step
                // knows every other; one that is not has to ask again.
                None if from_sync && as_of < self.janitor.forgotten_through() => {
                    self.orders.release(id);
                    if answers {
                        self.session.renew(&mut self.shared.entropy);
                        return;
                    }
                }
                _ => self.assign(id, now),
            }
        }

        self.review_unlisted(epoch, now);
        self.raise_doubts();
        self.retire_strangers(now);
        self.outbox.review_inventory();
    }
}
