//! Finds allocs of lower priority whose room would do for a copy that has none.
//!
//! It takes the first node, in a fixed order, on which the least important allocs are enough. The next plan comes to the
//! same nodes, counts on the allocs that are leaving them already, and so stops no more.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ops::Bound;

use orch_model::NodeId;
use orch_model::alloc::StopCause;
use orch_model::job::JobVersion;
use orch_state::Cluster;
use orch_state::cluster::Alloc;

use super::Placer;

/// How much lower a victim's priority must be.
const PRIORITY_GAP: u8 = 10;

pub(crate) struct Preemption {
    /// Each priority that may give way, from the lowest, with the first node that may still be of use at it. Priority 0
    /// is no job's, so there only allocs that are leaving count.
    tiers: Vec<(u8, Bound<NodeId>)>,
}

impl Preemption {
    pub fn new(cluster: &Cluster, placed: &JobVersion) -> Self {
        // Victims go by their job's latest priority, so an earlier version must too, or it could preempt its own job.
        let later = cluster.incarnation(placed.incarnation).filter(|job| job.version() > placed.version);
        let job = later.map_or(&placed.spec, |job| job.spec());
        let mut priorities = BTreeSet::new();
        if cluster.scheduler_settings().preempting.contains(&job.kind) {
            let all = cluster.jobs(..).map(|other| other.spec().priority);
            priorities.extend(all.filter(|priority| priority.saturating_add(PRIORITY_GAP) <= job.priority));
            priorities.extend((!priorities.is_empty()).then_some(0));
        }
        Self { tiers: priorities.into_iter().map(|priority| (priority, Bound::Unbounded)).collect() }
    }

    /// The allocs that must end for one more copy to fit. Their room is promised to it for this round.
    pub fn find<'a>(
        &mut self,
        placer: &mut Placer,
        cluster: &'a Cluster,
        only: Option<NodeId>,
    ) -> Option<Vec<&'a Alloc>> {
        self.tiers.iter_mut().find_map(|(ceiling, from)| {
            let nodes = only.map_or((*from, Bound::Unbounded), |node| (Bound::Included(node), Bound::Included(node)));
            let mut suitable = placer.shortlist().members.range(nodes);
            let found = suitable.find_map(|(&node, _)| Some((node, victims(placer, cluster, node, *ceiling)?)));
            *from = found
                .as_ref()
                .map_or(Bound::Excluded(NodeId::from_u128(u128::MAX)), |(node, _)| Bound::Included(*node));
            let (node, victims) = found?;
            placer.promise(node, &victims);
            Some(victims)
        })
    }
}

fn victims<'a>(placer: &Placer, cluster: &'a Cluster, node: NodeId, ceiling: u8) -> Option<Vec<&'a Alloc>> {
    let priority = |alloc: &Alloc| match &alloc.stop {
        Some(stop) => (stop.order.cause == StopCause::Preempted).then_some(0),
        None if placer.is_doomed(node, alloc) => Some(0),
        None => cluster.incarnation(alloc.placement.incarnation).map(|job| job.spec().priority),
    };
    let ranked = cluster.live_allocs_on(node).filter_map(|alloc| Some((priority(alloc)?, alloc.as_ref())));
    let mut ranked: Vec<(u8, &Alloc)> = ranked.filter(|&(priority, _)| priority <= ceiling).collect();
    ranked.sort_by_key(|&(priority, alloc)| (priority, Reverse(alloc.placement.resources.memory_mb)));
    let mut victims: Vec<&Alloc> = ranked.into_iter().map(|(_, alloc)| alloc).collect();
    if victims.is_empty() || placer.obstacle_without(node, &victims).is_some() {
        return None;
    }
    // Spares whichever it can, the most important and the smallest first.
    for position in (0..victims.len()).rev() {
        let spared = victims.remove(position);
        if placer.obstacle_without(node, &victims).is_some() {
            victims.insert(position, spared);
        }
    }
    Some(victims)
}
