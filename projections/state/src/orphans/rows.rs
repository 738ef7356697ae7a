//! The orphan projection's rows: no more of a job, an alloc or a node than it takes to judge them.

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
    /// `None` while the latest version is to run.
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
    pub life: Life,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) enum Life {
    Live(Box<Live>),
    Ended { at: Index, outcome: Outcome },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Live {
    pub incarnation: Incarnation,
    pub group: Name,
    pub version: Version,
    pub placed: Stamp,
    /// Whether its node has said anything about it.
    pub heard: bool,
    /// Its node's last report on its tasks, or zero.
    pub reported: Index,
    pub stop_ordered: Option<Stamp>,
}

impl AllocRow {
    pub fn live(&self) -> Option<&Live> {
        match &self.life {
            Life::Live(live) => Some(live),
            Life::Ended { .. } => None,
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct NodeRow {
    pub registered: bool,
    /// Its last sync and its last marking as down, or zero.
    pub synced: Index,
    pub down: Index,
    pub inventory: Inventory,
}

impl NodeRow {
    pub fn is_down(&self) -> bool {
        self.down > self.synced
    }

    /// What a node said before it went silent no longer counts. It says it anew when it comes back.
    pub fn current_inventory(&self) -> Option<&Inventory> {
        (self.registered && self.inventory.at.index > self.down).then_some(&self.inventory)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Inventory {
    pub at: Stamp,
    pub running: BTreeMap<AllocId, Sighting>,
    pub missing: BTreeSet<AllocId>,
}

impl Inventory {
    pub fn new(workloads: &[Workload], missing: &[AllocId], entry: &Entry) -> Self {
        let mut running = BTreeMap::new();
        for workload @ Workload { alloc, task, handle, group, .. } in workloads {
            let (foreign, job) = (workload.is_foreign_to(entry.record.epoch), group.as_ref().map(|it| it.job.clone()));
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
    /// The task and the handle of the first workload.
    pub task: Name,
    pub handle: Name,
    /// What its node takes it for.
    pub job: Option<JobKey>,
    pub workloads: usize,
    /// Whether this log holds the placement of none of them.
    pub foreign: bool,
}
