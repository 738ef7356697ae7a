//! When the directories and claims of ended allocs are removed: oldest first, a few at a time.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use orch_model::{AllocId, Index, Now};

use super::io::{DiskUse, Effect};
use super::later;

const MAX_IN_FLIGHT: usize = 2;
const RETRY_PAUSE: Duration = Duration::from_secs(5);
/// A full disk removes no alloc younger than this, so that its logs can still be read.
const YOUNGEST_UNDER_PRESSURE: Duration = Duration::from_secs(60);

/// How much of its ended allocs a node keeps.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Retention {
    /// Live allocs do not count.
    pub max_allocs: usize,
    pub disk_percent: u8,
    pub inode_percent: u8,
    /// How long the files of a sticky disk that were not handed on are kept, whatever the other limits say.
    pub disks: Duration,
}

impl Default for Retention {
    fn default() -> Self {
        Self { max_allocs: 50, disk_percent: 80, inode_percent: 70, disks: Duration::from_hours(24) }
    }
}

#[derive(Debug, Clone)]
pub(super) struct Janitor {
    retention: Retention,
    /// Each alloc, with the index of its end where this agent reported that.
    ended: BTreeMap<AllocId, Option<Index>>,
    /// With the time that each came in.
    queue: VecDeque<(AllocId, Duration)>,
    in_flight: BTreeSet<AllocId>,
    /// Allocs that are not removed before this, as their files may be taken over. They are not in the queue meanwhile.
    kept: BTreeMap<AllocId, Duration>,
    expiries: BTreeSet<(Duration, AllocId)>,
    /// Removals that failed. They wait apart, so that one which always fails costs no other alloc its place.
    retries: VecDeque<(AllocId, Duration)>,
    /// How many more the last measurement of the disk calls for.
    pressure: usize,
    forgotten_through: Index,
}

impl Janitor {
    pub fn new(retention: Retention) -> Self {
        let (ended, queue, in_flight, kept, expiries, retries) = Default::default();
        Self {
            retention,
            ended,
            queue,
            in_flight,
            kept,
            expiries,
            retries,
            pressure: 0,
            forgotten_through: Index::ZERO,
        }
    }

    /// The latest end of an alloc that has been removed, or is being removed.
    pub fn forgotten_through(&self) -> Index {
        self.forgotten_through
    }

    pub fn holds(&self, alloc: AllocId) -> bool {
        self.ended.contains_key(&alloc)
    }

    /// Takes over an alloc whose end is in the log.
    pub fn admit(&mut self, alloc: AllocId, end: Option<Index>, now: Now) {
        if !self.holds(alloc) {
            self.ended.insert(alloc, end);
            self.queue.extend((!self.kept.contains_key(&alloc)).then_some((alloc, now.steady)));
        }
    }

    /// Gives an alloc back, and tells whether it was here.
    pub fn withdraw(&mut self, alloc: AllocId) -> bool {
        let held = self.ended.remove(&alloc).is_some();
        if held {
            self.queue.retain(|&(queued, _)| queued != alloc);
            self.retries.retain(|&(queued, _)| queued != alloc);
        }
        held
    }

    /// Keeps an alloc from now on, for as long as a sticky disk is kept. It need not have ended yet.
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
        self.queue.extend((self.holds(alloc) && !is_being_removed).then_some((alloc, now.steady)));
    }

    pub fn measured(&mut self, disk: DiskUse) {
        let full =
            disk.bytes_percent > self.retention.disk_percent || disk.inodes_percent > self.retention.inode_percent;
        self.pressure = if full { MAX_IN_FLIGHT } else { 0 };
    }

    /// Returns whether the alloc is to be forgotten now.
    pub fn removed(&mut self, alloc: AllocId) -> bool {
        self.in_flight.remove(&alloc) && self.ended.remove(&alloc).is_some()
    }

    pub fn failed(&mut self, alloc: AllocId, now: Now) {
        if self.in_flight.remove(&alloc) && self.holds(alloc) {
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
            self.forgotten_through = self.forgotten_through.max(end.unwrap_or(Index::ZERO));
            self.in_flight.insert(alloc);
            effects.push(Effect::CleanUp(alloc));
        }
    }

    fn next(&mut self, now: Now) -> Option<(AllocId, Duration)> {
        if self.retries.front().is_some_and(|&(_, due)| due <= now.steady) {
            return self.retries.pop_front();
        }
        if self.queue.len() <= self.retention.max_allocs {
            self.queue.front().filter(|&&(_, since)| since + YOUNGEST_UNDER_PRESSURE <= now.steady)?;
            self.pressure = self.pressure.checked_sub(1)?;
        }
        self.queue.pop_front()
    }
}
