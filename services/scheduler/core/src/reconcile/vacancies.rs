//! Finds a group's empty slots, and decides what each needs from its history.
//!
//! A slot's history is its newest alloc. If gc has collected all of the slot's allocs, the history is what the job's
//! ledger records for the slot.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;

use orch_model::alloc::{Outcome, ReplacedAlloc, StopCause};
use orch_model::disk::DiskSource;
use orch_model::job::{DiskPolicy, Group, JobKind, ReschedulePolicy};
use orch_model::ledger::{Failure, GroupLedger, Slot};
use orch_model::{FormatLevel, Timestamp, Version};
use orch_state::Cluster;
use orch_state::cluster::{Alloc, Job, SlotOutcome};

use super::context::Context;
use super::plan_builder::{PlanBuilder, PlannedEnd};
use super::reschedule;
use super::slots::{Slots, WantedSlots};

pub(super) enum Vacancy {
    /// A slot that has a history, or that belongs to a node, and so has to be looked at on its own.
    One(Slot),
    /// Ordinals that have no history, and are therefore all alike.
    Unused(Range<u32>),
}

/// What has to be done about an empty slot.
pub(super) enum SlotNeed<'a> {
    /// The slot's work is done, or has failed with no reschedule attempt left.
    Nothing,
    /// A new alloc is to be placed.
    Alloc {
        replaces: Option<ReplacedAlloc>,
        /// An earlier alloc of the slot that is still exiting, and may hold the capacity that the new one needs.
        still_exiting: Option<&'a Alloc>,
    },
    /// The slot is filled once this alloc has exited. An alloc never runs beside its replacement, because the two may
    /// share files or a role.
    WaitForExit(&'a Alloc),
    /// The slot is filled when its reschedule delay ends.
    WaitUntil(Timestamp),
}

/// The history of one group's regular slots, or of its canary slots.
pub(super) struct SlotHistory<'a, 's> {
    cluster: &'a Cluster,
    slots: &'s Slots<'a>,
    /// The group's regular slots, if `slots` are its canary slots.
    regular_slots: Option<&'s Slots<'a>>,
    kind: JobKind,
    /// The version that the slots are to be filled with.
    version: Version,
    policy: Option<ReschedulePolicy>,
    /// The ledger for finished and failed work. `None` if it was written for another version.
    work_ledger: Option<&'a GroupLedger>,
    /// The ledger for the location of disks, which holds across versions. `None` if the group's disk is not sticky.
    disk_ledger: Option<&'a GroupLedger>,
    is_sticky: bool,
    forces_reschedule: bool,
    now: Timestamp,
}

impl<'a, 's> SlotHistory<'a, 's> {
    pub fn new(cx: &Context<'a, '_>, job: &Job, version: Version, group: &Group, slots: &'s Slots<'a>) -> Self {
        let kind = job.spec().kind;
        let is_sticky = group.disk_policy != DiskPolicy::Scratch;
        let ledger = cx.cluster.ledger(job.incarnation());
        let group_ledger = ledger.and_then(|ledger| ledger.groups.get(&group.name));
        let is_of_this_version = ledger.is_some_and(|ledger| ledger.version == version);
        Self {
            cluster: cx.cluster,
            slots,
            regular_slots: None,
            kind,
            version,
            policy: reschedule::policy(kind, group),
            work_ledger: if is_of_this_version { group_ledger } else { None },
            disk_ledger: if is_sticky { group_ledger } else { None },
            is_sticky,
            forces_reschedule: cx.plan.forces_reschedule(),
            now: cx.now,
        }
    }

    /// Marks the slots as canary slots. The ledger's record of work is about the regular slots, so it is not used.
    pub fn of_canaries_beside(self, regular_slots: &'s Slots<'a>) -> Self {
        Self { work_ledger: None, regular_slots: Some(regular_slots), ..self }
    }

    /// Whether any slot has an alloc, or has finished or failed work in the ledger.
    pub fn has_history(&self) -> bool {
        let records_work = |ledger: &GroupLedger| ledger.done != Default::default() || !ledger.failed.is_empty();
        !self.slots.is_empty() || self.work_ledger.is_some_and(records_work)
    }

    /// Returns the wanted slots that may need an alloc, in order. The slots in `other_slots` are treated like slots
    /// with a history, so `is_empty` is asked about each of them too. The time that this takes depends on the number of
    /// slots with a history, not on the group's count.
    pub fn find(&self, wanted: &WantedSlots, other_slots: &Slots, is_empty: impl Fn(&Slot) -> bool) -> Vec<Vacancy> {
        let count = match wanted {
            WantedSlots::Nodes(nodes) => {
                return nodes.iter().map(|&node| Slot::Node(node)).filter(is_empty).map(Vacancy::One).collect();
            }
            WantedSlots::Ordinals(count) => *count,
        };
        let failed = self.work_ledger.iter().flat_map(|ledger| &ledger.failed).map(|(slot, _)| slot);
        let with_disk = self.disk_ledger.iter().flat_map(|ledger| &ledger.disks).map(|(slot, _)| slot);
        let with_history: BTreeSet<&Slot> =
            self.slots.keys().chain(other_slots.keys()).chain(failed).chain(with_disk).collect();

        // `used` lists the ranges of ordinals that have a history. A range comes with its slot if it is one slot that
        // is empty. The gaps between the ranges are the unused ordinals.
        let single_slots = with_history.into_iter().filter_map(|slot| match *slot {
            Slot::Ordinal(ordinal) => Some((ordinal..ordinal + 1, is_empty(slot).then_some(*slot))),
            Slot::Node(_) => None,
        });
        let done = self.work_ledger.iter().flat_map(|ledger| ledger.done.ordinals()).map(|range| (range, None));
        let mut used: Vec<_> = single_slots.chain(done).filter(|(range, _)| range.start < count).collect();
        used.sort_by_key(|(range, _)| range.start);

        let mut vacancies = Vec::new();
        let mut next = 0;
        for (range, empty_slot) in used {
            if next < range.start {
                vacancies.push(Vacancy::Unused(next..range.start));
            }
            vacancies.extend(empty_slot.map(Vacancy::One));
            next = next.max(range.end);
        }
        if next < count {
            vacancies.push(Vacancy::Unused(next..count));
        }
        vacancies
    }

    /// Returns the last alloc that was placed in the slot.
    pub fn newest(&self, slot: Slot) -> Option<&'a Alloc> {
        self.slots.get(&slot)?.newest
    }

    pub fn need_of(&self, slot: Slot, plan: &PlanBuilder) -> SlotNeed<'a> {
        let Some(last) = self.newest(slot) else {
            return match self.work_ledger.map(|ledger| SlotOutcome::of_collected(ledger, slot)) {
                Some(SlotOutcome::Done) => SlotNeed::Nothing,
                Some(SlotOutcome::Failed(failure)) => self.need_after_failure(&failure, Outcome::Failed),
                Some(SlotOutcome::Vacant) | None => SlotNeed::Alloc { replaces: None, still_exiting: None },
            };
        };
        let planned_end = plan.planned_end(last);
        let stop_cause = match planned_end {
            Some(PlannedEnd::Stopped(cause)) => Some(cause),
            _ => last.stop.as_ref().map(|stop| stop.order.cause),
        };
        let is_drained = stop_cause == Some(StopCause::Drained);
        let migrated = is_drained || stop_cause == Some(StopCause::Rebalanced);
        let is_replaced = stop_cause.is_none_or(is_stop_for_replacement);
        let (outcome, ended_at) = match last.outcome() {
            Some(outcome) => (outcome, last.modified.time),
            None if planned_end == Some(PlannedEnd::Lost) || plan.is_unreachable(last) => (Outcome::Lost, self.now),
            // Batch work that a drain is stopping will not run again.
            None if is_drained && self.kind.runs_to_completion() && last.version() == self.version => {
                return SlotNeed::Nothing;
            }
            None if is_replaced || self.is_sticky => return SlotNeed::WaitForExit(last),
            None => return SlotNeed::Alloc { replaces: None, still_exiting: Some(last) },
        };
        match last.slot_outcome_if(outcome, ended_at, self.kind, self.version) {
            SlotOutcome::Done => SlotNeed::Nothing,
            // A service is not meant to end, so its alloc counts as failed even if it completed.
            SlotOutcome::Failed(failure) if outcome == Outcome::Complete => {
                self.need_after_failure(&failure, Outcome::Failed)
            }
            SlotOutcome::Failed(failure) => self.need_after_failure(&failure, outcome),
            SlotOutcome::Vacant => {
                let replaced = ReplacedAlloc {
                    previous: last.id(),
                    node: last.node(),
                    after: outcome,
                    migrated,
                    reschedules: Vec::new(),
                };
                SlotNeed::Alloc { replaces: is_replaced.then_some(replaced), still_exiting: None }
            }
        }
    }

    /// Returns where the files of the slot's sticky disk are. A canary takes over the files of an earlier canary of its
    /// version. If there was none, the result is the regular slot's disk with `in_use` set, which tells the node to
    /// start the canary without those files.
    pub fn disk(&self, slot: Slot) -> Option<DiskSource> {
        if !self.is_sticky || self.cluster.level() < FormatLevel::TWO {
            return None;
        }
        let is_canary = self.regular_slots.is_some();
        let earlier_canary = self.newest(slot).filter(|alloc| is_canary && alloc.version() == self.version);
        let disk = match earlier_canary {
            Some(canary) => canary.disk_location(),
            None => {
                let by_allocs = self.regular_slots.unwrap_or(self.slots).get(&slot).and_then(|allocs| allocs.disk);
                let by_ledger = self.disk_ledger.and_then(|ledger| ledger.disk(slot));
                // Disks are ordered by how recent they are, so this picks the newer one.
                by_allocs.max(by_ledger)?
            }
        };
        let node_name = self.cluster.node(disk.holder.node).map(|node| node.info().name.clone()).unwrap_or_default();
        Some(DiskSource { holder: disk.holder, node_name, in_use: is_canary && earlier_canary.is_none() })
    }

    fn need_after_failure(&self, failure: &Failure, outcome: Outcome) -> SlotNeed<'a> {
        let delay = self.policy.and_then(|policy| reschedule::delay(policy, failure));
        if !self.forces_reschedule {
            match delay {
                None => return SlotNeed::Nothing,
                Some(delay) if failure.at + delay > self.now => return SlotNeed::WaitUntil(failure.at + delay),
                Some(_) => {}
            }
        }
        let replaced = ReplacedAlloc {
            previous: failure.alloc,
            node: failure.node,
            after: outcome,
            migrated: false,
            reschedules: reschedule::history(self.policy, failure, delay.unwrap_or(Duration::ZERO), self.now),
        };
        SlotNeed::Alloc { replaces: Some(replaced), still_exiting: None }
    }
}

/// Whether an alloc is stopped so that another can take its slot, and not because the slot was given up.
fn is_stop_for_replacement(cause: StopCause) -> bool {
    use StopCause::*;
    match cause {
        Superseded | NodeUnsuited | Requested | Orphaned | Drained | Preempted | Rebalanced => true,
        JobStopped | JobPurged | GroupRemoved | ScaledDown | CanaryAbandoned | CanaryPromoted | Reconciled => false,
    }
}
