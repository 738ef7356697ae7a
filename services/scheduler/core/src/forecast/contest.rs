//! Finds the groups whose outcome depends on timing.
//!
//! A replacement is placed when the alloc that it replaces has exited, and nobody knows how long that takes. So where
//! several groups need the last room, any of them may get it. A forecast shows one such outcome, and says so.

use std::collections::{BTreeMap, BTreeSet};

use orch_model::forecast::GroupForecast;
use orch_model::job::JobSpec;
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
    let placing = groups
        .iter()
        .filter(|GroupForecast { counts, .. }| counts.moved + counts.replaced + counts.placed + counts.unplaced > 0);
    let mut has_room =
        |group: &&GroupForecast| with_placer(cluster, &mut fleet, name_of(group), |placer| placer.has_room());
    let cramped: BTreeSet<GroupName> =
        placing.clone().filter(|group| has_room(group) == Some(false)).map(name_of).collect();
    for group in placing {
        let name = name_of(group);
        // A group with room to spare can still take the only place of one that has none. Priority, and not timing,
        // decides between a victim and the group that preempts it.
        let is_rival = |other| {
            other != name
                && (cramped.contains(&name) || cramped.contains(&other))
                && victims.contains(&other) == is_only_preempted(group)
        };
        if !cramped.is_empty() {
            let rivals = with_placer(cluster, &mut fleet, name, |placer| rivals_of(placer, &new_allocs, is_rival));
            let rivals = rivals.unwrap_or_default();
            contested.extend((!rivals.is_empty()).then_some(name).into_iter().chain(rivals));
        }
    }
    // How the contest ends decides which allocs are preempted, and whether a drain gets to a node's system jobs.
    let contestants = contested.iter().filter_map(|(key, _)| cluster.job(key)).map(|job| job.spec());
    let preempting = contestants.filter(|spec| cluster.scheduler_settings().preempting.contains(&spec.kind));
    let highest_priority = preempting.map(|spec| spec.priority).max();
    let depends_on_contest = |group: &GroupForecast| {
        let is_exposed = |spec: &JobSpec| spec.kind.runs_on_every_node() || Some(spec.priority) < highest_priority;
        group.counts.preempted > 0 || cluster.job(&group.job).is_some_and(|job| is_exposed(job.spec()))
    };
    let is_contested =
        |group| contested.contains(&name_of(group)) || (!contested.is_empty() && depends_on_contest(group));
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

/// Returns `None` if the group is gone.
fn with_placer<T>(
    cluster: &Cluster,
    fleet: &mut Fleet,
    (key, name): GroupName,
    ask: impl FnOnce(&mut Placer) -> T,
) -> Option<T> {
    let job = cluster.job(key)?;
    let mut counts = AllocCounts::new();
    for alloc in cluster.allocs_of(job.incarnation()).filter(|alloc| runs(alloc)) {
        *counts.entry(alloc.placement.group.clone()).or_default().entry(alloc.node()).or_default() += 1;
    }
    Some(ask(&mut Placer::new(fleet, cluster, job.spec(), job.spec().group(name)?, &mut counts)))
}

/// Returns the rivals whose new allocs are all that keeps the placer's group off some node.
fn rivals_of<'a>(
    placer: &mut Placer,
    new_allocs: &BTreeMap<NodeId, Vec<&'a Alloc>>,
    is_rival: impl Fn(GroupName<'a>) -> bool,
) -> BTreeSet<GroupName<'a>> {
    let mut rivals = BTreeSet::new();
    for (&node, allocs) in new_allocs {
        let others: Vec<&Alloc> = allocs.iter().copied().filter(|&alloc| is_rival(group_of(alloc))).collect();
        let is_kept_off = !others.is_empty() && placer.obstacle_without(node, &[]).is_some();
        if is_kept_off && placer.obstacle_without(node, &others).is_none() {
            rivals.extend(others.into_iter().map(group_of));
        }
    }
    rivals
}
