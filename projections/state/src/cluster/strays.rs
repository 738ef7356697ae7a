//! What nodes last said that they run, as far as it takes to keep a new copy of a group from starting beside a stray.

use std::collections::BTreeSet;

use orch_model::node::{GroupKey, Workload};
use orch_model::{AllocId, Epoch, JobKey, NodeId};
use serde::{Deserialize, Serialize};

use super::{Cluster, Node};
use crate::table::{AnyTable, Table};

#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Inventories {
    /// Only a node that has just registered, or has strays, has a row.
    rows: Table<NodeId, BTreeSet<Sighted>>,
    by_job: BTreeSet<(JobKey, NodeId)>,
}

/// An alloc of which a node runs something.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Sighted {
    pub alloc: AllocId,
    pub group: GroupKey,
    pub foreign: bool,
    /// The epoch of the log that has forgotten it.
    pub forgotten_in: Option<Epoch>,
}

impl Inventories {
    pub fn set(&mut self, node: NodeId, workloads: &[Workload], epoch: Epoch) {
        let sight = |it: &Workload| {
            let (foreign, forgotten_in) = (it.is_foreign_to(epoch), it.epoch.filter(|_| it.forgotten));
            Some(Sighted { alloc: it.alloc, group: it.group.clone()?, foreign, forgotten_in })
        };
        self.remove(node);
        let row: BTreeSet<Sighted> = workloads.iter().filter_map(sight).collect();
        if !row.is_empty() {
            self.by_job.extend(row.iter().map(|it| (it.group.job.clone(), node)));
            self.rows.insert(node, row);
        }
    }

    pub fn remove(&mut self, node: NodeId) {
        for sighted in self.rows.remove(&node).iter().flat_map(|row| row.iter()) {
            self.by_job.remove(&(sighted.group.job.clone(), node));
        }
    }

    pub fn table(&mut self) -> &mut dyn AnyTable {
        &mut self.rows
    }

    pub fn reindex(&mut self) {
        let each = self.rows.iter().flat_map(|(&node, row)| row.iter().map(move |it| (it.group.job.clone(), node)));
        self.by_job = each.collect();
    }
}

impl Cluster {
    /// The copies of a job that run, and that this log has no part in.
    pub fn strays_of<'a>(&'a self, job: &'a JobKey) -> impl Iterator<Item = (Node<'a>, &'a Sighted)> {
        let nodes = (job.clone(), NodeId::from_u128(0))..=(job.clone(), NodeId::from_u128(u128::MAX));
        let nodes = self.rows.inventories.by_job.range(nodes).map(|&(_, node)| node);
        nodes.flat_map(|node| self.strays_on(node)).filter(move |(_, stray)| stray.group.job == *job)
    }

    /// Those of every job.
    pub fn strays(&self) -> impl Iterator<Item = (Node<'_>, &Sighted)> {
        self.rows.inventories.rows.iter().flat_map(|(&node, _)| self.strays_on(node))
    }

    /// What a node said before it went down no longer counts.
    fn strays_on(&self, id: NodeId) -> impl Iterator<Item = (Node<'_>, &Sighted)> {
        let node = self.node(id).filter(|node| !node.is_down() || node.awaits_sync());
        let is_stray = |it: &&Sighted| self.alloc(it.alloc).is_none_or(|alloc| it.foreign && !alloc.is_live());
        let row = node.zip(self.rows.inventories.rows.get(&id));
        row.into_iter().flat_map(move |(node, row)| row.iter().filter(is_stray).map(move |stray| (node, stray)))
    }

    /// The nodes that may run something, and have not said what in this epoch.
    pub fn unheard_nodes(&self, epoch: Epoch) -> impl Iterator<Item = NodeId> {
        let registered = self.nodes(..).filter(move |node| node.registration.epoch != epoch && !node.is_down());
        let occupied = self.indexes.occupancies.iter().filter(|(_, occupancy)| !occupancy.live.is_empty());
        registered.map(|node| node.id).chain(occupied.map(|(&node, _)| node).filter(|&node| self.node(node).is_none()))
    }
}
