//! The api services' spools, and a count of the secrets that users have read, to compare the audit trail with.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;

use orch_api_core::audit::{Backlog, Change};
use orch_api_writer::audit::Spool;
use orch_model::Name;
use orch_model::audit::Act;
use parking_lot::{Mutex, MutexGuard};

use crate::world::Host;

/// Clones share the counts and the spools, which outlive every crash.
#[derive(Clone, Default)]
pub struct Reads(Arc<Mutex<Ledger>>);

#[derive(Default)]
pub struct Ledger {
    /// How often each act was done, less the occurrences that a loss of power took before they were synced.
    pub done: BTreeMap<Act, u64>,
    pub answered: BTreeSet<Act>,
    spools: BTreeMap<Name, Stored>,
}

#[derive(Default)]
struct Stored {
    synced: Backlog,
    unsynced: Vec<Change>,
}

struct HostSpool {
    reads: Reads,
    host: Name,
}

impl Reads {
    pub fn lock(&self) -> MutexGuard<'_, Ledger> {
        self.0.lock()
    }

    pub fn has_spool(&self, host: &Host) -> bool {
        self.lock().spools.contains_key(host.name())
    }

    /// Opens a host's spool. Half of the time the last crash was a loss of power, which took the end of what was not
    /// synced.
    pub fn open_spool(&self, host: &Host) -> (Box<dyn Spool>, Backlog) {
        let Ledger { done, spools, .. } = &mut *self.lock();
        let Stored { synced, unsynced } = spools.entry(host.name().clone()).or_default();
        let kept = if host.rng().one_in(2) { host.rng().below(unsynced.len() + 1) } else { unsynced.len() };
        for (position, change) in unsynced.drain(..).enumerate() {
            match change {
                change if position < kept => synced.apply(&change),
                Change::Counted(key, lost) => *done.entry(Act::clone(&key.act)).or_default() -= lost.count,
                _ => {}
            }
        }
        (Box::new(HostSpool { reads: self.clone(), host: host.name().clone() }), synced.clone())
    }
}

impl Spool for HostSpool {
    fn write(&mut self, changes: &[Change], _: &Backlog) -> io::Result<()> {
        self.reads.lock().spools.entry(self.host.clone()).or_default().unsynced.extend_from_slice(changes);
        Ok(())
    }

    fn sync(&mut self, backlog: &Backlog) -> io::Result<()> {
        let mut ledger = self.reads.lock();
        let Stored { synced, unsynced } = ledger.spools.entry(self.host.clone()).or_default();
        unsynced.drain(..).for_each(|change| synced.apply(&change));
        assert_eq!(synced, backlog, "P6: the spool's changes do not rebuild the backlog");
        Ok(())
    }
}
