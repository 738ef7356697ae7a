//! The allocs' networks that are on the host, and the sweep of those that no alloc is left to remove.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;

use orch_model::{AllocId, Name, Now};

use super::{Core, Effect};

#[derive(Debug, Clone, Default)]
pub(super) struct Networks {
    /// Whole or in part, each with its address if it has one.
    pub present: BTreeMap<AllocId, Option<Ipv4Addr>>,
    sweeping: BTreeSet<AllocId>,
}

impl Networks {
    pub fn new(present: BTreeMap<AllocId, Option<Ipv4Addr>>) -> Self {
        Self { present, sweeping: BTreeSet::new() }
    }
}

impl Core {
    pub(super) fn wired(&mut self, id: AllocId, result: Result<Option<Ipv4Addr>, Name>, now: Now) {
        let address = self.networks.present.entry(id).or_default();
        *address = *result.as_ref().unwrap_or(address);
        self.with_alloc(id, now, |alloc, _| alloc.wired(result, now));
    }

    pub(super) fn unwired(&mut self, id: AllocId, result: Result<(), Name>, now: Now) {
        if result.is_ok() {
            self.networks.present.remove(&id);
        }
        self.networks.sweeping.remove(&id);
        self.with_alloc(id, now, |alloc, _| alloc.unwired(result, now));
    }

    /// A network goes only when a sync has disowned its alloc, and no process of that is left. Each survey tries again.
    pub(super) fn sweep_networks(&mut self) {
        let unused: Vec<_> = self.networks.present.keys().copied().filter(|&id| self.is_gone(id)).collect();
        let fresh = unused.into_iter().filter(|&id| self.networks.sweeping.insert(id));
        self.shared.effects.extend(fresh.map(Effect::Unwire));
    }
}

/// The name of the interface that an alloc sees in its own network namespace.
pub const INTERFACE: &str = "eth0";
