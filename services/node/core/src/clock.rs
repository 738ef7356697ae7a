//! The scheduler's clock, as the node knows it from the replies to its heartbeats.
//!
//! Delays and ages are counted from the times in a node's records. So a node whose own clock is off dates its records
//! by the scheduler's clock, and says in an attribute how far the two differ.

use std::sync::Arc;
use std::time::Duration;

use orch_model::node::NodeInfo;
use orch_model::task::{TaskReport, TaskState};
use orch_model::{Now, Timestamp};

use crate::Core;

/// A heartbeat reply that took longer than this is not used to learn the scheduler's time.
pub const SLOWEST_TIMELY_REPLY: Duration = Duration::from_secs(1);
/// Clocks that differ by less than this count as the same.
const TOLERANCE: Duration = Duration::from_secs(2);
/// The longest that a record is expected to take to reach the node.
const LONGEST_LAG: Duration = Duration::from_secs(60);

/// What the scheduler's clock read at one moment of the monotonic clock. A jump of the host's clock does not affect it.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Clock(Option<Now>);

/// How many nanoseconds the host's clock is ahead of the scheduler's.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Skew(i64);

impl Clock {
    pub fn is_known(self) -> bool {
        self.0.is_some()
    }

    /// Sets a first estimate from the `time` of a record that the scheduler wrote, unless the clock is known already.
    /// The record may have reached the node late, so a host's clock that is ahead is trusted unless the two differ by
    /// [`LONGEST_LAG`]. No record arrives early, so a clock that is behind it is certainly wrong.
    pub fn estimate(&mut self, time: Timestamp, now: Now) {
        let is_far_off = time.since(now.wall) >= TOLERANCE || now.wall.since(time) >= LONGEST_LAG;
        self.0.get_or_insert(Now { wall: if is_far_off { time } else { now.wall }, steady: now.steady });
    }

    pub fn skew(self, now: Now) -> Skew {
        let scheduler_time = self.0.map_or(now.wall, |read| read.wall + now.steady.saturating_sub(read.steady));
        let is_off = distance(scheduler_time, now.wall) >= TOLERANCE;
        if is_off { Skew(now.wall.as_nanos().saturating_sub(scheduler_time.as_nanos())) } else { Skew::default() }
    }
}

impl Skew {
    fn seconds(self) -> i64 {
        self.0.saturating_add(self.0.signum() * 500_000_000) / 1_000_000_000
    }

    fn correct(self, time: &mut Timestamp) {
        *time = Timestamp::from_nanos(time.as_nanos().saturating_sub(self.0));
    }

    pub fn correct_report(self, mut report: TaskReport) -> TaskReport {
        let of_state = match &mut report.state {
            TaskState::Pending { until, .. } => until.as_mut(),
            TaskState::Running => None,
            TaskState::Stopping { kill_at: at } | TaskState::Dead { at, .. } => Some(at),
        };
        let of_events = report.events.iter_mut().map(|event| &mut event.at);
        for time in of_events.chain(of_state).chain(&mut report.started) {
            self.correct(time);
        }
        report
    }
}

impl Core {
    /// The time with which to date a record that is written now.
    pub fn record_time(&self, now: Now) -> Timestamp {
        let mut time = now.wall;
        self.clock.skew(now).correct(&mut time);
        time
    }

    /// Takes the scheduler's `time` from a heartbeat reply, and updates the node's attribute for the skew.
    pub(crate) fn set_clock(&mut self, time: Timestamp, now: Now) {
        self.clock = Clock(Some(Now { wall: time, steady: now.steady }));
        let skew = self.clock.skew(now).seconds();
        let published_skew = self.info().clock_skew_seconds().unwrap_or(0);
        // Each change to the attribute makes the node register again. So the attribute is removed only once the skew is
        // below half of the tolerance, or a skew close to the tolerance would fill the log with registrations.
        let is_back_in_step = published_skew != 0 && distance(time, now.wall) < TOLERANCE / 2;
        if is_back_in_step || (skew != 0 && skew.abs_diff(published_skew) >= TOLERANCE.as_secs()) {
            let mut info = self.info().clone();
            info.attributes.remove(NodeInfo::CLOCK_SKEW);
            if !is_back_in_step {
                info.attributes.insert(NodeInfo::CLOCK_SKEW.into(), skew.to_string());
            }
            self.set_info(Arc::new(info));
        }
    }
}

fn distance(one: Timestamp, other: Timestamp) -> Duration {
    one.since(other).max(other.since(one))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_first_record_shows_a_clock_that_is_behind_but_not_one_that_is_a_little_ahead() {
        let skew_if_host_is_ahead_by = |seconds: i64| {
            let time = Timestamp::from_nanos(1_000_000_000_000);
            let now = Now { wall: Timestamp::from_nanos((1_000 + seconds) * 1_000_000_000), steady: Duration::ZERO };
            let mut clock = Clock::default();
            clock.estimate(time, now);
            clock.skew(now).seconds()
        };
        assert_eq!([-3, -1, 30, 90].map(skew_if_host_is_ahead_by), [-3, 0, 0, 90]);
    }
}
