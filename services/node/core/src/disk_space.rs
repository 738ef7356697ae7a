//! A node whose disk is full registers again with no disk capacity, so that the scheduler passes it over and says why.

use std::sync::Arc;

use crate::Core;

/// The gap between these two thresholds keeps a disk that hovers at one of them from filling the log with
/// registrations.
const FULL_BELOW_MB: u64 = 2;
const RECOVERED_FROM_MB: u64 = 16;

impl Core {
    pub fn is_disk_full(&self) -> bool {
        self.settings.info.capacity.disk_mb < FULL_BELOW_MB
    }

    pub(crate) fn update_disk_capacity(&mut self, free_mb: u64) {
        let capacity_mb = match self.is_disk_full() {
            false if free_mb < FULL_BELOW_MB => 0,
            // More space may be freed after the disk has recovered, so the capacity is raised each time that it
            // doubles.
            _ if free_mb >= RECOVERED_FROM_MB.max(self.settings.info.capacity.disk_mb.saturating_mul(2)) => free_mb,
            _ => return,
        };
        Arc::make_mut(&mut self.settings.info).capacity.disk_mb = capacity_mb;
        self.session.renew(&mut self.shared.entropy);
    }
}
