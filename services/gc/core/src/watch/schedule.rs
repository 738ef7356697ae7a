//! The time at which each node is next checked for orphans.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use orch_model::NodeId;

#[derive(Debug, Clone, Default)]
pub(super) struct Schedule {
    by_node: BTreeMap<NodeId, Duration>,
    by_time: BTreeSet<(Duration, NodeId)>,
}

impl Schedule {
    /// Schedules a check of `node` at `at`, unless one is scheduled sooner.
    pub fn check_by(&mut self, node: NodeId, at: Duration) {
        let planned = self.by_node.entry(node).or_insert(Duration::MAX);
        if at < *planned {
            self.by_time.remove(&(std::mem::replace(planned, at), node));
        }
        self.by_time.insert((*planned, node));
    }

    pub fn next(&self) -> Option<Duration> {
        self.by_time.first().map(|&(at, _)| at)
    }

    /// Removes and returns the node that has been due for longest.
    pub fn take_due(&mut self, now: Duration) -> Option<NodeId> {
        self.next().filter(|&at| at <= now)?;
        let (_, node) = self.by_time.pop_first()?;
        self.by_node.remove(&node);
        Some(node)
    }
}
