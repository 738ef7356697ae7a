//! Tracks the CPU cores that allocs reserve for themselves. All other tasks share the rest.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use orch_model::AllocId;

/// Core numbers in ascending order. The empty set stands for any core.
pub(crate) type CoreSet = Arc<[u16]>;

#[derive(Debug, Clone, Default)]
pub(crate) struct CoreReservations {
    reserved: BTreeMap<AllocId, Vec<u16>>,
    /// The cores that no alloc reserves. It stays empty, which stands for any core, until the first reservation. So on
    /// a node where no alloc reserves cores, no task's CPU affinity is ever changed.
    pub shared: CoreSet,
}

impl CoreReservations {
    /// Reserves `cores` out of `all` for the alloc, unless it has them already. Returns whether `shared` changed.
    pub fn reserve(&mut self, alloc: AllocId, cores: &[u16], all: &[u16]) -> bool {
        if cores.is_empty() || self.reserved.contains_key(&alloc) {
            return false;
        }
        self.reserved.insert(alloc, cores.to_vec());
        self.recompute_shared(all)
    }

    /// Returns whether `shared` changed.
    pub fn release(&mut self, alloc: AllocId, all: &[u16]) -> bool {
        self.reserved.remove(&alloc).is_some() && self.recompute_shared(all)
    }

    fn recompute_shared(&mut self, all: &[u16]) -> bool {
        let taken: BTreeSet<_> = self.reserved.values().flatten().collect();
        let left: CoreSet = all.iter().filter(|core| !taken.contains(core)).copied().collect();
        // The scheduler places no other task on a node whose cores are all reserved, but one may still be stopping.
        let shared = if left.is_empty() { all.into() } else { left };
        std::mem::replace(&mut self.shared, shared) != self.shared
    }
}
