//! Brings one group to its count and to its job's version, in a fixed order of phases.
//!
//! Each phase sees the stops of the earlier phases in `cx.plan`, and their reservations in `cx.fleet`. So an earlier
//! phase has priority for capacity, and for the number of allocs that may be down at once.
//!
//! A slot's *holder* is the live alloc that fills it and has not been told to stop.

use orch_model::alloc::Outcome;
use orch_model::job::Group;
use orch_state::cluster::{Alloc, Job};

use super::context::{Context, Mode};
use super::deployment::{AllocTotals, DeploymentController, RolloutLimits};
use super::filler::{AllocTemplate, Filler};
use super::rebalance::Rebalancer;
use super::slots::{self, GroupState, Slots, WantedSlots};
use super::vacancies::SlotHistory;
use super::{availability, canaries, drain, holders, in_place, rolling_update};

/// `allocs` are the group's live and ended allocs, which `triage` has already handled one by one.
pub(super) fn reconcile<'a>(
    cx: &mut Context<'a, '_>,
    job: &'a Job,
    group: &'a Group,
    allocs: Vec<&'a Alloc>,
    deployment: &mut DeploymentController,
    rebalancer: Option<&mut Rebalancer>,
) {
    cx.fleet.select_group(job.spec(), group);
    let existing = count_existing(job, &allocs);

    // 1. Sort the allocs into slots.
    let mut state = sort_into_slots(cx, job, group, allocs);
    let previous = previous_version(cx, &state);

    // 2. Stop duplicates and allocs beyond the count, so that each slot has at most one holder.
    let of_older_versions = holders::stop_surplus(cx, &mut state);

    // 3. Update in place what needs no new process. The other allocs of older versions are *outdated*, and the group
    // gets canaries only if it has any.
    let outdated = in_place::update(cx, &state, of_older_versions);
    deployment.add_group(job.spec().kind, group, outdated.len());

    // 4. Move allocs off draining nodes, and report those on nodes that are down and may not be replaced.
    let is_migrating = drain::migrate(cx, &state);
    availability::report_irreplaceable(cx, &state);

    // 5. Fill the empty slots.
    let filled = fill_empty_slots(cx, &state, deployment.limits(group), previous);
    deployment.excuse_unplaced(group, filled.unplaced);
    let limits = deployment.limits(group);
    if is_migrating && cx.mode == Mode::FastForecast {
        drain::migrate_all_that_fit(cx, &state);
    }

    // 6. Place and stop canaries.
    let healthy_canaries = canaries::reconcile(cx, &state, limits);

    // 7. Stop outdated allocs, whose slots a later plan fills. This comes late, so that it counts only on the capacity
    //    that the phases above have left.
    rolling_update::stop_outdated(cx, &state, limits, outdated);

    // 8. Stop the allocs that a rebalance moves, within what is left of the limit that it shares with drains.
    if let Some(rebalancer) = rebalancer {
        rebalancer.move_allocs(cx, &state);
    }

    // 9. Tell the deployment how far the group has come.
    let totals = count_progress(cx, &state, limits, existing, filled, healthy_canaries);
    deployment.record_progress(group, totals, cx.now);
}

/// The allocs of the job's version that the group had before this plan, live or ended.
struct ExistingAllocs {
    placed: u32,
    unhealthy: u32,
}

fn count_existing(job: &Job, allocs: &[&Alloc]) -> ExistingAllocs {
    let mut existing = ExistingAllocs { placed: 0, unhealthy: 0 };
    for alloc in allocs.iter().filter(|alloc| alloc.version() == job.version()) {
        existing.placed += 1;
        if alloc.is_healthy() == Some(false) || alloc.outcome() == Some(Outcome::Failed) {
            existing.unhealthy += 1;
        }
    }
    existing
}

fn sort_into_slots<'a>(cx: &Context, job: &'a Job, group: &'a Group, allocs: Vec<&'a Alloc>) -> GroupState<'a> {
    let kind = job.spec().kind;
    let is_staying = |alloc: &Alloc| alloc.is_live() && !cx.plan.is_leaving(alloc);
    // An unreachable alloc gives up its slot if its `disconnect` block lets a replacement run beside it.
    let is_replaceable = |alloc: &Alloc| {
        cx.plan.is_unreachable(alloc)
            && !kind.runs_on_every_node()
            && availability::disconnect_rules(cx, alloc, group).all(|rule| rule.allows_a_second_copy())
    };
    let holds_slot = |alloc: &Alloc| is_staying(alloc) && !is_replaceable(alloc);
    // A canary of an earlier version holds its slot even if it is unreachable, so that the canary phase sees it and
    // removes it. Otherwise it could reconnect later and be mistaken for a promoted canary.
    let holds_canary_slot =
        |alloc: &Alloc| is_staying(alloc) && (alloc.version() != job.version() || !is_replaceable(alloc));

    let (canaries, regular) = allocs.into_iter().partition(|alloc| cx.cluster.is_unpromoted_canary(alloc));
    let wanted = if kind.runs_on_every_node() && group.count > 0 {
        WantedSlots::Nodes(cx.fleet.feasible_nodes().collect())
    } else {
        WantedSlots::Ordinals(group.count)
    };
    GroupState {
        job,
        group,
        wanted,
        slots: slots::sort(kind, regular, holds_slot),
        canary_slots: slots::sort(kind, canaries, holds_canary_slot),
    }
}

/// Finds the version that the group ran before the job's version. Live allocs take precedence over ended ones.
fn previous_version<'a>(cx: &Context<'a, '_>, state: &GroupState) -> Option<AllocTemplate<'a>> {
    // Only a slot's holders and its newest alloc count. gc may collect any other alloc at any time, so the result must
    // not depend on those.
    let allocs = state.slots.values().flat_map(|slot| slot.holders.iter().copied().chain(slot.newest));
    let of_older_versions = allocs.filter(|alloc| alloc.version() != state.job.version());
    let latest = of_older_versions.max_by_key(|alloc| (alloc.is_live(), alloc.version()))?;
    let definition = cx.cluster.definition_of(latest)?;
    Some(AllocTemplate { definition, group: cx.cluster.group_of(latest)?, is_canary: false })
}

/// The result of filling a group's empty slots.
#[derive(Clone, Copy)]
struct Filled {
    /// How many allocs found no capacity.
    unplaced: u32,
    /// Whether the new allocs are of the previous version, and so are no progress for the deployment.
    used_previous_version: bool,
}

fn fill_empty_slots<'a>(
    cx: &mut Context<'a, '_>,
    state: &GroupState<'a>,
    limits: RolloutLimits,
    previous: Option<AllocTemplate<'a>>,
) -> Filled {
    // A version is unproven until its canaries are promoted. Until then, empty slots are filled with the previous
    // version.
    let previous = previous.filter(|_| state.awaits_separate_canaries(limits));
    let template = previous.unwrap_or(AllocTemplate::regular(state));
    let mut filled = Filled { unplaced: 0, used_previous_version: previous.is_some() };

    // A slot is not filled if a canary that this plan promotes is about to take it.
    let promoted = if limits.is_promoting { &state.canary_slots } else { &Slots::new() };
    let history = SlotHistory::new(cx, state.job, template.definition.version, template.group, &state.slots);
    let empty = history.find(&state.wanted, promoted, |slot| {
        slots::is_empty(&cx.plan, &state.slots, slot) && slots::is_empty(&cx.plan, promoted, slot)
    });
    let has_no_feasible_node = state.wanted.len() == 0 && state.group.count > 0 && !history.has_history();
    if empty.is_empty() && !has_no_feasible_node {
        return filled;
    }
    let mut filler = Filler::new(cx, template);
    if has_no_feasible_node {
        filler.count_no_feasible_node();
    }
    filler.fill(empty, &history);
    filled.unplaced = filler.finish();
    filled
}

fn count_progress(
    cx: &mut Context,
    state: &GroupState,
    limits: RolloutLimits,
    existing: ExistingAllocs,
    filled: Filled,
    healthy_canaries: u32,
) -> AllocTotals {
    let healthy = if state.awaits_separate_canaries(limits) {
        healthy_canaries
    } else {
        let holders = availability::holders(cx, state);
        holders.filter(|alloc| availability::is_current_and_healthy(cx, state.job, alloc)).count() as u32
    };
    // A system job's deployment does not wait for the nodes that had no capacity when it started.
    let excused = if state.runs_on_every_node() { limits.excused } else { 0 };
    let changes = cx.plan.changes_mut(&state.group.name);
    let newly_placed = if filled.used_previous_version { 0 } else { changes.placed };
    AllocTotals {
        total: (state.wanted.len() as u32).saturating_sub(excused),
        placed: existing.placed + newly_placed + changes.updated + changes.canaries,
        healthy,
        unhealthy: existing.unhealthy,
    }
}
