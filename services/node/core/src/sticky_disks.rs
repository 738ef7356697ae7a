//! Which allocs' directories hold files that a replacement may take over.
//!
//! If the previous alloc ran on the same node, its replacement takes the files over by moving them, and the log records
//! that only afterwards. If the replacement is lost in between, the log still names the previous alloc as their holder.
//! So the files are looked for in the previous alloc's directory, and in the directory of every alloc that was to take
//! them over.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use orch_model::alloc::Outcome;
use orch_model::{AllocId, Index, Now, Timestamp};

use crate::hooks::NodeResources;
use crate::{AttemptStatus, Core, Provenance, Recovered};

/// The retention period of each sticky disk begins again when the agent restarts. So that restarts cannot keep a disk
/// for ever, it no longer counts as sticky once its alloc ended this many periods ago.
const MAX_RETENTION_PERIODS: u32 = 7;

#[derive(Debug, Clone, Default)]
pub(crate) struct StickyDisks {
    /// The allocs with a sticky disk, each with the previous alloc on this node whose files it was to take over.
    sticky: BTreeMap<AllocId, Option<AllocId>>,
    /// The allocs that wait for a previous alloc to end.
    waiters: BTreeSet<AllocId>,
}

impl StickyDisks {
    /// An alloc's provenance file says whether its disk is sticky. A directory with no such file counts as a sticky
    /// disk, to be safe. It is from release 0.1, or its provenance was lost in a power cut.
    pub fn new(recovered: &Recovered, retention: Duration, now: Now) -> Self {
        let mut ends: BTreeMap<AllocId, Timestamp> = BTreeMap::new();
        for attempt in &recovered.attempts {
            let at = if let AttemptStatus::Ended(ending) = &attempt.status { ending.at } else { None };
            let end = ends.entry(attempt.id.alloc).or_default();
            *end = at.unwrap_or(now.wall).max(*end);
        }
        let max_age = retention.saturating_mul(MAX_RETENTION_PERIODS);
        let is_recent = |id: &&AllocId| ends.get(id).is_none_or(|&end| now.wall.since(end) <= max_age);
        let known = recovered.directories.iter().chain(recovered.provenances.keys());
        let sticky = known.filter(is_recent).filter_map(|&id| match recovered.provenances.get(&id) {
            Some(provenance) => provenance.sticky.then_some((id, provenance.disk_from)),
            None => Some((id, None)),
        });
        Self { sticky: sticky.collect(), waiters: BTreeSet::new() }
    }

    pub fn record(&mut self, alloc: AllocId, provenance: &Provenance) {
        if provenance.sticky {
            self.sticky.insert(alloc, provenance.disk_from);
        } else {
            self.forget(alloc);
        }
    }

    pub fn forget(&mut self, alloc: AllocId) {
        self.sticky.remove(&alloc);
        self.waiters.remove(&alloc);
    }

    pub fn add_waiter(&mut self, alloc: AllocId) {
        self.waiters.insert(alloc);
    }

    /// Returns the allocs that should look for their files again, now that `ended` has ended.
    pub fn take_waiters(&mut self, ended: AllocId) -> BTreeSet<AllocId> {
        if self.sticky.contains_key(&ended) { std::mem::take(&mut self.waiters) } else { BTreeSet::new() }
    }

    /// The allocs other than `next` in whose directories the files of `previous` can be. `previous` comes first.
    fn directories_of(&self, previous: AllocId, next: Option<AllocId>) -> Vec<AllocId> {
        let successors = self.sticky.iter().filter(|&(_, &from)| from == Some(previous)).map(|(&alloc, _)| alloc);
        [previous].into_iter().chain(successors).filter(|&alloc| Some(alloc) != next).collect()
    }
}

impl NodeResources<'_> {
    /// Returns the directories in which the files of `previous` can be, and restarts their retention.
    pub fn keep_directories(&mut self, previous: AllocId, next: Option<AllocId>, now: Now) -> Vec<AllocId> {
        let directories = self.disks.directories_of(previous, next);
        for &id in &directories {
            self.directory_gc.keep(id, now);
        }
        directories
    }

    /// Like [`Self::keep_directories`], but returns `None` while a process may still write to one of them.
    pub fn idle_directories(&mut self, previous: AllocId, next: Option<AllocId>, now: Now) -> Option<Vec<AllocId>> {
        let directories = self.keep_directories(previous, next, now);
        directories.iter().all(|&id| self.is_gone(id)).then_some(directories)
    }

    /// The log knows that `next` has the files, so the directories that they came from need no longer be kept.
    pub fn release_directories(&mut self, previous: AllocId, next: AllocId, now: Now) {
        for id in self.disks.directories_of(previous, Some(next)) {
            self.disks.forget(id);
            self.directory_gc.stop_keeping(id, now);
        }
    }
}

impl Core {
    /// Answers another node that wants to copy the files of `previous`. Returns the allocs in whose directories they
    /// can be, or `None` while a process may still write to them. Each call restarts their retention.
    pub fn idle_directories(&mut self, previous: AllocId, now: Now) -> Option<Vec<AllocId>> {
        self.split_borrow(now).0.idle_directories(previous, None, now)
    }

    /// Hands an alloc whose end is in the log to the directory GC.
    pub(crate) fn queue_for_removal(&mut self, id: AllocId, end: Option<Index>, outcome: Option<Outcome>, now: Now) {
        if self.disks.sticky.contains_key(&id) && !self.directory_gc.contains(id) {
            self.directory_gc.keep(id, now);
        }
        self.directory_gc.add(id, end, outcome, now);
    }
}
