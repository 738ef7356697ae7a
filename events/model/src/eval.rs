//! Evals and plans: why the scheduler looked at a job, what it decided, and what it had to leave waiting.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::job::{Dependency, JobKind, UnmetReason};
use crate::{
    AllocId, DeploymentId, EvalId, FormatLevel, Incarnation, JobKey, Name, NodeId, Timestamp, Version, is_default,
};

/// A request to look at a job. It is open until a plan names it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Evaluation {
    pub eval: EvalId,
    pub job: JobKey,
    pub incarnation: Incarnation,
    pub trigger: Trigger,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Trigger {
    JobRegistered,
    JobDeregistered,
    /// A user asked. With `force_reschedule`, failed allocs are replaced at once, whatever their policy says.
    Requested {
        force_reschedule: bool,
    },
    AllocStopRequested,
    AllocEnded,
    NodeChanged,
    OrphanDetected,
    NodeDrain,
    /// An operator steered a deployment, or one of its allocs was judged.
    Deployment,
    Preemption,
    /// A periodic job launched it, by the clock or by force.
    Launched,
    /// A job that it depends on changed.
    DependencyChanged,
    /// The plan for `previous` left work waiting. A job has at most one such eval open, and it wakes by itself.
    FollowUp {
        previous: EvalId,
        waiting: Vec<Waiting>,
    },
}

/// The scheduler's answer to every eval that was open for one job. Its orders are in the same atomic batch.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Plan {
    pub job: JobKey,
    pub incarnation: Incarnation,
    /// The version that it planned for. `None` when the job has been collected.
    pub version: Option<Version>,
    /// Its orders name the first of these.
    pub evals: Vec<EvalId>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub placed: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub updated: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub stopped: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub lost: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub waiting: Vec<Waiting>,
    /// The deployment of that version, while it is active.
    #[serde(default, skip_serializing_if = "is_default")]
    pub deployment: Option<DeploymentId>,
    /// How many allocs of other jobs it stops to make room.
    #[serde(default, skip_serializing_if = "is_default")]
    pub preempted: u32,
    /// The eval that stands for what is waiting.
    #[serde(default, skip_serializing_if = "is_default")]
    pub follow_up: Option<EvalId>,
}

/// What an operator can set about scheduling while the cluster runs.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct SchedulerSettings {
    /// The kinds of job that may stop allocs of a priority at least ten lower, when there is no other room.
    pub preempting: Vec<JobKind>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub algorithm: Algorithm,
}

/// Which node a copy goes to, among those that suit it equally well.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Algorithm {
    /// The fullest that has room.
    #[default]
    Binpack,
    /// The emptiest.
    Spread,
}

impl Default for SchedulerSettings {
    fn default() -> Self {
        Self { preempting: vec![JobKind::System], algorithm: Algorithm::Binpack }
    }
}

/// Copies of a group that are wanted and not yet placed, updated or stopped. With no group, the whole job waits.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Waiting {
    pub group: Name,
    pub count: u32,
    pub reason: WaitReason,
}

impl Waiting {
    pub(crate) fn level_of(all: &[Self]) -> FormatLevel {
        all.iter().map(|waiting| waiting.reason.level()).max().unwrap_or_default()
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum WaitReason {
    /// No node can take them. It lasts until one can, or an operator changes the job.
    NoRoom(Shortfall),
    /// The allocs that they replace have not exited yet.
    Exit {
        by: Timestamp,
    },
    RescheduleDelay {
        until: Timestamp,
    },
    /// They are still on a draining node, because no more copies may be down at once or because they are batch work.
    Drain {
        until: Option<Timestamp>,
    },
    /// Their node is down, and they may not be replaced. It lasts until the node is back or an operator stops them.
    Unreachable,
    /// The plan was full. The next one follows at once.
    NextPlan,
    /// The latest version starts once this is met.
    Dependency(Dependency, UnmetReason),
    /// A copy of their group runs on that node, and the log does not know it. It lasts until that copy has ended.
    Stray {
        alloc: AllocId,
        node: Name,
    },
    /// They are stopped once this node confirms that a copy on it still runs, or is marked down.
    Confirmation {
        node: Name,
    },
}

impl WaitReason {
    /// The level that a process must read to understand it.
    pub fn level(&self) -> FormatLevel {
        let is_outdated = |(obstacle, _): &(Obstacle, u32)| matches!(obstacle, Obstacle::Outdated(_));
        match self {
            Self::NoRoom(shortfall) if shortfall.obstacles.iter().any(is_outdated) => FormatLevel::TWO,
            Self::Stray { .. } | Self::Confirmation { .. } => FormatLevel::TWO,
            _ => FormatLevel::ONE,
        }
    }

    /// The others are about copies that run, where they should not or where nobody can see them, or about no group.
    pub fn is_for_a_placement(&self) -> bool {
        !matches!(self, Self::Drain { .. } | Self::Unreachable | Self::Dependency(..) | Self::Confirmation { .. })
    }
}

impl fmt::Display for WaitReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoRoom(shortfall) => write!(f, "room on a node, until one has it or the job changes ({shortfall})"),
            Self::Exit { by } => write!(f, "the allocs that they replace to exit, by {by}"),
            Self::RescheduleDelay { until } => write!(f, "the reschedule delay, until {until}"),
            Self::Drain { until: Some(until) } => write!(f, "their turn to leave a draining node, by {until}"),
            Self::Drain { until: None } => {
                f.write_str("their turn to leave a draining node, or for an operator to act")
            }
            Self::Unreachable => f.write_str("their node to come back, or for an operator to stop them"),
            Self::Confirmation { node } => write!(f, "node {node:?} to confirm that the copy on it still runs"),
            Self::NextPlan => f.write_str("the next plan, which follows at once"),
            Self::Dependency(dependency, hindrance) => f.write_str(&dependency.describe(*hindrance)),
            Self::Stray { alloc, node } => {
                let id = alloc.short();
                write!(f, "a stray of their group on node {node:?} to end; `orchctl orphans end {id}` ends it")
            }
        }
    }
}

/// Why no node could take an alloc.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Shortfall {
    /// How many nodes were ready and eligible.
    pub nodes: u32,
    /// How many of them each obstacle ruled out.
    pub obstacles: Vec<(Obstacle, u32)>,
    /// Up to [`Shortfall::MAX_EXAMPLES`] of those nodes.
    pub examples: BTreeMap<NodeId, PassedOver>,
}

impl Shortfall {
    pub const MAX_EXAMPLES: usize = 10;
}

impl fmt::Display for Shortfall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.obstacles.is_empty() {
            return f.write_str("no node is ready");
        }
        let each = |(obstacle, count): &(Obstacle, u32)| format!("{count} of {} nodes: {obstacle}", self.nodes);
        f.write_str(&self.obstacles.iter().map(each).collect::<Vec<_>>().join("; "))
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct PassedOver {
    pub name: Name,
    pub obstacle: Obstacle,
}

/// The first thing that rules a node out.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Obstacle {
    Ineligible,
    Datacenter,
    Pool,
    Driver(Name),
    /// It lacks this host volume, or has it read-only.
    Volume(Name),
    #[serde(rename = "consent")]
    Privilege(crate::job::Privilege),
    /// The constraint as the job file spells it.
    Constraint(String),
    Cpu,
    Memory,
    Disk,
    PortTaken(u16),
    DynamicPorts,
    Cores,
    Network(crate::job::NetworkMode),
    HostNetwork(Name),
    /// Its agent does not read this level, which the job needs.
    Outdated(FormatLevel),
}

impl Obstacle {
    /// Whether the node suits the job, and is only too full.
    pub fn is_exhaustion(&self) -> bool {
        matches!(self, Self::Cpu | Self::Memory | Self::Disk | Self::PortTaken(_) | Self::DynamicPorts | Self::Cores)
    }
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ineligible => f.write_str("not eligible for new allocs"),
            Self::Datacenter => f.write_str("in another datacenter"),
            Self::Pool => f.write_str("in another node pool"),
            Self::Driver(driver) => write!(f, "missing the {driver} driver"),
            Self::Volume(name) => write!(f, "missing the host volume {name:?}, or it is read-only"),
            Self::Network(mode) => write!(f, "missing the network mode {mode}"),
            Self::HostNetwork(name) => write!(f, "missing the host network {name:?}"),
            Self::Outdated(level) => write!(f, "its orch is too old for this job, which needs format level {level}"),
            Self::Privilege(consent) => write!(f, "not started with --allow {consent}"),
            Self::Constraint(constraint) => write!(f, "ruled out by the constraint {constraint}"),
            Self::Cpu => f.write_str("not enough free cpu"),
            Self::Memory => f.write_str("not enough free memory"),
            Self::Disk => f.write_str("not enough free disk"),
            Self::PortTaken(port) => write!(f, "port {port} is taken"),
            Self::DynamicPorts => f.write_str("no dynamic port is free"),
            Self::Cores => f.write_str("not enough free cores"),
        }
    }
}
