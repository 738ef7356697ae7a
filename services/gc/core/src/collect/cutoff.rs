//! Decides whether something that has ended has been kept for long enough.

use std::time::Duration;

use orch_model::record::Stamp;
use orch_model::{Index, Timestamp};

/// One sweep's age limit for one kind of row.
#[derive(Debug, Clone)]
pub(super) struct Cutoff {
    now: Timestamp,
    /// Whatever had ended by this index is collectable, whatever its age.
    through: Index,
    /// The earliest time at which a row that was too young becomes collectable.
    pub next: Option<Timestamp>,
}

impl Cutoff {
    pub fn new(now: Timestamp, forced: Option<Index>) -> Self {
        Self { now, through: forced.unwrap_or(Index::ZERO), next: None }
    }

    pub fn is_collectable(&mut self, ended: Stamp, keep: Duration) -> bool {
        ended.index <= self.through || self.is_old_enough(ended, keep)
    }

    /// Whether the row is old enough by its age alone, which neither a forced collection nor a count overrides.
    pub fn is_old_enough(&mut self, ended: Stamp, keep: Duration) -> bool {
        let collectable_at = ended.time + keep;
        let collectable = collectable_at <= self.now;
        if !collectable {
            self.next = Some(self.next.map_or(collectable_at, |next| next.min(collectable_at)));
        }
        collectable
    }

    /// If there are more than `most` of `ends`, makes the oldest of them collectable. It leaves a tenth fewer than
    /// `most`, so that the next row to end does not call for another sweep.
    pub fn limit(&mut self, mut ends: Vec<Index>, most: usize) {
        if ends.len() > most {
            let last_to_go = ends.len() - (most - most / 10) - 1;
            self.through = self.through.max(*ends.select_nth_unstable(last_to_go).1);
        }
    }
}
