//! The restart policy. It depends only on the times in the exit records, so replaying those restores it.

use std::time::Duration;

use orch_model::job::{RestartMode, RestartPolicy};
use orch_model::{Entropy, Timestamp};

/// A task's failures in the current interval. The first interval opens with its first start, and each later one with
/// the first failure after the last has closed.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Failures {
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
