//! Compares a cluster that has come to rest after a scenario with the same cluster just before it.
//!
//! Only the two ends count. An alloc that is placed and preempted again in between appears nowhere.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use orch_model::alloc::StopCause;
use orch_model::eval::{WaitReason, Waiting};
use orch_model::forecast::{AllocChange, GroupCounts, GroupForecast};
use orch_model::job::JobKind;
use orch_model::ledger::Slot;
use orch_model::{AllocId, Incarnation, JobKey, Name, NodeId};
use orch_state::Cluster;
use orch_state::cluster::{Alloc, Job};

use super::run::Orders;

/// What cannot be read from the cluster once the scenario has run.
pub(super) struct Baseline {
    unplaced: BTreeMap<(Incarnation, Name), u32>,
    /// The live allocs that did not run, because their node was down already.
    unreachable: BTreeSet<AllocId>,
}

/// The allocs of one group that differ between the two ends.
#[derive(Default)]
struct Difference<'a> {
    by_slot: BTreeMap<Slot, SlotDifference<'a>>,
    updated: u32,
}

#[derive(Default)]
struct SlotDifference<'a> {
    ended: Vec<&'a Alloc>,
    new: Vec<&'a Alloc>,
}

/// Whether the alloc runs on a node that is up, and has not been told to stop.
pub(super) fn runs(alloc: &Alloc) -> bool {
    alloc.is_live() && alloc.stop.is_none() && alloc.unreachable.is_none()
}

fn unplaced(waiting: &Waiting) -> u32 {
    if matches!(waiting.reason, WaitReason::NoRoom(_)) { waiting.count } else { 0 }
}

impl Baseline {
    pub fn of(cluster: &Cluster) -> Self {
        let mut counts = BTreeMap::new();
        for (job, _) in cluster.families() {
            for waiting in cluster.backlog(job).iter().filter(|waiting| unplaced(waiting) > 0) {
                *counts.entry((job, waiting.group.clone())).or_default() += waiting.count;
            }
        }
        let down = cluster.nodes(..).filter(|node| node.is_down());
        Self { unplaced: counts, unreachable: down.flat_map(|node| &node.occupancy.live).copied().collect() }
    }

    /// Describes each group that differs, has unplaced allocs, or belongs to one of the `submitted` jobs.
    pub fn compare(
        &self,
        cluster: &Cluster,
        orders: &Orders,
        submitted: &BTreeSet<&JobKey>,
    ) -> (Vec<GroupForecast>, Vec<AllocChange>) {
        let mut differences = self.differences(cluster, orders);
        let mut groups = Vec::new();
        let mut changes = Vec::new();
        for job in cluster.jobs(..) {
            let mut of_job = differences.remove(&job.incarnation()).unwrap_or_default();
            let backlog = cluster.backlog(job.incarnation());
            for group in &job.spec().groups {
                let is_stuck = |waiting: &Waiting| {
                    waiting.group == group.name
                        && matches!(waiting.reason, WaitReason::NoRoom(_) | WaitReason::Drain { .. })
                };
                if submitted.contains(job.key()) || backlog.iter().any(is_stuck) {
                    of_job.entry(&group.name).or_default();
                }
            }
            if of_job.is_empty() {
                continue;
            }
            let mut running = BTreeMap::<&Name, u32>::new();
            for alloc in cluster.allocs_of(job.incarnation()).filter(|alloc| runs(alloc)) {
                *running.entry(&alloc.placement.group).or_default() += 1;
            }
            for (name, difference) in of_job {
                let mut group = self.unchanged_group(cluster, job, name, running.get(name).copied().unwrap_or(0));
                add_difference(cluster, job, difference, &mut group, &mut changes);
                groups.push(group);
            }
        }
        (groups, changes)
    }

    fn differences<'a>(
        &self,
        cluster: &'a Cluster,
        orders: &Orders,
    ) -> BTreeMap<Incarnation, BTreeMap<&'a Name, Difference<'a>>> {
        let mut differences = BTreeMap::<_, BTreeMap<_, Difference>>::new();
        let touched: BTreeSet<_> = orders.placed.iter().chain(&orders.ended).chain(&orders.updated).collect();
        for alloc in touched.into_iter().filter_map(|&id| cluster.alloc(id)) {
            let is_new = orders.placed.contains(&alloc.id());
            let Some(job) = cluster.incarnation(alloc.placement.incarnation) else { continue };
            if (is_new && !runs(alloc)) || self.unreachable.contains(&alloc.id()) {
                continue;
            }
            let difference =
                differences.entry(job.incarnation()).or_default().entry(&alloc.placement.group).or_default();
            let slot = alloc.slot(job.spec().kind);
            if is_new {
                difference.by_slot.entry(slot).or_default().new.push(alloc);
            } else if runs(alloc) {
                difference.updated += 1;
            } else {
                difference.by_slot.entry(slot).or_default().ended.push(alloc);
            }
        }
        differences
    }

    fn unchanged_group(&self, cluster: &Cluster, job: &Job, name: &Name, running: u32) -> GroupForecast {
        let backlog = cluster.backlog(job.incarnation()).iter();
        let waiting: Vec<_> =
            backlog.filter(|waiting| waiting.group == *name || waiting.group.is_empty()).cloned().collect();
        let counts = GroupCounts {
            before: running,
            after: running,
            unplaced: waiting.iter().map(unplaced).sum(),
            unplaced_before: self.unplaced.get(&(job.incarnation(), name.clone())).copied().unwrap_or(0),
            ..GroupCounts::default()
        };
        GroupForecast {
            job: job.key().clone(),
            group: name.clone(),
            counts,
            preempted_by: BTreeSet::new(),
            waiting,
            is_deploying: cluster.deployments_of(job.incarnation()).any(|deployment| deployment.is_active()),
            is_contested: false,
            least_drain_time: Duration::ZERO,
        }
    }
}

/// Pairs the allocs that have ended with the new ones of the same slot, and counts them in `group`.
fn add_difference(
    cluster: &Cluster,
    job: &Job,
    difference: Difference,
    group: &mut GroupForecast,
    changes: &mut Vec<AllocChange>,
) {
    let name_of = |node: NodeId| cluster.node(node).map(|node| node.info().name.clone()).unwrap_or_default();
    let mut migrated = 0;
    for SlotDifference { mut ended, mut new } in difference.by_slot.into_values() {
        while let (old, next) = (ended.pop(), new.pop())
            && let Some(either) = old.or(next)
        {
            let counts = &mut group.counts;
            *match (old, next) {
                (Some(old), Some(next)) if old.node() == next.node() => &mut counts.replaced,
                (Some(_), Some(_)) => &mut counts.moved,
                (Some(old), None) if old.stop.is_some() => &mut counts.stopped,
                (Some(_), None) => &mut counts.lost,
                (None, _) => &mut counts.placed,
            } += 1;
            let stop = old.and_then(|old| old.stop.as_deref());
            match stop.map(|stop| stop.order) {
                Some(order) if order.cause == StopCause::Preempted => {
                    counts.preempted += 1;
                    group.preempted_by.extend(cluster.eval(order.eval).map(|eval| eval.evaluation.job.clone()));
                }
                Some(order) if order.cause == StopCause::Drained && !job.spec().kind.runs_on_every_node() => {
                    let is_held = was_held_until_deadline(cluster, either);
                    counts.held_until_deadline += u32::from(is_held);
                    migrated += u32::from(!is_held && next.is_some());
                }
                _ => {}
            }
            changes.push(AllocChange {
                job: group.job.clone(),
                group: group.group.clone(),
                ordinal: either.placement.ordinal,
                from: old.map(|old| (old.id(), name_of(old.node()))),
                to: next.map(|next| name_of(next.node())),
                cause: match (old, stop) {
                    (_, Some(stop)) => stop.order.cause.to_string().into(),
                    (Some(_), None) => Name::new_static("its node is lost"),
                    (None, None) => Name::new_static("it is new"),
                },
            });
        }
    }
    let counts = &mut group.counts;
    counts.updated = difference.updated;
    counts.before = counts.after + counts.stopped + counts.lost - counts.placed;
    group.least_drain_time = least_drain_time(job, &group.group, migrated);
}

/// Whether it took the deadline of its node's drain to stop the alloc. A drain that is forced holds nothing.
fn was_held_until_deadline(cluster: &Cluster, alloc: &Alloc) -> bool {
    let Some((Some(drain), set_at)) = &cluster.decisions(alloc.node()).drain else { return false };
    let stopped = alloc.stop.as_ref().map(|stop| stop.at.time);
    drain.deadline.is_some_and(|deadline| set_at.time < deadline && Some(deadline) <= stopped)
}

/// Each batch of allocs but the last has to be healthy for `min_healthy_time` before the next may leave.
fn least_drain_time(job: &Job, group: &Name, migrated: u32) -> Duration {
    let Some(group) = job.spec().group(group).filter(|_| job.spec().kind == JobKind::Service) else {
        return Duration::ZERO;
    };
    let Some(migrate) = group.migrate else { return Duration::ZERO };
    let batches = migrated.div_ceil(migrate.max_parallel.max(1));
    let waits = migrate.health.min_healthy_time.saturating_mul(batches.saturating_sub(1));
    waits.saturating_add(group.shutdown_delay.saturating_mul(batches))
}
