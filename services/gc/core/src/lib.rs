//! The decisions of gc, with no I/O: a view and the time go in, and one record to append comes out.
//!
//! Each call of [`Gc::decide`] is a *round*. The core is never told whether its draft reached the log. It proposes the
//! same events again until the view shows their effect, so a refusal, a crash and a second gc service need no special
//! handling.

#![deny(clippy::disallowed_methods)]

mod collect;
pub mod compaction;
mod config;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
#[cfg(test)]
mod tests;
mod watch;

use std::time::Duration;

use orch_model::draft::{Draft, PendingRecord, Proposal};
use orch_model::record::Role;
use orch_model::{Actor, Entropy, Event, Index, Now, Subject};
use orch_state::View;

use crate::collect::Collector;
pub use crate::config::{Config, Graces, Retention};
use crate::watch::Watcher;

/// About how many rows one round reads, which bounds how long it holds the view's lock. Each round also waits for the
/// log, so with a much lower limit gc would fall behind a busy cluster.
const ROWS_PER_ROUND: usize = 32_768;

/// gc's state machine. One half watches for orphans, and the other collects what has ended.
#[derive(Debug, Clone)]
pub struct Gc {
    actor: Actor,
    watcher: Watcher,
    collector: Collector,
    /// Whether the last draft was about orphans. The two halves take turns, so neither can starve the other.
    watcher_went_last: bool,
}

/// The result of one call of [`Gc::decide`].
#[derive(Debug, Clone, PartialEq)]
pub struct Round {
    /// One record, on `orch.gc` or on `orch.intent`. The append must expect the last index that this round's view has
    /// for that subject.
    pub draft: Option<Draft>,
    /// When to decide again, on the steady clock, if the view has not changed by then.
    pub next: Option<Duration>,
}

impl Gc {
    pub fn new(config: &Config) -> Self {
        Self {
            actor: Role::Gc.named(config.name.clone()),
            watcher: Watcher::new(config.graces),
            collector: Collector::new(config.retention),
            watcher_went_last: false,
        }
    }

    /// Runs one round. `caught_up` is a time on the steady clock: `view` must hold every record that was in the log
    /// then.
    ///
    /// The grace period of a suspected orphan starts at `now`, but counts as over only once `caught_up` has passed its
    /// end. So a node is never blamed because gc was behind the log.
    pub fn decide(&mut self, view: &View, caught_up: Duration, now: Now, entropy: &mut Entropy) -> Round {
        let mut record = None;
        let turns = if self.watcher_went_last { [false, true] } else { [true, false] };
        for watch in turns {
            record = if watch {
                self.watcher.decide(view, caught_up, now.steady, entropy).with_subject(Subject::Gc)
            } else {
                self.collector.decide(view, now)
            };
            if record.is_some() {
                self.watcher_went_last = watch;
                break;
            }
        }
        match record {
            Some((subject, events)) => {
                let draft = Proposal { subject, actor: self.actor.clone(), sender: None, cause: None, events }.into();
                Round { draft: Some(draft), next: Some(now.steady) }
            }
            None => {
                let next = self.watcher.next().into_iter().chain(self.collector.next(view, now)).min();
                Round { draft: None, next }
            }
        }
    }

    /// Starts a forced collection: everything that had ended by the index `through` is collected, whatever its age.
    pub fn force(&mut self, through: Index) {
        self.collector.force(through);
    }

    /// Whether a forced collection is in progress. It is over once the view shows all its tombstones.
    pub fn is_forcing(&self) -> bool {
        self.collector.is_forcing()
    }

    /// Restarts the grace period of every suspected orphan. Call it when the log was unreachable, because then no node
    /// could report either.
    pub fn restart_grace_periods(&mut self) {
        self.watcher.restart();
    }
}

/// The rows that a round may still read.
#[derive(Debug)]
pub(crate) struct Budget(usize);

impl Budget {
    pub fn full() -> Self {
        Self(ROWS_PER_ROUND)
    }

    pub fn left(&self) -> usize {
        self.0
    }

    pub fn used(&self) -> usize {
        ROWS_PER_ROUND - self.0
    }

    pub fn spend(&mut self, rows: usize) {
        self.0 = self.0.saturating_sub(rows);
    }
}

/// The events of one record, kept within its size.
#[derive(Debug, Default)]
pub(crate) struct Events(PendingRecord);

impl Events {
    /// Adds all of `events`, or none of them when they do not fit.
    pub fn add(&mut self, events: Vec<Event>) -> bool {
        self.0.try_add(events)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The events with their subject, or `None` if there are none.
    pub fn with_subject(self, subject: Subject) -> Option<(Subject, Vec<Event>)> {
        (!self.is_empty()).then(|| (subject, self.0.into_events()))
    }
}
