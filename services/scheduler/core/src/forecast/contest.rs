//! Finds the groups whose outcome depends on timing.
//!
//! A replacement is placed when the alloc that it replaces has exited, and nobody knows how long that takes. So where
//! several groups need the last room, any of them may get it. A forecast shows one such outcome, and says so.

use std::collections::{BTreeMap, BTreeSet};

use orch_model::forecast::GroupForecast;
use orch_model::{JobKey, Name, NodeId};
use orch_state::Cluster;
use orch_state::cluster::Alloc;

use super::comparison::runs;
use super::run::Orders;
use crate::placement::{AllocCounts, Fleet, Placer};

type GroupName<'a> = (&'a JobKey, &'a Name);

fn group_of(alloc: &Alloc) -> GroupName<'_> {
    (&alloc.placement.job, &alloc.placement.group)
}

pub(super) fn mark_contested(cluster: &Cluster, orders: &Orders, groups: &mut [GroupForecast]) {
    // Without a stop, every placement is decided at once or by a timer.
    if !orders.ended.iter().filter_map(|&id| cluster.alloc(id)).any(|alloc| alloc.stop.is_some()) {
        return;
    }
    let mut new_allocs = BTreeMap::<NodeId, Vec<&Alloc>>::new();
    for alloc in orders.placed.iter().filter_map(|&id| cluster.alloc(id)).filter(|alloc| runs(alloc)) {
        new_allocs.entry(alloc.node()).or_default().push(alloc);
    }
    let victims: BTreeSet<GroupName> = groups.iter().filter(|group| is_only_preempted(group)).map(name_of).collect();
    let mut fleet = Fleet::of(cluster);
    let mut contested = BTreeSet::new();
    for group in groups.iter() {
        let counts = group.counts;
        if counts.moved + counts.replaced + counts.placed + counts.unplaced > 0 {
            // Priority, and not timing, decides between a victim and the group that preempts it.
            let is_rival = |other| other != name_of(group) && victims.contains(&other) == is_only_preempted(group);
            let rivals = rivals_of(cluster, &mut fleet, name_of(group), &new_allocs, is_rival);
            contested.extend((!rivals.is_empty()).then(|| name_of(group)).into_iter().chain(rivals));
        }
    }
    // Which allocs are preempted depends on how the contest ends.
    let is_contested =
        |group| contested.contains(&name_of(group)) || (!contested.is_empty() && group.counts.preempted > 0);
    let flags: Vec<bool> = groups.iter().map(is_contested).collect();
    for (group, is_contested) in groups.iter_mut().zip(flags) {
        group.is_contested = is_contested;
    }
}

fn name_of(group: &GroupForecast) -> GroupName<'_> {
    (&group.job, &group.group)
}

/// Whether all that happens to the group is that some of its allocs are preempted.
fn is_only_preempted(group: &GroupForecast) -> bool {
    let counts = group.counts;
    counts.preempted > 0
        && counts.preempted == counts.moved + counts.replaced + counts.stopped + counts.lost + counts.placed
}

/// Returns the rivals whose new allocs are all that keeps this group from placing one more. There are none if it still
/// has room.
fn rivals_of<'a>(
    cluster: &Cluster,
    fleet: &mut Fleet,
    (key, name): GroupName,
    new_allocs: &BTreeMap<NodeId, Vec<&'a Alloc>>,
    is_rival: impl Fn(GroupName<'a>) -> bool,
) -> BTreeSet<GroupName<'a>> {
    let mut rivals = BTreeSet::new();
    let Some((job, group)) = cluster.job(key).and_then(|job| Some((job, job.spec().group(name)?))) else {
        return rivals;
    };
    let mut counts = AllocCounts::new();
    for alloc in cluster.allocs_of(job.incarnation()).filter(|alloc| runs(alloc)) {
        *counts.entry(alloc.placement.group.clone()).or_default().entry(alloc.node()).or_default() += 1;
    }
    let mut placer = Placer::new(fleet, cluster, job.spec(), group, &mut counts);
    if placer.has_room() {
        return rivals;
    }
    for (&node, allocs) in new_allocs {
        let others: Vec<&Alloc> = allocs.iter().copied().filter(|&alloc| is_rival(group_of(alloc))).collect();
        if !others.is_empty() && placer.obstacle_without(node, &others).is_none() {
            rivals.extend(others.into_iter().map(group_of));
        }
    }
    rivals
}
