//! The directory GC: decides when the directories and claims of ended allocs are removed, oldest first and a few at a
//! time.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use orch_model::{AllocId, Index, Now};

use crate::time::later;
use crate::{DiskUse, Effect};

const MAX_IN_FLIGHT: usize = 2;
const RETRY_PAUSE: Duration = Duration::from_secs(5);
/// When the disk is full, an alloc is still kept for this long after its end, so that its logs can be read.
const MIN_AGE_ON_FULL_DISK: Duration = Duration::from_secs(60);

/// How much of its ended allocs a node keeps.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Retention {
    /// How many ended allocs are kept. Live allocs do not count.
    pub max_allocs: usize,
    /// When more than this percentage of the disk is in use, allocs are removed even within `max_allocs`.
    pub disk_percent: u8,
    /// The same limit for inodes.
    pub inode_percent: u8,
    /// How long the files of a sticky disk are kept if no alloc takes them over, whatever the other limits say.
    pub disks: Duration,
}

impl Default for Retention {
    fn default() -> Self {
        Self { max_allocs: 50, disk_percent: 80, inode_percent: 70, disks: Duration::from_hours(24) }
    }
}

#[derive(Debug, Clone)]
pub(crate) struct DirectoryGc {
    retention: Retention,
    /// Each alloc that awaits removal, with the log index of its `AllocEnded` event if this agent appended that.
    ended: BTreeMap<AllocId, Option<Index>>,
    /// The allocs that may be removed, oldest first, each with the monotonic time at which it was queued.
    queue: VecDeque<(AllocId, Duration)>,
    in_flight: BTreeSet<AllocId>,
    /// Sticky disks, each with the monotonic time until which it is kept. They are not in the queue meanwhile.
    kept: BTreeMap<AllocId, Duration>,
    /// The entries of `kept`, ordered by time.
    expiries: BTreeSet<(Duration, AllocId)>,
    /// Removals that failed, each with the time of its retry. They have a queue of their own, so that one which always
    /// fails does not hold up the others.
    retries: VecDeque<(AllocId, Duration)>,
    /// How many more removals the last measurement of the disk calls for.
    removals_for_space: usize,
    latest_removed_end: Index,
}

impl DirectoryGc {
    pub fn new(retention: Retention) -> Self {
        Self {
            retention,
            ended: BTreeMap::new(),
            queue: VecDeque::new(),
            in_flight: BTreeSet::new(),
            kept: BTreeMap::new(),
            expiries: BTreeSet::new(),
            retries: VecDeque::new(),
            removals_for_space: 0,
            latest_removed_end: Index::ZERO,
        }
    }

    /// The highest log index of an `AllocEnded` event among the allocs that have been removed, or are being removed. A
    /// sync that was made before this index may list one of those allocs as live.
    pub fn latest_removed_end(&self) -> Index {
        self.latest_removed_end
    }

    pub fn contains(&self, alloc: AllocId) -> bool {
        self.ended.contains_key(&alloc)
    }

    /// Adds an alloc whose end is in the log.
    pub fn add(&mut self, alloc: AllocId, end: Option<Index>, now: Now) {
        if !self.contains(alloc) {
            self.ended.insert(alloc, end);
            if !self.kept.contains_key(&alloc) {
                self.queue.push_back((alloc, now.steady));
            }
        }
    }

    /// Cancels the removal of an alloc, and returns whether it was awaiting one.
    pub fn withdraw(&mut self, alloc: AllocId) -> bool {
        let was_present = self.ended.remove(&alloc).is_some();
        if was_present {
            self.queue.retain(|&(queued, _)| queued != alloc);
            self.retries.retain(|&(queued, _)| queued != alloc);
        }
        was_present
    }

    /// Protects an alloc's directory from removal for [`Retention::disks`], counted from now. The alloc need not have
    /// ended yet.
    pub fn keep(&mut self, alloc: AllocId, now: Now) {
        let until = later(now, self.retention.disks);
        match self.kept.insert(alloc, until) {
            Some(earlier) => _ = self.expiries.remove(&(earlier, alloc)),
            None => self.queue.retain(|&(queued, _)| queued != alloc),
        }
        self.expiries.insert((until, alloc));
    }

    pub fn stop_keeping(&mut self, alloc: AllocId, now: Now) {
        let Some(until) = self.kept.remove(&alloc) else { return };
        self.expiries.remove(&(until, alloc));
        let is_being_removed = self.in_flight.contains(&alloc) || self.retries.iter().any(|&(id, _)| id == alloc);
        if self.contains(alloc) && !is_being_removed {
            self.queue.push_back((alloc, now.steady));
        }
    }

    pub fn measured(&mut self, disk: DiskUse) {
        let full =
            disk.bytes_percent > self.retention.disk_percent || disk.inodes_percent > self.retention.inode_percent;
        self.removals_for_space = if full { MAX_IN_FLIGHT } else { 0 };
    }

    /// Notes that a removal has worked. Returns whether the core should forget the alloc.
    pub fn removed(&mut self, alloc: AllocId) -> bool {
        self.in_flight.remove(&alloc) && self.ended.remove(&alloc).is_some()
    }

    pub fn failed(&mut self, alloc: AllocId, now: Now) {
        if self.in_flight.remove(&alloc) && self.contains(alloc) {
            self.retries.push_back((alloc, later(now, RETRY_PAUSE)));
        }
    }

    pub fn deadline(&self) -> Option<Duration> {
        self.retries.front().filter(|_| self.in_flight.len() < MAX_IN_FLIGHT).map(|&(_, due)| due)
    }

    pub fn sweep(&mut self, now: Now, effects: &mut Vec<Effect>) {
        while let Some(&(_, alloc)) = self.expiries.first().filter(|&&(until, _)| until <= now.steady) {
            self.stop_keeping(alloc, now);
        }
        while self.in_flight.len() < MAX_IN_FLIGHT
            && let Some((alloc, _)) = self.next(now)
        {
            let end = self.ended.get(&alloc).copied().flatten();
            self.latest_removed_end = self.latest_removed_end.max(end.unwrap_or(Index::ZERO));
            self.in_flight.insert(alloc);
            effects.push(Effect::CleanUp(alloc));
        }
    }

    fn next(&mut self, now: Now) -> Option<(AllocId, Duration)> {
        if self.retries.front().is_some_and(|&(_, due)| due <= now.steady) {
            return self.retries.pop_front();
        }
        if self.queue.len() <= self.retention.max_allocs {
            let &(_, queued_at) = self.queue.front()?;
            if self.removals_for_space == 0 || now.steady < queued_at + MIN_AGE_ON_FULL_DISK {
                return None;
            }
            self.removals_for_space -= 1;
        }
        self.queue.pop_front()
    }
}
