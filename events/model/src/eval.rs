//! Evals and plans: why the scheduler looked at a job, what it decided, and what it had to leave waiting.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::job::{Dependency, JobKind, NetworkMode, Privilege, UnmetReason};
use crate::{
    AllocId, DeploymentId, EvalId, FormatLevel, Incarnation, JobKey, Name, NodeId, Timestamp, Version, is_default,
};

/// A request for the scheduler to reconcile a job. It is open until a plan lists it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Evaluation {
    pub eval: EvalId,
    pub job: JobKey,
    pub incarnation: Incarnation,
    pub trigger: Trigger,
}

/// Why an eval was opened.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Trigger {
    /// A version of the job was registered.
    JobRegistered,
    /// The job was stopped.
    JobDeregistered,
    /// A user asked for an eval.
    Requested {
        /// Whether failed allocs are replaced at once, whatever their reschedule policy says.
        force_reschedule: bool,
    },
    /// A user stopped one of the job's allocs.
    AllocStopRequested,
    /// One of the job's allocs ended.
    AllocEnded,
    /// A node changed in a way that matters to the job.
    NodeChanged,
    /// One of the job's allocs was found to be an orphan.
    OrphanDetected,
    /// A node that runs the job is being drained.
    NodeDrain,
    /// A user asked to rebalance the job, or to cancel that.
    Rebalance,
    /// An operator promoted, paused, resumed or failed a deployment, or the health of one of its allocs was judged.
    Deployment,
    /// A job of higher priority preempted one of the job's allocs.
    Preemption,
    /// The job is a child that a periodic job launched, on schedule or by force.
    Launched,
    /// A job that this job depends on changed.
    DependencyChanged,
    /// An earlier plan left work waiting. This is Nomad's blocked or delayed eval. A job has at most one such eval
    /// open, and the scheduler plans the job again when the wait can end.
    FollowUp {
        /// The eval whose plan left the work.
        previous: EvalId,
        /// The work that is left.
        waiting: Vec<Waiting>,
    },
}

/// The scheduler's result for all the open evals of one job. The plan's orders are in the same atomic batch.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Plan {
    pub job: JobKey,
    pub incarnation: Incarnation,
    /// The version that was planned. Null if the job has been collected.
    pub version: Option<Version>,
    /// The evals that the plan closes. The `eval` field of each of the plan's orders is the first of them.
    pub evals: Vec<EvalId>,
    /// How many allocs it places.
    #[serde(default, skip_serializing_if = "is_default")]
    pub placed: u32,
    /// How many allocs it updates in place.
    #[serde(default, skip_serializing_if = "is_default")]
    pub updated: u32,
    /// How many allocs it stops.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stopped: u32,
    /// How many allocs it declares lost.
    #[serde(default, skip_serializing_if = "is_default")]
    pub lost: u32,
    /// The work that it could not do yet.
    #[serde(default, skip_serializing_if = "is_default")]
    pub waiting: Vec<Waiting>,
    /// The deployment of the planned version, while that is active.
    #[serde(default, skip_serializing_if = "is_default")]
    pub deployment: Option<DeploymentId>,
    /// How many allocs of other jobs it stops, to free their resources.
    #[serde(default, skip_serializing_if = "is_default")]
    pub preempted: u32,
    /// The eval that was opened for the waiting work.
    #[serde(default, skip_serializing_if = "is_default")]
    pub follow_up: Option<EvalId>,
}

/// The scheduler's settings that an operator can change while the cluster runs.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct SchedulerSettings {
    /// The types of job that may preempt allocs whose priority is at least ten lower, when no node has capacity.
    pub preempting: Vec<JobKind>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub algorithm: Algorithm,
}

/// Which node an alloc goes to, among those that suit it equally well.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Algorithm {
    /// The fullest node that has capacity.
    #[default]
    Binpack,
    /// The emptiest node.
    Spread,
}

impl Default for SchedulerSettings {
    fn default() -> Self {
        Self { preempting: vec![JobKind::System], algorithm: Algorithm::Binpack }
    }
}

/// Allocs of one group that the scheduler has yet to place, update or stop.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Waiting {
    /// The group's name. It is empty if the whole job waits.
    pub group: Name,
    /// How many allocs wait. It is 0 if the whole job waits.
    pub count: u32,
    pub reason: WaitReason,
}

impl Waiting {
    /// The format level that a process must support to understand all of these waits.
    pub(crate) fn level_of(all: &[Self]) -> FormatLevel {
        all.iter().map(|waiting| waiting.reason.level()).max().unwrap_or_default()
    }
}

/// What allocs are waiting for.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum WaitReason {
    /// No node can take them. The wait lasts until a node can, or an operator changes the job.
    NoRoom(Shortfall),
    /// The allocs that they replace have not exited yet.
    Exit {
        /// When the exit is due at the latest.
        by: Timestamp,
    },
    /// They replace failed allocs, and the reschedule delay has not passed.
    RescheduleDelay {
        /// When the delay ends.
        until: Timestamp,
    },
    /// They are still on a draining node, either because `migrate` allows no more to be down at once or because they
    /// are batch work.
    Drain {
        /// The drain's deadline, if it has one.
        until: Option<Timestamp>,
    },
    /// Their node is down, and the job forbids replacing them. The wait lasts until the node is back or an operator
    /// stops them.
    Unreachable,
    /// The plan reached its size limit. The next plan follows at once.
    NextPlan,
    /// The job's latest version starts once this dependency is met.
    Dependency(Dependency, UnmetReason),
    /// A stray of their group runs on a node. The wait lasts until the stray has ended.
    Stray {
        /// The alloc that the stray was started for.
        alloc: AllocId,
        /// The node's name.
        node: Name,
    },
    /// They are to be stopped, but the scheduler first makes sure that another alloc of their group still runs. The
    /// wait lasts until that alloc's node confirms it, or is marked down.
    Confirmation {
        /// The node's name.
        node: Name,
    },
    /// A rebalance is moving them, as fast as `migrate` allows.
    Rebalance {
        /// The rebalance's deadline.
        until: Timestamp,
    },
}

impl WaitReason {
    /// The format level that a process must support to understand this reason.
    pub fn level(&self) -> FormatLevel {
        let is_outdated = |(obstacle, _): &(Obstacle, u32)| matches!(obstacle, Obstacle::Outdated(_));
        match self {
            Self::NoRoom(shortfall) if shortfall.obstacles.iter().any(is_outdated) => FormatLevel::TWO,
            Self::Stray { .. } | Self::Confirmation { .. } | Self::Rebalance { .. } => FormatLevel::TWO,
            _ => FormatLevel::ONE,
        }
    }

    /// Whether the waiting allocs have yet to be placed. The other reasons are about allocs that already exist, or
    /// about the whole job.
    pub fn is_for_a_placement(&self) -> bool {
        !matches!(
            self,
            Self::Drain { .. }
                | Self::Unreachable
                | Self::Dependency(..)
                | Self::Confirmation { .. }
                | Self::Rebalance { .. }
        )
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
            Self::Rebalance { until } => write!(f, "their turn to move in a rebalance, by {until}"),
            Self::Unreachable => f.write_str("their node to come back, or for an operator to stop them"),
            Self::Confirmation { node } => write!(f, "node {node:?} to confirm that the copy on it still runs"),
            Self::NextPlan => f.write_str("the next plan, which follows at once"),
            Self::Dependency(dependency, reason) => f.write_str(&dependency.describe(*reason)),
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
    /// Each obstacle, and how many of those nodes it ruled out.
    pub obstacles: Vec<(Obstacle, u32)>,
    /// Up to ten of the nodes that were ruled out, by id.
    pub examples: BTreeMap<NodeId, FilteredNode>,
    /// Up to three nodes on which the alloc would fit, but which take no new allocs.
    #[serde(default, skip_serializing_if = "is_default")]
    pub closed: Vec<ClosedNode>,
}

impl Shortfall {
    pub const MAX_EXAMPLES: usize = 10;
    pub const MAX_CLOSED: usize = 3;
}

impl fmt::Display for Shortfall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let describe = |(obstacle, count): &(Obstacle, u32)| format!("{count} of {} nodes: {obstacle}", self.nodes);
        let mut parts: Vec<String> = self.obstacles.iter().map(describe).collect();
        if parts.is_empty() {
            parts.push("no node is ready".to_owned());
        }
        parts.extend(self.closed.iter().map(|node| format!("node {:?} would fit, but is {}", node.name, node.closure)));
        f.write_str(&parts.join("; "))
    }
}

/// A node that is up, and takes no new allocs.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct ClosedNode {
    /// The node's name.
    pub name: Name,
    pub closure: Closure,
}

/// Why a node that is up takes no new allocs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Closure {
    /// It is being drained.
    Draining,
    /// It was drained, and has not been made eligible since.
    Drained,
    /// It was made ineligible.
    Ineligible,
}

impl fmt::Display for Closure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Draining => "being drained",
            Self::Drained => "drained",
            Self::Ineligible => "ineligible",
        })
    }
}

/// A node that was ruled out for an alloc.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct FilteredNode {
    /// The node's name.
    pub name: Name,
    pub obstacle: Obstacle,
}

/// The first reason that rules a node out for an alloc.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Obstacle {
    /// The node is not eligible for new allocs.
    Ineligible,
    /// The node is in none of the job's datacenters.
    Datacenter,
    /// The node is in another node pool.
    Pool,
    /// The node lacks this driver.
    Driver(Name),
    /// The node lacks this host volume, or offers it only read-only.
    Volume(Name),
    /// The node was not started with `--allow` for this privilege.
    #[serde(rename = "consent")]
    Privilege(Privilege),
    /// The node does not meet this constraint, which is given as the job file spells it.
    Constraint(String),
    /// The node has too little free CPU.
    Cpu,
    /// The node has too little free memory.
    Memory,
    /// The node has too little free disk.
    Disk,
    /// This static port is in use on the node.
    PortTaken(u16),
    /// The node has too few free dynamic ports.
    DynamicPorts,
    /// The node has too few free cores.
    Cores,
    /// The node does not offer this network mode.
    Network(NetworkMode),
    /// The node lacks this host network.
    HostNetwork(Name),
    /// The job needs this format level, and the node's agent does not support it.
    Outdated(FormatLevel),
}

impl Obstacle {
    /// Whether the node suits the job and only lacks free resources. Nomad calls such a node exhausted.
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
            Self::Privilege(privilege) => write!(f, "not started with --allow {privilege}"),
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
