//! Decides whether something that has ended has been kept for long enough.

use std::time::Duration;

use orch_model::record::Stamp;
use orch_model::{Index, Timestamp};

/// The limit up to which one sweep collects one kind of row, such as allocs or evals.
#[derive(Debug, Clone)]
pub(super) struct Cutoff {
    now: Timestamp,
    /// Whatever had ended by this index is collectable, whatever its age.
    through: Index,
    /// The earliest time at which a row that was too young becomes collectable.
    pub next: Option<Timestamp>,
}

impl Cutoff {
    /// `forced` is the index of a forced collection, if one is in progress.
    pub fn new(now: Timestamp, forced: Option<Index>) -> Self {
        Self { now, through: forced.unwrap_or(Index::ZERO), next: None }
    }

    pub fn is_collectable(&mut self, ended: Stamp, keep: Duration) -> bool {
        ended.index <= self.through || self.is_old_enough(ended, keep)
    }

    /// Whether `keep` has passed since `ended`. Unlike [`Self::is_collectable`], this ignores a forced collection and
    /// the limit on the count.
    pub fn is_old_enough(&mut self, ended: Stamp, keep: Duration) -> bool {
        let collectable_at = ended.time + keep;
        let collectable = collectable_at <= self.now;
        if !collectable {
            self.next = Some(self.next.map_or(collectable_at, |next| next.min(collectable_at)));
        }
        collectable
    }

    /// Applies a limit on the count. `ends` has the index at which each row ended. If there are more than `max_count`,
    /// the oldest become collectable until nine tenths of `max_count` are left, so that the next row to end does not
    /// call for another sweep.
    pub fn limit_count(&mut self, mut ends: Vec<Index>, max_count: usize) {
        if ends.len() > max_count {
            let last_to_go = ends.len() - (max_count - max_count / 10) - 1;
            self.through = self.through.max(*ends.select_nth_unstable(last_to_go).1);
        }
    }
}
