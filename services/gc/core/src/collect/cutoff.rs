//! Whether something that has ended has been kept for long enough.

use std::time::Duration;

use orch_model::record::Stamp;
use orch_model::{Index, Timestamp};

/// One sweep's verdicts on one kind of thing.
#[derive(Debug, Clone)]
pub(super) struct Ripeness {
    now: Timestamp,
    /// Whatever had ended by here goes, whatever its age.
    through: Index,
    /// When the first of those that were too young comes of age.
    pub next: Option<Timestamp>,
}

impl Ripeness {
    pub fn new(now: Timestamp, forced: Option<Index>) -> Self {
        Self { now, through: forced.unwrap_or(Index::ZERO), next: None }
    }

    pub fn is_ripe(&mut self, ended: Stamp, keep: Duration) -> bool {
        ended.index <= self.through || self.is_of_age(ended, keep)
    }

    /// Neither a forced collection nor a count brings this about sooner.
    pub fn is_of_age(&mut self, ended: Stamp, keep: Duration) -> bool {
        let ripens = ended.time + keep;
        let ripe = ripens <= self.now;
        if !ripe {
            self.next = Some(self.next.map_or(ripens, |next| next.min(ripens)));
        }
        ripe
    }

    /// If `ends` are more than `most`, makes the oldest of them ripe. A tenth more go than must, so that the next one to
    /// end does not call for another sweep.
    pub fn limit(&mut self, mut ends: Vec<Index>, most: usize) {
        if ends.len() > most {
            let last_to_go = ends.len() - (most - most / 10) - 1;
            self.through = self.through.max(*ends.select_nth_unstable(last_to_go).1);
        }
    }
}
