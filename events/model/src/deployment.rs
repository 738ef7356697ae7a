//! Deployments. Each event about a deployment holds its whole state.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{DeploymentId, Incarnation, JobKey, Name, Timestamp, Version, is_default};

/// The rollout of one version of a job. Its allocs are those that run that version.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Deployment {
    pub deployment: DeploymentId,
    pub job: JobKey,
    pub incarnation: Incarnation,
    pub version: Version,
    pub status: DeploymentStatus,
    /// The progress of each group that has an `update` block, by name.
    pub groups: BTreeMap<Name, GroupProgress>,
}

/// The status of a deployment.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum DeploymentStatus {
    /// It is under way.
    Running,
    /// It waits for an operator to resume it. Its progress deadline does not apply while it is paused.
    Paused,
    /// Every group has all the healthy allocs that it needs.
    Successful,
    /// It failed, and no more allocs are replaced.
    Failed {
        cause: FailureCause,
        /// The stable version that is registered again, under `auto_revert`.
        revert_to: Option<Version>,
    },
    /// It was cancelled by a newer version of the job.
    Superseded,
    /// It was cancelled because the job was stopped.
    JobStopped,
}

/// Why a deployment failed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum FailureCause {
    /// No alloc became healthy before the progress deadline.
    ProgressDeadline,
    /// An alloc was judged unhealthy.
    UnhealthyAlloc,
    /// An operator failed it.
    Requested,
}

/// The progress of one group in a deployment.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct GroupProgress {
    /// How many healthy allocs the group needs.
    pub total: u32,
    /// How many canaries must be healthy, and then promoted, before the other allocs are replaced.
    #[serde(default, skip_serializing_if = "is_default")]
    pub canaries: u32,
    /// Whether the canaries have been promoted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub promoted: bool,
    /// Copied from the `update` block.
    #[serde(default, skip_serializing_if = "is_default")]
    pub auto_promote: bool,
    /// Copied from the `update` block.
    #[serde(default, skip_serializing_if = "is_default")]
    pub auto_revert: bool,
    /// Copied from the `update` block.
    pub progress_deadline: Duration,
    /// How many allocs already could not be placed when the deployment began. The deployment does not wait for them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub excused: u32,
    /// How many allocs of this version have been placed.
    pub placed: u32,
    /// How many of them are healthy.
    pub healthy: u32,
    /// How many of them are unhealthy.
    pub unhealthy: u32,
    /// The highest value that `healthy` has had. Only exceeding it counts as progress.
    #[serde(default, skip_serializing_if = "is_default")]
    pub most_healthy: u32,
    /// When the deployment fails unless another alloc has become healthy. Null while the group waits for an operator,
    /// or is complete.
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

    /// Whether the group has enough healthy allocs for its current stage: its canaries, or else its total.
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
                match revert_to {
                    Some(version) => write!(f, "; the job reverts to version {version}"),
                    None => Ok(()),
                }
            }
        }
    }
}
