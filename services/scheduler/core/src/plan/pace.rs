//! How many of a group's copies may be taken down now, for a drain or for a rollout.
//!
//! Both count what is down for any reason, so together they never take more than the larger of their limits. A copy
//! counts as up only once its node has confirmed that.

use orch_model::alloc::{Phase, StopCause};
use orch_model::eval::WaitReason;
use orch_model::job::{Disconnect, Group};
use orch_state::cluster::{Alloc, AllocState, Job};

use super::Context;
use super::deployment::Gate;
use super::slots::{Slots, Wanted};

/// The holders of the wanted slots, unless this plan has sent them away.
pub(super) fn holders<'a>(cx: &Context, wanted: &Wanted, slots: &Slots<'a>) -> impl Iterator<Item = &'a Alloc> {
    let occupants = slots.iter().filter(|(slot, _)| wanted.contains(**slot));
    occupants.filter_map(|(_, it)| it.holders.first().copied()).filter(|alloc| !cx.orders.is_leaving(alloc))
}

pub(super) fn is_running(cx: &Context, alloc: &Alloc) -> bool {
    alloc.state == AllocState::Live(Phase::Running) && !cx.orders.is_unreachable(alloc)
}

/// Whether it was found healthy, or is never going to be judged by its node.
fn is_proven(cx: &Context, alloc: &Alloc) -> bool {
    let rule = || alloc.placement.health_rule(cx.cluster.group_of(alloc)?, alloc.version());
    alloc.health.map_or_else(|| rule().is_none(), |health| health.healthy)
}

pub(super) fn serves(cx: &Context, alloc: &Alloc) -> bool {
    is_running(cx, alloc) && is_proven(cx, alloc)
}

fn count_down(cx: &Context, wanted: &Wanted, slots: &Slots, is_up: impl Fn(&Alloc) -> bool) -> usize {
    wanted.len() - holders(cx, wanted, slots).filter(|holder| is_up(holder)).count()
}

/// A proven alloc that comes to run gets no further verdict, so whoever waits for that has to watch its job.
pub(super) fn is_pausing(cx: &Context, alloc: &Alloc) -> bool {
    alloc.state == AllocState::Live(Phase::Pending) && is_proven(cx, alloc)
}

/// How many slots do not serve.
fn out_of_service(cx: &mut Context, job: &Job, wanted: &Wanted, slots: &Slots) -> usize {
    let any_pauses = holders(cx, wanted, slots).any(|alloc| is_pausing(cx, alloc));
    cx.watch.jobs.extend(any_pauses.then(|| job.key().clone()));
    count_down(cx, wanted, slots, |alloc| serves(cx, alloc))
}

/// The copies that serve by the view, and whose nodes have not confirmed that. There are none where `limit` lets all go.
fn unconfirmed<'a>(cx: &Context, wanted: &Wanted, slots: &Slots<'a>, limit: usize) -> Vec<&'a Alloc> {
    let holders = holders(cx, wanted, slots).filter(|_| limit < wanted.len());
    holders.filter(|alloc| serves(cx, alloc) && !(cx.confirms)(alloc)).collect()
}

/// Stops as many of a service's allocs on draining nodes as its `migrate` block allows.
pub(super) fn migrate(cx: &mut Context, job: &Job, group: &Group, wanted: &Wanted, slots: &Slots) {
    let cluster = cx.cluster;
    let drain_of = |alloc: &Alloc| cluster.node(alloc.node())?.drain().map(|(drain, _)| drain);
    let mut leaving: Vec<&Alloc> = holders(cx, wanted, slots).filter(|it| drain_of(it).is_some()).collect();
    if leaving.is_empty() {
        return;
    }
    // This plan may fill an empty slot with an alloc that gets no verdict, so that only its start frees the next to leave.
    if holders(cx, wanted, slots).count() < wanted.len() {
        cx.watch.jobs.push(job.key().clone());
    }
    let limit = group.migrate.map_or(usize::MAX, |migrate| migrate.max_parallel.max(1) as usize);
    let mut spare = limit.saturating_sub(out_of_service(cx, job, wanted, slots));
    let doubted = unconfirmed(cx, wanted, slots, limit);
    // A slot's first alloc need not wait for its verdict to leave, though no proven one leaves on the strength of it.
    let is_new = |cx: &Context, alloc: &Alloc| {
        is_running(cx, alloc)
            && alloc.health.is_none()
            && (group.migrate.is_none() || alloc.placement.replaces.is_none())
    };
    let mut allowed = limit.saturating_sub(count_down(cx, wanted, slots, |it| serves(cx, it) || is_new(cx, it)));

    leaving.sort_by_key(|alloc| drain_of(alloc).map(|drain| (drain.deadline.is_none(), drain.deadline)));
    let mut needs_word = false;
    for alloc in leaving {
        let is_free = !is_running(cx, alloc) || alloc.health.is_some_and(|health| !health.healthy);
        let has_turn = allowed > 0 && if serves(cx, alloc) { spare > 0 } else { is_new(cx, alloc) };
        let is_withheld = has_turn && serves(cx, alloc) && spare <= doubted.len();
        needs_word |= is_withheld;
        if is_free || (has_turn && !is_withheld) {
            allowed -= usize::from(!is_free);
            spare -= usize::from(serves(cx, alloc));
            cx.dismiss(alloc, StopCause::Drained);
        } else if let Some(drain) = drain_of(alloc) {
            cx.orders.await_drain(alloc, drain);
        }
    }
    if needs_word {
        cx.await_confirmation(&doubted);
    }
}

/// How many of the outdated allocs that serve may be stopped now.
pub(super) struct Spare<'a> {
    pub by_the_view: usize,
    /// With the `doubted` copies counted as down.
    pub confirmed: usize,
    pub doubted: Vec<&'a Alloc>,
}

pub(super) fn spare<'a>(cx: &mut Context, job: &Job, gate: Gate, wanted: &Wanted, slots: &Slots<'a>) -> Spare<'a> {
    let (down, doubted) = (out_of_service(cx, job, wanted, slots), unconfirmed(cx, wanted, slots, gate.room_beside(0)));
    Spare { by_the_view: gate.room_beside(down), confirmed: gate.room_beside(down + doubted.len()), doubted }
}

/// How many outdated allocs may be stopped now, whether or not they serve.
pub(super) fn replacements(cx: &Context, job: &Job, gate: Gate, wanted: &Wanted, slots: &Slots) -> usize {
    let is_current = |alloc: &Alloc| alloc.version() == job.version();
    let is_up = |it: &Alloc| !cx.orders.is_unreachable(it) && (!is_current(it) || it.is_healthy() == Some(true));
    let allowed = gate.room_beside(count_down(cx, wanted, slots, is_up));
    match gate.canaries {
        None => allowed,
        // A node has no room for a second copy, so there a canary is simply one of the first to be replaced.
        Some(canaries) if job.spec().kind.runs_on_every_node() => {
            let begun = count_down(cx, wanted, slots, |holder| !is_current(holder));
            allowed.min((canaries as usize).saturating_sub(begun.saturating_sub(gate.excused as usize)))
        }
        Some(_) => 0,
    }
}

/// Says so when a slot is held by an alloc that nobody can reach.
pub(super) fn note_unreachable(cx: &mut Context, group: &Group, wanted: &Wanted, slots: &Slots) {
    let unreachable = holders(cx, wanted, slots).filter(|alloc| cx.orders.is_unreachable(alloc));
    let count = unreachable.filter(|alloc| disconnects(cx, alloc, group).any(|it| it.irreplaceable)).count();
    if count > 0 {
        cx.orders.wait(&group.name, count as u32, WaitReason::Unreachable);
    }
}

/// The alloc's own rule and its job's. Both hold, since a later version cannot take back the promise that it runs alone.
pub(super) fn disconnects(cx: &Context, alloc: &Alloc, group: &Group) -> impl Iterator<Item = Disconnect> + use<> {
    cx.cluster.group_of(alloc).map(|own| own.disconnect).into_iter().chain([group.disconnect])
}
