//! Which jobs to look at next. A job is on the agenda at most once, however much happens to it.
//!
//! None of this is stored. A new term looks at every job once, and that fills it in again.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use orch_model::alloc::Resources;
use orch_model::eval::Trigger;
use orch_model::{Incarnation, Index, NodeId, Timestamp};
use orch_state::Cluster;

use crate::fleet::Fleet;
use crate::plan::Watch;

/// A job with more allocs than this yields to the smaller ones of its priority, so that they never wait behind it.
const SMALL_JOB: u64 = 64;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    priority: Reverse<u8>,
    large: bool,
    arrival: u64,
}

#[derive(Debug, Clone)]
pub(super) struct Item {
    pub job: Incarnation,
    pub large: bool,
    /// What its eval says, if a plan comes of it and nobody had asked for one.
    pub trigger: Trigger,
    /// It is here only because a node gained room, which the jobs before it may have taken.
    for_room: bool,
}

#[derive(Default)]
pub(super) struct Agenda {
    queue: BTreeMap<Rank, Item>,
    ranks: BTreeMap<Incarnation, Rank>,
    arrivals: u64,
    watches: BTreeMap<Incarnation, Watch>,
    alarms: BTreeSet<(Timestamp, Incarnation)>,
    /// The jobs that wait for others, and the index up to which changes to those have been noted.
    dependents: BTreeSet<Incarnation>,
    noted: Index,
    /// The nodes that have gained room since the queue was last empty.
    roomier: BTreeSet<NodeId>,
}

impl Agenda {
    pub fn add(&mut self, cluster: &Cluster, job: Incarnation, trigger: Trigger) {
        self.enqueue(cluster, job, trigger, false);
    }

    /// A node has come, gone, or changed what it is.
    pub fn fleet_changed(&mut self, cluster: &Cluster) {
        let woken: Vec<_> = self.watches.iter().filter(|(_, watch)| watch.nodes).map(|(&job, _)| job).collect();
        woken.into_iter().for_each(|job| self.add(cluster, job, Trigger::NodeChanged));
    }

    pub fn room_gained(&mut self, cluster: &Cluster, fleet: &Fleet, nodes: Vec<NodeId>) {
        let Some(most) = nodes.iter().map(|&node| fleet.room(node)).reduce(Resources::max_each) else { return };
        self.roomier.extend(nodes);
        let may_fit = |watch: &Watch| watch.room.iter().any(|ask| ask.fits_in(most));
        let woken: Vec<_> = self.watches.iter().filter(|(_, watch)| may_fit(watch)).map(|(&job, _)| job).collect();
        woken.into_iter().for_each(|job| self.enqueue(cluster, job, Trigger::AllocEnded, true));
    }

    pub fn wake_dependents(&mut self, cluster: &Cluster) {
        let (changes, noted) = (cluster.changes(), std::mem::replace(&mut self.noted, cluster.changes().index));
        let has_news = |watch: &Watch| watch.jobs.iter().any(|job| changes.jobs.of(job) > noted);
        let woken: Vec<_> =
            self.dependents.iter().copied().filter(|job| self.watches.get(job).is_some_and(has_news)).collect();
        woken.into_iter().for_each(|job| self.add(cluster, job, Trigger::DependencyChanged));
    }

    pub fn ring_alarms(&mut self, cluster: &Cluster, now: Timestamp) {
        while let Some(&(_, job)) = self.alarms.first().filter(|&&(at, _)| at <= now) {
            self.alarms.pop_first();
            self.add(cluster, job, Trigger::AllocEnded);
        }
    }

    pub fn next_alarm(&self) -> Option<Timestamp> {
        self.alarms.first().map(|&(at, _)| at)
    }

    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    /// The next job, unless `admit` turns it away.
    pub fn next(&mut self, fleet: &Fleet, admit: impl Fn(&Item) -> bool) -> Option<Item> {
        while let Some(first) = self.queue.first_entry() {
            if !admit(first.get()) {
                return None;
            }
            let item = first.remove();
            self.ranks.remove(&item.job);
            let still_fits = |ask: &Resources| self.roomier.iter().any(|&node| ask.fits_in(fleet.room(node)));
            if !item.for_room || self.watches.get(&item.job).is_some_and(|watch| watch.room.iter().any(still_fits)) {
                return Some(item);
            }
        }
        self.roomier.clear();
        None
    }

    /// Replaces what wakes `job`.
    pub fn watch(&mut self, job: Incarnation, watch: Watch) {
        if let Some(at) = self.watches.remove(&job).and_then(|old| old.alarm) {
            self.alarms.remove(&(at, job));
        }
        self.alarms.extend(watch.alarm.map(|at| (at, job)));
        self.dependents.remove(&job);
        self.dependents.extend((!watch.jobs.is_empty()).then_some(job));
        if watch != Watch::default() {
            self.watches.insert(job, watch);
        }
    }

    fn enqueue(&mut self, cluster: &Cluster, job: Incarnation, trigger: Trigger, for_room: bool) {
        if let Some(queued) = self.ranks.get(&job).and_then(|rank| self.queue.get_mut(rank)) {
            queued.for_room &= for_room;
            return;
        }
        let spec = cluster.incarnation(job).map(|job| job.spec());
        let wanted: u64 = spec.iter().flat_map(|spec| &spec.groups).map(|group| u64::from(group.count)).sum();
        let large = wanted.max(cluster.family(job).map_or(0, |family| family.live_allocs())) > SMALL_JOB;
        self.arrivals += 1;
        let rank =
            Rank { priority: Reverse(spec.map_or(u8::MAX, |spec| spec.priority)), large, arrival: self.arrivals };
        self.ranks.insert(job, rank);
        self.queue.insert(rank, Item { job, large, trigger, for_room });
    }
}
