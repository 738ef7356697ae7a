//! Fills a group's empty slots with allocs of one version, and counts the allocs that have to wait. The steps that
//! reconcile a group reach [`crate::placement`] through this module.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use orch_model::alloc::{ReplacedAlloc, Resources, StopCause};
use orch_model::disk::DiskSource;
use orch_model::eval::{Obstacle, WaitReason};
use orch_model::job::{DiskPolicy, Group, JobVersion};
use orch_model::ledger::Slot;
use orch_model::{Entropy, NodeId, Timestamp};
use orch_state::Cluster;
use orch_state::cluster::Alloc;

use super::context::{Context, Mode, Wakeups};
use super::plan_builder::{NewAlloc, PlanBuilder};
use super::slots::GroupState;
use super::vacancies::{SlotHistory, SlotNeed, Vacancy};
use crate::placement::{Placer, Preemption, Reservation};

/// How often a job that waits for a stray to end is reconciled again.
const STRAY_POLL_INTERVAL: Duration = Duration::from_secs(1);

/// What kind of alloc a [`Filler`] places.
#[derive(Clone, Copy)]
pub(super) struct AllocTemplate<'a> {
    pub definition: &'a Arc<JobVersion>,
    pub group: &'a Group,
    pub is_canary: bool,
}

impl<'a> AllocTemplate<'a> {
    /// An alloc of the job's current version that is not a canary.
    pub fn regular(state: &GroupState<'a>) -> Self {
        Self { definition: &state.job.latest.definition, group: state.group, is_canary: false }
    }
}

pub(super) struct Filler<'f, 'a, 'r> {
    cluster: &'a Cluster,
    template: AllocTemplate<'a>,
    /// Set if a node runs a stray of this group. Nothing is placed until the stray has ended, so that no work runs
    /// twice.
    stray: Option<WaitReason>,
    /// The node that the job's rebalance has chosen for each ordinal that it moves.
    destinations: BTreeMap<u32, NodeId>,
    placer: Placer<'f>,
    /// Built when the first alloc finds no capacity.
    preemption: Option<Preemption>,
    /// Set once a search has found no node for this group. Further searches are skipped, because they would find none
    /// either.
    no_node_fits: bool,
    waiting: WaitingAllocs,
    plan: &'f mut PlanBuilder<'a, 'r>,
    wakeups: &'f mut Wakeups,
    entropy: &'f mut Entropy,
    now: Timestamp,
    mode: Mode,
}

/// The allocs that cannot be placed yet, by reason.
#[derive(Default)]
struct WaitingAllocs {
    for_capacity: u32,
    /// For a job that runs on every node, the nodes that could not take their alloc, each with the reason.
    blocked_nodes: Vec<(NodeId, Obstacle)>,
    for_stray: u32,
    /// These wait for an earlier alloc of their slot, or for a preempted alloc, to exit.
    for_exit: u32,
    /// The latest exit deadline among the allocs that are waited for.
    exit_deadline: Option<Timestamp>,
    /// These wait for a reschedule delay to end.
    for_delay: u32,
    /// When the first reschedule delay ends.
    first_delay_end: Option<Timestamp>,
}

/// Where an alloc could not be placed.
enum NoCapacity {
    Anywhere,
    /// The alloc can run only on this node.
    OnNode(NodeId, Obstacle),
}

impl<'f, 'a, 'r> Filler<'f, 'a, 'r> {
    pub fn new(cx: &'f mut Context<'a, 'r>, template: AllocTemplate<'a>) -> Self {
        let AllocTemplate { definition, group, .. } = template;
        let stray = cx.cluster.strays_of(&definition.job).find(|(_, stray)| stray.group.name == group.name);
        let rebalance = cx.cluster.active_rebalance(definition.incarnation).map(|row| &row.request);
        let moves = rebalance.filter(|request| request.version == definition.version).map(|request| &request.moves);
        let moves = moves.into_iter().flatten().filter(|step| step.group == group.name);
        Self {
            cluster: cx.cluster,
            template,
            stray: stray.map(|(node, stray)| WaitReason::Stray { alloc: stray.alloc, node: node.info().name.clone() }),
            destinations: moves.map(|step| (step.ordinal, step.to)).collect(),
            placer: Placer::new(cx.fleet, cx.cluster, &definition.spec, group, &mut cx.alloc_counts),
            preemption: None,
            no_node_fits: false,
            waiting: WaitingAllocs::default(),
            plan: &mut cx.plan,
            wakeups: &mut cx.wakeups,
            entropy: cx.entropy,
            now: cx.now,
            mode: cx.mode,
        }
    }

    /// Call this for a system job that has no feasible node, and therefore no slots. It counts one alloc as waiting for
    /// capacity, so that the plan explains why nothing runs.
    pub fn count_no_feasible_node(&mut self) {
        self.waiting.for_capacity += 1;
    }

    /// Ranks the nodes as if this alloc had already ended.
    pub fn ignore_for_ranking(&mut self, alloc: &Alloc) {
        self.placer.ignore_for_ranking(alloc.node());
    }

    pub fn fill(&mut self, vacancies: Vec<Vacancy>, history: &SlotHistory) {
        for vacancy in vacancies {
            match vacancy {
                Vacancy::One(slot) => self.fill_one(slot, history),
                Vacancy::Unused(ordinals) => self.fill_unused(ordinals),
            }
        }
    }

    /// Fills slots that have never had an alloc. They are all alike, so once one can neither be placed nor preempt,
    /// the rest are counted as waiting without being tried.
    fn fill_unused(&mut self, ordinals: Range<u32>) {
        for ordinal in ordinals.clone() {
            let remaining = ordinals.end - ordinal;
            if self.stray.is_some() {
                self.waiting.for_stray += remaining;
                return;
            }
            if !self.no_node_fits && self.plan.is_round_full() {
                self.plan.defer(&self.template.group.name, remaining);
                return;
            }
            if let Err(failure) = self.place(Slot::Ordinal(ordinal), None, None)
                && !self.try_to_preempt(failure)
            {
                self.waiting.for_capacity += remaining - 1;
                return;
            }
        }
    }

    fn fill_one(&mut self, slot: Slot, history: &SlotHistory) {
        match history.need_of(slot, self.plan) {
            SlotNeed::Nothing => {}
            SlotNeed::WaitUntil(time) => {
                self.waiting.for_delay += 1;
                self.waiting.first_delay_end = Some(self.waiting.first_delay_end.map_or(time, |first| first.min(time)));
            }
            SlotNeed::WaitForExit(alloc) => {
                // Reservations last for only one round. So the capacity for this replacement is reserved again in each
                // round. Otherwise another alloc's replacement could be promised the same capacity.
                let destination = self.destinations.get(&alloc.placement.ordinal);
                if destination.is_none_or(|&node| self.placer.reserve_on(node, self.entropy).is_err()) {
                    self.reserve_replacement(alloc).ok();
                }
                self.wait_for_exits(&[alloc]);
            }
            SlotNeed::Alloc { .. } if self.stray.is_some() => self.waiting.for_stray += 1,
            SlotNeed::Alloc { replaces, still_exiting } => {
                if !self.no_node_fits && self.plan.defer_if_full(&self.template.group.name) {
                    return;
                }
                match (self.place(slot, replaces, history.disk(slot)), still_exiting) {
                    (Ok(()), _) => {
                        if let Some(previous) = history.newest(slot)
                            && self.plan.is_lost_on_replacement(previous)
                        {
                            self.plan.mark_replaced_alloc_lost(previous);
                        }
                    }
                    (Err(_), Some(exiting)) => self.wait_for_exits(&[exiting]),
                    (Err(failure), None) => _ = self.try_to_preempt(failure),
                }
            }
        }
    }

    /// Reserves capacity for the replacements of up to `max_reserved` outdated allocs, and stops the first
    /// `max_stopped` of those allocs. An alloc whose replacement would not fit keeps running. Returns how many
    /// replacements fit.
    pub fn reserve_replacements_and_stop(
        &mut self,
        outdated: &[&Alloc],
        max_reserved: usize,
        max_stopped: usize,
    ) -> usize {
        if self.stray.is_some() {
            self.waiting.for_stray += outdated.len().min(max_reserved) as u32;
            return 0;
        }
        let mut reserved = 0;
        for alloc in outdated {
            if reserved == max_reserved {
                break;
            }
            if self.plan.defer_if_full(&self.template.group.name) {
                continue;
            }
            // The old alloc must not count against its own replacement in a spread or a `distinct_*` constraint.
            self.placer.adjust_count(alloc.node(), -1);
            match self.reserve_replacement(alloc) {
                Ok(()) => {
                    if reserved < max_stopped {
                        self.plan.stop(alloc, StopCause::Superseded);
                        self.wait_for_exits(&[alloc]);
                    }
                    reserved += 1;
                }
                Err(failure) => {
                    self.placer.adjust_count(alloc.node(), 1);
                    self.try_to_preempt(failure);
                }
            }
        }
        reserved
    }

    /// Whether `node` has the resources for one more alloc, besides `set_aside`.
    pub fn has_room_beside(&self, node: NodeId, set_aside: Resources) -> bool {
        self.placer.has_room_beside(node, set_aside)
    }

    /// Reserves capacity for the replacement of `alloc`, on the node `to` or else on any node. Returns whether that
    /// succeeded.
    fn reserve_for_move(&mut self, alloc: &Alloc, to: Option<NodeId>) -> bool {
        // The old alloc must not count against its own replacement in a spread or a `distinct_*` constraint.
        self.placer.adjust_count(alloc.node(), -1);
        let fits = self.stray.is_none()
            && match to {
                Some(node) => self.placer.reserve_on(node, self.entropy).is_ok(),
                None => self.reserve_anywhere(None).is_ok(),
            };
        if !fits {
            self.placer.adjust_count(alloc.node(), 1);
        }
        fits
    }

    /// Stops `alloc` if [its replacement fits](Self::reserve_for_move), and returns whether it fits.
    pub fn stop_to_move(&mut self, alloc: &Alloc, to: Option<NodeId>, cause: StopCause) -> bool {
        let fits = self.reserve_for_move(alloc, to);
        if fits {
            self.plan.stop(alloc, cause);
            self.wait_for_exits(&[alloc]);
        }
        fits
    }

    fn place(
        &mut self,
        slot: Slot,
        replaces: Option<ReplacedAlloc>,
        disk: Option<DiskSource>,
    ) -> Result<(), NoCapacity> {
        let (ordinal, reservation) = match slot {
            Slot::Node(node) => {
                let reserved = self.placer.reserve_on(node, self.entropy);
                (0, reserved.map_err(|obstacle| NoCapacity::OnNode(node, obstacle))?)
            }
            Slot::Ordinal(ordinal) => (ordinal, self.reserve_for_ordinal(ordinal, replaces.as_ref(), disk.as_ref())?),
        };
        let AllocTemplate { definition, group, is_canary } = self.template;
        let alloc = NewAlloc { definition, group, ordinal, canary: is_canary, replaces, disk };
        self.plan.place(alloc, reservation, self.entropy);
        Ok(())
    }

    /// An alloc goes to the node that a rebalance has chosen for it, or else to the node with its sticky disk's files,
    /// if it fits there. Otherwise, an alloc that is being rescheduled avoids the node on which it failed.
    fn reserve_for_ordinal(
        &mut self,
        ordinal: u32,
        replaces: Option<&ReplacedAlloc>,
        disk: Option<&DiskSource>,
    ) -> Result<Reservation, NoCapacity> {
        if let Some(&node) = self.destinations.get(&ordinal)
            && replaces.is_none_or(|previous| previous.node != node)
            && let Ok(reservation) = self.placer.reserve_on(node, self.entropy)
        {
            return Ok(reservation);
        }
        let node_with_files = match disk {
            _ if self.template.group.disk_policy == DiskPolicy::Scratch => None,
            Some(disk) if disk.in_use => None,
            Some(disk) => Some(disk.holder.node),
            None => replaces.map(|previous| previous.node),
        };
        if let Some(node) = node_with_files
            && let Ok(reservation) = self.placer.reserve_on(node, self.entropy)
        {
            return Ok(reservation);
        }
        let failed = replaces.filter(|previous| !previous.reschedules.is_empty());
        self.reserve_anywhere(failed.map(|previous| previous.node))
    }

    fn reserve_anywhere(&mut self, avoid: Option<NodeId>) -> Result<Reservation, NoCapacity> {
        if self.no_node_fits {
            return Err(NoCapacity::Anywhere);
        }
        let reservation = self.placer.place(avoid, self.entropy);
        self.no_node_fits = reservation.is_none();
        reservation.ok_or(NoCapacity::Anywhere)
    }

    /// Reserves capacity for this round for the alloc that will replace `old`, on the same node if possible.
    fn reserve_replacement(&mut self, old: &Alloc) -> Result<(), NoCapacity> {
        match self.placer.reserve_replacement(old) {
            Ok(()) => Ok(()),
            Err(obstacle) if self.template.definition.spec.kind.runs_on_every_node() => {
                Err(NoCapacity::OnNode(old.node(), obstacle))
            }
            Err(_) => self.reserve_anywhere(None).map(drop),
        }
    }

    /// Preempts other jobs' allocs for an alloc that found no capacity, if the job may preempt and that would help.
    /// Otherwise it counts the alloc as waiting for capacity. Returns whether it preempted.
    fn try_to_preempt(&mut self, failure: NoCapacity) -> bool {
        let preemption = self.preemption.get_or_insert_with(|| Preemption::new(self.cluster, self.template.definition));
        let only_on = match failure {
            NoCapacity::Anywhere => None,
            NoCapacity::OnNode(node, _) => Some(node),
        };
        if !self.plan.is_round_full()
            && let Some(victims) = preemption.find_victims(&mut self.placer, self.cluster, only_on)
        {
            for victim in &victims {
                self.plan.preempt(victim, &self.template.group.name);
            }
            self.wait_for_exits(&victims);
            // Waiting for zero resources wakes the job whenever any capacity is freed. Its priority then puts it ahead
            // of the preempted jobs in the queue, which would otherwise take the capacity back.
            self.wakeups.on_capacity_for = vec![Resources::default()];
            return true;
        }
        self.waiting.for_capacity += 1;
        if let NoCapacity::OnNode(node, obstacle) = failure {
            self.waiting.blocked_nodes.push((node, obstacle));
        }
        false
    }

    /// Counts one alloc that has to wait until all of `exiting` have ended.
    fn wait_for_exits(&mut self, exiting: &[&Alloc]) {
        let exit_deadline = |alloc: &&Alloc| {
            let ordered = alloc.stop.as_ref().map_or(self.now, |stop| stop.at.time);
            ordered + self.cluster.group_of(alloc).map(Group::max_stop_duration).unwrap_or_default()
        };
        let deadline = exiting.iter().map(exit_deadline).max().unwrap_or(self.now);
        self.waiting.for_exit += 1;
        self.waiting.exit_deadline = self.waiting.exit_deadline.max(Some(deadline));
    }

    /// Reports the waiting allocs in the plan, and sets their wake-ups. Returns how many allocs found no capacity.
    pub fn finish(self) -> u32 {
        let group = &self.template.group.name;
        let waiting = self.waiting;
        if waiting.for_capacity > 0 {
            let shortfall = if waiting.blocked_nodes.is_empty() {
                self.placer.shortfall()
            } else {
                self.placer.shortfall_on(waiting.blocked_nodes)
            };
            self.wakeups.on_membership_change = true;
            if shortfall.obstacles.iter().any(|(obstacle, _)| obstacle.is_exhaustion()) {
                self.wakeups.on_capacity_for.push(self.placer.least_needed());
            }
            self.plan.report_waiting(group, waiting.for_capacity, WaitReason::NoRoom(shortfall));
        }
        if let Some(reason) = self.stray
            && waiting.for_stray > 0
        {
            if self.mode == Mode::Real {
                self.wakeups.wake_at(self.now + STRAY_POLL_INTERVAL);
            }
            // The reason is recorded only if the cluster's format level allows it. The allocs wait either way.
            if reason.level() <= self.cluster.level() {
                self.plan.report_waiting(group, waiting.for_stray, reason);
            }
        }
        if let Some(by) = waiting.exit_deadline {
            // If the exiting alloc's node becomes ineligible, its exit frees no capacity, and so does not wake this
            // job. The change to the node has to wake it instead.
            self.wakeups.on_membership_change = true;
            self.plan.report_waiting(group, waiting.for_exit, WaitReason::Exit { by });
        }
        if let Some(until) = waiting.first_delay_end {
            self.wakeups.wake_at(until);
            self.plan.report_waiting(group, waiting.for_delay, WaitReason::RescheduleDelay { until });
        }
        waiting.for_capacity
    }
}
