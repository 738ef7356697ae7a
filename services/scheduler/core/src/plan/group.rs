//! Brings one group to its count and its job's version.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use orch_model::Name;
use orch_model::alloc::{Outcome, StopCause};
use orch_model::job::{Group, HealthCheck, JobKind, JobVersion};
use orch_model::ledger::Slot;
use orch_model::service::CheckStatus;
use orch_model::task::TaskState;
use orch_state::cluster::{Alloc, Job};

use super::deployment::{Census, Gate, Helm};
use super::filler::Filler;
use super::slots::{self, Slots, Wanted};
use super::vacancies::Vacancies;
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
    let (on_trial, regular): (Vec<_>, Vec<_>) =
        allocs.into_iter().partition(|alloc| cx.cluster.is_unpromoted_canary(alloc));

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
    // An alloc that a later one has followed may have been collected, so it has no say.
    let lasting = slots.values().flat_map(|it| it.holders.iter().copied().chain(it.newest));
    let proven = lasting.filter(|it| it.version() != job.version()).max_by_key(|it| (it.is_live(), it.version()));
    let proven = proven.and_then(|alloc| cx.cluster.definition_of(alloc).zip(cx.cluster.group_of(alloc)));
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
    let promoted = if gate.is_promoting { &trials } else { &Slots::new() };
    let unplaced = fill(cx, job, filling, &wanted, &slots, promoted);
    helm.excuse(group, unplaced);
    let gate = helm.gate(group);
    let healthy_canaries = try_out(cx, job, group, gate, &trials, &slots);

    // These come last, so that they count only on the room that the empty slots have left.
    outdated.retain(|alloc| !cx.orders.is_leaving(alloc));
    if !outdated.is_empty() {
        replace(cx, job, group, outdated, gate, (&wanted, &slots));
    }

    let healthy = pace::holders(cx, &wanted, &slots).filter(|alloc| is_healthy(cx, job, alloc)).count() as u32;
    census.healthy = if gate.canaries.is_some() && !kind.runs_on_every_node() { healthy_canaries } else { healthy };
    census.total =
        wanted.len() as u32 - if kind.runs_on_every_node() { gate.excused.min(wanted.len() as u32) } else { 0 };
    let changes = cx.orders.changes(&group.name);
    census.placed +=
        changes.updated + changes.canaries + if Arc::ptr_eq(filling.0, current.0) { changes.placed } else { 0 };
    helm.record(group, census, cx.now);
}

fn replace<'a>(
    cx: &mut Context<'a, '_>,
    job: &'a Job,
    group: &'a Group,
    mut outdated: Vec<&'a Alloc>,
    gate: Gate,
    (wanted, slots): (&Wanted, &Slots<'a>),
) {
    // A dry run looks ahead to the whole rollout, since a later copy may be the first to find no room.
    let gate = Gate { max_down: gate.max_down.filter(|&most| most == 0 || !cx.orders.is_dry_run()), ..gate };
    let allowed = pace::replacements(cx, job, gate, wanted, slots);
    if allowed == 0 {
        return;
    }
    outdated.sort_by_key(|alloc| alloc.health.is_none_or(|health| health.healthy));
    let (serving, ailing): (Vec<_>, Vec<_>) = outdated.into_iter().partition(|alloc| pace::serves(cx, alloc));
    let spare = pace::spare(cx, job, gate, wanted, slots);
    let mut filler = Filler::new(cx, (&job.latest.definition, group), false);
    let left = allowed - filler.replace(&ailing, allowed, allowed);
    let ready = filler.replace(&serving, left.min(spare.by_the_view), spare.confirmed);
    filler.finish();
    if ready > spare.confirmed {
        cx.await_confirmation(&spare.doubted);
    }
}

fn is_healthy(cx: &Context, job: &Job, alloc: &Alloc) -> bool {
    alloc.version() == job.version() && alloc.is_healthy() == Some(true) && !cx.orders.is_leaving(alloc)
}

fn is_draining(cx: &Context, alloc: &Alloc) -> bool {
    cx.cluster.node(alloc.node()).is_some_and(|node| node.drain().is_some())
}

/// Promoting a canary stops the copy in its slot, so a verdict is not enough: it has to run now, and stay.
fn is_sound(cx: &Context, job: &Job, canary: &Alloc) -> bool {
    is_healthy(cx, job, canary) && pace::serves(cx, canary) && !is_draining(cx, canary) && !has_relapsed(cx, canary)
}

/// Whether a task of it waits for a restart, or a check that its verdict rested on fails.
fn has_relapsed(cx: &Context, alloc: &Alloc) -> bool {
    let rule = cx.cluster.group_of(alloc).and_then(|group| alloc.placement.health_rule(group, alloc.version()));
    let mut checks = alloc.services().iter().flat_map(|service| &service.checks);
    alloc.tasks.iter().any(|task| task.started.is_some() && matches!(task.state, TaskState::Pending { .. }))
        || (rule.is_some_and(|rule| rule.check == HealthCheck::Checks)
            && checks.any(|check| !check.advisory && check.status == CheckStatus::Critical))
}

/// Takes up the job's deployment. A promotion that is due waits until the canaries' nodes have confirmed that they run.
pub(super) fn take_helm<'a>(cx: &mut Context<'a, '_>, job: &Job, groups: &BTreeMap<&Name, Vec<&'a Alloc>>) -> Helm<'a> {
    let sound = |name: &Name| {
        let allocs = groups.get(name).into_iter().flatten().copied();
        allocs.filter(|alloc| alloc.is_live() && cx.cluster.is_unpromoted_canary(alloc) && is_sound(cx, job, alloc))
    };
    let mut helm = Helm::take(cx.cluster, job, |name| sound(name).count() as u32);
    let doubted: Vec<_> = helm.promoting().flat_map(sound).filter(|canary| !(cx.confirms)(canary)).collect();
    if !doubted.is_empty() {
        helm.hold_promotion();
        cx.await_confirmation(&doubted);
    }
    helm
}

fn count(job: &Job, allocs: &[&Alloc]) -> Census {
    let current = || allocs.iter().filter(|alloc| alloc.version() == job.version());
    let unhealthy = current().filter(|it| it.is_healthy() == Some(false) || it.outcome() == Some(Outcome::Failed));
    Census { placed: current().count() as u32, unhealthy: unhealthy.count() as u32, ..Census::default() }
}

fn wanted_slots(cx: &Context, kind: JobKind, group: &Group) -> Wanted {
    match group.count {
        1.. if kind.runs_on_every_node() => Wanted::Nodes(cx.fleet.suitable_nodes().collect()),
        count => Wanted::Ordinals(count),
    }
}

/// Sees to the wanted slots that are empty, and that no `promoted` canary is about to take. Returns how many found no
/// room.
fn fill<'a>(
    cx: &mut Context<'a, '_>,
    job: &'a Job,
    (definition, group): (&'a Arc<JobVersion>, &'a Group),
    wanted: &Wanted,
    slots: &Slots<'a>,
    promoted: &Slots,
) -> u32 {
    let vacancies = Vacancies::new(cx, job, definition.version, group, slots);
    let empty =
        vacancies.find(wanted, promoted, |it| slots::is_empty(cx, slots, it) && slots::is_empty(cx, promoted, it));
    let has_nowhere = wanted.len() == 0 && group.count > 0 && !vacancies.remembers_any();
    if empty.is_empty() && !has_nowhere {
        return 0;
    }
    let mut filler = Filler::new(cx, (definition, group), false);
    if has_nowhere {
        filler.has_no_node();
    }
    filler.fill(empty, &vacancies);
    filler.finish()
}

/// Keeps as many canaries as the gate asks for, stops any others, and returns how many are healthy.
fn try_out<'a>(
    cx: &mut Context<'a, '_>,
    job: &'a Job,
    group: &'a Group,
    gate: Gate,
    trials: &Slots<'a>,
    regular: &Slots<'a>,
) -> u32 {
    let wanted = gate.canaries.filter(|_| !gate.has_failed && !job.spec().kind.runs_on_every_node()).unwrap_or(0);
    let (wanted, mut healthy, mut held) = (Wanted::Ordinals(wanted), 0, BTreeSet::<Slot>::new());
    for (&slot, alloc) in trials.iter().flat_map(|(slot, it)| it.holders.iter().map(move |alloc| (slot, alloc))) {
        if alloc.version() != job.version() || !wanted.contains(slot) || held.contains(&slot) {
            cx.dismiss(alloc, StopCause::CanaryAbandoned);
        } else if is_draining(cx, alloc) {
            cx.dismiss(alloc, StopCause::Drained);
        } else {
            held.insert(slot);
            healthy += u32::from(is_sound(cx, job, alloc));
            if pace::is_pausing(cx, alloc) || has_relapsed(cx, alloc) {
                cx.watch.jobs.push(job.key().clone());
            }
        }
    }
    if held.len() < wanted.len() && gate.max_down != Some(0) {
        let vacancies = Vacancies::new(cx, job, job.version(), group, trials).beside(regular);
        let empty = vacancies.find(&wanted, regular, |slot| !held.contains(slot));
        // A promotion stops the copies in the canaries' slots, so those must not sway where the canaries go.
        let in_their_slots = regular.iter().take_while(|(slot, _)| wanted.contains(**slot));
        let holders = in_their_slots.flat_map(|(_, occupants)| occupants.holders.iter().copied());
        let going: Vec<_> = holders.filter(|it| !cx.orders.is_leaving(it) && !cx.orders.yields(it)).collect();
        let mut filler = Filler::new(cx, (&job.latest.definition, group), true);
        going.into_iter().for_each(|alloc| filler.overlook(alloc));
        filler.fill(empty, &vacancies);
        filler.finish();
    }
    healthy
}
