//! Inventory scans: the periodic list of every claim and process on the node. They make up for lost notifications, and
//! find the processes that no alloc accounts for (*untracked*) and the attempts whose processes are gone without a
//! record (*vanished*).

use std::collections::BTreeSet;
use std::time::Duration;

use orch_model::Now;

use crate::{Attempt, Core, Effect};

/// How long after one inventory scan the next is due.
pub const SCAN_INTERVAL: Duration = Duration::from_secs(2);

/// Every claim and every process of this node. An incomplete scan must not be given to the core.
#[derive(Debug, Clone, Default)]
pub struct Inventory {
    pub attempts: Vec<Attempt>,
    pub disk: DiskUse,
}

/// How full the file system under the allocs' directories is.
#[derive(Debug, Clone, Copy, Default)]
pub struct DiskUse {
    pub bytes_percent: u8,
    pub inodes_percent: u8,
    /// The free space. It is 0 when no file can be created, and `None` when it was not measured.
    pub free_mb: Option<u64>,
}

impl Core {
    pub(crate) fn attempt_changed(&mut self, attempt: &Attempt, now: Now) {
        self.with_alloc(attempt.id.alloc, now, |alloc, cx| alloc.attempt_changed(attempt, cx));
        if self.untracked.attempt_changed(attempt) {
            self.dirty.extend(self.ports.take_waiters());
            self.outbox.recheck_inventory();
        }
    }

    pub(crate) fn scanned(&mut self, inventory: Inventory, now: Now) {
        if let Some(free_mb) = inventory.disk.free_mb {
            self.update_disk_capacity(free_mb);
        }
        let mut shown = BTreeSet::new();
        let mut untracked = Vec::new();
        for attempt in inventory.attempts {
            match self.allocs.get_mut(&attempt.id.alloc) {
                Some(tracked) if tracked.alloc.accounts_for(&attempt.id) => {
                    tracked.alloc.attempt_changed(&attempt, &mut self.shared.context(now));
                    shown.insert(attempt.id);
                }
                Some(_) if !attempt.is_live() => {}
                None if !attempt.is_live() && self.directory_gc.contains(attempt.id.alloc) => {}
                _ => untracked.push(attempt),
            }
        }
        self.untracked.scanned(untracked, &mut self.shared.effects);

        self.missing.clear();
        for (&id, tracked) in self.allocs.iter_mut().filter(|(_, tracked)| tracked.alloc.ended().is_none()) {
            let vanished = tracked.alloc.find_vanished(|attempt| shown.contains(attempt));
            if !vanished.is_empty() {
                self.missing.push(id);
            }
            for attempt in vanished {
                tracked.alloc.attempt_changed(&Attempt::vanished(attempt), &mut self.shared.context(now));
            }
            self.dirty.push_back(id);
        }
        self.queue_untracked_for_removal(now);
        self.check_unlisted();
        self.tear_down_leftover_hooks(now);
        self.directory_gc.measured(inventory.disk);
        self.outbox.recheck_inventory();
    }

    /// Hands the untracked allocs that have no process left to the directory GC. A sync lists every live alloc, so once
    /// the node is synced, an alloc for which it has no order has ended in the log.
    pub(crate) fn queue_untracked_for_removal(&mut self, now: Now) {
        if !self.session.is_synced() {
            return;
        }
        for (id, end_mark) in self.untracked.take_finished() {
            if !self.allocs.contains_key(&id) && self.orders.get(id).is_none() {
                self.shared.effects.push(Effect::WipeSecrets(id));
                self.queue_for_removal(id, None, end_mark, now);
            }
        }
    }

    /// Tears down what hooks have left of allocs that a sync did not list, once no process of theirs is left.
    fn tear_down_leftover_hooks(&mut self, now: Now) {
        for id in self.shared.hook_calls.allocs() {
            if self.split_borrow(now).0.is_gone(id) {
                self.shared.hook_calls.tear_down_alloc(id, now, &mut self.shared.effects);
            }
        }
    }
}
