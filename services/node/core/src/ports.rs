//! Which allocs hold which ports. The scheduler hands a lost alloc's ports on at once, while its processes may still
//! be there.

use std::collections::BTreeSet;

use orch_model::AllocId;

use super::alloc::Alloc;

#[derive(Debug, Clone, Default)]
pub(super) struct Ports {
    held: BTreeSet<(u16, AllocId)>,
    waiters: BTreeSet<AllocId>,
}

impl Ports {
    pub fn take(&mut self, alloc: &Alloc) {
        self.held.extend(alloc.ports().map(|port| (port, alloc.id())));
    }

    /// Takes the alloc's ports, or names one that is not free and its holder. `unknown` is an alloc that may hold any.
    pub fn try_take(&mut self, alloc: &Alloc, unknown: impl FnOnce() -> Option<AllocId>) -> Option<(u16, AllocId)> {
        let first = alloc.ports().next().filter(|&port| !self.held.contains(&(port, alloc.id())))?;
        let holder = |port| self.held.range((port, AllocId::from_u128(0))..).next().filter(|held| held.0 == port);
        let conflict = alloc.ports().find_map(holder).copied().or_else(|| Some((first, unknown()?)));
        match conflict {
            Some(_) => drop(self.waiters.insert(alloc.id())),
            None => self.take(alloc),
        }
        conflict
    }

    /// Returns the allocs that should try again.
    pub fn release(&mut self, alloc: &Alloc) -> BTreeSet<AllocId> {
        self.waiters.remove(&alloc.id());
        let freed = alloc.ports().filter(|&port| self.held.remove(&(port, alloc.id()))).count();
        if freed == 0 { BTreeSet::new() } else { self.take_waiters() }
    }

    pub fn take_waiters(&mut self) -> BTreeSet<AllocId> {
        std::mem::take(&mut self.waiters)
    }
}
