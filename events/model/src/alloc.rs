//! What is said about an alloc: where it is placed, why it is stopped, and how it ends.

use std::fmt;
use std::iter::Sum;
use std::net::IpAddr;
use std::ops::{Add, Sub};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::disk::{DiskHolder, DiskSource};
use crate::job::{Group, HealthCheck, HealthRule};
use crate::service::ServiceReport;
use crate::{AllocId, EvalId, Incarnation, JobKey, Name, NodeId, Timestamp, Version, is_default};

/// Amounts of what a node has. Their arithmetic saturates.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Resources {
    pub cpu_mhz: u64,
    pub memory_mb: u64,
    pub disk_mb: u64,
}

impl Resources {
    pub fn fits_in(self, room: Self) -> bool {
        self.max_each(room) == room
    }

    #[must_use]
    pub fn max_each(self, other: Self) -> Self {
        self.combine(other, u64::max)
    }

    #[must_use]
    pub fn min_each(self, other: Self) -> Self {
        self.combine(other, u64::min)
    }

    fn combine(self, other: Self, with: fn(u64, u64) -> u64) -> Self {
        Self {
            cpu_mhz: with(self.cpu_mhz, other.cpu_mhz),
            memory_mb: with(self.memory_mb, other.memory_mb),
            disk_mb: with(self.disk_mb, other.disk_mb),
        }
    }
}

impl Add for Resources {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.combine(other, u64::saturating_add)
    }
}

impl Sub for Resources {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.combine(other, u64::saturating_sub)
    }
}

impl Sum for Resources {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), Add::add)
    }
}

/// The decision that made an alloc. It never changes.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Placement {
    pub alloc: AllocId,
    pub job: JobKey,
    pub incarnation: Incarnation,
    /// The job's version when it was placed. An in-place update moves the alloc on to a later one.
    pub version: Version,
    pub group: Name,
    /// Which of the group's copies it is, from 0. Always 0 for a job that runs on every node.
    pub ordinal: u32,
    pub node: NodeId,
    pub eval: EvalId,
    /// Held, with the ports, until the alloc ends.
    pub resources: Resources,
    #[serde(default, skip_serializing_if = "is_default")]
    pub ports: Vec<PortGrant>,
    /// The cores that it reserves.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cores: Vec<u16>,
    /// Whether it was placed to try its version out, before that was promoted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub canary: bool,
    /// The alloc that it takes over from. Boxed, as most have none.
    #[serde(default, skip_serializing_if = "is_default")]
    pub replaces: Option<Box<Succession>>,
    /// The files that its slot has kept. With one, no task starts before the log says what became of them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub disk: Option<Box<DiskSource>>,
}

impl Placement {
    /// Nomad's name for it: `job.group[ordinal]`.
    pub fn name(&self) -> String {
        format!("{}.{}[{}]", self.job.id(), self.group, self.ordinal)
    }

    /// The ports that no other alloc on its node may hold.
    pub fn held_ports(&self) -> impl Iterator<Item = u16> + Clone {
        self.ports.iter().filter(|grant| !grant.shared).map(|grant| grant.port)
    }

    /// The port that `task` means by `label`: its own, or else its group's, or else another task's.
    pub fn port(&self, task: Option<&Name>, label: &str) -> Option<&PortGrant> {
        let named = self.ports.iter().filter(|grant| grant.label == label);
        named.min_by_key(|grant| (grant.task.as_ref() != task, grant.task.is_some()))
    }

    /// A placement at format level 1 names no files. They are then looked for with the alloc that it replaces.
    pub fn disk_source(&self) -> Option<DiskSource> {
        self.disk.as_deref().cloned().or_else(|| {
            let holder = self.replaces.as_ref().map(|it| DiskHolder { alloc: it.previous, node: it.node })?;
            Some(DiskSource { holder, node_name: Name::default(), in_use: false })
        })
    }

    pub fn reschedules(&self) -> &[Reschedule] {
        self.replaces.as_ref().map_or(&[], |succession| &succession.reschedules)
    }

    /// The rule that its node judges it by at `version`, whose group is `group`. `None` when the node gives no verdict.
    pub fn health_rule(&self, group: &Group, version: Version) -> Option<HealthRule> {
        let moved = version == self.version && self.replaces.as_ref().is_some_and(|it| it.migrated);
        let (update, migrate) = (group.rollout().map(|it| it.health), group.migrate.map(|it| it.health));
        let rule = if moved { migrate.or(update) } else { update.or(migrate) };
        rule.filter(|rule| rule.check != HealthCheck::Manual)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct PortGrant {
    pub label: Name,
    pub port: u16,
    #[serde(default, skip_serializing_if = "is_default")]
    pub to: Option<u16>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub task: Option<Name>,
    /// That of its host network. Without one, the node's own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub address: Option<IpAddr>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub shared: bool,
}

impl PortGrant {
    /// The port that the task listens on.
    pub fn inner(&self) -> u16 {
        self.to.unwrap_or(self.port)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Succession {
    pub previous: AllocId,
    /// Where the previous alloc ran.
    pub node: NodeId,
    /// How it ended. An alloc that is replaced while it is unreachable counts as lost.
    pub after: Outcome,
    /// Whether it was stopped by a drain, so that this one is judged by the `migrate` block.
    #[serde(default, skip_serializing_if = "is_default")]
    pub migrated: bool,
    /// The recent failures that led here, oldest first: as many as the reschedule policy needs to look back on.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reschedules: Vec<Reschedule>,
}

/// One replacement of a failed alloc.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Reschedule {
    pub at: Timestamp,
    pub failed: AllocId,
    pub node: NodeId,
    pub delay: Duration,
}

/// An order to end an alloc. It stands until the alloc has ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct StopOrder {
    pub eval: EvalId,
    pub cause: StopCause,
    #[serde(default, skip_serializing_if = "is_default")]
    pub skip_shutdown_delay: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum StopCause {
    JobStopped,
    JobPurged,
    GroupRemoved,
    ScaledDown,
    Superseded,
    NodeUnsuited,
    Requested,
    Orphaned,
    Drained,
    Preempted,
    CanaryAbandoned,
    CanaryPromoted,
    Reconciled,
}

impl fmt::Display for StopCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::JobStopped => "its job was stopped",
            Self::JobPurged => "its job was purged",
            Self::GroupRemoved => "its group is no longer in the job",
            Self::ScaledDown => "its group's count was lowered",
            Self::Superseded => "the job changed in a way that needs a new alloc",
            Self::NodeUnsuited => "its node no longer meets the job's constraints",
            Self::Requested => "a user stopped it",
            Self::Orphaned => "it was found to be an orphan",
            Self::Drained => "its node is being drained",
            Self::Preempted => "a job of higher priority needs its room",
            Self::CanaryAbandoned => "it is a canary whose version will not be promoted",
            Self::CanaryPromoted => "the canary that takes its place was promoted",
            Self::Reconciled => "an unreachable alloc came back beside its replacement, and the other is kept",
        })
    }
}

/// Why an alloc was given up without its node's word.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum LossCause {
    NodeDown,
    /// The node still answers, but has not acted on its orders.
    NodeUnresponsive,
}

impl fmt::Display for LossCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NodeDown => "its node is down",
            Self::NodeUnresponsive => "its node does not act on its orders",
        })
    }
}

/// The order that a node acknowledges.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Order {
    Place,
    Update(Version),
    Stop,
}

/// How far an alloc that has not ended has come.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    /// No task has a process: none has started yet, or all wait for a restart.
    #[default]
    Pending,
    /// At least one task has a process, which may be on its way out.
    Running,
}

/// How an alloc ended. All but `Lost` mean that every process of it is gone.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    /// Its work ran to its end.
    Complete,
    /// It was ended on an order, so its work is not done.
    Stopped,
    Failed,
    Lost,
}

/// One live alloc in a full sync: everything that its orders have said so far.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Assignment {
    pub placement: Placement,
    /// The version that it is to run now. Its record carries that version, unless the job has been collected, and then
    /// the alloc is to stop.
    pub version: Version,
    #[serde(default, skip_serializing_if = "is_default")]
    pub stop: Option<StopOrder>,
    /// Whether the node has ever reported a task of it as started. If so, and the node has no trace of that, the alloc
    /// has failed: it must not run a second time.
    pub started: bool,
    /// Whether the log says what became of the files that its placement names.
    #[serde(default, skip_serializing_if = "is_default")]
    pub disk_settled: bool,
    /// The last version on which the log holds a verdict. The node gives no second one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub judged: Option<Version>,
    /// What the log holds of its services, for a new agent to go on from.
    #[serde(default, skip_serializing_if = "is_default")]
    pub services: Arc<[ServiceReport]>,
}
