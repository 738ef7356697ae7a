//! Collects what has ended, by age, by count, or because a user asks.
//!
//! A [`Sweep`] goes through the cluster a bounded number of rows at a time, and leaves [`Chores`]. A chore is checked
//! against the view each time that it is drafted, and stays until a view shows it done or void.

mod bequest;
mod chores;
mod ledger;
mod ripeness;
mod rules;
mod survey;
mod sweep;

use std::time::Duration;

use orch_model::{Event, Index, Now, Subject, Timestamp};
use orch_state::View;

#[cfg(test)]
pub(crate) use self::bequest::KEPT_OUTCOMES;
use self::chores::Chores;
use self::sweep::Sweep;
use crate::{Budget, Retention};

/// After a sweep gc rests for the first of these, and for the second for each row that it read. That keeps its share
/// of a core small, however large the cluster is.
const LEAST_REST: Duration = Duration::from_secs(1);
const REST_PER_ROW: Duration = Duration::from_micros(20);

/// The rest ends early once an alloc has ended for every so many of those rows, or else allocs that end quickly would
/// pile up faster than ever longer sweeps take them. A sweep then still costs a bounded amount for each that it frees.
const ROWS_PER_END: usize = 16;
const LEAST_ENDS: usize = 1_000;

/// One sweep frees what the next can take: allocs, then their deployment, then their job and node, then a ledger that lost a race. The bound
/// keeps a cluster that never stops changing from holding up the answer.
const MAX_FORCED_SWEEPS: u32 = 5;

#[derive(Debug, Clone)]
pub(crate) struct Collector {
    retention: Retention,
    sweep: Option<Sweep>,
    chores: Chores,
    forced: Option<Forced>,
    last: Option<Swept>,
}

#[derive(Debug, Clone, Copy)]
struct Forced {
    through: Index,
    sweeps_left: u32,
}

/// What the last sweep says about when the next is worth making.
#[derive(Debug, Clone, Copy)]
struct Swept {
    /// Where the view stood when it began.
    from: Index,
    finished: Duration,
    rows: usize,
    /// The fewest ended allocs that a view has held since.
    fewest_ended: usize,
    /// When the first thing that it left for being too young comes of age.
    ripens: Option<Timestamp>,
}

impl Swept {
    fn rest(&self, ended: usize) -> Duration {
        if ended.saturating_sub(self.fewest_ended) >= LEAST_ENDS.max(self.rows / ROWS_PER_END) {
            return Duration::ZERO;
        }
        LEAST_REST + REST_PER_ROW.saturating_mul(self.rows.try_into().unwrap_or(u32::MAX))
    }
}

impl Collector {
    pub fn new(retention: Retention) -> Self {
        Self { retention, sweep: None, chores: Chores::default(), forced: None, last: None }
    }

    pub fn force(&mut self, through: Index) {
        let through = self.forced.map_or(through, |forced| forced.through.max(through));
        self.forced = Some(Forced { through, sweeps_left: MAX_FORCED_SWEEPS });
        self.sweep = None;
    }

    pub fn is_forcing(&self) -> bool {
        self.forced.is_some()
    }

    pub fn decide(&mut self, view: &View, now: Now) -> Option<(Subject, Vec<Event>)> {
        if let Some(record) = self.chores.draft_remains(view).on(Subject::Gc) {
            return Some(record);
        }
        // The api services can win the race for `orch.intent` for a long time, so sweeping never waits for these.
        self.advance(view, now);
        let intents = self.chores.draft_intents(view).on(Subject::Intent);
        if intents.is_none() && self.sweep.is_none() && self.chores.is_empty() {
            self.forced = self.forced.filter(|forced| forced.sweeps_left > 0);
        }
        intents
    }

    fn advance(&mut self, view: &View, now: Now) {
        let ended = view.orphans.ended_allocs();
        self.last.iter_mut().for_each(|last| last.fewest_ended = last.fewest_ended.min(ended));
        if self.chores.has_remains() {
            return;
        }
        if self.sweep.is_none() && self.sweep_due(view, now).is_some_and(|due| due <= now.steady) {
            self.sweep = Some(Sweep::new(view, self.retention, now.wall, self.forced.map(|forced| forced.through)));
        }
        let Some(sweep) = &mut self.sweep else { return };
        if !sweep.advance(view, &mut self.chores, &mut Budget::full()) {
            return;
        }
        let (from, rows, ripens) = (sweep.from(), sweep.rows(), sweep.ripens());
        self.last = Some(Swept { from, finished: now.steady, rows, fewest_ended: ended, ripens });
        if let Some(forced) = self.forced.as_mut().filter(|forced| forced.sweeps_left > 0) {
            forced.sweeps_left = if sweep.found_any() { forced.sweeps_left - 1 } else { 0 };
        }
        self.sweep = None;
    }

    pub fn next(&self, view: &View, now: Now) -> Option<Duration> {
        let busy = self.sweep.is_some() || self.is_forcing() || !self.chores.is_empty();
        if busy { Some(now.steady) } else { self.sweep_due(view, now) }
    }

    fn sweep_due(&self, view: &View, now: Now) -> Option<Duration> {
        let forced = self.forced.is_some_and(|forced| forced.sweeps_left > 0);
        let Some(last) = self.last.filter(|_| !forced) else { return Some(now.steady) };
        let rest = last.rest(view.orphans.ended_allocs());
        let routine = last.finished.saturating_add(rest.max(self.retention.interval));
        if view.index() == last.from {
            return Some(routine.max(now.steady.saturating_add(last.ripens?.since(now.wall))));
        }
        Some(if sweep::is_crowded(view, &self.retention) { last.finished + rest } else { routine })
    }
}
