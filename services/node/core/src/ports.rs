//! Which allocs hold which ports. The node has to track this itself, because the scheduler gives a lost alloc's ports
//! to new allocs at once, while the lost alloc's processes may still be listening.

use std::collections::BTreeSet;

use orch_model::AllocId;
use orch_model::alloc::Placement;

#[derive(Debug, Clone, Default)]
pub(crate) struct Ports {
    held: BTreeSet<(u16, AllocId)>,
    /// The allocs that found one of their ports taken.
    waiters: BTreeSet<AllocId>,
}

pub(crate) struct PortConflict {
    pub port: u16,
    pub holder: AllocId,
}

impl Ports {
    /// Takes the alloc's ports, whether or not they are free.
    pub fn take(&mut self, placement: &Placement) {
        self.held.extend(placement.held_ports().map(|port| (port, placement.alloc)));
    }

    /// Takes the alloc's ports if all are free. `possible_holder` returns an alloc whose ports are not known, if there
    /// is one. That counts as a conflict.
    pub fn try_take(
        &mut self,
        placement: &Placement,
        possible_holder: impl FnOnce() -> Option<AllocId>,
    ) -> Result<(), PortConflict> {
        let Some(first) = placement.held_ports().next() else { return Ok(()) };
        if self.held.contains(&(first, placement.alloc)) {
            return Ok(());
        }
        let known = placement.held_ports().find_map(|port| Some(PortConflict { port, holder: self.holder(port)? }));
        if let Some(conflict) = known.or_else(|| Some(PortConflict { port: first, holder: possible_holder()? })) {
            self.waiters.insert(placement.alloc);
            return Err(conflict);
        }
        self.take(placement);
        Ok(())
    }

    fn holder(&self, port: u16) -> Option<AllocId> {
        let &(held, holder) = self.held.range((port, AllocId::from_u128(0))..).next()?;
        (held == port).then_some(holder)
    }

    /// Frees the alloc's ports, and returns the allocs that should try again.
    pub fn release(&mut self, placement: &Placement) -> BTreeSet<AllocId> {
        self.waiters.remove(&placement.alloc);
        let mut freed_any = false;
        for port in placement.held_ports() {
            freed_any |= self.held.remove(&(port, placement.alloc));
        }
        if freed_any { self.take_waiters() } else { BTreeSet::new() }
    }

    pub fn take_waiters(&mut self) -> BTreeSet<AllocId> {
        std::mem::take(&mut self.waiters)
    }
}
