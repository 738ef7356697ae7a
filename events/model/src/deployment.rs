//! A deployment: the rollout of one version of a job. Each event on it holds its whole state.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{DeploymentId, Incarnation, JobKey, Name, Timestamp, Version, is_default};

/// Its allocs are those that run its version.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Deployment {
    pub deployment: DeploymentId,
    pub job: JobKey,
    pub incarnation: Incarnation,
    pub version: Version,
    pub status: DeploymentStatus,
    /// The groups that have an `update` block.
    pub groups: BTreeMap<Name, GroupProgress>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum DeploymentStatus {
    Running,
    /// Until an operator resumes it. No deadline runs meanwhile.
    Paused,
    Successful,
    /// No more allocs are replaced. With `revert_to`, that version is registered again.
    Failed {
        cause: FailureCause,
        revert_to: Option<Version>,
    },
    Superseded,
    JobStopped,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum FailureCause {
    ProgressDeadline,
    UnhealthyAlloc,
    Requested,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct GroupProgress {
    /// How many healthy allocs complete it.
    pub total: u32,
    /// How many must be healthy, and then promoted, before the rest follow.
    #[serde(default, skip_serializing_if = "is_default")]
    pub canaries: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub promoted: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub auto_promote: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub auto_revert: bool,
    pub progress_deadline: Duration,
    /// How many copies had no room when it began. Their absence is not its doing, so it does not wait for them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub excused: u32,
    pub placed: u32,
    pub healthy: u32,
    pub unhealthy: u32,
    /// The most that were ever healthy at once.
    #[serde(default, skip_serializing_if = "is_default")]
    pub most_healthy: u32,
    /// When it fails unless another alloc has turned healthy. `None` while it waits for an operator, or is complete.
    pub due: Option<Timestamp>,
}

impl DeploymentStatus {
    pub fn is_active(self) -> bool {
        matches!(self, Self::Running | Self::Paused)
    }
}

impl GroupProgress {
    pub fn awaits_promotion(&self) -> bool {
        self.canaries > 0 && !self.promoted
    }

    /// Whether it has the healthy allocs that it needs for now.
    pub fn is_satisfied(&self) -> bool {
        self.healthy >= if self.awaits_promotion() { self.canaries } else { self.total }
    }
}

impl fmt::Display for DeploymentStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Running => f.write_str("is running"),
            Self::Paused => f.write_str("is paused until an operator resumes it"),
            Self::Successful => f.write_str("succeeded"),
            Self::Superseded => f.write_str("was cancelled by a newer version"),
            Self::JobStopped => f.write_str("was cancelled, as its job was stopped"),
            Self::Failed { cause, revert_to } => {
                f.write_str(match cause {
                    FailureCause::ProgressDeadline => "failed, as no alloc turned healthy by its progress deadline",
                    FailureCause::UnhealthyAlloc => "failed, as an alloc is unhealthy",
                    FailureCause::Requested => "was failed by an operator",
                })?;
                revert_to.iter().try_for_each(|version| write!(f, "; the job reverts to version {version}"))
            }
        }
    }
}
