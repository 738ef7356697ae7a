//! Detects writes that keep failing while the log serves every other request. This module does no I/O.

use std::collections::HashMap;
use std::time::Duration;

use orch_model::{Index, Subject};
use tokio::time::Instant;

use crate::fault::{Fault, FaultKind};
use crate::{Appended, LogError, Outage};

/// A writer that lost a race expects a later index on its next append. So if appends that expect one index get at least
/// this many conflicts, over at least this much time, the cause is not a race.
const SUSPICIOUS_CONFLICTS: (u32, Duration) = (3, Duration::from_secs(1));

/// How long writes must go unanswered before that is a fault. A busy server can be silent for a while.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(10);

/// A refusal expires after this long, unless it is repeated. A successful write clears it too, but a service that fails
/// its health check may never be sent another write.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(30);

#[derive(Debug, Default)]
pub struct Refusals {
    conflicts: HashMap<Subject, Conflicts>,
    /// The latest fault on each subject, and its time, until a write lands on that subject.
    faults: HashMap<Subject, (Fault, Instant)>,
    /// The times of the first and the last of the consecutive writes that got no reply.
    unanswered: Option<(Instant, Instant)>,
}

#[derive(Debug)]
struct Conflicts {
    expect: Index,
    count: u32,
    since: Instant,
}

impl Refusals {
    /// Records an append's result. Returns true if the caller should check whether the subject really has a record
    /// after `expect`.
    pub fn note(&mut self, subject: Subject, expect: Index, result: &Result<Appended, LogError>, now: Instant) -> bool {
        match result {
            Ok(Appended::At { .. }) => {
                self.conflicts.remove(&subject);
                self.faults.remove(&subject);
                self.unanswered = None;
            }
            Ok(Appended::Conflict { .. }) => {
                let fresh = || Conflicts { expect, count: 0, since: now };
                let conflicts = self.conflicts.entry(subject).or_insert_with(fresh);
                if conflicts.expect != expect {
                    *conflicts = fresh();
                    self.faults.remove(&subject);
                }
                conflicts.count = conflicts.count.saturating_add(1);
                self.unanswered = None;
                return conflicts.count >= SUSPICIOUS_CONFLICTS.0 && now >= conflicts.since + SUSPICIOUS_CONFLICTS.1;
            }
            Err(LogError::Unavailable(Outage::DiskFull) | LogError::Unanswered(Outage::DiskFull)) => {
                self.add(subject, Fault::new(FaultKind::StoreFull, Outage::DiskFull.to_string()), now);
            }
            Err(LogError::Unusable(problem)) => self.add(subject, Fault::new(FaultKind::WritesRefused, problem), now),
            Err(LogError::Unanswered(Outage::Timeout | Outage::Other(_))) => {
                let recent = self.unanswered.filter(|&(_, last)| now < last + FORGOTTEN_AFTER);
                self.unanswered = Some((recent.map_or(now, |(first, _)| first), now));
            }
            Err(_) => {}
        }
        false
    }

    pub fn add(&mut self, subject: Subject, fault: Fault, now: Instant) {
        self.faults.insert(subject, (fault, now));
    }

    pub fn faults(&self, now: Instant) -> impl Iterator<Item = Fault> {
        let is_recent = move |at: Instant| now < at + FORGOTTEN_AFTER;
        let silence = self.unanswered.filter(|&(first, last)| last >= first + SILENCE_TIMEOUT && is_recent(last));
        let message = "NATS answers no write; check that the disks of its servers have room, and read their logs";
        let refused = self.faults.values().filter(move |(_, at)| is_recent(*at)).map(|(fault, _)| fault.clone());
        refused.chain(silence.map(|_| Fault::new(FaultKind::WritesRefused, message)))
    }
}

/// The fault for a write that NATS refuses as a conflict, although its subject has no later record.
pub fn false_conflict_fault(subject: Subject, expect: Index, leader: &str) -> Fault {
    let message = format!(
        "NATS server {leader} keeps refusing writes to {subject} as out of date, though it has nothing there after \
         index {expect}. Its copy of the log may be damaged; run `orchctl log verify`"
    );
    Fault::new(FaultKind::WritesRefused, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    const CONFLICT: Result<Appended, LogError> = Ok(Appended::Conflict { last: Index(1) });
    const LANDED: Result<Appended, LogError> = Ok(Appended::At { first: Index(9), last: Index(9) });

    #[test]
    fn only_conflicts_over_one_index_are_suspicious() {
        let mut refusals = Refusals::default();
        let start = Instant::now();
        let mut note = |second, expect| {
            refusals.note(Subject::Plan, Index(expect), &CONFLICT, start + Duration::from_secs(second))
        };
        assert!((0..10).all(|second| !note(second, second)));
        assert_eq!([note(10, 20), note(11, 20), note(12, 20), note(13, 21)], [false, false, true, false]);
    }

    #[test]
    fn silence_is_a_fault_from_when_it_has_lasted_until_a_write_lands() {
        let mut refusals = Refusals::default();
        let start = Instant::now();
        let later = start + SILENCE_TIMEOUT;
        refusals.note(Subject::Plan, Index(1), &Err(LogError::Unanswered(Outage::Timeout)), start);
        assert_eq!(refusals.faults(later).count(), 0);
        refusals.note(Subject::Plan, Index(1), &Err(LogError::Unanswered(Outage::Timeout)), later);
        assert_eq!((refusals.faults(later).count(), refusals.faults(later + FORGOTTEN_AFTER).count()), (1, 0));
        refusals.note(Subject::Intent, Index(1), &LANDED, later);
        assert_eq!(refusals.faults(later).count(), 0);
    }
}
