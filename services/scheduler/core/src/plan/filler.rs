//! Places the allocs of one version of one group, and keeps count of those that have to wait.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use orch_model::alloc::{Resources, StopCause, Succession};
use orch_model::disk::DiskSource;
use orch_model::eval::{Obstacle, WaitReason};
use orch_model::job::{DiskPolicy, Group, JobVersion};
use orch_model::ledger::Slot;
use orch_model::{Entropy, NodeId, Timestamp};
use orch_state::Cluster;
use orch_state::cluster::Alloc;

use super::orders::{Newcomer, Orders};
use super::vacancies::{Need, Vacancies, Vacancy};
use super::{Context, Watch};
use crate::fleet::{Berth, Placer, Preemption};

/// How often a job that waits for a stray to end is looked at again.
const STRAY_RECHECK: Duration = Duration::from_secs(1);

pub(super) struct Filler<'f, 'a, 'r> {
    cluster: &'a Cluster,
    definition: &'a Arc<JobVersion>,
    group: &'a Group,
    canary: bool,
    /// A stray of the group, beside which nothing is placed.
    stray: Option<WaitReason>,
    placer: Placer<'f>,
    preemption: Option<Preemption>,
    orders: &'f mut Orders<'a, 'r>,
    watch: &'f mut Watch,
    entropy: &'f mut Entropy,
    now: Timestamp,
    backlog: Backlog,
}

/// The copies that have to wait, by reason.
#[derive(Default)]
struct Backlog {
    no_room: u32,
    behind_stray: u32,
    /// For a job that runs on every node: which ones had no room, and why.
    refusals: Vec<(NodeId, Obstacle)>,
    /// How many, and when the last is due.
    exits: Option<(u32, Timestamp)>,
    /// How many, and when the first is due.
    delays: Option<(u32, Timestamp)>,
    /// A search has found no node, so the next one would find none either.
    fleet_is_full: bool,
}

/// The node that had no room and why, when only one would do.
type Refusal = Option<(NodeId, Obstacle)>;

impl<'f, 'a, 'r> Filler<'f, 'a, 'r> {
    pub fn new(
        cx: &'f mut Context<'a, 'r>,
        (definition, group): (&'a Arc<JobVersion>, &'a Group),
        canary: bool,
    ) -> Self {
        let Context { cluster, fleet, entropy, now, orders, staying, watch, .. } = cx;
        let placer = Placer::new(fleet, cluster, &definition.spec, group, staying);
        let (cluster, now, backlog) = (*cluster, *now, Backlog::default());
        let stray = cluster.strays_of(&definition.job).find(|(_, stray)| stray.group.name == group.name);
        let stray = stray.map(|(node, stray)| WaitReason::Stray { alloc: stray.alloc, node: node.info().name.clone() });
        Self {
            cluster,
            definition,
            group,
            canary,
            stray,
            placer,
            preemption: None,
            orders,
            watch,
            entropy,
            now,
            backlog,
        }
    }

    /// For a job that runs on every node, when none suits it.
    pub fn has_no_node(&mut self) {
        self.backlog.no_room += 1;
    }

    /// Places as if this alloc had gone already.
    pub fn overlook(&mut self, alloc: &Alloc) {
        self.placer.overlook(alloc.node());
    }

    pub fn fill(&mut self, found: Vec<Vacancy>, vacancies: &Vacancies) {
        for vacancy in found {
            match vacancy {
                Vacancy::One(slot) => self.fill_one(slot, vacancies),
                Vacancy::Fresh(ordinals) => self.fill_fresh(ordinals),
            }
        }
    }

    /// What keeps one of these waiting keeps the rest too, so they are only counted.
    fn fill_fresh(&mut self, ordinals: Range<u32>) {
        for ordinal in ordinals.clone() {
            let left = ordinals.end - ordinal;
            if self.stray.is_some() {
                return self.backlog.behind_stray += left;
            }
            if !self.backlog.fleet_is_full && self.orders.is_full() {
                return self.orders.defer(&self.group.name, left);
            }
            if self.place(Slot::Ordinal(ordinal), None, None).is_err() && !self.make_room(None) {
                return self.backlog.no_room += left - 1;
            }
        }
    }

    fn fill_one(&mut self, slot: Slot, vacancies: &Vacancies) {
        match vacancies.need(slot, self.orders) {
            Need::Nothing => {}
            Need::Delay(until) => self.backlog.delays = count_in(self.backlog.delays, until, Timestamp::min),
            Need::Exit(alloc) => {
                // Its successor's room is set aside again, or the replacements after it would count on that too.
                self.reserve_successor(alloc).ok();
                self.await_exits(&[alloc]);
            }
            Need::Alloc { .. } if self.stray.is_some() => self.backlog.behind_stray += 1,
            Need::Alloc { replaces, beside } => {
                if !self.backlog.fleet_is_full && !self.orders.admit(&self.group.name) {
                    return;
                }
                match (self.place(slot, replaces, vacancies.disk(slot)), beside) {
                    (Ok(()), _) => {
                        if let Some(last) = vacancies.newest(slot).filter(|last| self.orders.yields(last)) {
                            self.orders.lose_to_replacement(last);
                        }
                    }
                    (Err(_), Some(leaving)) => self.await_exits(&[leaving]),
                    (Err(refusal), None) => _ = self.make_room(refusal),
                }
            }
        }
    }

    /// Stops up to `allowed` outdated allocs, but only those whose successors have somewhere to go. The others run on.
    /// After the first `confirmed` it only finds them room. Returns how many had somewhere to go.
    pub fn replace(&mut self, outdated: &[&Alloc], allowed: usize, confirmed: usize) -> usize {
        if self.stray.is_some() {
            self.backlog.behind_stray += outdated.len().min(allowed) as u32;
            return 0;
        }
        let mut ready = 0;
        for alloc in outdated {
            if ready == allowed || !self.orders.admit(&self.group.name) {
                continue;
            }
            self.placer.count(alloc.node(), -1);
            match self.reserve_successor(alloc) {
                Ok(()) => {
                    if ready < confirmed {
                        self.orders.stop(alloc, StopCause::Superseded, false);
                        self.await_exits(&[alloc]);
                    }
                    ready += 1;
                }
                Err(refusal) => {
                    self.placer.count(alloc.node(), 1);
                    self.make_room(refusal);
                }
            }
        }
        ready
    }

    fn place(&mut self, slot: Slot, replaces: Option<Succession>, disk: Option<DiskSource>) -> Result<(), Refusal> {
        let (ordinal, berth) = match slot {
            Slot::Node(node) => (0, self.placer.place_on(node, self.entropy).map_err(|why| Some((node, why)))?),
            Slot::Ordinal(ordinal) => {
                let home = disk
                    .as_ref()
                    .map_or(replaces.as_ref().map(|it| it.node), |it| (!it.in_use).then_some(it.holder.node));
                let home = home.filter(|_| self.group.disk_policy != DiskPolicy::Scratch);
                let failed = replaces.as_ref().filter(|succession| !succession.reschedules.is_empty());
                match home.and_then(|node| self.placer.place_on(node, self.entropy).ok()) {
                    Some(berth) => (ordinal, berth),
                    None => (ordinal, self.search(failed.map(|succession| succession.node))?),
                }
            }
        };
        let newcomer =
            Newcomer { definition: self.definition, group: self.group, ordinal, canary: self.canary, replaces, disk };
        self.orders.place(newcomer, berth, self.entropy);
        Ok(())
    }

    fn search(&mut self, shunned: Option<NodeId>) -> Result<Berth, Refusal> {
        let berth = (!self.backlog.fleet_is_full).then(|| self.placer.place(shunned, self.entropy)).flatten();
        self.backlog.fleet_is_full = berth.is_none();
        berth.ok_or(None)
    }

    fn reserve_successor(&mut self, alloc: &Alloc) -> Result<(), Refusal> {
        match self.placer.reserve_after(alloc) {
            Ok(()) => Ok(()),
            Err(obstacle) if self.definition.spec.kind.runs_on_every_node() => Err(Some((alloc.node(), obstacle))),
            Err(_) => self.search(None).map(drop),
        }
    }

    /// Preempts for a copy that found no room, if the job may and that would help. Otherwise the copy waits for room.
    /// Returns whether it did.
    fn make_room(&mut self, refusal: Refusal) -> bool {
        let preemption = self.preemption.get_or_insert_with(|| Preemption::new(self.cluster, self.definition));
        let only = refusal.as_ref().map(|(node, _)| *node);
        let victims = (!self.orders.is_full()).then(|| preemption.find(&mut self.placer, self.cluster, only)).flatten();
        let Some(victims) = victims else {
            self.backlog.no_room += 1;
            self.backlog.refusals.extend(refusal);
            return false;
        };
        victims.iter().for_each(|victim| self.orders.preempt(victim, &self.group.name));
        self.await_exits(&victims);
        // The job is planned first whenever room is freed, so that no job of lower priority takes it back.
        self.watch.room = vec![Resources::default()];
        true
    }

    /// Counts one copy that waits for all of these.
    fn await_exits(&mut self, allocs: &[&Alloc]) {
        let due = |alloc: &&Alloc| {
            let ordered = alloc.stop.as_ref().map_or(self.now, |stop| stop.at.time);
            ordered + self.cluster.group_of(alloc).map(Group::stop_allowance).unwrap_or_default()
        };
        let by = allocs.iter().map(due).max().unwrap_or(self.now);
        self.backlog.exits = count_in(self.backlog.exits, by, Timestamp::max);
    }

    /// Says what waits and why, and returns how many copies found no room.
    pub fn finish(self) -> u32 {
        let (name, Backlog { no_room, behind_stray, refusals, exits, delays, .. }) = (&self.group.name, self.backlog);
        if no_room > 0 {
            let shortfall =
                if refusals.is_empty() { self.placer.shortfall() } else { self.placer.shortfall_on(refusals) };
            self.watch.nodes = true;
            if shortfall.obstacles.iter().any(|(obstacle, _)| obstacle.is_exhaustion()) {
                self.watch.room.push(self.placer.least_needed());
            }
            self.orders.wait(name, no_room, WaitReason::NoRoom(shortfall));
        }
        if let Some(reason) = self.stray.filter(|_| behind_stray > 0) {
            self.watch.wake_at(self.now + STRAY_RECHECK);
            // The copies wait at any level. Only saying so takes one that every control service reads.
            if reason.level() <= self.cluster.level() {
                self.orders.wait(name, behind_stray, reason);
            }
        }
        if let Some((count, by)) = exits {
            // The node may stop taking allocs, and then the exit frees no room that would wake the job.
            self.watch.nodes = true;
            self.orders.wait(name, count, WaitReason::Exit { by });
        }
        if let Some((count, until)) = delays {
            self.watch.wake_at(until);
            self.orders.wait(name, count, WaitReason::RescheduleDelay { until });
        }
        no_room
    }
}

fn count_in(
    so_far: Option<(u32, Timestamp)>,
    time: Timestamp,
    pick: fn(Timestamp, Timestamp) -> Timestamp,
) -> Option<(u32, Timestamp)> {
    Some(so_far.map_or((1, time), |(count, earlier)| (count + 1, pick(earlier, time))))
}
