//! Decides which live allocs keep their slots, and which of those can move to the job's version in place.

use std::collections::BTreeMap;

use orch_model::Version;
use orch_model::alloc::{LossCause, Phase, StopCause};
use orch_model::eval::{Obstacle, Shortfall, WaitReason};
use orch_model::job::{Group, JobKind, Reconcile};
use orch_model::ledger::Slot;
use orch_state::Cluster;
use orch_state::cluster::{Alloc, AllocState, Job, Node};

use super::slots::Slots;
use super::{Context, in_place, pace};
use crate::fleet::Distinct;

/// Leaves each slot one holder at most, and returns the holders that have to be replaced.
pub(super) fn review<'a>(cx: &mut Context, job: &Job, group: &Group, slots: &mut Slots<'a>) -> Vec<&'a Alloc> {
    let (mut behind, mut on_old_nodes, mut distinct) = (Vec::new(), 0, None);
    cx.fleet.bring_forward(job.spec(), group);
    for (&slot, occupants) in slots {
        let Some(holder) = occupants.holders.iter().copied().reduce(|a, b| keeper(group, a, b)) else { continue };
        for rival in std::mem::take(&mut occupants.holders).into_iter().filter(|rival| rival.id() != holder.id()) {
            let was_promoted = holder.placement.canary && holder.version() > rival.version();
            // A copy that runs gives way only to one that is known to run too.
            match (pace::is_running(cx, rival), pace::is_running(cx, holder)) {
                (true, true) if !(cx.confirms)(holder) => {
                    cx.await_confirmation(&[holder]);
                    continue;
                }
                (true, false) if was_promoted && !cx.orders.is_unreachable(holder) => {
                    cx.watch.jobs.push(job.key().clone());
                    continue;
                }
                _ => {}
            }
            cx.dismiss(rival, if was_promoted { StopCause::CanaryPromoted } else { StopCause::Reconciled });
        }

        // A copy that belongs to its node stays as it is until that node can read the new version.
        let is_too_old = |node: Node| node.info().level() < job.spec().level;
        if matches!(slot, Slot::Node(_)) && group.count > 0 && cx.cluster.node(holder.node()).is_some_and(is_too_old) {
            occupants.holders.push(holder);
            on_old_nodes += 1;
            continue;
        }
        let suits = |cx: &Context| cx.cluster.node(holder.node()).is_some_and(|node| cx.fleet.suits(node));
        // While it was away it counted against no constraint, so another copy may have taken its place.
        let is_back = holder.unreachable.is_some()
            && !cx.orders.is_unreachable(holder)
            && (job.spec().kind, job.version()) == (JobKind::Service, holder.version());
        let mut is_crowded_out = |cx: &Context| {
            let distinct = distinct.get_or_insert_with(|| Distinct::new(cx.cluster, job.spec(), group, &cx.staying));
            cx.cluster.node(holder.node()).is_some_and(|node| distinct.shed(node.id, node.info()))
        };
        let surplus = match slot {
            _ if group.count == 0 => Some(StopCause::ScaledDown),
            Slot::Ordinal(ordinal) if ordinal >= group.count => Some(StopCause::ScaledDown),
            Slot::Ordinal(_) => (is_back && is_crowded_out(cx)).then_some(StopCause::NodeUnsuited),
            Slot::Node(_) => (!suits(cx)).then_some(StopCause::NodeUnsuited),
        };
        if let Some(cause) = surplus {
            cx.dismiss(holder, cause);
            continue;
        }
        occupants.holders.push(holder);
        if holder.version() != job.version() && !cx.orders.is_unreachable(holder) {
            behind.push((holder, suits(cx)));
        }
    }
    if on_old_nodes > 0 {
        let obstacles = vec![(Obstacle::Outdated(job.spec().level), on_old_nodes)];
        let shortfall = Shortfall { nodes: on_old_nodes, obstacles, ..Shortfall::default() };
        cx.orders.wait(&group.name, on_old_nodes, WaitReason::NoRoom(shortfall));
    }
    update_in_place(cx, job, group, behind)
}

/// Takes the holders of earlier versions, each with whether its node suits the job, and returns those that it must leave.
fn update_in_place<'a>(cx: &mut Context, job: &Job, group: &Group, behind: Vec<(&'a Alloc, bool)>) -> Vec<&'a Alloc> {
    let (cluster, mut outdated) = (cx.cluster, Vec::new());
    let mut in_place: BTreeMap<Version, bool> = BTreeMap::new();
    let mut distinct = Distinct::new(cluster, job.spec(), group, &cx.staying);
    for (holder, suits) in behind {
        let is_crowded = cluster.node(holder.node()).is_some_and(|node| distinct.shed(node.id, node.info()));
        let can_update = || can_update(cluster, holder, job, group);
        if suits && !is_crowded && *in_place.entry(holder.version()).or_insert_with(can_update) {
            cx.orders.update(holder, &job.latest.definition);
        } else {
            outdated.push(holder);
        }
    }
    outdated
}

fn can_update(cluster: &Cluster, alloc: &Alloc, job: &Job, group: &Group) -> bool {
    let old = cluster.definition_of(alloc).zip(cluster.group_of(alloc));
    old.is_some_and(|(old, old_group)| in_place::is_possible((&old.spec, old_group), (job.spec(), group)))
}

/// Which of two allocs in one slot stays. They meet when a canary is promoted, or an unreachable alloc comes back.
fn keeper<'a>(group: &Group, original: &'a Alloc, replacement: &'a Alloc) -> &'a Alloc {
    let is_running = |alloc: &Alloc| alloc.state == AllocState::Live(Phase::Running);
    let running_since =
        |alloc: &Alloc| alloc.tasks.iter().filter_map(|task| task.started).max().filter(|_| is_running(alloc));
    let keeps_replacement = match group.disconnect.reconcile {
        _ if original.version() != replacement.version() => replacement.version() > original.version(),
        Reconcile::KeepOriginal => false,
        Reconcile::KeepReplacement => true,
        Reconcile::BestScore => is_running(replacement) && !is_running(original),
        Reconcile::LongestRunning => {
            running_since(replacement).is_some_and(|since| running_since(original).is_none_or(|other| since < other))
        }
    };
    if keeps_replacement { replacement } else { original }
}

impl Context<'_, '_> {
    /// Takes an alloc out of its slot. One that cannot be reached is lost, and its node ends it when it is back.
    pub(super) fn dismiss(&mut self, alloc: &Alloc, cause: StopCause) {
        if self.orders.is_unreachable(alloc) {
            self.orders.lose(alloc, LossCause::NodeDown);
        } else {
            self.orders.stop(alloc, cause, false);
        }
        let copies = self.staying.get_mut(&alloc.placement.group).and_then(|nodes| nodes.get_mut(&alloc.node()));
        if let Some(copies) = copies.filter(|_| self.orders.is_leaving(alloc)) {
            *copies = copies.saturating_sub(1);
        }
    }
}
