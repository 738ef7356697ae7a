//! Answers gc's findings: first with a full sync and a stop for whatever is unwanted, and in the end by giving up on the
//! node.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use orch_model::eval::Trigger;
use orch_model::orphan::{Orphan, OrphanKind};
use orch_model::{AllocId, Event, FindingId, Incarnation, NodeId, Now};
use orch_state::Cluster;
use orch_state::cluster::{Alloc, Finding, Node};

use crate::plan::Verdict;
use crate::round::Round;

pub(super) struct Repairs {
    patience: Duration,
    /// When this term first saw each open finding, on the steady clock.
    first_seen: BTreeMap<FindingId, Duration>,
    verdicts: BTreeMap<Incarnation, BTreeMap<AllocId, Verdict>>,
}

impl Repairs {
    pub fn new(patience: Duration) -> Self {
        Self { patience, first_seen: BTreeMap::new(), verdicts: BTreeMap::new() }
    }

    /// Whether the node has a finding that its last sync did not know of. One that is down is synced when it returns.
    pub fn owes_sync(cluster: &Cluster, node: Node) -> bool {
        cluster.open_findings().any(|finding| finding.node == node.id && is_unanswered(finding, node))
    }

    /// Goes through the open findings, and returns the jobs that now need a plan.
    pub fn review(
        &mut self,
        cluster: &Cluster,
        now: Now,
        unsynced: &mut BTreeSet<NodeId>,
    ) -> Vec<(Incarnation, Trigger)> {
        let seen = |id| self.first_seen.get(&id).copied().unwrap_or(now.steady);
        self.first_seen = cluster.open_findings().map(|finding| (finding.id, seen(finding.id))).collect();
        self.verdicts.clear();
        for finding in cluster.open_findings() {
            let Some(node) = cluster.node(finding.node) else { continue };
            if is_unanswered(finding, node) {
                unsynced.insert(node.id);
            }
            // Its allocs are lost only once it is ineligible, so that their replacements go elsewhere.
            let given_up = self.is_out_of_time(finding, now) && !node.is_eligible();
            for (orphan, alloc) in unrepaired(cluster, finding) {
                let verdict = match orphan.kind {
                    _ if given_up => Verdict::Lose,
                    OrphanKind::Unwanted if alloc.stop.is_none() => Verdict::Stop,
                    _ => continue,
                };
                self.verdicts.entry(alloc.placement.incarnation).or_default().insert(alloc.id(), verdict);
            }
        }
        self.verdicts.keys().map(|&job| (job, Trigger::OrphanDetected)).collect()
    }

    pub fn verdicts(&self, job: Incarnation) -> &BTreeMap<AllocId, Verdict> {
        static NONE: BTreeMap<AllocId, Verdict> = BTreeMap::new();
        self.verdicts.get(&job).unwrap_or(&NONE)
    }

    pub fn give_up_on_nodes(&self, cluster: &Cluster, now: Now, round: &mut Round) {
        for finding in cluster.open_findings().filter(|finding| self.is_out_of_time(finding, now)) {
            if cluster.node(finding.node).is_some_and(Node::is_eligible)
                && let Some((orphan, _)) = unrepaired(cluster, finding).next()
                && !round.is_full()
            {
                let reason =
                    format!("it has not repaired {} alloc {} in {:?}", orphan.kind, orphan.alloc, self.patience);
                round.state(Event::NodeEligibilitySet { node: finding.node, eligible: false, reason });
            }
        }
    }

    fn is_out_of_time(&self, finding: &Finding, now: Now) -> bool {
        self.first_seen.get(&finding.id).is_some_and(|&seen| now.steady.saturating_sub(seen) >= self.patience)
    }
}

fn is_unanswered(finding: &Finding, node: Node) -> bool {
    !node.is_down() && node.decisions.sync.is_none_or(|sync| sync.as_of < finding.detected.index)
}

/// The live allocs of a finding that its node has still done nothing about.
fn unrepaired<'a>(cluster: &'a Cluster, finding: &'a Finding) -> impl Iterator<Item = (&'a Orphan, &'a Alloc)> {
    finding.orphans.iter().filter_map(|orphan| {
        let alloc = cluster.alloc(orphan.alloc).filter(|alloc| alloc.is_live() && alloc.node() == finding.node)?;
        let stands = match orphan.kind {
            OrphanKind::Unwanted | OrphanKind::Unstopped => true,
            OrphanKind::Unacked => !alloc.acks.place,
            OrphanKind::Zombie => alloc.modified.index < finding.detected.index,
            OrphanKind::Stray => false,
        };
        stands.then_some((orphan, alloc.as_ref()))
    })
}
