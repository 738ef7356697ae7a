//! The types in events about allocs: placements, stop orders and outcomes.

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
use crate::{AllocId, EvalId, FormatLevel, Incarnation, JobKey, Name, NodeId, Timestamp, Version, is_default};

/// Amounts of CPU, memory and disk.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Resources {
    pub cpu_mhz: u64,
    pub memory_mb: u64,
    pub disk_mb: u64,
}

impl Resources {
    pub fn fits_in(self, capacity: Self) -> bool {
        self.max_each(capacity) == capacity
    }

    /// The larger of the two amounts of each resource.
    #[must_use]
    pub fn max_each(self, other: Self) -> Self {
        self.combine(other, u64::max)
    }

    /// The smaller of the two amounts of each resource.
    #[must_use]
    pub fn min_each(self, other: Self) -> Self {
        self.combine(other, u64::min)
    }

    fn combine(self, other: Self, operation: fn(u64, u64) -> u64) -> Self {
        Self {
            cpu_mhz: operation(self.cpu_mhz, other.cpu_mhz),
            memory_mb: operation(self.memory_mb, other.memory_mb),
            disk_mb: operation(self.disk_mb, other.disk_mb),
        }
    }
}

/// Saturates.
impl Add for Resources {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.combine(other, u64::saturating_add)
    }
}

/// Saturates at zero.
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

/// The scheduler's decision that created an alloc. It never changes.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Placement {
    pub alloc: AllocId,
    pub job: JobKey,
    pub incarnation: Incarnation,
    /// The job's version when the alloc was placed. An in-place update moves the alloc to a later version.
    pub version: Version,
    /// The name of the task group.
    pub group: Name,
    /// The alloc's index within its group, from 0. It is always 0 for a job that runs on every node.
    pub ordinal: u32,
    pub node: NodeId,
    pub eval: EvalId,
    /// What the alloc reserves on its node until it ends.
    pub resources: Resources,
    /// The ports that the alloc was given, which it also holds until it ends.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ports: Vec<AllocatedPort>,
    /// The numbers of the CPU cores that the alloc reserves.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cores: Vec<u16>,
    /// Whether the alloc was placed as a canary.
    #[serde(default, skip_serializing_if = "is_default")]
    pub canary: bool,
    /// The alloc that this one replaces, if any.
    #[serde(default, skip_serializing_if = "is_default")]
    pub replaces: Option<Box<ReplacedAlloc>>,
    /// Where the files of the slot's `sticky` or `migrate` disk are. If this is set, no task starts before
    /// `AllocDiskSettled` is in the log.
    #[serde(default, skip_serializing_if = "is_default")]
    pub disk: Option<Box<DiskSource>>,
}

impl Placement {
    /// Nomad's name for the alloc: `job.group[ordinal]`.
    pub fn name(&self) -> String {
        format!("{}.{}[{}]", self.job.id(), self.group, self.ordinal)
    }

    /// The ports that no other alloc on the same node may hold.
    pub fn held_ports(&self) -> impl Iterator<Item = u16> + Clone {
        self.ports.iter().filter(|allocated| !allocated.shared).map(|allocated| allocated.port)
    }

    /// The port that `label` refers to within `task`. If several ports have that label, the task's own is preferred,
    /// then the group's, then another task's.
    pub fn port(&self, task: Option<&Name>, label: &str) -> Option<&AllocatedPort> {
        let named = self.ports.iter().filter(|allocated| allocated.label == label);
        named.min_by_key(|allocated| (allocated.task.as_ref() != task, allocated.task.is_some()))
    }

    /// Where the files of the slot's `sticky` or `migrate` disk are. A placement at format level 1 does not say, so the
    /// replaced alloc is assumed to have them.
    pub fn disk_source(&self) -> Option<DiskSource> {
        self.disk.as_deref().cloned().or_else(|| {
            let holder =
                self.replaces.as_ref().map(|replaced| DiskHolder { alloc: replaced.previous, node: replaced.node })?;
            Some(DiskSource { holder, node_name: Name::default(), in_use: false })
        })
    }

    pub fn reschedules(&self) -> &[Reschedule] {
        self.replaces.as_ref().map_or(&[], |replaced| &replaced.reschedules)
    }

    /// The rule by which the node judges the alloc's health at `version`. `group` is the group in that version. Returns
    /// `None` if the node does not judge it.
    pub fn health_rule(&self, group: &Group, version: Version) -> Option<HealthRule> {
        let migrated = version == self.version && self.replaces.as_ref().is_some_and(|replaced| replaced.migrated);
        let update = group.rollout().map(|update| update.health);
        let migrate = group.migrate.map(|migrate| migrate.health);
        let rule = if migrated { migrate.or(update) } else { update.or(migrate) };
        rule.filter(|rule| rule.check != HealthCheck::Manual)
    }
}

/// A host port that was given to an alloc.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct AllocatedPort {
    /// The port's label in the job.
    pub label: Name,
    /// The port's number on the host.
    pub port: u16,
    /// The port that the task listens on, if the host's port is mapped to another.
    #[serde(default, skip_serializing_if = "is_default")]
    pub to: Option<u16>,
    /// The task whose own `network` block declares the port. Absent for a port of the group.
    #[serde(default, skip_serializing_if = "is_default")]
    pub task: Option<Name>,
    /// The address of the port's host network. Absent for the node's own address.
    #[serde(default, skip_serializing_if = "is_default")]
    pub address: Option<IpAddr>,
    /// Whether other allocs may use the same port, because the job sets `ignore_collision`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub shared: bool,
}

impl AllocatedPort {
    /// The port that the task listens on.
    pub fn inner(&self) -> u16 {
        self.to.unwrap_or(self.port)
    }
}

/// The alloc that a new alloc replaces.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct ReplacedAlloc {
    /// The replaced alloc.
    pub previous: AllocId,
    /// Where the replaced alloc ran.
    pub node: NodeId,
    /// How the replaced alloc ended. An alloc that is replaced while it is unreachable counts as lost.
    pub after: Outcome,
    /// Whether a drain or a rebalance stopped the replaced alloc. If so, the `migrate` block says how the new one's
    /// health is judged.
    #[serde(default, skip_serializing_if = "is_default")]
    pub migrated: bool,
    /// The slot's recent reschedules, oldest first. Only as many are kept as the reschedule policy needs.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reschedules: Vec<Reschedule>,
}

/// One replacement of a failed alloc.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Reschedule {
    /// When the replacement was placed.
    pub at: Timestamp,
    /// The alloc that failed.
    pub failed: AllocId,
    /// Where it failed.
    pub node: NodeId,
    /// The reschedule delay that was applied.
    pub delay: Duration,
}

/// An order to stop an alloc. It stays in force until the alloc has ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct StopOrder {
    pub eval: EvalId,
    pub cause: StopCause,
    /// Whether the alloc stops without waiting for its `shutdown_delay`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub skip_shutdown_delay: bool,
}

impl StopOrder {
    /// The format level that a process must support to understand this order.
    pub fn level(self) -> FormatLevel {
        if self.cause == StopCause::Rebalanced { FormatLevel::TWO } else { FormatLevel::ONE }
    }
}

/// Why an alloc was ordered to stop.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum StopCause {
    /// Its job was stopped.
    JobStopped,
    /// Its job was purged.
    JobPurged,
    /// Its group was removed from the job.
    GroupRemoved,
    /// Its group's count was lowered.
    ScaledDown,
    /// The job changed in a way that needs a new alloc.
    Superseded,
    /// Its node stopped meeting the job's constraints.
    NodeUnsuited,
    /// A user stopped it.
    Requested,
    /// gc found it to be an orphan.
    Orphaned,
    /// Its node is being drained.
    Drained,
    /// A job of higher priority needs its resources.
    Preempted,
    /// It is a canary whose version will not be promoted.
    CanaryAbandoned,
    /// The canary that replaces it was promoted.
    CanaryPromoted,
    /// An unreachable alloc came back while its replacement ran, and the other of the two is kept.
    Reconciled,
    /// A rebalance moves it to another node.
    Rebalanced,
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
            Self::Rebalanced => "a rebalance moves it to another node",
        })
    }
}

/// Why an alloc was declared lost.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum LossCause {
    /// Its node is down.
    NodeDown,
    /// Its node still sends heartbeats, but has not acted on its orders.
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

/// The kind of order that a node acknowledges.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Order {
    /// `AllocPlaced`.
    Place,
    /// `AllocUpdated`, to this version.
    Update(Version),
    /// `AllocStopOrdered`.
    Stop,
}

/// The status of an alloc that has not ended.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    /// No task has a process: none has started yet, or all wait for a restart.
    #[default]
    Pending,
    /// At least one task has a process, which may be stopping.
    Running,
}

/// How an alloc ended. Every outcome but `lost` means that all of its processes are gone.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    /// Its tasks finished their work.
    Complete,
    /// It was stopped on an order, so its work is not finished.
    Stopped,
    /// One of its tasks failed for good.
    Failed,
    /// The scheduler declared it lost, without a report from its node.
    Lost,
}

/// One live alloc in a full sync, with the combined effect of all its orders so far.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Assignment {
    pub placement: Placement,
    /// The version that the alloc is to run. The job's spec for that version is in the same record's `OrdersSent`,
    /// unless the job has been collected, in which case the alloc is to stop.
    pub version: Version,
    /// The order to stop the alloc, if there is one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stop: Option<StopOrder>,
    /// Whether the node has ever reported that a task of the alloc started. If it has, and the node finds no trace of
    /// that task, the node fails the alloc instead of starting the task a second time.
    pub started: bool,
    /// Whether the log has an `AllocDiskSettled` for the alloc.
    #[serde(default, skip_serializing_if = "is_default")]
    pub disk_settled: bool,
    /// The last version for which the log has an `AllocHealthJudged`. The node does not judge a version twice.
    #[serde(default, skip_serializing_if = "is_default")]
    pub judged: Option<Version>,
    /// The alloc's services as the log has them, so that a restarted agent can continue from there.
    #[serde(default, skip_serializing_if = "is_default")]
    pub services: Arc<[ServiceReport]>,
}
