//! Dependencies: what a version of a job waits for in other jobs before it starts.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Name;

/// The `dependency` block: another job that this one waits for.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Dependency {
    /// The ID of a job in the same namespace.
    pub job: Name,
    pub condition: Condition,
}

/// The state that a dependency's job must reach.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Condition {
    /// The job has no active deployment, and all its allocs run and pass their checks.
    Healthy,
    /// The job has finished, and all its allocs succeeded.
    Complete,
}

/// Why a dependency is not met.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum UnmetReason {
    /// The other job has not met the condition yet. All the other reasons last until an operator acts.
    Pending,
    /// There is no such job.
    Missing,
    /// The other job is stopped.
    Stopped,
    /// The other job has failed.
    Failed,
    /// A job of that type cannot meet the condition. A service never completes, and a periodic or parameterized job is
    /// never healthy or complete.
    Unsuited,
}

/// How a version of a job ended, once none of its allocs will run again.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum JobOutcome {
    Complete,
    Failed,
}

impl Dependency {
    /// Describes the wait, as the end of a sentence that begins "waiting for".
    pub fn describe(&self, reason: UnmetReason) -> String {
        let explanation = match reason {
            UnmetReason::Pending => "it is on its way, and this lasts until it gets there or an operator acts",
            UnmetReason::Missing => "it is missing, so this lasts until an operator runs it",
            UnmetReason::Stopped => "it is stopped, so this lasts until an operator starts it",
            UnmetReason::Failed => "it has failed, so this lasts until an operator mends it",
            UnmetReason::Unsuited => {
                "a job of its kind never will, so this lasts until an operator changes one of the two"
            }
        };
        format!("{self}: {explanation}")
    }
}

impl fmt::Display for Dependency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.condition {
            Condition::Healthy => write!(f, "job {} to be healthy", self.job),
            Condition::Complete => write!(f, "job {} to complete", self.job),
        }
    }
}
