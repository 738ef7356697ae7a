//! What to do after a failure: restart the task where it is, then reschedule the alloc elsewhere.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::is_default;

/// At most `attempts` in any `interval`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct RetryLimit {
    pub attempts: u32,
    pub interval: Duration,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct RestartPolicy {
    pub limit: RetryLimit,
    pub delay: Duration,
    pub mode: RestartMode,
    /// Whether each restart waits for the task's templates to be rendered afresh.
    #[serde(default, skip_serializing_if = "is_default")]
    pub render_templates: bool,
}

/// What happens when a task has used up its restarts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum RestartMode {
    /// The task has failed for good, and its alloc with it.
    #[default]
    Fail,
    /// It waits for the next interval.
    Delay,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct ReschedulePolicy {
    /// `None` is unlimited.
    pub limit: Option<RetryLimit>,
    pub delay: Duration,
    pub backoff: Backoff,
    /// Where a growing delay stops growing. Zero is no bound.
    pub max_delay: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Backoff {
    Constant,
    Exponential,
    Fibonacci,
}
