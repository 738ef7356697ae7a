//! Keeps the cores that allocs reserve to themselves: all other tasks share the rest.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use orch_model::AllocId;

/// In their order. The empty set stands for any core.
pub(super) type CoreSet = Arc<[u16]>;

#[derive(Debug, Clone, Default)]
pub(super) struct Cores {
    reserved: BTreeMap<AllocId, Vec<u16>>,
    /// It is empty until some alloc reserves a core, so a node that has no such alloc moves no task.
    pub shared: CoreSet,
}

impl Cores {
    /// Notes which of the node's cores an alloc has, and whether it still holds them. Returns whether `shared` changed.
    pub fn note(&mut self, alloc: AllocId, cores: &[u16], is_held: bool, all: &[u16]) -> bool {
        if cores.is_empty() || (is_held && self.reserved.contains_key(&alloc)) {
            return false;
        }
        if is_held {
            self.reserved.insert(alloc, cores.to_vec());
        } else {
            self.reserved.remove(&alloc);
        }
        let taken: BTreeSet<_> = self.reserved.values().flatten().collect();
        let left: CoreSet = all.iter().filter(|core| !taken.contains(core)).copied().collect();
        // The scheduler leaves no room for another task then, but one can be on its way out.
        let shared = if left.is_empty() { all.into() } else { left };
        std::mem::replace(&mut self.shared, shared) != self.shared
    }
}
