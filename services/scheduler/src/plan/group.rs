//! Brings one group to its count and its job's version.

use std::collections::BTreeMap;

use orch_events::alloc::{Outcome, StopCause, Succession};
use orch_events::eval::{Obstacle, WaitReason};
use orch_events::job::Group;
use orch_events::ledger::Slot;
use orch_events::{Entropy, NodeId, Timestamp, Version};
use orch_projections::Cluster;
use orch_projections::cluster::{Alloc, Job};

use super::orders::Orders;
use super::slots::{self, Need, Occupants, Vacancies};
use super::{Watch, in_place};
use crate::fleet::{Berth, Placer};

pub(super) struct GroupPlanner<'a, 'o, 'r> {
    pub cluster: &'a Cluster,
    pub job: &'a Job,
    pub group: &'a Group,
    pub placer: Placer<'a>,
    pub orders: &'a mut Orders<'o, 'r>,
    pub watch: &'a mut Watch,
    pub entropy: &'a mut Entropy,
    pub now: Timestamp,
}

/// The copies that have to wait, by reason.
#[derive(Default)]
struct Backlog {
    no_room: u32,
    /// For a job that runs on every node: which ones had no room, and why.
    refusals: Vec<(NodeId, Obstacle)>,
    /// How many, and when the last is due.
    exits: Option<(u32, Timestamp)>,
    /// How many, and when the first is due.
    delays: Option<(u32, Timestamp)>,
    /// A search has found no node, so the next one would find none either.
    fleet_is_full: bool,
}

impl<'a> GroupPlanner<'a, '_, '_> {
    /// Returns where the group's copies will be.
    pub fn plan(mut self, allocs: Vec<&'a Alloc>) -> BTreeMap<NodeId, u32> {
        let kind = self.job.spec().kind;
        let slots = slots::sort(kind, allocs, |alloc| alloc.stop.is_some() || self.orders.has_dismissed(alloc));
        let outdated = self.review_holders(&slots);

        let mut backlog = Backlog::default();
        let vacancies = Vacancies::new(self.cluster, self.job, self.group, self.orders.forces_reschedule(), self.now);
        let wanted = self.wanted_slots();
        if kind.runs_on_every_node() && wanted.is_empty() && slots.is_empty() && !vacancies.remembers_any() {
            backlog.no_room = self.group.count;
        }
        for slot in wanted {
            let occupants = slots.get(&slot);
            if occupants.is_none_or(|occupants| occupants.holders.is_empty()) {
                let need = vacancies.need(slot, occupants, |alloc| self.orders.fate(alloc));
                self.meet(slot, need, &mut backlog);
            }
        }
        // These come last, so that they count only on the room that the empty slots have left.
        for alloc in outdated {
            self.replace(alloc, &mut backlog);
        }
        self.report(backlog);
        self.placer.into_copies()
    }

    fn wanted_slots(&self) -> Vec<Slot> {
        match self.group.count {
            0 => Vec::new(),
            _ if self.job.spec().kind.runs_on_every_node() => {
                self.placer.suitable_nodes().into_iter().map(Slot::Node).collect()
            }
            count => (0..count).map(Slot::Ordinal).collect(),
        }
    }

    /// Stops the holders that are not wanted and updates those that can be, and returns the ones to be replaced.
    fn review_holders(&mut self, slots: &BTreeMap<Slot, Occupants<'a>>) -> Vec<&'a Alloc> {
        let mut outdated = Vec::new();
        let mut in_place: BTreeMap<Version, bool> = BTreeMap::new();
        for (&slot, occupants) in slots {
            for (seniority, &alloc) in occupants.holders.iter().enumerate() {
                let suits = || self.cluster.node(alloc.node()).is_some_and(|node| self.placer.suits(node));
                let surplus = match slot {
                    _ if self.group.count == 0 => Some(StopCause::ScaledDown),
                    Slot::Ordinal(ordinal) if ordinal >= self.group.count => Some(StopCause::ScaledDown),
                    Slot::Node(_) if !suits() => Some(StopCause::NodeUnsuited),
                    _ => (seniority > 0).then_some(StopCause::Duplicate),
                };
                if let Some(cause) = surplus {
                    self.stop(alloc, cause);
                } else if alloc.version() != self.job.version() {
                    if *in_place.entry(alloc.version()).or_insert_with(|| self.can_update(alloc)) && suits() {
                        self.orders.update(alloc, &self.job.latest.definition);
                    } else {
                        outdated.push(alloc);
                    }
                }
            }
        }
        outdated
    }

    fn can_update(&self, alloc: &Alloc) -> bool {
        let old = self.cluster.definition_of(alloc).zip(self.cluster.group_of(alloc));
        old.is_some_and(|(job, group)| in_place::is_possible((&job.spec, group), (self.job.spec(), self.group)))
    }

    fn stop(&mut self, alloc: &Alloc, cause: StopCause) {
        if self.orders.stop(alloc, cause, false) {
            self.placer.count(alloc.node(), -1);
        }
    }

    fn meet(&mut self, slot: Slot, need: Need, backlog: &mut Backlog) {
        match need {
            Need::Nothing => {}
            Need::Delay(until) => backlog.delays = count_in(backlog.delays, until, Timestamp::min),
            Need::Exit(alloc) => {
                // Its successor's room is set aside again, or the replacements after it would count on that too.
                self.reserve_successor(alloc, false, backlog).ok();
                self.await_exit(alloc, backlog);
            }
            Need::Alloc { replaces, beside } => {
                if !backlog.fleet_is_full && !self.orders.admit(&self.group.name) {
                    return;
                }
                match (self.place(slot, replaces, backlog), beside) {
                    (Ok(()), _) => {}
                    (Err(_), Some(leaving)) => self.await_exit(leaving, backlog),
                    (Err(refusal), None) => backlog.refuse(refusal),
                }
            }
        }
    }

    fn place(&mut self, slot: Slot, replaces: Option<Succession>, backlog: &mut Backlog) -> Result<(), Refusal> {
        let (ordinal, berth) = match slot {
            Slot::Node(node) => (0, self.placer.place_on(node, self.entropy).map_err(|why| Some((node, why)))?),
            Slot::Ordinal(ordinal) => {
                let failed = replaces.as_ref().filter(|it| it.after == Outcome::Failed);
                let shunned = failed.and_then(|it| it.reschedules.last()).map(|last| last.node);
                (ordinal, self.search(shunned, backlog)?)
            }
        };
        self.orders.place((&self.job.latest.definition, &self.group.name, ordinal), berth, replaces, self.entropy);
        Ok(())
    }

    fn search(&mut self, shunned: Option<NodeId>, backlog: &mut Backlog) -> Result<Berth, Refusal> {
        let berth = (!backlog.fleet_is_full).then(|| self.placer.place(shunned, self.entropy)).flatten();
        backlog.fleet_is_full = berth.is_none();
        berth.ok_or(None)
    }

    /// Stops an outdated alloc, but only if its successor has somewhere to go. Otherwise it runs on.
    fn replace(&mut self, alloc: &Alloc, backlog: &mut Backlog) {
        if !self.orders.admit(&self.group.name) {
            return;
        }
        match self.reserve_successor(alloc, true, backlog) {
            Ok(()) => {
                self.orders.stop(alloc, StopCause::Superseded, false);
                self.await_exit(alloc, backlog);
            }
            Err(refusal) => backlog.refuse(refusal),
        }
    }

    /// `counted` says whether the placer still counts `alloc` among the group's copies.
    fn reserve_successor(&mut self, alloc: &Alloc, counted: bool, backlog: &mut Backlog) -> Result<(), Refusal> {
        self.placer.count(alloc.node(), -i32::from(counted));
        let reserved = match self.placer.reserve_after(alloc) {
            Ok(()) => Ok(()),
            Err(obstacle) if self.job.spec().kind.runs_on_every_node() => Err(Some((alloc.node(), obstacle))),
            Err(_) => self.search(None, backlog).map(drop),
        };
        self.placer.count(alloc.node(), i32::from(counted && reserved.is_err()));
        reserved
    }

    fn await_exit(&self, alloc: &Alloc, backlog: &mut Backlog) {
        let ordered = alloc.stop.as_ref().map_or(self.now, |stop| stop.at.time);
        let by = ordered + self.cluster.group_of(alloc).map(Group::stop_allowance).unwrap_or_default();
        backlog.exits = count_in(backlog.exits, by, Timestamp::max);
    }

    fn report(&mut self, Backlog { no_room, refusals, exits, delays, .. }: Backlog) {
        let name = &self.group.name;
        if no_room > 0 {
            let shortfall =
                if refusals.is_empty() { self.placer.shortfall() } else { self.placer.shortfall_on(refusals) };
            self.watch.nodes = true;
            if shortfall.obstacles.iter().any(|(obstacle, _)| obstacle.is_exhaustion()) {
                self.watch.room.push(self.placer.least_needed());
            }
            self.orders.wait(name, no_room, WaitReason::NoRoom(shortfall));
        }
        if let Some((count, by)) = exits {
            self.orders.wait(name, count, WaitReason::Exit { by });
        }
        if let Some((count, until)) = delays {
            self.watch.alarm = Some(self.watch.alarm.map_or(until, |alarm| alarm.min(until)));
            self.orders.wait(name, count, WaitReason::RescheduleDelay { until });
        }
    }
}

/// The node that had no room and why, when only one would do.
type Refusal = Option<(NodeId, Obstacle)>;

impl Backlog {
    fn refuse(&mut self, refusal: Refusal) {
        self.no_room += 1;
        self.refusals.extend(refusal);
    }
}

fn count_in(
    so_far: Option<(u32, Timestamp)>,
    time: Timestamp,
    pick: fn(Timestamp, Timestamp) -> Timestamp,
) -> Option<(u32, Timestamp)> {
    Some(so_far.map_or((1, time), |(count, earlier)| (count + 1, pick(earlier, time))))
}
