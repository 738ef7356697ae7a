//! Finds allocs of lower priority that can be stopped to free capacity for an alloc that fits nowhere.
//!
//! The search takes the first node, in the order of ids, on which stopping the least important allocs is enough. The
//! job is planned again while those victims are still exiting. That later plan finds the same nodes and counts on the
//! same victims first, so it stops no further allocs.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ops::Bound;

use orch_model::NodeId;
use orch_model::alloc::StopCause;
use orch_model::job::JobVersion;
use orch_state::Cluster;
use orch_state::cluster::Alloc;

use super::Placer;

/// How much lower a victim's priority must be than that of the job that preempts it.
const PRIORITY_GAP: u8 = 10;

/// An alloc that is already being preempted is ranked at this priority, below that of any job, so it is chosen first.
const ALREADY_PREEMPTED: u8 = 0;

/// The search for victims on behalf of one group, which resumes where it left off for each further alloc.
pub(crate) struct Preemption {
    /// Lowest priority first. It is empty if the job may preempt nothing.
    tiers: Vec<Tier>,
}

/// A pass over the nodes in which only allocs up to one priority may be stopped.
struct Tier {
    max_priority: u8,
    /// The nodes before this bound have been tried without success.
    resume_at: Bound<NodeId>,
}

impl Preemption {
    pub fn new(cluster: &Cluster, placed: &JobVersion) -> Self {
        // A possible victim is ranked by the priority of its job's latest version. So the job that is being placed must
        // be ranked by its latest version too. Otherwise an earlier version with a higher priority could preempt allocs
        // of its own job.
        let newer = cluster.incarnation(placed.incarnation).filter(|job| job.version() > placed.version);
        let job = newer.map_or(&placed.spec, |job| job.spec());
        let mut priorities = BTreeSet::new();
        if cluster.scheduler_settings().preempting.contains(&job.kind) {
            let all = cluster.jobs(..).map(|other| other.spec().priority);
            priorities.extend(all.filter(|priority| priority.saturating_add(PRIORITY_GAP) <= job.priority));
        }
        if !priorities.is_empty() {
            priorities.insert(ALREADY_PREEMPTED);
        }
        let tiers = priorities.into_iter().map(|max_priority| Tier { max_priority, resume_at: Bound::Unbounded });
        Self { tiers: tiers.collect() }
    }

    /// Returns the allocs that must end for one more alloc to fit, and reserves their capacity for this round.
    /// `only_on` limits the search to one node.
    pub fn find_victims<'a>(
        &mut self,
        placer: &mut Placer,
        cluster: &'a Cluster,
        only_on: Option<NodeId>,
    ) -> Option<Vec<&'a Alloc>> {
        for tier in &mut self.tiers {
            let range = match only_on {
                Some(node) => (Bound::Included(node), Bound::Included(node)),
                None => (tier.resume_at, Bound::Unbounded),
            };
            let mut nodes = placer.fleet.selected_set().members.range(range).map(|(&node, _)| node);
            match nodes.find_map(|node| Some((node, victims_on(placer, cluster, node, tier.max_priority)?))) {
                Some((node, victims)) => {
                    tier.resume_at = Bound::Included(node);
                    placer.reserve_after_preemption(node, &victims);
                    return Some(victims);
                }
                // No node is left to try in this tier.
                None => tier.resume_at = Bound::Excluded(NodeId::from_u128(u128::MAX)),
            }
        }
        None
    }
}

/// Returns a minimal set of allocs, none above `max_priority`, whose end would let one more alloc fit on the node.
fn victims_on<'a>(placer: &Placer, cluster: &'a Cluster, node: NodeId, max_priority: u8) -> Option<Vec<&'a Alloc>> {
    let priority_of = |alloc: &Alloc| match &alloc.stop {
        Some(stop) => (stop.order.cause == StopCause::Preempted).then_some(ALREADY_PREEMPTED),
        None if placer.is_preempted(alloc) => Some(ALREADY_PREEMPTED),
        None => cluster.incarnation(alloc.placement.incarnation).map(|job| job.spec().priority),
    };
    let ranked = cluster.live_allocs_on(node).filter_map(|alloc| Some((priority_of(alloc)?, alloc.as_ref())));
    let mut ranked: Vec<(u8, &Alloc)> = ranked.filter(|&(priority, _)| priority <= max_priority).collect();
    ranked.sort_by_key(|&(priority, alloc)| (priority, Reverse(alloc.placement.resources.memory_mb)));
    let mut victims: Vec<&Alloc> = ranked.into_iter().map(|(_, alloc)| alloc).collect();
    if victims.is_empty() || placer.obstacle_without(node, &victims).is_some() {
        return None;
    }
    // Spare each alloc whose capacity is not needed, starting with the most important and the smallest.
    for position in (0..victims.len()).rev() {
        let spared = victims.remove(position);
        if placer.obstacle_without(node, &victims).is_some() {
            victims.insert(position, spared);
        }
    }
    Some(victims)
}
