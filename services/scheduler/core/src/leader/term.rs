//! One scheduler's time in office: it notes what has changed, and fills one round after another.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use orch_model::draft::Draft;
use orch_model::eval::Trigger;
use orch_model::{Actor, Entropy, Event, Incarnation, Index, NodeId, Now};
use orch_state::Cluster;
use orch_state::cluster::Alloc;

use super::agenda::{Agenda, Item};
use super::confirmations::Confirmations;
use super::drains::Drains;
use super::intents::Intents;
use super::liveness::Liveness;
use super::repair::Repairs;
use super::roll_call::RollCall;
use super::{Scheduler, cost, sync};
use crate::Config;
use crate::fleet::{Fleet, Shift};
use crate::plan::{self, Matter, Planning};
use crate::round::Round;

/// The most nodes that one round marks down. The rest follow a second later.
const MAX_DOWN: usize = 5_000;

pub(super) struct Term {
    elected: Index,
    actor: Actor,
    /// The cluster's changes have been noted up to here.
    seen: Option<Index>,
    rebuilds: u64,
    fleet: Fleet,
    agenda: Agenda,
    liveness: Liveness,
    /// No job is planned while there is one.
    roll_call: Option<RollCall>,
    /// How long the roll call after a rewind lasts. A term has one at most, so that no node can keep plans waiting.
    rewind_roll_call: Option<Duration>,
    repairs: Repairs,
    intents: Intents,
    drains: Drains,
    confirmations: Confirmations,
    lost_after: Duration,
    /// The jobs that take too long to be planned on the shared view, and the one that the next round may take even so.
    costly: VecDeque<Item>,
    admitted: Option<Incarnation>,
    /// The nodes that may be owed a full sync.
    unsynced: BTreeSet<NodeId>,
    in_flight: InFlight,
    /// Whether the last round looked at a large job.
    planned_large: bool,
}

/// What the last round dealt with, which has to be looked at again if it does not land.
#[derive(Default)]
struct InFlight {
    jobs: Vec<Item>,
    synced: Vec<NodeId>,
    /// It was no round, but a draft of intents.
    intents: bool,
    abandoned: bool,
}

impl Term {
    pub fn begin(cluster: &Cluster, elected: Index, config: &Config, actor: Actor, now: Now) -> Self {
        Self {
            elected,
            actor,
            seen: None,
            rebuilds: 0,
            fleet: Fleet::default(),
            agenda: Agenda::default(),
            liveness: Liveness::new(config.node_grace, now),
            roll_call: RollCall::begin(cluster, config.node_grace, now),
            rewind_roll_call: Some(config.node_grace),
            repairs: Repairs::new(config.orphan_timeout),
            intents: Intents::default(),
            drains: Drains::default(),
            confirmations: Confirmations::new(config.heartbeat_interval()),
            lost_after: config.lost_after,
            costly: VecDeque::new(),
            admitted: None,
            unsynced: BTreeSet::new(),
            in_flight: InFlight::default(),
            planned_large: false,
        }
    }

    pub fn elected(&self) -> Index {
        self.elected
    }

    pub fn liveness(&mut self) -> &mut Liveness {
        &mut self.liveness
    }

    pub fn confirmations(&mut self) -> &mut Confirmations {
        &mut self.confirmations
    }

    pub fn has_costly_work(&self) -> bool {
        !self.costly.is_empty()
    }

    pub fn admit_costly_job(&mut self, cluster: &Cluster) {
        if let Some(Item { job, trigger, .. }) = self.costly.pop_front() {
            self.admitted = Some(job);
            self.agenda.add(cluster, job, trigger);
        }
    }

    pub fn abandon(&mut self, now: Now) {
        self.in_flight.abandoned = true;
        // What kept a plan from the log may have kept heartbeats away too. An intent merely lost a race with a user.
        if !self.in_flight.intents {
            self.liveness.interrupt(now);
        }
    }

    pub fn patience(&self, now: Now) -> Option<Duration> {
        if self.roll_call.is_some() {
            return Some(Scheduler::PROBE_INTERVAL);
        }
        if !self.agenda.is_empty() {
            return Some(Duration::ZERO);
        }
        self.agenda.next_alarm().into_iter().chain(self.intents.next_launch()).min().map(|alarm| alarm.since(now.wall))
    }

    pub fn decide(&mut self, cluster: &Cluster, now: Now, entropy: &mut Entropy) -> Option<Draft> {
        let draft = self.draft(cluster, now, entropy);
        self.admitted = None;
        draft
    }

    fn draft(&mut self, cluster: &Cluster, now: Now, entropy: &mut Entropy) -> Option<Draft> {
        // Users can win the race for the intent subject for a long time, so intents and plans take turns.
        let plans_first = self.in_flight.intents;
        self.take_stock(cluster, now);
        let plans = plans_first.then(|| self.fill_round(cluster, now, entropy)).flatten();
        if plans.is_some() {
            return plans;
        }
        let intents = self.intents.decide(cluster, &self.actor, now.wall, entropy);
        self.in_flight.intents = intents.is_some();
        intents.or_else(|| (!plans_first).then(|| self.fill_round(cluster, now, entropy)).flatten())
    }

    fn fill_round(&mut self, cluster: &Cluster, now: Now, entropy: &mut Entropy) -> Option<Draft> {
        let mut round = Round::new(cluster, self.actor.clone());

        // Nothing else goes in with these, so that nothing is placed on a node as it goes down.
        let down = self.liveness.overdue(cluster, now);
        down.into_iter().take(MAX_DOWN).for_each(|node| round.state(Event::NodeMarkedDown { node }));
        self.repairs.give_up_on_nodes(cluster, now, &mut round);
        if round.is_empty() {
            // Syncs come first: they list what the view holds, which is none of this round's orders.
            self.answer_registrations(cluster, now, &mut round);
            self.drains.complete(cluster, now, &mut round);
            self.roll_call.take_if(|roll_call| roll_call.is_over(cluster, now));
            if self.roll_call.is_none() {
                self.plan_jobs(cluster, now, entropy, &mut round);
            }
        }
        round.into_draft()
    }

    /// Puts on the agenda whatever has changed since the last round.
    fn take_stock(&mut self, cluster: &Cluster, now: Now) {
        let InFlight { jobs, synced, abandoned, .. } = std::mem::take(&mut self.in_flight);
        if abandoned {
            jobs.into_iter().for_each(|item| self.agenda.add(cluster, item.job, item.trigger));
            self.unsynced.extend(synced);
        }

        let changes = cluster.changes();
        if std::mem::replace(&mut self.rebuilds, changes.rebuilds) != changes.rebuilds {
            self.seen = None;
        }
        let seen = self
            .seen
            .replace(changes.capacity.latest().max(changes.stirred.latest()).max(changes.settings))
            .unwrap_or(Index::ZERO);
        changes.stirred.since(seen).for_each(|&job| self.agenda.add(cluster, job, Trigger::AllocEnded));

        if changes.settings > seen {
            self.agenda.fleet_changed(cluster);
        }

        let mut nodes: BTreeSet<NodeId> = changes.capacity.since(seen).copied().collect();
        if changes.capacity.last_removal() > seen {
            nodes.extend(self.fleet.ids().filter(|&id| cluster.node(id).is_none()));
        }
        nodes.extend(self.fleet.take_claimed());
        self.note_nodes(cluster, nodes, now);

        for (job, trigger) in self.repairs.review(cluster, now, &mut self.unsynced) {
            self.agenda.add(cluster, job, trigger);
        }
        for job in self.confirmations.due(changes.index, now) {
            self.agenda.add(cluster, job, Trigger::Deployment);
        }
        self.agenda.wake_dependents(cluster);
        self.agenda.ring_alarms(cluster, now.wall);
    }

    fn note_nodes(&mut self, cluster: &Cluster, nodes: BTreeSet<NodeId>, now: Now) {
        let (mut reshaped, mut roomier) = (false, Vec::new());
        for id in nodes {
            let node = cluster.node(id);
            let shift = self.fleet.refresh(id, node);
            match shift {
                Shift::Reshaped => reshaped = true,
                Shift::Roomier => roomier.push(id),
                Shift::None => {}
            }
            if node.is_some_and(|node| node.awaits_sync()) && self.unsynced.insert(id) {
                self.liveness.heard(id, now);
            }
            let is_draining = node.is_some_and(|node| node.drain().is_some());
            self.drains.note(id, node, self.elected, now);
            // A node that takes no allocs may be down or draining, or have just come back or had its drain cancelled.
            if shift == Shift::Reshaped || node.is_none_or(|node| !node.takes_allocs()) {
                let trigger = if is_draining { Trigger::NodeDrain } else { Trigger::NodeChanged };
                let jobs: BTreeSet<Incarnation> =
                    cluster.live_allocs_on(id).map(|it| it.placement.incarnation).collect();
                jobs.into_iter().for_each(|job| self.agenda.add(cluster, job, trigger.clone()));
            }
        }
        if reshaped {
            self.agenda.fleet_changed(cluster);
        }
        self.agenda.room_gained(cluster, &self.fleet, roomier);
    }

    fn answer_registrations(&mut self, cluster: &Cluster, now: Now, round: &mut Round) {
        while !round.is_half_full()
            && let Some(id) = self.unsynced.pop_first()
        {
            if let Some(node) = cluster.node(id).filter(|&node| node.awaits_sync() || Repairs::owes_sync(cluster, node))
            {
                if cluster.election().is_some_and(|election| node.registration.indicates_rewind(election.epoch))
                    && let Some(duration) = self.rewind_roll_call.take()
                {
                    self.roll_call = Some(RollCall::after_a_rewind(duration, now));
                }
                sync::send(cluster, node, round);
                self.in_flight.synced.push(id);
            }
        }
    }

    fn plan_jobs(&mut self, cluster: &Cluster, now: Now, entropy: &mut Entropy, round: &mut Round) {
        /// Looking at a job costs time even when nothing comes of it, and the fold waits meanwhile.
        const MAX_ALLOCS_LOOKED_AT: usize = 50_000;

        let (mut looked_at, mut unfinished) = (0, Vec::new());
        // After a round of large jobs, small ones get a round to themselves, which is through much sooner.
        let yields = std::mem::take(&mut self.planned_large);
        // A large job also waits for the next round where it has a better chance of fitting whole.
        let admits = |item: &Item, round: &Round, planned_large: bool| match item.large {
            true => !round.is_half_full() && (!yields || planned_large || round.is_empty()),
            false => !round.is_full(),
        };
        while looked_at < MAX_ALLOCS_LOOKED_AT
            && let Some(item) = self.agenda.next(&self.fleet, |item| admits(item, round, self.planned_large))
        {
            let Some(family) = cluster.family(item.job) else {
                self.agenda.watch(item.job, Default::default());
                self.confirmations.inquire(item.job, BTreeSet::new(), now);
                continue;
            };
            let (job, verdicts) = (cluster.incarnation(item.job).map(AsRef::as_ref), self.repairs.verdicts(item.job));
            let is_costly = job.is_some_and(|job| !job.is_stopped() && cost::is_costly(cluster, job.spec()));
            if is_costly && self.admitted != Some(item.job) {
                if self.costly.iter().all(|waiting| waiting.job != item.job) {
                    self.costly.push_back(item);
                }
                continue;
            }
            self.planned_large |= item.large;
            looked_at += 1 + family.allocs.len() + job.map_or(0, |job| job.spec().groups.len());
            let matter = Matter { key: &family.job, incarnation: item.job, job, unasked: &item.trigger, verdicts };
            let planning = Planning {
                cluster,
                fleet: &mut self.fleet,
                round,
                entropy,
                now: now.wall,
                lost_after: self.lost_after,
                drains: &self.drains,
                confirms: &|alloc: &Alloc| self.confirmations.confirms(alloc, cluster.changes().index, now),
                tells_of_silence: self.confirmations.is_overdue(item.job, now),
            };
            let (mut watch, _) = plan::plan(planning, &matter);
            self.confirmations.inquire(item.job, std::mem::take(&mut watch.unconfirmed), now);
            self.intents.note_planned(cluster, item.job);
            if watch.unfinished {
                unfinished.push(item.clone());
            }
            self.agenda.watch(item.job, watch);
            self.in_flight.jobs.push(item);
        }
        unfinished.into_iter().for_each(|item| self.agenda.add(cluster, item.job, item.trigger));
    }
}
