//! One scheduler's term as the leader. It queues the jobs that have changed, and fills one [`Round`] after another with
//! their plans.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use orch_model::draft::Draft;
use orch_model::eval::Trigger;
use orch_model::{Actor, Entropy, Event, Incarnation, Index, NodeId, Now};
use orch_state::Cluster;
use orch_state::cluster::{Alloc, Family};

use super::confirmations::Confirmations;
use super::drains::Drains;
use super::intents::Intents;
use super::job_queue::{JobQueue, QueuedJob};
use super::liveness::Liveness;
use super::recovery_pause::RecoveryPause;
use super::repair::{self, Repairs};
use super::{Scheduler, cost, sync};
use crate::Config;
use crate::placement::{Fleet, NodeChange};
use crate::reconcile::{Environment, JobToReconcile, Mode, Wakeups, reconcile};
use crate::round::Round;

/// The most nodes that one round marks down. The rest follow a second later.
const MAX_NODES_MARKED_DOWN: usize = 5_000;

/// About how many rows of the view one round may read. New records cannot be folded while a round holds the lock on the
/// view, and reconciling a job takes time even if it yields no event.
const MAX_ROWS_READ: usize = 50_000;

/// A forecast turns [fast](Mode::FastForecast) once it has read this many rows of the view.
const MAX_ROWS_AT_REAL_PACE: usize = 50_000;

pub(crate) struct Term {
    mode: Mode,
    /// How many rows of the view all of the term's rounds have read.
    rows_read: usize,
    /// The index of the election that began this term.
    elected: Index,
    actor: Actor,
    lost_after: Duration,
    /// The jobs that are affected by changes up to this index have been queued.
    queued_through: Index,
    /// How often the view had been rebuilt from the log when `queued_through` was last set.
    rebuilds: u64,

    fleet: Fleet,
    queue: JobQueue,
    liveness: Liveness,
    repairs: Repairs,
    intents: Intents,
    drains: Drains,
    confirmations: Confirmations,
    /// The nodes that may need a full sync.
    to_sync: BTreeSet<NodeId>,

    /// While this is set, no job is reconciled.
    recovery_pause: Option<RecoveryPause>,
    /// How long to pause when a node reports that the log was rewound. It is `None` after the first such pause of the
    /// term, so that no node can hold up planning repeatedly.
    rewind_pause: Option<Duration>,

    /// The jobs that take too long to plan on the shared view.
    costly_jobs: VecDeque<QueuedJob>,
    /// The one costly job that the current decision may plan, because it runs on a copy of the view.
    allowed_costly_job: Option<Incarnation>,
    in_flight: InFlight,
    /// Whether the latest round has reconciled a large job.
    reconciled_large_job: bool,
}

/// The work in the last draft. If that draft does not reach the log, all of this has to be done again.
#[derive(Default)]
struct InFlight {
    jobs: Vec<QueuedJob>,
    synced_nodes: Vec<NodeId>,
    /// Whether the draft came from [`Intents`], and so held reverts and launches instead of plans.
    is_intents: bool,
    is_abandoned: bool,
}

impl Term {
    pub fn begin(cluster: &Cluster, elected: Index, config: &Config, actor: Actor, now: Now) -> Self {
        Self {
            mode: Mode::Real,
            rows_read: 0,
            elected,
            actor,
            lost_after: config.lost_after,
            queued_through: Index::ZERO,
            rebuilds: 0,
            fleet: Fleet::default(),
            queue: JobQueue::default(),
            liveness: Liveness::new(config.node_grace, now),
            repairs: Repairs::new(config.orphan_timeout),
            intents: Intents::default(),
            drains: Drains::default(),
            confirmations: Confirmations::new(config.heartbeat_interval()),
            to_sync: BTreeSet::new(),
            recovery_pause: RecoveryPause::at_election(cluster, config.node_grace, now),
            rewind_pause: Some(config.node_grace),
            costly_jobs: VecDeque::new(),
            allowed_costly_job: None,
            in_flight: InFlight::default(),
            reconciled_large_job: false,
        }
    }

    /// A term for a forecast, in which nothing happens only because time passes: no periodic job is launched, no orphan
    /// times out, and as the term gets no probes, no node is marked down. Every running alloc counts as confirmed.
    pub fn for_forecast(cluster: &Cluster, actor: Actor, now: Now) -> Self {
        let config = Config { orphan_timeout: Duration::MAX, ..Config::named(actor.name.clone()) };
        let term = Self::begin(cluster, cluster.changes().index, &config, actor, now);
        Self { mode: Mode::Forecast, recovery_pause: None, rewind_pause: None, ..term }
    }

    pub fn elected(&self) -> Index {
        self.elected
    }

    pub(super) fn liveness(&mut self) -> &mut Liveness {
        &mut self.liveness
    }

    pub(super) fn confirmations(&mut self) -> &mut Confirmations {
        &mut self.confirmations
    }

    pub fn has_costly_work(&self) -> bool {
        !self.costly_jobs.is_empty()
    }

    /// Lets the next decision plan the costly job that has waited longest.
    pub fn allow_one_costly_job(&mut self, cluster: &Cluster) {
        if let Some(QueuedJob { job, trigger, .. }) = self.costly_jobs.pop_front() {
            self.allowed_costly_job = Some(job);
            self.queue.push(cluster, job, trigger);
        }
    }

    pub fn abandon(&mut self, now: Now) {
        self.in_flight.is_abandoned = true;
        // Whatever kept a round from reaching the log may also have kept heartbeats from arriving, so the nodes' grace
        // periods start again. A draft of intents is different: most likely a user's write just got in first.
        if !self.in_flight.is_intents {
            self.liveness.restart_grace_periods(now);
        }
    }

    pub fn idle_timeout(&self, now: Now) -> Option<Duration> {
        if self.recovery_pause.is_some() {
            return Some(Scheduler::PROBE_INTERVAL);
        }
        if !self.queue.is_empty() {
            return Some(Duration::ZERO);
        }
        let next = [self.queue.next_timer(), self.intents.next_launch()].into_iter().flatten().min()?;
        Some(next.since(now.wall))
    }

    pub fn decide(&mut self, cluster: &Cluster, now: Now, entropy: &mut Entropy) -> Option<Draft> {
        // A draft of intents is refused whenever a user's write reaches the intent subject first, and that can happen
        // again and again. Intents and rounds take turns, so that those retries cannot starve the rounds.
        let round_goes_first = self.in_flight.is_intents;
        self.queue_changes(cluster, now);
        let draft = if round_goes_first {
            self.decide_round(cluster, now, entropy).or_else(|| self.decide_intents(cluster, now, entropy))
        } else {
            self.decide_intents(cluster, now, entropy).or_else(|| self.decide_round(cluster, now, entropy))
        };
        self.allowed_costly_job = None;
        draft
    }

    fn decide_intents(&mut self, cluster: &Cluster, now: Now, entropy: &mut Entropy) -> Option<Draft> {
        let draft = self.intents.decide(cluster, &self.actor, now.wall, entropy);
        self.in_flight.is_intents = draft.is_some();
        draft
    }

    fn decide_round(&mut self, cluster: &Cluster, now: Now, entropy: &mut Entropy) -> Option<Draft> {
        let mut round = Round::new(cluster, self.actor.clone());
        for node in self.liveness.expired_nodes(cluster, now).into_iter().take(MAX_NODES_MARKED_DOWN) {
            round.add_event(Event::NodeMarkedDown { node });
        }
        self.repairs.exclude_unresponsive_nodes(cluster, now, &mut round);
        // A round that takes nodes out of service holds nothing else, so that nothing is placed on those nodes.
        if !round.is_empty() {
            return round.into_draft();
        }

        // A sync lists a node's allocs as the view has them, without this round's orders. So it has to come before
        // those orders, or it would undo them.
        self.sync_nodes(cluster, now, &mut round);
        self.drains.complete(cluster, now, &mut round);
        self.recovery_pause.take_if(|pause| pause.is_over(cluster, now));
        if self.recovery_pause.is_none() {
            self.reconcile_jobs(cluster, now, entropy, &mut round);
        }
        round.into_draft()
    }

    /// Queues every job that is affected by what has changed since the last decision, and updates the fleet.
    fn queue_changes(&mut self, cluster: &Cluster, now: Now) {
        let last_draft = std::mem::take(&mut self.in_flight);
        if last_draft.is_abandoned {
            for QueuedJob { job, trigger, .. } in last_draft.jobs {
                self.queue.push(cluster, job, trigger);
            }
            self.to_sync.extend(last_draft.synced_nodes);
        }

        let changes = cluster.changes();
        // A rebuild of the view can change rows at indexes that have already been seen, so everything is queued again.
        let since = if self.rebuilds == changes.rebuilds { self.queued_through } else { Index::ZERO };
        self.rebuilds = changes.rebuilds;
        self.queued_through = changes.capacity.latest().max(changes.needs_plan.latest()).max(changes.settings);

        for &job in changes.needs_plan.since(since) {
            self.queue.push(cluster, job, Trigger::AllocEnded);
        }
        // New settings can let a blocked job preempt, so they wake the same jobs as a new node does.
        if changes.settings > since {
            self.queue.wake_for_membership_change(cluster);
        }

        let mut nodes: BTreeSet<NodeId> = changes.capacity.since(since).copied().collect();
        if changes.capacity.last_removal() > since {
            nodes.extend(self.fleet.ids().filter(|&id| cluster.node(id).is_none()));
        }
        nodes.extend(self.fleet.take_reserved_nodes());
        self.refresh_nodes(cluster, nodes, now);

        self.repairs.refresh(cluster, now, &mut self.to_sync);
        for job in self.repairs.jobs() {
            self.queue.push(cluster, job, Trigger::OrphanDetected);
        }
        for job in self.confirmations.jobs_to_wake(changes.index, now) {
            self.queue.push(cluster, job, Trigger::Deployment);
        }
        self.queue.wake_for_job_changes(cluster);
        self.queue.wake_for_timers(cluster, now.wall);
    }

    /// Reads `nodes` from the view again, and queues the jobs that run on them or wait for them.
    fn refresh_nodes(&mut self, cluster: &Cluster, nodes: BTreeSet<NodeId>, now: Now) {
        let mut membership_changed = false;
        let mut gained_capacity = Vec::new();
        for id in nodes {
            let node = cluster.node(id);
            let change = self.fleet.refresh(id, node);
            match change {
                NodeChange::Membership => membership_changed = true,
                NodeChange::GainedCapacity => gained_capacity.push(id),
                NodeChange::None => {}
            }
            // A new registration shows that the node is alive, just as a heartbeat does.
            if node.is_some_and(|node| node.awaits_sync()) && self.to_sync.insert(id) {
                self.liveness.record_heartbeat(id, now);
            }
            self.drains.note_node(id, node, self.elected, now);

            // The fleet reports no changes for a node that accepts no new allocs. But any change to such a node may
            // matter to the allocs that it has: it may have gone down or reconnected, or had a drain set or cancelled.
            if change == NodeChange::Membership || node.is_none_or(|node| !node.takes_allocs()) {
                let is_draining = node.is_some_and(|node| node.drain().is_some());
                let trigger = if is_draining { Trigger::NodeDrain } else { Trigger::NodeChanged };
                let jobs: BTreeSet<Incarnation> =
                    cluster.live_allocs_on(id).map(|alloc| alloc.placement.incarnation).collect();
                for job in jobs {
                    self.queue.push(cluster, job, trigger.clone());
                }
            }
        }
        if membership_changed {
            self.queue.wake_for_membership_change(cluster);
        }
        self.queue.wake_for_capacity(cluster, &self.fleet, gained_capacity);
    }

    /// Sends a full sync to the nodes that have registered or have a new finding, using up to half of the round.
    fn sync_nodes(&mut self, cluster: &Cluster, now: Now, round: &mut Round) {
        while !round.is_half_full()
            && let Some(id) = self.to_sync.pop_first()
        {
            let Some(node) = cluster.node(id) else { continue };
            if !node.awaits_sync() && !repair::needs_sync(cluster, node) {
                continue;
            }
            if cluster.election().is_some_and(|election| node.registration.indicates_rewind(election.epoch))
                && let Some(duration) = self.rewind_pause.take()
            {
                self.recovery_pause = Some(RecoveryPause::after_rewind(duration, now));
            }
            sync::send(cluster, node, round);
            self.in_flight.synced_nodes.push(id);
        }
    }

    /// Reconciles queued jobs until the queue is empty or the round is full.
    fn reconcile_jobs(&mut self, cluster: &Cluster, now: Now, entropy: &mut Entropy, round: &mut Round) {
        let follows_large_job = std::mem::take(&mut self.reconciled_large_job);
        let accepts = |queued: &QueuedJob, round: &Round, has_large_job: bool| {
            if !queued.is_large {
                return !round.is_full();
            }
            // After a round with a large job, small jobs get a round to themselves, because a small round commits much
            // sooner.
            let is_for_small_jobs = follows_large_job && !has_large_job && !round.is_empty();
            // A large job also waits for the next round if this one is half full, so that its plan is less likely to be
            // split.
            !is_for_small_jobs && !round.is_half_full()
        };

        let mut rows_read = 0;
        let mut unfinished = Vec::new();
        while rows_read < MAX_ROWS_READ
            && let Some(queued) = self.queue.pop_if(&self.fleet, |job| accepts(job, round, self.reconciled_large_job))
        {
            let Some(family) = cluster.family(queued.job) else {
                // The job and all its allocs, evals and deployments have been collected.
                self.queue.set_wakeups(queued.job, Wakeups::default());
                self.confirmations.wait_for(queued.job, BTreeSet::new(), now);
                continue;
            };
            let job = cluster.incarnation(queued.job);
            let is_costly = job.is_some_and(|job| !job.is_stopped() && cost::is_costly(cluster, job.spec()));
            if is_costly && self.allowed_costly_job != Some(queued.job) {
                if self.costly_jobs.iter().all(|waiting| waiting.job != queued.job) {
                    self.costly_jobs.push_back(queued);
                }
                continue;
            }
            self.reconciled_large_job |= queued.is_large;
            rows_read += 1 + family.allocs.len() + job.map_or(0, |job| job.spec().groups.len());

            let wakeups = self.reconcile_job(cluster, &queued, family, now, entropy, round);
            if wakeups.immediately {
                unfinished.push(queued.clone());
            }
            self.queue.set_wakeups(queued.job, wakeups);
            self.in_flight.jobs.push(queued);
        }
        self.rows_read = self.rows_read.saturating_add(rows_read);
        if self.mode == Mode::Forecast && self.rows_read > MAX_ROWS_AT_REAL_PACE {
            self.mode = Mode::FastForecast;
        }
        // The jobs that need another plan are queued after the loop, so that they are not reconciled twice in one
        // round. Their next plan needs a view that includes this round.
        for QueuedJob { job, trigger, .. } in unfinished {
            self.queue.push(cluster, job, trigger);
        }
    }

    fn reconcile_job(
        &mut self,
        cluster: &Cluster,
        queued: &QueuedJob,
        family: &Family,
        now: Now,
        entropy: &mut Entropy,
        round: &mut Round,
    ) -> Wakeups {
        let incarnation = queued.job;
        let env = Environment {
            cluster,
            fleet: &mut self.fleet,
            entropy,
            now: now.wall,
            lost_after: self.lost_after,
            drain_deadlines: self.drains.deadlines(),
            confirmed_by_node: &|alloc: &Alloc| {
                self.mode != Mode::Real || self.confirmations.is_confirmed(alloc, cluster.changes().index, now)
            },
            confirmation_is_overdue: self.confirmations.is_overdue(incarnation, now),
            mode: self.mode,
        };
        let target = JobToReconcile {
            key: &family.job,
            incarnation,
            job: cluster.incarnation(incarnation).map(AsRef::as_ref),
            trigger: &queued.trigger,
            repairs: self.repairs.of_job(incarnation),
        };
        let mut wakeups = reconcile(env, round, &target).wakeups;
        self.confirmations.wait_for(incarnation, std::mem::take(&mut wakeups.on_confirmation_from), now);
        self.intents.note_planned(incarnation);
        if self.mode == Mode::Real {
            self.intents.schedule_launch(cluster, incarnation);
        }
        wakeups
    }
}
