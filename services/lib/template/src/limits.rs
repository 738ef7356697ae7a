//! The limits on what one rendering may cost.

use std::sync::Arc;
use std::time::Duration;

use orch_model::job::pattern;

use crate::MAX_SOURCE_BYTES;

/// Which limits apply to a rendering.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Effort {
    /// Low limits, which are enough for most templates. A template is tried with these first, so that an expensive one
    /// cannot delay the others.
    Light,
    /// The limits that `docs/jobs/templates.md` states.
    Full,
}

pub(crate) struct Limits {
    pub source_bytes: usize,
    /// One unit of work is one byte that is produced or examined. So this limits memory, and the time of any one call.
    pub work: usize,
    /// The limit on one search with a regular expression.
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

/// The limits for one rendering, and the means to enforce them.
#[derive(Clone)]
pub struct RenderLimits {
    pub effort: Effort,
    /// Returns the CPU time that the calling thread has used. Each rendering runs on a new thread, so that is the
    /// rendering's own CPU time.
    pub thread_time: fn() -> Duration,
    /// Once this returns true, the rendering fails at its next step.
    pub is_cancelled: Arc<dyn Fn() -> bool + Send + Sync>,
}

impl RenderLimits {
    /// Applies every limit but the one on time, so that the result is deterministic.
    pub fn untimed(effort: Effort) -> Self {
        Self { effort, thread_time: || Duration::ZERO, is_cancelled: Arc::new(|| false) }
    }
}
