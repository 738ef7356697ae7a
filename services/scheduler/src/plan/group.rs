//! Brings one group to its count and its job's version.

use std::collections::BTreeSet;
use std::sync::Arc;

use orch_events::alloc::{Outcome, StopCause};
use orch_events::job::{Group, JobKind, JobVersion};
use orch_events::ledger::Slot;
use orch_projections::cluster::{Alloc, Job};

use super::deployment::{Census, Gate, Helm};
use super::filler::Filler;
use super::slots::{self, Slots, Vacancies};
use super::{Context, holders, pace};

pub(super) fn plan<'a>(
    cx: &mut Context<'a, '_>,
    job: &'a Job,
    group: &'a Group,
    allocs: Vec<&'a Alloc>,
    helm: &mut Helm,
) {
    let kind = job.spec().kind;
    let mut census = count(job, &allocs);
    let (on_trial, regular): (Vec<_>, Vec<_>) = allocs.into_iter().partition(|alloc| cx.cluster.is_on_trial(alloc));
    let proven =
        regular.iter().filter(|alloc| alloc.version() != job.version()).max_by_key(|it| (it.is_live(), it.version()));
    let proven = proven.and_then(|alloc| cx.cluster.definition_of(alloc).zip(cx.cluster.group_of(alloc)));

    let holds = |alloc: &Alloc| {
        let is_replaced = cx.orders.is_unreachable(alloc)
            && !kind.runs_on_every_node()
            && pace::disconnects(cx, alloc, group).all(|it| it.allows_a_second_copy());
        alloc.is_live() && !cx.orders.is_leaving(alloc) && !is_replaced
    };
    // A canary of an earlier version must go even if it cannot be reached, or it could come back and pass for promoted.
    let is_stale = |alloc: &Alloc| alloc.is_live() && alloc.version() != job.version() && !cx.orders.is_leaving(alloc);
    let trials = slots::sort(job, on_trial, |alloc| holds(alloc) || is_stale(alloc));
    let mut slots = slots::sort(job, regular, holds);
    let mut outdated = holders::review(cx, job, group, &mut slots);
    cx.orders.changes(&group.name).outdated = outdated.len() as u32;
    helm.enrol(kind, group, outdated.len());
    let gate = helm.gate(group);

    let wanted = wanted_slots(cx, kind, group);
    if kind == JobKind::Service {
        pace::migrate(cx, job, group, &wanted, &slots);
    }
    pace::note_unreachable(cx, group, &wanted, &slots);

    // Until its canaries are promoted a version is on trial, and a copy that is lost comes back as it was.
    let current = (&job.latest.definition, group);
    let filling = proven.filter(|_| gate.canaries.is_some() && !kind.runs_on_every_node()).unwrap_or(current);
    let is_spoken_for = |slot: &Slot| gate.is_promoting && !slots::is_empty(cx, &trials, slot);
    let empty = wanted.iter().copied().filter(|slot| slots::is_empty(cx, &slots, slot) && !is_spoken_for(slot));
    let unplaced = fill(cx, job, filling, &wanted, empty.collect(), &slots);
    helm.excuse(group, unplaced);
    let gate = helm.gate(group);
    let healthy_canaries = try_out(cx, job, group, gate, &trials);

    // These come last, so that they count only on the room that the empty slots have left.
    outdated.retain(|alloc| !cx.orders.is_leaving(alloc));
    let allowed = if outdated.is_empty() { 0 } else { pace::replacements(cx, job, gate, &wanted, &slots) };
    if allowed > 0 {
        outdated.sort_by_key(|alloc| alloc.health.is_none_or(|health| health.healthy));
        let (serving, ailing): (Vec<_>, Vec<_>) = outdated.into_iter().partition(|alloc| pace::serves(cx, alloc));
        let spare = pace::spare(cx, job, gate, &wanted, &slots);
        let mut filler = Filler::new(cx, current, false);
        let left = filler.replace(&ailing, allowed);
        filler.replace(&serving, left.min(spare));
        filler.finish();
    }

    let holders = wanted.iter().filter_map(|slot| slots.get(slot)?.holders.first());
    let healthy = holders.filter(|alloc| is_healthy(cx, job, alloc)).count() as u32;
    census.healthy = if gate.canaries.is_some() && !kind.runs_on_every_node() { healthy_canaries } else { healthy };
    census.total =
        wanted.len() as u32 - if kind.runs_on_every_node() { gate.excused.min(wanted.len() as u32) } else { 0 };
    let changes = cx.orders.changes(&group.name);
    census.placed +=
        changes.updated + changes.canaries + if Arc::ptr_eq(filling.0, current.0) { changes.placed } else { 0 };
    helm.record(group, census, cx.now);
}

fn is_healthy(cx: &Context, job: &Job, alloc: &Alloc) -> bool {
    alloc.version() == job.version() && alloc.is_healthy() == Some(true) && !cx.orders.is_leaving(alloc)
}

fn is_draining(cx: &Context, alloc: &Alloc) -> bool {
    cx.cluster.node(alloc.node()).is_some_and(|node| node.drain().is_some())
}

/// Promoting a canary stops the copy in its slot, so a verdict is not enough: it has to run now, and stay.
fn is_sound(cx: &Context, job: &Job, canary: &Alloc) -> bool {
    is_healthy(cx, job, canary) && pace::serves(cx, canary) && !is_draining(cx, canary)
}

pub(super) fn sound_canaries(cx: &Context, job: &Job, allocs: &[&Alloc]) -> u32 {
    allocs.iter().filter(|alloc| cx.cluster.is_on_trial(alloc) && is_sound(cx, job, alloc)).count() as u32
}

fn count(job: &Job, allocs: &[&Alloc]) -> Census {
    let current = || allocs.iter().filter(|alloc| alloc.version() == job.version());
    let unhealthy = current().filter(|it| it.is_healthy() == Some(false) || it.outcome() == Some(Outcome::Failed));
    Census { placed: current().count() as u32, unhealthy: unhealthy.count() as u32, ..Census::default() }
}

fn wanted_slots(cx: &Context, kind: JobKind, group: &Group) -> Vec<Slot> {
    match group.count {
        0 => Vec::new(),
        _ if kind.runs_on_every_node() => cx.fleet.suitable_nodes().map(Slot::Node).collect(),
        count => (0..count).map(Slot::Ordinal).collect(),
    }
}

/// Sees to those of the wanted slots that are `empty`, and returns how many found no room.
fn fill<'a>(
    cx: &mut Context<'a, '_>,
    job: &'a Job,
    (definition, group): (&'a Arc<JobVersion>, &'a Group),
    wanted: &[Slot],
    empty: Vec<Slot>,
    slots: &Slots,
) -> u32 {
    let vacancies = Vacancies::new(cx, job, definition.version, group);
    let has_nowhere = wanted.is_empty() && group.count > 0 && slots.is_empty() && !vacancies.remembers_any();
    if empty.is_empty() && !has_nowhere {
        return 0;
    }
    let mut filler = Filler::new(cx, (definition, group), false);
    if has_nowhere {
        filler.has_no_node();
    }
    empty.into_iter().for_each(|slot| filler.fill(slot, &vacancies, slots));
    filler.finish()
}

/// Keeps as many canaries as the gate asks for, stops any others, and returns how many are healthy.
fn try_out<'a>(cx: &mut Context<'a, '_>, job: &'a Job, group: &'a Group, gate: Gate, trials: &Slots) -> u32 {
    let wanted = gate.canaries.filter(|_| !gate.has_failed && !job.spec().kind.runs_on_every_node()).unwrap_or(0);
    let (mut healthy, mut empty) = (0, (0..wanted).map(Slot::Ordinal).collect::<BTreeSet<_>>());
    for (slot, alloc) in trials.iter().flat_map(|(slot, it)| it.holders.iter().map(move |alloc| (slot, alloc))) {
        if alloc.version() != job.version() || !empty.contains(slot) {
            cx.dismiss(alloc, StopCause::CanaryAbandoned);
        } else if is_draining(cx, alloc) {
            cx.dismiss(alloc, StopCause::Drained);
        } else {
            empty.remove(slot);
            healthy += u32::from(is_sound(cx, job, alloc));
            if pace::is_pausing(cx, alloc) {
                cx.watch.jobs.push(job.key().clone());
            }
        }
    }
    if !empty.is_empty() && gate.max_down != Some(0) {
        let vacancies = Vacancies::new(cx, job, job.version(), group).without_ledger();
        let mut filler = Filler::new(cx, (&job.latest.definition, group), true);
        empty.into_iter().for_each(|slot| filler.fill(slot, &vacancies, trials));
        filler.finish();
    }
    healthy
}
