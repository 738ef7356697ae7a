//! How a group's allocs are moved: to a new version, off a draining node, or away from one that has fallen silent.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::is_default;

/// The `update` block. A group without one, or with a `max_parallel` of 0, is replaced all at once.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct UpdateStrategy {
    pub max_parallel: u32,
    pub health: HealthRule,
    /// How long the rollout may go without another alloc turning healthy. With zero, the first unhealthy one fails it.
    pub progress_deadline: Duration,
    /// How many extra copies try the new version first. For a system job, the percentage of nodes that do.
    #[serde(default, skip_serializing_if = "is_default")]
    pub canary: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub auto_promote: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub auto_revert: bool,
    /// Kept only to be shown again. As in Nomad, `min_healthy_time` is what paces a rollout.
    pub stagger: Duration,
}

/// The `migrate` block.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct MigrateStrategy {
    pub max_parallel: u32,
    pub health: HealthRule,
}

/// How a node judges an alloc, once for each version that it runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct HealthRule {
    pub check: HealthCheck,
    pub min_healthy_time: Duration,
    pub deadline: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum HealthCheck {
    /// Its tasks run, and its checks pass.
    Checks,
    TaskStates,
    /// An operator says so.
    Manual,
}

/// The `disconnect` block.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Disconnect {
    /// How long its allocs are only unreachable, and not lost, once their node is down, even if they are replaced.
    #[serde(default, skip_serializing_if = "is_default")]
    pub lost_after: Duration,
    /// With this, an unreachable alloc is never replaced or lost until an operator stops it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub irreplaceable: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub reconcile: Reconcile,
    /// How long a node that is cut off lets them run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stop_on_node_after: Option<Duration>,
}

impl Disconnect {
    /// How long after its node is marked down an alloc is lost. One that its node will stop gets the time for that.
    pub fn grace(&self) -> Duration {
        self.lost_after.max(self.stop_on_node_after.unwrap_or_default())
    }

    /// Whether the block sets no time of its own. An unreachable alloc is then lost as soon as it is replaced.
    pub fn yields_to_a_replacement(&self) -> bool {
        !self.irreplaceable && self.grace().is_zero()
    }

    /// Whether an alloc is replaced while it is only unreachable, and so may still run.
    pub fn allows_a_second_copy(&self) -> bool {
        !self.irreplaceable && self.stop_on_node_after.is_none()
    }
}

/// Which to keep when an unreachable alloc turns up beside its replacement. One of a newer version always wins.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Reconcile {
    /// The original, unless it is not running and its replacement is.
    #[default]
    BestScore,
    KeepOriginal,
    KeepReplacement,
    LongestRunning,
}

/// What becomes of `alloc/data` and the tasks' `local` directories when an alloc is replaced.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum DiskPolicy {
    #[default]
    Scratch,
    /// The replacement prefers the same node, and there it takes them over.
    Sticky,
    /// As sticky, and on another node it gets a copy.
    Migrate,
}
