//! The description of a task's attempt that drivers and hooks work from.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::Duration;

use orch_model::Epoch;
use orch_model::alloc::{AllocatedPort, Placement};
use orch_model::job::{Group, JobVersion, Task};
use orch_model::node::NodeInfo;
use orch_state::orders::AllocOrders;

use crate::AttemptId;
use crate::coordinator::runs_to_completion;
use crate::cores::CoreSet;

/// One attempt of a task, with everything that is needed to start it or to act on it: its job, its placement and its
/// node. It is cheap to clone.
#[derive(Debug, Clone)]
pub struct AttemptSpec {
    pub attempt: AttemptId,
    order: Arc<AllocOrders>,
    spec: GroupSpec,
    /// The task's index in its group.
    task: usize,
    node: Arc<NodeInfo>,
}

impl AttemptSpec {
    pub(crate) fn new(
        attempt: AttemptId,
        order: &Arc<AllocOrders>,
        spec: &GroupSpec,
        task: usize,
        node: &Arc<NodeInfo>,
    ) -> Self {
        Self { attempt, order: Arc::clone(order), spec: spec.clone(), task, node: Arc::clone(node) }
    }

    /// The node, with its metadata as it was when this value was made.
    pub fn node(&self) -> &NodeInfo {
        &self.node
    }

    /// The epoch of the log that ordered the alloc. The attempt's processes are labelled with it.
    pub fn epoch(&self) -> Epoch {
        self.order.epoch
    }

    pub fn placement(&self) -> &Placement {
        &self.order.placement
    }

    pub fn job(&self) -> &JobVersion {
        &self.spec.job
    }

    pub fn group(&self) -> &Group {
        self.spec.group()
    }

    pub fn task(&self) -> &Task {
        &self.group().tasks[self.task]
    }

    /// The alloc's address, if it has a network of its own.
    pub fn alloc_address(&self) -> Option<Ipv4Addr> {
        self.spec.address
    }

    /// The host's address on which a port is published.
    pub fn host_address(&self, allocated: &AllocatedPort) -> IpAddr {
        allocated.address.unwrap_or(self.node.address)
    }

    /// The port that the task listens on behind the host's port. A driver's `port_map` overrides the job's `to`.
    pub fn inner_port(&self, allocated: &AllocatedPort) -> u16 {
        let tasks = self.group().tasks.iter();
        let mut tasks_with_port =
            tasks.filter(|task| self.placement().port(Some(&task.name), &allocated.label) == Some(allocated));
        let mapped = tasks_with_port
            .find_map(|task| task.driver.config().container_network()?.port_map.get(&allocated.label)?.parse().ok());
        mapped.unwrap_or(allocated.inner())
    }

    /// The cores that are reserved for this task. The alloc's cores are dealt out in the order of its tasks.
    pub fn cores(&self) -> &[u16] {
        let first: usize = self.group().tasks[..self.task].iter().map(|task| usize::from(task.cores)).sum();
        self.placement().cores.get(first..first + usize::from(self.task().cores)).unwrap_or_default()
    }

    /// The CPU that the task reserves, in MHz. Each reserved core counts with the MHz of one of the node's cores.
    pub fn cpu_mhz(&self) -> u64 {
        self.task().cpu_mhz.saturating_add(self.node.core_mhz().saturating_mul(self.cores().len() as u64))
    }

    /// The cores that the task runs on: its own, or else those that no alloc reserves. If empty, it may use any.
    pub fn allowed_cores(&self) -> &[u16] {
        if self.task().cores > 0 { self.cores() } else { &self.spec.shared_cores }
    }

    /// Whether the task is done once it exits with 0.
    pub fn runs_to_completion(&self) -> bool {
        runs_to_completion(self.task(), self.job().spec.kind)
    }
}

/// One group of one version of a job, as one alloc runs it.
#[derive(Debug, Clone)]
pub(crate) struct GroupSpec {
    pub job: Arc<JobVersion>,
    group: usize,
    /// The alloc's address, once a hook has given it one.
    pub address: Option<Ipv4Addr>,
    /// The cores that no alloc reserves.
    pub shared_cores: CoreSet,
}

impl GroupSpec {
    pub fn find(job: &Arc<JobVersion>, group: &str) -> Option<Self> {
        let group = job.spec.groups.iter().position(|candidate| candidate.name == group)?;
        Some(Self { job: Arc::clone(job), group, address: None, shared_cores: CoreSet::default() })
    }

    pub fn group(&self) -> &Group {
        &self.job.spec.groups[self.group]
    }
}

/// A command to run inside a task's running attempt. Each `${...}` in it has yet to be interpolated.
#[derive(Debug, Clone)]
pub struct Exec {
    pub task: AttemptSpec,
    pub command: String,
    pub args: Vec<String>,
    pub timeout: Duration,
}
