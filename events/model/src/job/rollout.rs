//! How a group's allocs are replaced: for a new version, off a draining node, or when their node is disconnected.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::is_default;

/// The `update` block. A group without one, or with a `max_parallel` of 0, is replaced all at once.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct UpdateStrategy {
    /// How many allocs are replaced at a time.
    pub max_parallel: u32,
    pub health: HealthRule,
    /// How long the deployment may go without another alloc becoming healthy. With zero, the first unhealthy alloc
    /// fails it.
    pub progress_deadline: Duration,
    /// How many extra allocs try the new version first. For a system job, it is the percentage of nodes that do.
    #[serde(default, skip_serializing_if = "is_default")]
    pub canary: u32,
    /// Whether the canaries are promoted once all are healthy.
    #[serde(default, skip_serializing_if = "is_default")]
    pub auto_promote: bool,
    /// Whether a failed deployment reverts the job to its last stable version.
    #[serde(default, skip_serializing_if = "is_default")]
    pub auto_revert: bool,
    /// Stored only so that it can be read back. As in Nomad, `min_healthy_time` is what paces a deployment.
    pub stagger: Duration,
}

/// The `migrate` block.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct MigrateStrategy {
    /// How many allocs are moved off draining nodes at a time.
    pub max_parallel: u32,
    pub health: HealthRule,
}

/// How a node judges an alloc's health. It does so once for each version that the alloc runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct HealthRule {
    pub check: HealthCheck,
    /// How long the alloc must meet `check` without a break to be judged healthy.
    pub min_healthy_time: Duration,
    /// The `healthy_deadline`, after which the alloc is judged unhealthy.
    pub deadline: Duration,
}

/// What an alloc's health is judged by.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum HealthCheck {
    /// Its tasks must run, and its checks must pass.
    Checks,
    /// Its tasks must run.
    TaskStates,
    /// An operator sets it.
    Manual,
}

/// The `disconnect` block.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Disconnect {
    /// How long an alloc on a down node stays unreachable before it is lost, even if it is replaced meanwhile.
    #[serde(default, skip_serializing_if = "is_default")]
    pub lost_after: Duration,
    /// Whether the block has `replace = false`. An unreachable alloc is then neither replaced nor lost until an
    /// operator stops it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub irreplaceable: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub reconcile: Reconcile,
    /// The `stop_on_client_after` setting: how long a disconnected node lets the allocs run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stop_on_node_after: Option<Duration>,
}

impl Disconnect {
    /// How long after its node is marked down an alloc is lost. It is at least `stop_on_client_after`, so that the node
    /// has had time to stop the alloc itself.
    pub fn grace(&self) -> Duration {
        self.lost_after.max(self.stop_on_node_after.unwrap_or_default())
    }

    /// Whether an unreachable alloc is declared lost as soon as its replacement is placed. That is the default, when
    /// the block sets none of `lost_after`, `stop_on_client_after` and `replace = false`.
    pub fn is_lost_when_replaced(&self) -> bool {
        !self.irreplaceable && self.grace().is_zero()
    }

    /// Whether an alloc is replaced while it is only unreachable, and so may still run.
    pub fn allows_a_second_copy(&self) -> bool {
        !self.irreplaceable && self.stop_on_node_after.is_none()
    }
}

/// Which alloc to keep when an unreachable one comes back while its replacement runs. An alloc of a newer version is
/// always kept.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Reconcile {
    /// The original, unless it is not running and its replacement is.
    #[default]
    BestScore,
    /// The original.
    KeepOriginal,
    /// The replacement.
    KeepReplacement,
    /// The one that has run longer.
    LongestRunning,
}

/// What happens to `alloc/data` and the tasks' `local` directories when an alloc is replaced.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum DiskPolicy {
    /// The replacement starts with empty directories.
    #[default]
    Scratch,
    /// The replacement prefers the same node, and takes the files over if it is placed there.
    Sticky,
    /// As `sticky`, and on another node the replacement gets a copy.
    Migrate,
}
