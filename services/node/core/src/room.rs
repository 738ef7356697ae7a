//! A node whose disk is full registers again with no disk to offer, so that the scheduler passes it over and says why.

use std::sync::Arc;

use super::Core;

/// The gap between the two keeps a disk that hovers at one of them from filling the log with registrations.
const FULL_BELOW_MB: u64 = 2;
const ROOMY_FROM_MB: u64 = 16;

impl Core {
    pub fn is_disk_full(&self) -> bool {
        self.settings.info.capacity.disk_mb < FULL_BELOW_MB
    }

    pub(super) fn offer_disk(&mut self, free_mb: u64) {
        let offer = match self.is_disk_full() {
            false if free_mb < FULL_BELOW_MB => 0,
            // What was free when the room came back may be only the start of it, so the offer goes on growing.
            _ if free_mb >= ROOMY_FROM_MB.max(self.settings.info.capacity.disk_mb.saturating_mul(2)) => free_mb,
            _ => return,
        };
        Arc::make_mut(&mut self.settings.info).capacity.disk_mb = offer;
        self.session.renew(&mut self.shared.entropy);
    }
}
