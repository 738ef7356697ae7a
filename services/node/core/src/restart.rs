//! The restart policy, and what is kept on disk about restarts. The policy depends only on the times in the exit
//! records, so a restarted agent restores it by replaying those.

use std::time::Duration;

use orch_model::job::{RestartMode, RestartPolicy};
use orch_model::{Entropy, Timestamp};

/// Why a running attempt is being stopped while its alloc goes on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RestartCause {
    /// A user or a `change_mode` asked for it. It does not count against the restart policy.
    Requested,
    /// Like `Requested`, but all of the alloc's tasks start again in order, including those that had completed.
    AllTasks,
    /// A `check_restart` asked for it.
    Unhealthy,
    /// No attempt follows, because a `change_script` with `fail_on_error` has failed.
    Fatal,
}

/// All that a restarted agent would learn from replaying a task's earlier attempts. It lets their claims be removed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RestartCheckpoint {
    /// When the task last started.
    pub started: Option<Timestamp>,
    /// When the current interval of the restart policy began.
    pub opened: Option<Timestamp>,
    /// The failures in that interval.
    pub failures: u32,
}

/// A task's failures in the current `interval` of its restart policy. The first interval begins with the task's first
/// start. Each later one begins with the first failure after the previous interval has ended.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Failures {
    /// When the current interval began.
    pub opened: Option<Timestamp>,
    pub count: u32,
}

impl Failures {
    pub fn started(&mut self, at: Timestamp) {
        self.opened.get_or_insert(at);
    }

    pub fn add(&mut self, count: u32, at: Timestamp, policy: &RestartPolicy) {
        if self.opened.is_none_or(|opened| at.since(opened) > policy.limit.interval) {
            *self = Self { opened: Some(at), count: 0 };
        }
        self.count = self.count.saturating_add(count);
    }

    /// How long after the failure at `at` the task restarts. `None` when it has failed for good.
    pub fn delay(&self, at: Timestamp, policy: &RestartPolicy, entropy: &mut Entropy) -> Option<Duration> {
        let quarter = u64::try_from((policy.delay / 4).as_nanos()).unwrap_or(u64::MAX);
        let delay = policy.delay.saturating_add(Duration::from_nanos(entropy.below(quarter)));
        match policy.mode {
            _ if self.count <= policy.limit.attempts => Some(delay),
            RestartMode::Fail => None,
            RestartMode::Delay => {
                let elapsed = at.since(self.opened.unwrap_or(at));
                Some(policy.limit.interval.saturating_sub(elapsed).max(delay))
            }
        }
    }
}
