//! The two time limits that end an alloc without an order from the scheduler: `max_run_duration` and
//! `stop_on_client_after`.

use std::time::Duration;

use orch_model::alloc::Outcome;
use orch_model::task::TaskEventKind;
use orch_model::{Now, Timestamp};

use super::Alloc;
use super::shutdown::ShutdownCause;
use crate::context::Context;
use crate::coordinator::Conclusion;

/// How long an alloc has run. After an agent restart, it is recomputed from the start times in the claims of the
/// alloc's attempts.
#[derive(Debug, Clone, Copy)]
pub(super) struct Age {
    elapsed: Duration,
    /// When `elapsed` was measured, on the monotonic clock.
    measured_at: Duration,
}

impl Age {
    pub fn new(began: Timestamp, now: Now) -> Self {
        Self { elapsed: now.wall.since(began), measured_at: now.steady }
    }

    /// When the age reaches `limit`, on the monotonic clock.
    fn reaches(self, limit: Duration) -> Duration {
        self.measured_at.saturating_add(limit.saturating_sub(self.elapsed))
    }
}

impl Alloc {
    /// The group's `max_run_duration`, unless the alloc is already being ended without delay.
    fn run_limit(&self) -> Option<Duration> {
        let is_immediate = self.shutdown.as_ref().is_some_and(|shutdown| shutdown.is_immediate);
        self.group()?.max_run_duration.filter(|_| !is_immediate)
    }

    pub(super) fn limit_deadline(&self) -> Option<Duration> {
        let out_of_time = self.age.zip(self.run_limit()).map(|(age, limit)| age.reaches(limit));
        let cut_off = self.cut_off_at.filter(|_| self.shutdown.is_none());
        out_of_time.into_iter().chain(cut_off).min()
    }

    /// Shuts the alloc down once it has run for its `max_run_duration`. It then starts no poststop task, and stops any
    /// that is running.
    pub(super) fn enforce_run_limit(&mut self, now: Now) {
        if self.age.is_none() && (self.is_active() || self.has_claims()) {
            self.age = Some(Age::new(now.wall, now));
        }
        let (Some(age), Some(limit)) = (self.age, self.run_limit()) else { return };
        if now.steady < age.reaches(limit) {
            return;
        }
        self.emit_to_live_tasks(&TaskEventKind::OutOfTime { limit }, now);
        let cause = match self.coordinator().conclusion() {
            None | Some(Conclusion::Interrupted) if self.order.stop.is_some() || self.order.lost => {
                ShutdownCause::Ordered
            }
            None | Some(Conclusion::Interrupted) => ShutdownCause::FixedOutcome(Outcome::Complete),
            Some(conclusion) => ShutdownCause::Tasks(conclusion),
        };
        self.begin_shutdown(cause, now).is_immediate = true;
    }

    /// Stops the alloc once the node has been cut off, with no reply to its heartbeats, for the group's
    /// `stop_on_client_after`.
    pub(super) fn enforce_cut_off(&mut self, cx: &Context) {
        let limit = self.group().and_then(|group| group.disconnect.stop_on_node_after);
        self.cut_off_at = limit.map(|limit| cx.cut_off_from.saturating_add(limit));
        if let Some(limit) = limit
            && self.shutdown.is_none()
            && self.cut_off_at <= Some(cx.now.steady)
        {
            self.emit_to_live_tasks(&TaskEventKind::CutOff { limit }, cx.now);
            self.begin_shutdown(ShutdownCause::Ordered, cx.now);
        }
    }
}
