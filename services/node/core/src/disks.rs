//! Which allocs' directories hold files that a replacement may come for.
//!
//! Files are taken over on one node by moving them, and the log hears of that only afterwards. If the alloc that moved them
//! is lost in between, the next one is sent to the same holder. So a holder's files are looked for in its own directory, and
//! in those of the allocs that were sent to it.

use std::collections::BTreeMap;
use std::time::Duration;

use orch_model::{AllocId, Index, Now, Timestamp};

use super::io::{Found, Standing};
use super::{Core, Provenance};

/// Each new agent counts the time from its own start, unless the alloc ended this many times as long ago.
const OUTDATED_AFTER: u32 = 7;

#[derive(Debug, Clone, Default)]
pub(super) struct Disks {
    /// The allocs with a sticky disk, each with the holder on this node that it was sent to.
    sticky: BTreeMap<AllocId, Option<AllocId>>,
}

impl Disks {
    /// A directory with no note is from release 0.1, or lost its note with the power. It may be a sticky disk.
    pub fn new(found: &Found, keep: Duration, now: Now) -> Self {
        let mut ends: BTreeMap<AllocId, Timestamp> = BTreeMap::new();
        for attempt in &found.attempts {
            let at = if let Standing::Ended(ending) = &attempt.standing { ending.at } else { None };
            let end = ends.entry(attempt.id.alloc).or_default();
            *end = at.unwrap_or(now.wall).max(*end);
        }
        let is_recent =
            |id: &&AllocId| ends.get(id).is_none_or(|&end| now.wall.since(end) <= keep.saturating_mul(OUTDATED_AFTER));
        let known = found.directories.iter().chain(found.provenances.keys());
        let sticky = known.filter(is_recent).filter_map(|&id| match found.provenances.get(&id) {
            Some(note) => note.sticky.then_some((id, note.disk_from)),
            None => Some((id, None)),
        });
        Self { sticky: sticky.collect() }
    }

    pub fn note(&mut self, alloc: AllocId, provenance: &Provenance) {
        if provenance.sticky {
            self.sticky.insert(alloc, provenance.disk_from);
        } else {
            self.forget(alloc);
        }
    }

    pub fn forget(&mut self, alloc: AllocId) {
        self.sticky.remove(&alloc);
    }

    pub fn is_sticky(&self, alloc: AllocId) -> bool {
        self.sticky.contains_key(&alloc)
    }

    /// The allocs in whose directories the holder's files can be, the holder first.
    fn directories_of(&self, holder: AllocId) -> impl Iterator<Item = AllocId> {
        let sent = self.sticky.iter().filter(move |&(_, &from)| from == Some(holder));
        [holder].into_iter().chain(sent.map(|(&alloc, _)| alloc))
    }
}

impl Core {
    /// Where a holder's files can be, once no process can write to them any more. Asking keeps them for longer.
    pub fn idle_directories(&mut self, holder: AllocId, taker: Option<AllocId>, now: Now) -> Option<Vec<AllocId>> {
        let directories: Vec<AllocId> = self.disks.directories_of(holder).filter(|&id| Some(id) != taker).collect();
        directories.iter().for_each(|&id| self.janitor.keep(id, now));
        directories.iter().all(|&id| self.is_gone(id)).then_some(directories)
    }

    /// The log knows that `taker` has the files, so the directories that they came from are like any others.
    pub(super) fn handed_on(&mut self, holder: AllocId, taker: AllocId, now: Now) {
        for id in self.disks.directories_of(holder).filter(|&id| id != taker).collect::<Vec<_>>() {
            self.disks.forget(id);
            self.janitor.stop_keeping(id, now);
        }
    }

    /// Hands an alloc whose end is in the log to the janitor.
    pub(super) fn retire(&mut self, id: AllocId, end: Option<Index>, now: Now) {
        if self.disks.is_sticky(id) && !self.janitor.holds(id) {
            self.janitor.keep(id, now);
        }
        self.janitor.admit(id, end, now);
    }
}
