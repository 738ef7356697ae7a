//! What to do after a failure: restart the task on the same node, then reschedule the alloc.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::is_default;

/// Allows at most `attempts` in any `interval`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct RetryLimit {
    pub attempts: u32,
    pub interval: Duration,
}

/// The `restart` block.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct RestartPolicy {
    pub limit: RetryLimit,
    /// How long to wait before each restart.
    pub delay: Duration,
    pub mode: RestartMode,
    /// Whether the task's templates are rendered again before each restart.
    #[serde(default, skip_serializing_if = "is_default")]
    pub render_templates: bool,
}

/// What happens when a task has used up its restarts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum RestartMode {
    /// The task fails for good, and so does its alloc.
    #[default]
    Fail,
    /// The task waits for the next interval.
    Delay,
}

/// The `reschedule` block.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct ReschedulePolicy {
    /// Null means unlimited.
    pub limit: Option<RetryLimit>,
    /// The delay before the first reschedule.
    pub delay: Duration,
    pub backoff: Backoff,
    /// The limit on a growing delay. Zero means no limit.
    pub max_delay: Duration,
}

/// The `delay_function`: how the delay grows with each reschedule.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Backoff {
    Constant,
    Exponential,
    Fibonacci,
}
