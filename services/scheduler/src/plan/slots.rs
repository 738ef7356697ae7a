//! Sorts a group's allocs into its slots, and says what each slot needs.

use std::collections::BTreeMap;
use std::time::Duration;

use orch_events::Timestamp;
use orch_events::alloc::{Outcome, StopCause, Succession};
use orch_events::job::{Group, JobKind, ReschedulePolicy};
use orch_events::ledger::{Failure, GroupLedger, Slot};
use orch_projections::Cluster;
use orch_projections::cluster::{Alloc, Job, Legacy};

use super::reschedule;

#[derive(Default)]
pub(super) struct Occupants<'a> {
    /// The live allocs that are not on their way out, oldest first. There is one at most, unless something is wrong.
    pub holders: Vec<&'a Alloc>,
    newest: Option<&'a Alloc>,
}

pub(super) fn sort<'a>(
    kind: JobKind,
    mut allocs: Vec<&'a Alloc>,
    is_leaving: impl Fn(&Alloc) -> bool,
) -> BTreeMap<Slot, Occupants<'a>> {
    allocs.sort_by_key(|alloc| (alloc.slot(kind), alloc.placed.index));
    let occupants = |allocs: &[&'a Alloc]| {
        let holders = allocs.iter().copied().filter(|alloc| alloc.is_live() && !is_leaving(alloc)).collect();
        (allocs[0].slot(kind), Occupants { holders, newest: allocs.last().copied() })
    };
    allocs.chunk_by(|a, b| a.slot(kind) == b.slot(kind)).map(occupants).collect()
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
    job: &'a Job,
    policy: Option<ReschedulePolicy>,
    ledger: Option<&'a GroupLedger>,
    forced: bool,
    now: Timestamp,
}

impl<'a> Vacancies<'a> {
    pub fn new(cluster: &'a Cluster, job: &'a Job, group: &Group, forced: bool, now: Timestamp) -> Self {
        let ledger = cluster.ledger(job.incarnation()).filter(|ledger| ledger.version == job.version());
        let ledger = ledger.and_then(|ledger| ledger.groups.get(&group.name));
        Self { job, policy: reschedule::policy(job.spec().kind, group), ledger, forced, now }
    }

    /// Whether a collected alloc has settled some slot.
    pub fn remembers_any(&self) -> bool {
        self.ledger.is_some_and(|ledger| ledger.done != Default::default() || !ledger.failed.is_empty())
    }

    /// `fate` tells what the plan in hand has just ordered for an alloc, which the view does not show yet.
    pub fn need<'s>(
        &self,
        slot: Slot,
        occupants: Option<&Occupants<'s>>,
        fate: impl Fn(&Alloc) -> Option<Fate>,
    ) -> Need<'s> {
        let Some(last) = occupants.and_then(|occupants| occupants.newest) else {
            return match self.ledger {
                Some(ledger) if ledger.done.contains(slot) => Need::Nothing,
                Some(ledger) if let Some(failure) = ledger.failure(slot) => self.after_failure(failure),
                _ => Need::Alloc { replaces: None, beside: None },
            };
        };
        let succeeding = |after| Need::Alloc {
            replaces: Some(Succession {
                previous: last.id(),
                node: last.node(),
                migrated: false,
                after,
                reschedules: Vec::new(),
            }),
            beside: None,
        };
        let cause = match fate(last) {
            Some(Fate::Lost) => return succeeding(Outcome::Lost),
            Some(Fate::Stopped(cause)) => Some(cause),
            None => last.stop.as_ref().map(|stop| stop.order.cause),
        };
        let is_replaced = cause.is_none_or(is_replacement);
        match (last.legacy(self.job.spec().kind, self.job.version()), last.outcome()) {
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
                let replaces = Some(Succession {
                    previous: failure.alloc,
                    node: failure.node,
                    migrated: false,
                    after: Outcome::Failed,
                    reschedules,
                });
                Need::Alloc { replaces, beside: None }
            }
        }
    }
}

/// What a plan has ordered for an alloc.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Fate {
    Stopped(StopCause),
    Lost,
}

/// Whether the alloc is stopped to make way for another, and not because its slot was given up.
fn is_replacement(cause: StopCause) -> bool {
    use StopCause::*;
    match cause {
        Superseded | NodeUnsuited | Requested | Orphaned | Drained | Preempted => true,
        JobStopped | JobPurged | GroupRemoved | ScaledDown | Duplicate => false,
        CanaryAbandoned | CanaryPromoted | Reconciled => false,
    }
}
