//! Times the drains, and says when each is complete.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use orch_model::{Event, Index, NodeId, Now, Timestamp};
use orch_state::Cluster;
use orch_state::cluster::Node;

use crate::plan;
use crate::round::Round;

/// How often a drain that waits for nothing but copies of disks is looked at.
const COPY_RECHECK: Duration = Duration::from_millis(300);

#[derive(Default)]
pub(crate) struct Drains {
    /// The deadlines of the drains that were set in this term, by this scheduler's clock, each with its drain's index.
    deadlines: BTreeMap<NodeId, (Index, Timestamp)>,
    /// The nodes whose allocs may all have left.
    changed: BTreeSet<NodeId>,
    /// Those whose allocs have, and the steady time at which to look at them again.
    copying: BTreeSet<NodeId>,
    recheck: Duration,
}

impl Drains {
    /// Call it for each node that has changed. The term began at `elected`.
    pub(super) fn note(&mut self, id: NodeId, node: Option<Node>, elected: Index, now: Now) {
        let Some((drain, at)) = node.and_then(Node::drain) else {
            self.deadlines.remove(&id);
            return;
        };
        self.changed.insert(id);
        let is_known = self.deadlines.get(&id).is_some_and(|&(index, _)| index == at.index);
        if let Some(allowed) = drain.allowed.filter(|_| at.index > elected && !is_known) {
            self.deadlines.insert(id, (at.index, now.wall + allowed));
        }
    }

    /// When what is left on a draining node is stopped.
    pub fn deadline(&self, node: Node) -> Option<Timestamp> {
        let (drain, at) = node.drain()?;
        let own = self.deadlines.get(&node.id).filter(|&&(index, _)| index == at.index);
        own.map(|&(_, deadline)| deadline).or(drain.deadline)
    }

    /// A drain is complete once the processes that it had to move have exited, and their files have been copied. Past its
    /// deadline, or on a node that is down, it waits for no copy.
    pub(super) fn complete(&mut self, cluster: &Cluster, now: Now, round: &mut Round) {
        if self.recheck <= now.steady {
            self.changed.append(&mut self.copying);
            self.recheck = now.steady + COPY_RECHECK;
        }
        let is_empty = |node: &Node| match node.drain() {
            Some((drain, _)) if drain.ignore_system_jobs => !plan::has_ordinary_allocs(cluster, node.id),
            drain => drain.is_some() && node.occupancy.live.is_empty(),
        };
        let changed = std::mem::take(&mut self.changed);
        let empty: Vec<Node> = changed.into_iter().filter_map(|id| cluster.node(id)).filter(is_empty).collect();
        let has_time = |node: &&Node| !node.is_down() && self.deadline(**node).is_none_or(|due| now.wall < due);
        let patient: BTreeSet<NodeId> = empty.iter().filter(has_time).map(|node| node.id).collect();
        let owed = if patient.is_empty() { Vec::new() } else { cluster.owed_copies(&patient) };
        let owing: BTreeSet<NodeId> = owed.iter().map(|copy| copy.holder.node).collect();

        for (node, (_, at)) in empty.into_iter().filter_map(|node| Some((node.id, node.drain()?))) {
            if owing.contains(&node) {
                self.copying.insert(node);
                continue;
            }
            // It is looked at again, as this round may not land.
            self.changed.insert(node);
            if !round.is_half_full() {
                round.state(Event::NodeDrained { node, drain: at.index });
            }
        }
    }
}
