//! The question and the answer of `orchctl whatif`. Neither is stored.

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::time::Duration;

use crate::eval::Waiting;
use crate::job::JobSpec;
use crate::{AllocId, JobKey, Name};

/// What is supposed to happen to a cluster, all at once. A node is given by its name, or by a prefix of its id.
#[derive(Debug, Clone, Default)]
pub struct Scenario {
    pub lost_nodes: Vec<String>,
    pub drained_nodes: Vec<String>,
    /// The time until the deadline of those drains, if they have one.
    pub drain_time: Option<Duration>,
    pub drains_ignore_system_jobs: bool,
    pub added_nodes: u32,
    /// The node that the added ones are copies of. The default is one of the commonest shape.
    pub added_like: Option<String>,
    pub jobs: Vec<SubmittedJob>,
    /// The region that the cluster serves.
    pub region: Name,
}

impl Scenario {
    pub const MAX_ADDED_NODES: u32 = 10_000;
    pub const MAX_JOBS: usize = 100;
    /// The most allocs that a forecast places beyond the size of the cluster, which bounds its memory.
    pub const MAX_EXTRA_ALLOCS: usize = 250_000;

    pub fn changes_nodes(&self) -> bool {
        !self.lost_nodes.is_empty() || !self.drained_nodes.is_empty() || self.added_nodes > 0
    }
}

#[derive(Debug, Clone)]
pub struct SubmittedJob {
    pub key: JobKey,
    pub spec: JobSpec,
    pub stop: bool,
}

/// How far a forecast or a rebalance plan has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Progress {
    pub stage: &'static str,
    pub done: u64,
    /// An estimate, which is never less than `done`.
    pub total: u64,
}

/// The work calls this between its steps, and is cancelled by a `Break`.
pub type Observer<'a> = &'a mut dyn FnMut(Progress) -> ControlFlow<()>;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ForecastError {
    #[error("there is nothing to suppose; lose, drain or add nodes, or run a job")]
    Empty,
    #[error("node not found: no node has the name or the ID prefix {0:?} at that moment")]
    UnknownNode(String),
    #[error("{0:?} matches several nodes; give the ID of the one that you mean")]
    AmbiguousNode(String),
    #[error("the cluster has no node at that moment, so there is none to add copies of")]
    NoNodeToCopy,
    #[error("at most {} nodes can be added", Scenario::MAX_ADDED_NODES)]
    TooManyNodes,
    #[error("at most {} jobs can be run", Scenario::MAX_JOBS)]
    TooManyJobs,
    #[error("job {job} would be refused: {reason}")]
    JobRefused { job: JobKey, reason: String },
    #[error("that would add over {} allocs to the cluster; suppose less", Scenario::MAX_EXTRA_ALLOCS)]
    TooManyAllocs,
    #[error("the scheduler does not come to rest; suppose less")]
    Unsettled,
    #[error("the work was cancelled")]
    Cancelled,
}

/// How a cluster would differ once its scheduler has come to rest after a [`Scenario`].
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Forecast {
    pub nodes: Vec<(Name, NodeFate)>,
    /// The node that the added nodes are copies of.
    pub added_like: Option<Name>,
    /// How many allocs were about to be placed or stopped anyway. They are in no other count.
    pub under_way: u64,
    /// The groups that are affected, and those that had unplaced allocs already.
    pub groups: Vec<GroupForecast>,
    pub changes: Vec<AllocChange>,
}

/// What becomes of a node that the scenario loses or drains.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NodeFate {
    Lost,
    Drained,
    /// The drain ends only when its deadline stops what is left.
    DrainedAtDeadline,
    /// The drain has no deadline, and does not end by itself.
    StillDraining,
}

#[derive(Debug, Clone, PartialEq)]
pub struct GroupForecast {
    pub job: JobKey,
    pub group: Name,
    pub counts: GroupCounts,
    /// The jobs that preempt the group's allocs.
    pub preempted_by: BTreeSet<JobKey>,
    /// What the group's allocs still wait for in the end. The entries of a job that waits as a whole are included.
    pub waiting: Vec<Waiting>,
    /// Whether the job's deployment has not finished in the end.
    pub is_deploying: bool,
    /// Whether the group competes with another for the last room, so that its counts depend on which is quicker.
    pub is_contested: bool,
    /// The least time that the group's `migrate` block lets the drains take.
    pub least_drain_time: Duration,
}

/// `after` is `before` plus `placed`, minus `stopped` and `lost`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct GroupCounts {
    /// The allocs that run without the scenario, on nodes that are up.
    pub before: u32,
    pub after: u32,
    /// These are replaced on another node.
    pub moved: u32,
    /// These are replaced on the same node.
    pub replaced: u32,
    /// These are updated in place.
    pub updated: u32,
    /// These are new, and replace no alloc that ran.
    pub placed: u32,
    /// These are stopped, and not replaced.
    pub stopped: u32,
    /// These are on a lost node, and are not replaced.
    pub lost: u32,
    /// These are preempted. Each is also counted as moved, replaced or stopped.
    pub preempted: u32,
    /// These stay on a draining node until its deadline. Each is also counted as moved or stopped.
    pub held_until_deadline: u32,
    /// These fit on no node.
    pub unplaced: u32,
    /// These fit on no node without the scenario.
    pub unplaced_before: u32,
}

/// What happens to one alloc. An alloc that moves has both nodes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct AllocChange {
    pub job: JobKey,
    pub group: Name,
    pub ordinal: u32,
    /// The alloc that ends, and the name of its node.
    pub from: Option<(AllocId, Name)>,
    /// The name of the node that gets a new alloc.
    pub to: Option<Name>,
    /// Why the alloc ends, or is new.
    pub cause: Name,
}
