//! Acts on the orphans that gc has found.
//!
//! The node first gets a full sync, and an unwanted alloc gets an order to stop. If the orphan is still there when the
//! timeout ends, the node is made ineligible and the alloc is marked as lost.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use orch_model::orphan::{Orphan, OrphanKind};
use orch_model::{AllocId, Event, FindingId, Incarnation, NodeId, Now};
use orch_state::Cluster;
use orch_state::cluster::{Alloc, Finding, Node};

use crate::reconcile::OrphanRepair;
use crate::round::Round;

pub(super) struct Repairs {
    timeout: Duration,
    /// When this scheduler, as the leader, first saw each open finding, on the steady clock.
    first_seen: BTreeMap<FindingId, Duration>,
    by_job: BTreeMap<Incarnation, BTreeMap<AllocId, OrphanRepair>>,
}

impl Repairs {
    pub fn new(timeout: Duration) -> Self {
        Self { timeout, first_seen: BTreeMap::new(), by_job: BTreeMap::new() }
    }

    /// Works out the repairs for all open findings anew, and adds the nodes that need a sync to `to_sync`.
    pub fn refresh(&mut self, cluster: &Cluster, now: Now, to_sync: &mut BTreeSet<NodeId>) {
        let first_seen = |id| self.first_seen.get(&id).copied().unwrap_or(now.steady);
        self.first_seen = cluster.open_findings().map(|finding| (finding.id, first_seen(finding.id))).collect();
        self.by_job.clear();
        for finding in cluster.open_findings() {
            let Some(node) = cluster.node(finding.node) else { continue };
            if is_newer_than_last_sync(finding, node) {
                to_sync.insert(node.id);
            }
            // The allocs are marked as lost only after the node has been made ineligible, so that their replacements go
            // to other nodes.
            let has_given_up = self.has_timed_out(finding, now) && !node.is_eligible();
            for (orphan, alloc) in unrepaired(cluster, finding) {
                let repair = match orphan.kind {
                    _ if has_given_up => OrphanRepair::Lose,
                    OrphanKind::Unwanted if alloc.stop.is_none() => OrphanRepair::Stop,
                    _ => continue,
                };
                self.by_job.entry(alloc.placement.incarnation).or_default().insert(alloc.id(), repair);
            }
        }
    }

    /// Returns the jobs that have an alloc to repair, and so need a plan.
    pub fn jobs(&self) -> impl Iterator<Item = Incarnation> {
        self.by_job.keys().copied()
    }

    pub fn of_job(&self, job: Incarnation) -> &BTreeMap<AllocId, OrphanRepair> {
        static NONE: BTreeMap<AllocId, OrphanRepair> = BTreeMap::new();
        self.by_job.get(&job).unwrap_or(&NONE)
    }

    /// Marks a node as ineligible if it has left an orphan unrepaired for the whole timeout.
    pub fn exclude_unresponsive_nodes(&self, cluster: &Cluster, now: Now, round: &mut Round) {
        for finding in cluster.open_findings().filter(|finding| self.has_timed_out(finding, now)) {
            if cluster.node(finding.node).is_some_and(Node::is_eligible)
                && let Some((orphan, _)) = unrepaired(cluster, finding).next()
                && !round.is_full()
            {
                let reason =
                    format!("it has not repaired {} alloc {} in {:?}", orphan.kind, orphan.alloc, self.timeout);
                round.add_event(Event::NodeEligibilitySet { node: finding.node, eligible: false, reason });
            }
        }
    }

    fn has_timed_out(&self, finding: &Finding, now: Now) -> bool {
        self.first_seen.get(&finding.id).is_some_and(|&seen| now.steady.saturating_sub(seen) >= self.timeout)
    }
}

/// Whether the node has an open finding that is newer than its last sync.
pub(super) fn needs_sync(cluster: &Cluster, node: Node) -> bool {
    cluster.open_findings().any(|finding| finding.node == node.id && is_newer_than_last_sync(finding, node))
}

/// Whether the finding was made after the node's last sync. This is false for a node that is down, because such a node
/// gets a sync anyway when it registers again.
fn is_newer_than_last_sync(finding: &Finding, node: Node) -> bool {
    !node.is_down() && node.decisions.sync.is_none_or(|sync| sync.as_of < finding.detected.index)
}

/// Returns the finding's orphans whose allocs are still live, and about which the node has still done nothing.
fn unrepaired<'a>(cluster: &'a Cluster, finding: &'a Finding) -> impl Iterator<Item = (&'a Orphan, &'a Alloc)> {
    finding.orphans.iter().filter_map(|orphan| {
        let alloc = cluster.alloc(orphan.alloc).filter(|alloc| alloc.is_live() && alloc.node() == finding.node)?;
        let is_unrepaired = match orphan.kind {
            OrphanKind::Unwanted | OrphanKind::Unstopped => true,
            OrphanKind::Unacked => !alloc.acks.place,
            OrphanKind::Zombie => alloc.modified.index < finding.detected.index,
            OrphanKind::Stray => false,
        };
        is_unrepaired.then_some((orphan, alloc.as_ref()))
    })
}
