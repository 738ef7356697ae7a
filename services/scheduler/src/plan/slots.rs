//! Sorts a group's allocs into its slots, and says what each empty slot needs.

use std::collections::BTreeMap;
use std::time::Duration;

use orch_events::alloc::{Outcome, StopCause, Succession};
use orch_events::job::{Group, JobKind, ReschedulePolicy};
use orch_events::ledger::{Failure, GroupLedger, Slot};
use orch_events::{Timestamp, Version};
use orch_projections::cluster::{Alloc, Job, Legacy};

use super::orders::{Fate, Orders};
use super::{Context, reschedule};

pub(super) type Slots<'a> = BTreeMap<Slot, Occupants<'a>>;

pub(super) struct Occupants<'a> {
    /// The live allocs that are not on their way out, oldest first.
    pub holders: Vec<&'a Alloc>,
    /// The last alloc that has had the slot.
    newest: Option<&'a Alloc>,
}

pub(super) fn sort<'a>(job: &Job, mut allocs: Vec<&'a Alloc>, holds: impl Fn(&Alloc) -> bool) -> Slots<'a> {
    let kind = job.spec().kind;
    allocs.sort_by_key(|alloc| (alloc.slot(kind), alloc.placed.index));
    let occupants = |allocs: &[&'a Alloc]| {
        let holders = allocs.iter().copied().filter(|alloc| holds(alloc)).collect();
        (allocs[0].slot(kind), Occupants { holders, newest: allocs.iter().copied().rfind(|it| !it.was_discarded()) })
    };
    allocs.chunk_by(|a, b| a.slot(kind) == b.slot(kind)).map(occupants).collect()
}

pub(super) fn is_empty(cx: &Context, slots: &Slots, slot: &Slot) -> bool {
    slots.get(slot).is_none_or(|occupants| occupants.holders.iter().all(|alloc| cx.orders.is_leaving(alloc)))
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
pub(super) struct Vacancies<'a> {
    kind: JobKind,
    /// The version that they are filled with.
    version: Version,
    policy: Option<ReschedulePolicy>,
    ledger: Option<&'a GroupLedger>,
    forced: bool,
    now: Timestamp,
}

impl<'a> Vacancies<'a> {
    pub fn new(cx: &Context<'a, '_>, job: &Job, version: Version, group: &Group) -> Self {
        let ledger = cx.cluster.ledger(job.incarnation()).filter(|ledger| ledger.version == version);
        let (kind, ledger) = (job.spec().kind, ledger.and_then(|ledger| ledger.groups.get(&group.name)));
        let forced = cx.orders.forces_reschedule();
        Self { kind, version, policy: reschedule::policy(kind, group), ledger, forced, now: cx.now }
    }

    /// For canaries, of which the ledger knows nothing.
    pub fn without_ledger(self) -> Self {
        Self { ledger: None, ..self }
    }

    /// Whether a collected alloc has settled some slot.
    pub fn remembers_any(&self) -> bool {
        self.ledger.is_some_and(|ledger| ledger.done != Default::default() || !ledger.failed.is_empty())
    }

    pub fn need<'s>(&self, slot: Slot, occupants: Option<&Occupants<'s>>, orders: &Orders) -> Need<'s> {
        let Some(last) = occupants.and_then(|occupants| occupants.newest) else {
            return match self.ledger {
                Some(ledger) if ledger.done.contains(slot) => Need::Nothing,
                Some(ledger) if let Some(failure) = ledger.failure(slot) => self.after_failure(failure),
                _ => Need::Alloc { replaces: None, beside: None },
            };
        };
        let fate = orders.fate(last);
        let cause = match fate {
            Some(Fate::Stopped(cause)) => Some(cause),
            _ => last.stop.as_ref().map(|stop| stop.order.cause),
        };
        let succeeding = |after| {
            let (previous, node, migrated) = (last.id(), last.node(), cause == Some(StopCause::Drained));
            let replaces = Some(Succession { previous, node, after, migrated, reschedules: Vec::new() });
            Need::Alloc { replaces, beside: None }
        };
        if fate == Some(Fate::Lost) || orders.is_unreachable(last) {
            return succeeding(Outcome::Lost);
        }
        let is_replaced = cause.is_none_or(is_replacement);
        match (last.legacy(self.kind, self.version), last.outcome()) {
            (Some(Legacy::Done), _) => Need::Nothing,
            (Some(Legacy::Failed(failure)), _) => self.after_failure(&failure),
            (_, Some(outcome)) if is_replaced => succeeding(outcome),
            (_, None) if is_replaced => Need::Exit(last),
            _ => Need::Alloc { replaces: None, beside: last.is_live().then_some(last) },
        }
    }

    fn after_failure<'s>(&self, failure: &Failure) -> Need<'s> {
        let delay = self.policy.and_then(|policy| reschedule::delay(policy, failure));
        match delay {
            None if !self.forced => Need::Nothing,
            Some(delay) if !self.forced && failure.at + delay > self.now => Need::Delay(failure.at + delay),
            _ => {
                let reschedules = reschedule::history(self.policy, failure, delay.unwrap_or(Duration::ZERO), self.now);
                let (previous, node) = (failure.alloc, failure.node);
                let replaces =
                    Some(Succession { previous, node, after: Outcome::Failed, migrated: false, reschedules });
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
