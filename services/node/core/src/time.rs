//! Arithmetic on the node's two clocks. Timers use the monotonic clock (`steady`), and reports use the wall clock.

use std::time::Duration;

use orch_model::{Entropy, Now, Timestamp};

/// One moment on both clocks: a timer fires at `steady`, and users are shown `wall`.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Deadline {
    pub steady: Duration,
    pub wall: Timestamp,
}

impl Deadline {
    pub fn after(now: Now, wait: Duration) -> Self {
        Self { steady: later(now, wait), wall: now.wall + wait }
    }

    pub fn has_passed(self, now: Now) -> bool {
        self.steady <= now.steady
    }
}

/// The monotonic clock's reading after `wait`. It saturates, because a job file can hold any duration.
pub(crate) fn later(now: Now, wait: Duration) -> Duration {
    now.steady.saturating_add(wait)
}

/// A random duration between half of `wait` and all of it.
pub fn jittered(wait: Duration, entropy: &mut Entropy) -> Duration {
    let half = wait / 2;
    half + Duration::from_micros(entropy.below(u64::try_from(half.as_micros()).unwrap_or(u64::MAX)))
}
