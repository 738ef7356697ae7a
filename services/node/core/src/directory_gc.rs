//! The directory GC: decides when the directories and claims of ended allocs are removed, a few at a time. The oldest
//! go first, except that failed allocs are kept longest, because theirs are the logs that people come to read.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use orch_model::alloc::Outcome;
use orch_model::{AllocId, Index, Now};

use crate::time::later;
use crate::{DiskUse, Effect};

const MAX_IN_FLIGHT: usize = 2;
const RETRY_PAUSE: Duration = Duration::from_secs(5);
/// When the disk is full, an alloc is still kept for this long after its end, so that its logs can be read.
const MIN_AGE_ON_FULL_DISK: Duration = Duration::from_secs(60);

/// One in this many of the kept directories is for allocs that did not fail. Otherwise a node that has seen many
/// failures would remove every other alloc's logs the moment that it ends.
const SHARE_OF_OTHERS: usize = 5;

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
    /// Those of the `ended` allocs that failed.
    failures: BTreeSet<AllocId>,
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
            failures: BTreeSet::new(),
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
    pub fn add(&mut self, alloc: AllocId, end: Option<Index>, outcome: Option<Outcome>, now: Now) {
        if !self.contains(alloc) {
            self.failures.extend((outcome == Some(Outcome::Failed)).then_some(alloc));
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
            self.failures.remove(&alloc);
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
        self.failures.remove(&alloc);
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
        let max_allocs = self.retention.max_allocs;
        let is_too_many = self.queue.len() > max_allocs;
        if !is_too_many && self.removals_for_space == 0 {
            return None;
        }
        let mut others = (0..self.queue.len()).filter(|&position| !self.failures.contains(&self.queue[position].0));
        let position = if is_too_many {
            let share = max_allocs.div_ceil(SHARE_OF_OTHERS).min(max_allocs.saturating_sub(1));
            others.clone().nth(share).and(others.next()).unwrap_or(0)
        } else {
            let is_old_enough = |&(_, queued): &(AllocId, Duration)| now.steady >= queued + MIN_AGE_ON_FULL_DISK;
            let position = others.take(1).chain([0]).find(|&at| self.queue.get(at).is_some_and(is_old_enough))?;
            self.removals_for_space -= 1;
            position
        };
        self.queue.remove(position)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Ends one alloc for each letter, where `F` is a failure, and returns the positions of those that are kept.
    fn kept_of(outcomes: &str, max_allocs: usize) -> Vec<u128> {
        let mut gc = DirectoryGc::new(Retention { max_allocs, ..Retention::default() });
        let now = Now { wall: Default::default(), steady: Duration::ZERO };
        for (number, letter) in (0..).zip(outcomes.chars()) {
            let outcome = if letter == 'F' { Outcome::Failed } else { Outcome::Complete };
            gc.add(AllocId::from_u128(number), None, Some(outcome), now);
            gc.sweep(now, &mut Vec::new());
            for alloc in gc.in_flight.clone() {
                gc.removed(alloc);
            }
        }
        gc.ended.keys().map(|alloc| alloc.as_u128()).collect()
    }

    #[test]
    fn failed_allocs_are_kept_longest_and_leave_room_for_the_latest_others() {
        assert_eq!(kept_of("F........", 3), [0, 7, 8]);
        assert_eq!(kept_of("F..", 1), [0]);
        assert_eq!(kept_of("FFFFF.", 3), [3, 4, 5]);
        assert_eq!(kept_of("FFFFF...", 3), [3, 4, 7]);
        assert_eq!(kept_of(".FFF", 3), [1, 2, 3]);
        assert_eq!(kept_of("F.", 0), []);
    }
}
