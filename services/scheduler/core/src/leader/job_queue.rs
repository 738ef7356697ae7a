//! The queue of jobs to reconcile, and the conditions on which each idle job is queued again.
//!
//! A job is in the queue at most once, however much happens to it. None of this is stored: a new leader reconciles
//! every job once, and each reconciliation returns its job's conditions ([`Wakeups`]) anew.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use orch_model::alloc::Resources;
use orch_model::eval::Trigger;
use orch_model::{Incarnation, Index, NodeId, Timestamp};
use orch_state::Cluster;

use crate::placement::Fleet;
use crate::reconcile::Wakeups;

/// A job with more allocs than this is large. It is queued behind the small jobs of its priority.
const MAX_SMALL_JOB_ALLOCS: u64 = 64;

/// A job's position in the queue, which is ordered by these fields.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Position {
    priority: Reverse<u8>,
    is_large: bool,
    /// The order of arrival.
    sequence: u64,
}

#[derive(Debug, Clone)]
pub(super) struct QueuedJob {
    pub job: Incarnation,
    pub is_large: bool,
    /// The trigger for the eval that is created if the job needs a plan and has no open eval.
    pub trigger: Trigger,
    /// Set if the job was queued only because a node gained capacity. The job is skipped if the jobs ahead of it use
    /// that capacity up.
    only_for_capacity: bool,
}

#[derive(Default)]
pub(super) struct JobQueue {
    queue: BTreeMap<Position, QueuedJob>,
    positions: BTreeMap<Incarnation, Position>,
    last_sequence: u64,
    wakeups: BTreeMap<Incarnation, Wakeups>,
    /// The jobs in `wakeups` that wait for a time, ordered by that time.
    timers: BTreeSet<(Timestamp, Incarnation)>,
    /// The jobs in `wakeups` that wait for a change to a job: a dependency, or themselves.
    watchers: BTreeSet<Incarnation>,
    /// The `watchers` have been queued for all changes up to this index.
    watchers_woken_through: Index,
    /// The nodes that have gained capacity since the queue was last empty.
    nodes_with_new_capacity: BTreeSet<NodeId>,
}

impl JobQueue {
    /// Queues a job. A job that is already queued keeps its position and its trigger.
    pub fn push(&mut self, cluster: &Cluster, job: Incarnation, trigger: Trigger) {
        self.entry(cluster, job, trigger).only_for_capacity = false;
    }

    /// Queues the jobs that wait for a node to join, leave or change.
    pub fn wake_for_membership_change(&mut self, cluster: &Cluster) {
        for job in self.jobs_waiting(|wakeups| wakeups.on_membership_change) {
            self.push(cluster, job, Trigger::NodeChanged);
        }
    }

    /// Queues the jobs that wait for capacity, and that might fit on one of `nodes`.
    pub fn wake_for_capacity(&mut self, cluster: &Cluster, fleet: &Fleet, nodes: Vec<NodeId>) {
        let most_free = nodes.iter().map(|&node| fleet.free_capacity(node)).reduce(Resources::max_each);
        let Some(most_free) = most_free else { return };
        self.nodes_with_new_capacity.extend(nodes);
        for job in self.jobs_waiting(|wakeups| wakeups.on_capacity_for.iter().any(|needed| needed.fits_in(most_free))) {
            self.entry(cluster, job, Trigger::AllocEnded);
        }
    }

    /// Queues the jobs that watch a job which has changed since the last call.
    pub fn wake_for_job_changes(&mut self, cluster: &Cluster) {
        let changes = cluster.changes();
        let since = std::mem::replace(&mut self.watchers_woken_through, changes.index);
        let has_change = |wakeups: &Wakeups| wakeups.on_change_to.iter().any(|job| changes.jobs.of(job) > since);
        let woken: Vec<_> =
            self.watchers.iter().copied().filter(|job| self.wakeups.get(job).is_some_and(has_change)).collect();
        for job in woken {
            self.push(cluster, job, Trigger::DependencyChanged);
        }
    }

    pub fn wake_for_timers(&mut self, cluster: &Cluster, now: Timestamp) {
        while let Some(&(at, job)) = self.timers.first()
            && at <= now
        {
            self.timers.pop_first();
            self.push(cluster, job, Trigger::AllocEnded);
        }
    }

    pub fn next_timer(&self) -> Option<Timestamp> {
        self.timers.first().map(|&(at, _)| at)
    }

    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    /// Takes the next job out of the queue, unless `accept` returns false for it.
    pub fn pop_if(&mut self, fleet: &Fleet, accept: impl Fn(&QueuedJob) -> bool) -> Option<QueuedJob> {
        while let Some(first) = self.queue.first_entry() {
            if !accept(first.get()) {
                return None;
            }
            let queued = first.remove();
            self.positions.remove(&queued.job);
            if !queued.only_for_capacity || self.fits_in_new_capacity(fleet, queued.job) {
                return Some(queued);
            }
        }
        self.nodes_with_new_capacity.clear();
        None
    }

    /// Replaces the conditions on which `job` is queued again.
    pub fn set_wakeups(&mut self, job: Incarnation, wakeups: Wakeups) {
        if let Some(at) = self.wakeups.remove(&job).and_then(|old| old.at) {
            self.timers.remove(&(at, job));
        }
        if let Some(at) = wakeups.at {
            self.timers.insert((at, job));
        }
        if wakeups.on_change_to.is_empty() {
            self.watchers.remove(&job);
        } else {
            self.watchers.insert(job);
        }
        if wakeups != Wakeups::default() {
            self.wakeups.insert(job, wakeups);
        }
    }

    fn jobs_waiting(&self, matches: impl Fn(&Wakeups) -> bool) -> Vec<Incarnation> {
        self.wakeups.iter().filter(|(_, wakeups)| matches(wakeups)).map(|(&job, _)| job).collect()
    }

    fn fits_in_new_capacity(&self, fleet: &Fleet, job: Incarnation) -> bool {
        let fits = |needed: &Resources| {
            self.nodes_with_new_capacity.iter().any(|&node| needed.fits_in(fleet.free_capacity(node)))
        };
        self.wakeups.get(&job).is_some_and(|wakeups| wakeups.on_capacity_for.iter().any(fits))
    }

    /// Returns the job's entry in the queue. A new entry starts with `only_for_capacity` set.
    fn entry(&mut self, cluster: &Cluster, job: Incarnation, trigger: Trigger) -> &mut QueuedJob {
        let position = *self.positions.entry(job).or_insert_with(|| {
            let spec = cluster.incarnation(job).map(|job| job.spec());
            let wanted: u64 = spec.iter().flat_map(|spec| &spec.groups).map(|group| u64::from(group.count)).sum();
            let live = cluster.family(job).map_or(0, |family| family.live_allocs());
            self.last_sequence += 1;
            Position {
                // A job that has been collected only has allocs to stop, and goes first.
                priority: Reverse(spec.map_or(u8::MAX, |spec| spec.priority)),
                is_large: wanted.max(live) > MAX_SMALL_JOB_ALLOCS,
                sequence: self.last_sequence,
            }
        });
        let is_large = position.is_large;
        self.queue.entry(position).or_insert(QueuedJob { job, is_large, trigger, only_for_capacity: true })
    }
}
