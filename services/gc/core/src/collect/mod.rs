//! Collects ended objects: when they are old enough, when there are too many, or when a user forces it with `system
//! gc`.
//!
//! A [`Sweep`] scans the cluster a bounded number of rows at a time, and adds what it finds to [`Pending`]. A pending
//! item is checked against the view each time that its tombstone is drafted. It stays pending until the view shows that
//! it has been collected, or that it is no longer collectable.

mod cutoff;
mod job_scan;
mod ledger;
mod pending;
mod rules;
mod summary;
mod sweep;

use std::time::Duration;

use orch_model::{Event, Index, Now, Subject, Timestamp};
use orch_state::View;

use self::pending::Pending;
#[cfg(test)]
pub(crate) use self::summary::KEPT_OUTCOMES;
use self::sweep::Sweep;
use crate::{Budget, Retention};

/// After a sweep, gc pauses for `MIN_PAUSE`, plus `PAUSE_PER_ROW` for each row that the sweep read. That keeps its CPU
/// use small, however large the cluster is.
const MIN_PAUSE: Duration = Duration::from_secs(1);
const PAUSE_PER_ROW: Duration = Duration::from_micros(20);

/// The pause ends early once the allocs that have ended since the last sweep reach both `MIN_ENDS`, and the rows that
/// the sweep read divided by `ROWS_PER_END`. Without this, short-lived allocs would pile up, which would make each
/// sweep and each pause longer than the last. With it, a sweep still reads a bounded number of rows for each alloc that
/// it collects.
const ROWS_PER_END: usize = 16;
const MIN_ENDS: usize = 1_000;

/// A forced collection takes several sweeps, because each frees what the next can collect: allocs, then their
/// deployment, then their job and node, then any ledger that was written just after its job was collected. The number
/// is limited so that the user gets a reply even if the cluster never stops changing.
const MAX_FORCED_SWEEPS: u32 = 5;

#[derive(Debug, Clone)]
pub(crate) struct Collector {
    retention: Retention,
    sweep: Option<Sweep>,
    pending: Pending,
    forced: Option<ForcedCollection>,
    last: Option<LastSweep>,
}

/// A forced collection that is in progress.
#[derive(Debug, Clone, Copy)]
struct ForcedCollection {
    through: Index,
    sweeps_left: u32,
}

/// The results of the last sweep, which decide when the next is due.
#[derive(Debug, Clone, Copy)]
struct LastSweep {
    /// The view's index when the sweep began.
    from: Index,
    finished: Duration,
    rows: usize,
    /// The lowest number of ended allocs in the view since the sweep. Any above this number have ended since.
    fewest_ended: usize,
    /// The earliest time at which a row that the sweep left for being too young becomes collectable.
    collectable_at: Option<Timestamp>,
}

impl LastSweep {
    fn pause(&self, ended: usize) -> Duration {
        if ended.saturating_sub(self.fewest_ended) >= MIN_ENDS.max(self.rows / ROWS_PER_END) {
            return Duration::ZERO;
        }
        MIN_PAUSE + PAUSE_PER_ROW.saturating_mul(self.rows.try_into().unwrap_or(u32::MAX))
    }
}

impl Collector {
    pub fn new(retention: Retention) -> Self {
        Self { retention, sweep: None, pending: Pending::default(), forced: None, last: None }
    }

    pub fn force(&mut self, through: Index) {
        let through = self.forced.map_or(through, |forced| forced.through.max(through));
        self.forced = Some(ForcedCollection { through, sweeps_left: MAX_FORCED_SWEEPS });
        self.sweep = None;
    }

    pub fn is_forcing(&self) -> bool {
        self.forced.is_some()
    }

    pub fn decide(&mut self, view: &View, now: Now) -> Option<(Subject, Vec<Event>)> {
        if let Some(record) = self.pending.draft_gc_record(view).with_subject(Subject::Gc) {
            return Some(record);
        }
        // An append on `orch.intent` is refused whenever a user's write gets in first, and that can go on for a long
        // time. So the sweep continues even while items for that subject are pending.
        self.advance(view, now);
        let intents = self.pending.draft_intent_record(view).with_subject(Subject::Intent);
        if intents.is_none() && self.sweep.is_none() && self.pending.is_empty() {
            self.forced = self.forced.filter(|forced| forced.sweeps_left > 0);
        }
        intents
    }

    fn advance(&mut self, view: &View, now: Now) {
        let ended = view.orphans.ended_allocs();
        if let Some(last) = &mut self.last {
            last.fewest_ended = last.fewest_ended.min(ended);
        }
        if self.pending.has_gc_items() {
            return;
        }
        if self.sweep.is_none() && self.sweep_due(view, now).is_some_and(|due| due <= now.steady) {
            self.sweep = Some(Sweep::new(view, self.retention, now.wall, self.forced.map(|forced| forced.through)));
        }
        let Some(sweep) = &mut self.sweep else { return };
        if !sweep.advance(view, &mut self.pending, &mut Budget::full()) {
            return;
        }
        let from = sweep.from();
        let rows = sweep.rows();
        let collectable_at = sweep.collectable_at();
        self.last = Some(LastSweep { from, finished: now.steady, rows, fewest_ended: ended, collectable_at });
        if let Some(forced) = self.forced.as_mut().filter(|forced| forced.sweeps_left > 0) {
            forced.sweeps_left = if sweep.found_any() { forced.sweeps_left - 1 } else { 0 };
        }
        self.sweep = None;
    }

    /// When to decide again, on the steady clock. `None` if there is nothing to do until the view changes.
    pub fn next(&self, view: &View, now: Now) -> Option<Duration> {
        let busy = self.sweep.is_some() || self.is_forcing() || !self.pending.is_empty();
        if busy { Some(now.steady) } else { self.sweep_due(view, now) }
    }

    fn sweep_due(&self, view: &View, now: Now) -> Option<Duration> {
        let forced = self.forced.is_some_and(|forced| forced.sweeps_left > 0);
        let Some(last) = self.last.filter(|_| !forced) else { return Some(now.steady) };
        let pause = last.pause(view.orphans.ended_allocs());
        let routine = last.finished.saturating_add(pause.max(self.retention.interval));
        if view.index() == last.from {
            return Some(routine.max(now.steady.saturating_add(last.collectable_at?.since(now.wall))));
        }
        Some(if sweep::exceeds_counts(view, &self.retention) { last.finished + pause } else { routine })
    }
}
