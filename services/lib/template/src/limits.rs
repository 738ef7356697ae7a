//! How much one rendering may cost.

use std::sync::Arc;
use std::time::Duration;

use orch_model::job::pattern;

use crate::MAX_SOURCE_BYTES;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Effort {
    /// Enough for most templates, and so little that no other has to wait for long.
    Light,
    /// The limits that `docs/jobs/templates.md` states.
    Full,
}

pub(crate) struct Limits {
    pub source_bytes: usize,
    /// One unit is one byte that is made or looked at, so this bounds memory, and the time of any one call.
    pub work: usize,
    /// For one search with a regular expression.
    pub search_steps: usize,
    pub time: Duration,
}

impl Effort {
    pub(crate) fn limits(self) -> Limits {
        let (source_bytes, work, search_steps, time) = match self {
            Self::Light => (32 << 10, 2 << 20, pattern::LIGHT_SEARCH_STEPS, Duration::from_millis(20)),
            Self::Full => (MAX_SOURCE_BYTES, 128 << 20, pattern::MAX_SEARCH_STEPS, Duration::from_secs(5)),
        };
        Limits { source_bytes, work, search_steps, time }
    }
}

#[derive(Clone)]
pub struct Allowance {
    pub effort: Effort,
    /// The CPU time that the calling thread has used. Each rendering has a new thread.
    pub thread_time: fn() -> Duration,
    /// Once it holds, the rendering fails at its next step.
    pub is_cancelled: Arc<dyn Fn() -> bool + Send + Sync>,
}

impl Allowance {
    /// It bounds all but the time, and so a template always comes out the same.
    pub fn untimed(effort: Effort) -> Self {
        Self { effort, thread_time: || Duration::ZERO, is_cancelled: Arc::new(|| false) }
    }
}
