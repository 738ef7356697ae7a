//! The strays that nodes have reported: allocs that run on a node and that the log does not know as live.
//!
//! While a stray of a group runs, the scheduler holds back new allocs of that group, so that the work does not run
//! twice.

use std::collections::BTreeSet;

use orch_model::node::{GroupKey, Workload};
use orch_model::{AllocId, Epoch, JobKey, NodeId};
use serde::{Deserialize, Serialize};

use super::{Cluster, Node};
use crate::table::{AnyTable, Table};

#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Inventories {
    /// The allocs in each node's last inventory. A registration lists everything that runs on the node, and a later
    /// inventory lists only what the node's orders do not explain. A node with nothing listed has no row.
    rows: Table<NodeId, BTreeSet<ObservedAlloc>>,
    by_job: BTreeSet<(JobKey, NodeId)>,
}

/// An alloc that has a process or a container in a node's inventory.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ObservedAlloc {
    pub alloc: AllocId,
    pub group: GroupKey,
    /// Whether the alloc was placed by another log, or by a record that this log has lost.
    pub foreign: bool,
    /// Set if the node found that a rewind of the log had lost the alloc's placement. It is the epoch in which the
    /// alloc was placed.
    pub forgotten_in: Option<Epoch>,
}

impl Inventories {
    pub fn set(&mut self, node: NodeId, workloads: &[Workload], epoch: Epoch) {
        let observe = |workload: &Workload| {
            Some(ObservedAlloc {
                alloc: workload.alloc,
                group: workload.group.clone()?,
                foreign: workload.is_foreign_to(epoch),
                forgotten_in: if workload.forgotten { workload.epoch } else { None },
            })
        };
        self.remove(node);
        let row: BTreeSet<ObservedAlloc> = workloads.iter().filter_map(observe).collect();
        if !row.is_empty() {
            self.by_job.extend(row.iter().map(|observed| (observed.group.job.clone(), node)));
            self.rows.insert(node, row);
        }
    }

    pub fn remove(&mut self, node: NodeId) {
        for observed in self.rows.remove(&node).iter().flat_map(|row| row.iter()) {
            self.by_job.remove(&(observed.group.job.clone(), node));
        }
    }

    pub fn table(&mut self) -> &mut dyn AnyTable {
        &mut self.rows
    }

    pub fn reindex(&mut self) {
        self.by_job.clear();
        for (&node, row) in self.rows.iter() {
            self.by_job.extend(row.iter().map(|observed| (observed.group.job.clone(), node)));
        }
    }
}

impl Cluster {
    /// Returns the strays that belong to a job, each with its node.
    pub fn strays_of<'a>(&'a self, job: &'a JobKey) -> impl Iterator<Item = (Node<'a>, &'a ObservedAlloc)> {
        let nodes = (job.clone(), NodeId::from_u128(0))..=(job.clone(), NodeId::from_u128(u128::MAX));
        let nodes = self.rows.inventories.by_job.range(nodes).map(|&(_, node)| node);
        nodes.flat_map(|node| self.strays_on(node)).filter(move |(_, stray)| stray.group.job == *job)
    }

    /// Returns the strays of all jobs, each with its node.
    pub fn strays(&self) -> impl Iterator<Item = (Node<'_>, &ObservedAlloc)> {
        self.rows.inventories.rows.iter().flat_map(|(&node, _)| self.strays_on(node))
    }

    /// The inventory of a node that is down does not count, unless the node has just registered again.
    fn strays_on(&self, id: NodeId) -> impl Iterator<Item = (Node<'_>, &ObservedAlloc)> {
        let node = self.node(id).filter(|node| !node.is_down() || node.awaits_sync());
        let is_stray = |observed: &&ObservedAlloc| {
            self.alloc(observed.alloc).is_none_or(|alloc| observed.foreign && !alloc.is_live())
        };
        let row = node.zip(self.rows.inventories.rows.get(&id));
        row.into_iter().flat_map(move |(node, row)| row.iter().filter(is_stray).map(move |stray| (node, stray)))
    }

    /// Returns the nodes that may be running something, and that have not registered in this epoch of the log.
    pub fn nodes_yet_to_register(&self, epoch: Epoch) -> impl Iterator<Item = NodeId> {
        let registered = self.nodes(..).filter(move |node| node.registration.epoch != epoch && !node.is_down());
        let occupied = self.indexes.occupancies.iter().filter(|(_, occupancy)| !occupancy.live.is_empty());
        registered.map(|node| node.id).chain(occupied.map(|(&node, _)| node).filter(|&node| self.node(node).is_none()))
    }
}
