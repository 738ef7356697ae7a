//! The orphan projection's rows: only those fields of jobs, allocs and nodes that are needed to find orphans.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use orch_model::alloc::Outcome;
use orch_model::node::Workload;
use orch_model::record::Stamp;
use orch_model::{AllocId, Entry, Incarnation, Index, JobKey, Name, NodeId, Version};
use serde::{Deserialize, Serialize};

use super::UnwantedReason;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct JobRow {
    pub latest: Version,
    /// Why the job is not to run, and since when. It is `None` while the latest version is to run.
    pub dismissed: Option<(UnwantedReason, Stamp)>,
    /// How long a stop may take, for each group of each version that has not been collected.
    pub allowances: BTreeMap<Version, Vec<(Name, Duration)>>,
}

impl JobRow {
    pub fn allowance(&self, version: Version, group: &Name) -> Option<Duration> {
        self.allowances.get(&version)?.iter().find(|(name, _)| name == group).map(|&(_, allowance)| allowance)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct AllocRow {
    pub node: NodeId,
    pub job: JobKey,
    pub life: AllocLiveness,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) enum AllocLiveness {
    Live(Box<LiveAlloc>),
    Ended { at: Index, outcome: Outcome },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct LiveAlloc {
    pub incarnation: Incarnation,
    pub group: Name,
    pub version: Version,
    pub placed: Stamp,
    /// Whether the node has acknowledged the alloc or reported on it.
    pub heard: bool,
    /// The index of the node's last report on the alloc's tasks, or zero.
    pub reported: Index,
    pub stop_ordered: Option<Stamp>,
}

impl AllocRow {
    pub fn live(&self) -> Option<&LiveAlloc> {
        match &self.life {
            AllocLiveness::Live(live) => Some(live),
            AllocLiveness::Ended { .. } => None,
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct NodeRow {
    pub registered: bool,
    /// The index of the node's last full sync, or zero.
    pub synced: Index,
    /// The index at which the node was last marked down, or zero.
    pub down: Index,
    pub inventory: Inventory,
}

impl NodeRow {
    pub fn is_down(&self) -> bool {
        self.down > self.synced
    }

    /// An inventory from before the node was marked down does not count. The node sends a new one when it reconnects.
    pub fn current_inventory(&self) -> Option<&Inventory> {
        (self.registered && self.inventory.at.index > self.down).then_some(&self.inventory)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Inventory {
    pub at: Stamp,
    /// The allocs for which the node runs something that its orders do not explain.
    pub running: BTreeMap<AllocId, Sighting>,
    /// The allocs that the node should be running, and is not.
    pub missing: BTreeSet<AllocId>,
}

impl Inventory {
    pub fn new(workloads: &[Workload], missing: &[AllocId], entry: &Entry) -> Self {
        let mut running = BTreeMap::new();
        for workload @ Workload { alloc, task, handle, group, .. } in workloads {
            let foreign = workload.is_foreign_to(entry.record.epoch);
            let job = group.as_ref().map(|group| group.job.clone());
            let first = || Sighting { task: task.clone(), handle: handle.clone(), job, workloads: 0, foreign };
            let sighting = running.entry(*alloc).or_insert_with(first);
            sighting.workloads += 1;
            sighting.foreign &= foreign;
        }
        Self { at: entry.stamp(), running, missing: missing.iter().copied().collect() }
    }
}

/// What a node runs for one alloc.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sighting {
    /// The task of the first workload. A workload is one task's process tree or container.
    pub task: Name,
    /// How an operator can find the first workload, such as `pid 4711`.
    pub handle: Name,
    /// The job that the node has on record for the workloads.
    pub job: Option<JobKey>,
    /// How many workloads the node runs for the alloc.
    pub workloads: usize,
    /// Whether every one of the workloads was placed by another log, or by a record that this log has lost.
    pub foreign: bool,
}
