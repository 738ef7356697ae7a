//! Finds a group's empty slots, and says what each needs.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;

use orch_model::alloc::{Outcome, StopCause, Succession};
use orch_model::disk::DiskSource;
use orch_model::job::{DiskPolicy, Group, JobKind, ReschedulePolicy};
use orch_model::ledger::{Failure, GroupLedger, Slot};
use orch_model::{FormatLevel, Timestamp, Version};
use orch_state::Cluster;
use orch_state::cluster::{Alloc, Job, SlotOutcome};

use super::orders::{Fate, Orders};
use super::slots::{Slots, Wanted};
use super::{Context, reschedule};

pub(super) enum Vacancy {
    /// A slot with a past of its own.
    One(Slot),
    /// Slots of which nothing is known, and which are therefore all alike.
    Fresh(Range<u32>),
}

/// What a slot with no holder needs.
pub(super) enum Need<'a> {
    /// Its work is done, or has failed for good.
    Nothing,
    Alloc {
        replaces: Option<Succession>,
        /// An earlier alloc that is still exiting, and may have the room that this one needs.
        beside: Option<&'a Alloc>,
    },
    /// Its last alloc is being replaced. The two never run at once, since they may share files or a role.
    Exit(&'a Alloc),
    Delay(Timestamp),
}

/// Judges the empty slots of one group.
pub(super) struct Vacancies<'a, 's> {
    cluster: &'a Cluster,
    slots: &'s Slots<'a>,
    /// When `slots` are those of canaries, the ones that they run beside.
    regular: Option<&'s Slots<'a>>,
    kind: JobKind,
    /// The version that they are filled with.
    version: Version,
    policy: Option<ReschedulePolicy>,
    /// What it says of work holds for one version, and what it says of disks for any.
    ledger: Option<&'a GroupLedger>,
    disks: Option<&'a GroupLedger>,
    is_sticky: bool,
    forced: bool,
    now: Timestamp,
}

impl<'a, 's> Vacancies<'a, 's> {
    pub fn new(cx: &Context<'a, '_>, job: &Job, version: Version, group: &Group, slots: &'s Slots<'a>) -> Self {
        let (kind, ledger) = (job.spec().kind, cx.cluster.ledger(job.incarnation()));
        let (own, is_sticky) =
            (ledger.and_then(|it| it.groups.get(&group.name)), group.disk_policy != DiskPolicy::Scratch);
        Self {
            cluster: cx.cluster,
            slots,
            regular: None,
            kind,
            version,
            policy: reschedule::policy(kind, group),
            ledger: own.filter(|_| ledger.is_some_and(|ledger| ledger.version == version)),
            disks: own.filter(|_| is_sticky),
            is_sticky,
            forced: cx.orders.forces_reschedule(),
            now: cx.now,
        }
    }

    /// For canaries, of which the ledger knows nothing.
    pub fn beside(self, regular: &'s Slots<'a>) -> Self {
        Self { ledger: None, regular: Some(regular), ..self }
    }

    /// Whether any slot has had an alloc, as far as that still counts.
    pub fn remembers_any(&self) -> bool {
        let is_settled = |ledger: &GroupLedger| ledger.done != Default::default() || !ledger.failed.is_empty();
        !self.slots.is_empty() || self.ledger.is_some_and(is_settled)
    }

    /// The wanted slots that may need something, in order. `also` are to be judged one by one, like those with a past.
    pub fn find(&self, wanted: &Wanted, also: &Slots, is_empty: impl Fn(&Slot) -> bool) -> Vec<Vacancy> {
        let count = match wanted {
            Wanted::Nodes(nodes) => {
                return nodes.iter().map(|&node| Slot::Node(node)).filter(is_empty).map(Vacancy::One).collect();
            }
            Wanted::Ordinals(count) => *count,
        };
        let failed = self.ledger.iter().flat_map(|ledger| &ledger.failed).map(|(slot, _)| slot);
        let disks = self.disks.iter().flat_map(|ledger| &ledger.disks).map(|(slot, _)| slot);
        let known: BTreeSet<&Slot> = self.slots.keys().chain(also.keys()).chain(failed).chain(disks).collect();
        let known = known.into_iter().filter_map(|slot| match *slot {
            Slot::Ordinal(ordinal) => Some((ordinal..ordinal + 1, Some(*slot).filter(&is_empty))),
            Slot::Node(_) => None,
        });
        let done = self.ledger.iter().flat_map(|ledger| ledger.done.ordinals()).map(|run| (run, None));
        let mut taken: Vec<_> = known.chain(done).filter(|(run, _)| run.start < count).collect();
        taken.sort_by_key(|(run, _)| run.start);

        let (mut found, mut next) = (Vec::new(), 0);
        for (run, empty) in taken.into_iter().chain([(count..count, None)]) {
            found.extend((next < run.start).then_some(Vacancy::Fresh(next..run.start)));
            found.extend(empty.map(Vacancy::One));
            next = next.max(run.end);
        }
        found
    }

    /// The last alloc that has had the slot.
    pub fn newest(&self, slot: Slot) -> Option<&'a Alloc> {
        self.slots.get(&slot)?.newest
    }

    pub fn need(&self, slot: Slot, orders: &Orders) -> Need<'a> {
        let Some(last) = self.newest(slot) else {
            return match self.ledger.map(|ledger| SlotOutcome::of_collected(ledger, slot)) {
                Some(SlotOutcome::Done) => Need::Nothing,
                Some(SlotOutcome::Failed(failure)) => self.after_failure(&failure, Outcome::Failed),
                Some(SlotOutcome::Vacant) | None => Need::Alloc { replaces: None, beside: None },
            };
        };
        let fate = orders.fate(last);
        let cause = match fate {
            Some(Fate::Stopped(cause)) => Some(cause),
            _ => last.stop.as_ref().map(|stop| stop.order.cause),
        };
        let (migrated, is_replaced) = (cause == Some(StopCause::Drained), cause.is_none_or(is_replacement));
        let (outcome, at) = match last.outcome() {
            None if fate == Some(Fate::Lost) || orders.is_unreachable(last) => (Outcome::Lost, self.now),
            None if migrated && self.kind.runs_to_completion() && last.version() == self.version => {
                return Need::Nothing;
            }
            None if is_replaced || self.is_sticky => return Need::Exit(last),
            None => return Need::Alloc { replaces: None, beside: Some(last) },
            Some(outcome) => (outcome, last.modified.time),
        };
        match last.slot_outcome_if(outcome, at, self.kind, self.version) {
            SlotOutcome::Done => Need::Nothing,
            SlotOutcome::Failed(failure) if outcome == Outcome::Complete => {
                self.after_failure(&failure, Outcome::Failed)
            }
            SlotOutcome::Failed(failure) => self.after_failure(&failure, outcome),
            SlotOutcome::Vacant => {
                let (previous, node) = (last.id(), last.node());
                let succession = Succession { previous, node, after: outcome, migrated, reschedules: Vec::new() };
                Need::Alloc { replaces: is_replaced.then_some(succession), beside: None }
            }
        }
    }

    /// Where the slot's files are. A canary gets those of the canary before it, and is otherwise only told.
    pub fn disk(&self, slot: Slot) -> Option<DiskSource> {
        let is_recorded = self.is_sticky && self.cluster.level() >= FormatLevel::TWO;
        let of_canary = self.regular.and(self.newest(slot)).filter(|canary| canary.version() == self.version);
        let of_allocs = self.regular.unwrap_or(self.slots).get(&slot).and_then(|occupants| occupants.disk);
        let kept = of_canary.map(Alloc::kept_disk).or(of_allocs.max(self.disks.and_then(|ledger| ledger.disk(slot))));
        let holder = kept.filter(|_| is_recorded)?.holder;
        let node_name = self.cluster.node(holder.node).map(|node| node.info().name.clone()).unwrap_or_default();
        Some(DiskSource { holder, node_name, in_use: self.regular.is_some() && of_canary.is_none() })
    }

    fn after_failure(&self, failure: &Failure, after: Outcome) -> Need<'a> {
        let delay = self.policy.and_then(|policy| reschedule::delay(policy, failure));
        match delay {
            None if !self.forced => Need::Nothing,
            Some(delay) if !self.forced && failure.at + delay > self.now => Need::Delay(failure.at + delay),
            _ => {
                let reschedules = reschedule::history(self.policy, failure, delay.unwrap_or(Duration::ZERO), self.now);
                let (previous, node) = (failure.alloc, failure.node);
                let replaces = Some(Succession { previous, node, after, migrated: false, reschedules });
                Need::Alloc { replaces, beside: None }
            }
        }
    }
}

/// Whether the alloc is stopped to make way for another, and not because its slot was given up.
fn is_replacement(cause: StopCause) -> bool {
    use StopCause::*;
    match cause {
        Superseded | NodeUnsuited | Requested | Orphaned | Drained | Preempted => true,
        JobStopped | JobPurged | GroupRemoved | ScaledDown | CanaryAbandoned | CanaryPromoted | Reconciled => false,
    }
}
