//! A simulated host as the [`Env`] of the product code that runs on it.

use std::any::Any;
use std::time::Duration;

use futures_util::future::BoxFuture;
use orch_gc::compaction::Step;
use orch_log::{Commit, CommitError, CommitOutcome};
use orch_model::{Entropy, Now};
use orch_replica::history::HistoryError;
use orch_runtime::{Env, Simulator};
use orch_scheduler::Decided;

use crate::world::{Decision, Host, Journal, Note, Point, World};

/// Like tokio's timers, a sleep lasts until the next millisecond at least. So it always lets other tasks run.
const TIMER_RESOLUTION: Duration = Duration::from_millis(1);

struct HostEnv {
    host: Host,
    journal: Journal,
}

pub fn env(world: &World, host: &Host) -> Env {
    Env::simulated(HostEnv { host: host.clone(), journal: world.journal.clone() })
}

impl Simulator for HostEnv {
    fn now(&self) -> Now {
        self.host.now()
    }

    fn sleep(&self, duration: Duration) -> BoxFuture<'_, ()> {
        Box::pin(self.host.sleep(duration.max(TIMER_RESOLUTION)))
    }

    fn entropy(&self) -> Entropy {
        self.host.rng().entropy()
    }

    fn observe(&self, observation: Box<dyn Any>) {
        if let Some(outcome) = observation.downcast_ref() {
            self.commit_ended(outcome);
        } else if let Some(step) = observation.downcast_ref() {
            self.compaction_stepped(step);
        } else {
            self.scheduler_decided(*observation.downcast().expect("the simulator knows every type of observation"));
        }
    }
}

impl HostEnv {
    fn commit_ended(&self, outcome: &CommitOutcome) {
        let index = match outcome.result {
            Ok(Commit::Landed { first, .. }) => Some(first),
            Ok(Commit::Refused) | Err(CommitError::NotSaved(_)) => None,
            Err(CommitError::MaybeSaved(_)) => return,
        };
        self.journal.add(Note::CommitEnded(outcome.record, index));
    }

    fn compaction_stepped(&self, step: &Result<Step, HistoryError>) {
        match step {
            Ok(Step::Idle) => {}
            // The compaction loop sleeps after each step, and a host that has crashed or frozen stops there.
            Ok(_) => drop(self.host.trigger_fault_at(Point::CompactionStep)),
            Err(error) => assert!(error.is_transient(), "{} cannot compact: {error}", self.host.name()),
        }
    }

    fn scheduler_decided(&self, Decided { draft, cluster, now }: Decided) {
        let events: Vec<_> = draft.0.into_iter().flat_map(|proposal| proposal.events).collect();
        if events.iter().any(|event| event.job().is_some()) {
            let clock_is_right = !self.host.faults().was_skewed;
            self.journal.add(Note::Decided(Box::new(Decision { cluster, now: now.wall, clock_is_right, events })));
        }
    }
}
