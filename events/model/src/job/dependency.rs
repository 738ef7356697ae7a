//! What a job waits for in other jobs, before a version of it starts.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Name;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Dependency {
    /// The ID of a job in the same namespace.
    pub job: Name,
    pub condition: Condition,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Condition {
    Healthy,
    Complete,
}

/// Why a dependency is not met.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum UnmetReason {
    /// The job is on its way. All the others last until an operator acts.
    Pending,
    Missing,
    Stopped,
    Failed,
    /// A service never completes, and a job that launches others is neither healthy nor complete.
    Unsuited,
}

/// How a version of a job has ended, when nothing more will come of it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum JobOutcome {
    Complete,
    Failed,
}

impl Dependency {
    /// It completes "waiting for ...".
    pub fn describe(&self, hindrance: UnmetReason) -> String {
        let how = match hindrance {
            UnmetReason::Pending => "it is on its way, and this lasts until it gets there or an operator acts",
            UnmetReason::Missing => "it is missing, so this lasts until an operator runs it",
            UnmetReason::Stopped => "it is stopped, so this lasts until an operator starts it",
            UnmetReason::Failed => "it has failed, so this lasts until an operator mends it",
            UnmetReason::Unsuited => {
                "a job of its kind never will, so this lasts until an operator changes one of the two"
            }
        };
        format!("{self}: {how}")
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
