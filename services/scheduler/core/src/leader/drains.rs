//! Sets the deadline of each node drain, and records when a drain is complete. `reconcile` moves the allocs.

use std::collections::BTreeSet;
use std::time::Duration;

use orch_model::{Event, Index, NodeId, Now};
use orch_state::Cluster;
use orch_state::cluster::Node;

use crate::reconcile::{DrainDeadlines, has_non_system_allocs};
use crate::round::Round;

/// How often a drain is checked while it waits only for its sticky disks to be copied to other nodes.
const DISK_COPY_POLL_INTERVAL: Duration = Duration::from_millis(300);

#[derive(Default)]
pub(super) struct Drains {
    deadlines: DrainDeadlines,
    /// The draining nodes that have changed, and so may have become empty.
    to_check: BTreeSet<NodeId>,
    /// The draining nodes that have no allocs left, but still hold sticky disks that other nodes have to copy.
    awaiting_disk_copies: BTreeSet<NodeId>,
    /// When to check `awaiting_disk_copies` again, on the steady clock.
    next_poll: Duration,
}

impl Drains {
    pub fn deadlines(&self) -> &DrainDeadlines {
        &self.deadlines
    }

    /// Notes that a node has changed. `elected` is the index at which this scheduler's term began. Only a drain that
    /// was set after that is timed on this scheduler's clock. See [`DrainDeadlines`].
    pub fn note_node(&mut self, id: NodeId, node: Option<Node>, elected: Index, now: Now) {
        let Some((drain, set_at)) = node.and_then(Node::drain) else {
            self.deadlines.remove(id);
            return;
        };
        self.to_check.insert(id);
        if let Some(allowed) = drain.allowed
            && set_at.index > elected
        {
            self.deadlines.set_once(id, set_at.index, now.wall + allowed);
        }
    }

    /// Adds `NodeDrained` for each drain whose allocs have ended and whose disks have been copied. A drain that is past
    /// its deadline, or whose node is down, does not wait for disks.
    pub fn complete(&mut self, cluster: &Cluster, now: Now, round: &mut Round) {
        if self.next_poll <= now.steady {
            self.to_check.append(&mut self.awaiting_disk_copies);
            self.next_poll = now.steady + DISK_COPY_POLL_INTERVAL;
        }
        let nodes = std::mem::take(&mut self.to_check).into_iter().filter_map(|id| cluster.node(id));
        let emptied: Vec<Node> = nodes.filter(|&node| has_no_allocs_to_drain(cluster, node)).collect();
        let copying = self.nodes_with_pending_copies(cluster, &emptied, now);

        for node in emptied {
            let Some((_, set_at)) = node.drain() else { continue };
            if copying.contains(&node.id) {
                self.awaiting_disk_copies.insert(node.id);
                continue;
            }
            // The node is checked again in the next round, because this round may fail to reach the log.
            self.to_check.insert(node.id);
            if !round.is_half_full() {
                round.add_event(Event::NodeDrained { node: node.id, drain: set_at.index });
            }
        }
    }

    fn nodes_with_pending_copies(&self, cluster: &Cluster, nodes: &[Node], now: Now) -> BTreeSet<NodeId> {
        let may_wait = |node: Node| !node.is_down() && self.deadlines.of(node).is_none_or(|due| now.wall < due);
        let waiting: BTreeSet<NodeId> = nodes.iter().filter(|&&node| may_wait(node)).map(|node| node.id).collect();
        if waiting.is_empty() {
            return BTreeSet::new();
        }
        cluster.pending_disk_copies(&waiting).iter().map(|copy| copy.holder.node).collect()
    }
}

/// Whether the node is draining, and has no live alloc left that the drain must stop.
fn has_no_allocs_to_drain(cluster: &Cluster, node: Node) -> bool {
    match node.drain() {
        Some((drain, _)) if drain.ignore_system_jobs => !has_non_system_allocs(cluster, node.id),
        Some(_) => node.occupancy.live.is_empty(),
        None => false,
    }
}
