//! A node whose disk is full registers again with no disk capacity, so that the scheduler places nothing on it, and
//! names the disk as the reason.

use std::sync::Arc;

use crate::Core;

/// The disk counts as full below the first threshold, and as recovered only from the second on. Each change makes the
/// node register again, so without the gap a disk close to full would fill the log with registrations.
const FULL_BELOW_MB: u64 = 2;
const RECOVERED_FROM_MB: u64 = 16;

impl Core {
    pub fn is_disk_full(&self) -> bool {
        self.settings.info.capacity.disk_mb < FULL_BELOW_MB
    }

    pub(crate) fn update_disk_capacity(&mut self, free_mb: u64) {
        let capacity_mb = match self.is_disk_full() {
            false if free_mb < FULL_BELOW_MB => 0,
            // More space may be freed after the disk has recovered, so the capacity is raised again whenever the free
            // space reaches twice the registered capacity.
            _ if free_mb >= RECOVERED_FROM_MB.max(self.settings.info.capacity.disk_mb.saturating_mul(2)) => free_mb,
            _ => return,
        };
        Arc::make_mut(&mut self.settings.info).capacity.disk_mb = capacity_mb;
        self.session.renew(&mut self.shared.entropy);
    }
}
