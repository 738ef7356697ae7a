//! The phase that stops outdated allocs, which are those of older versions that cannot be updated in place. It goes no
//! faster than the deployment allows. A later plan fills their slots once they have exited.

use orch_state::cluster::Alloc;

use super::availability;
use super::context::{Context, Mode};
use super::deployment::RolloutLimits;
use super::filler::{AllocTemplate, Filler};
use super::slots::GroupState;

pub(super) fn stop_outdated<'a>(
    cx: &mut Context<'a, '_>,
    state: &GroupState<'a>,
    mut limits: RolloutLimits,
    mut outdated: Vec<&'a Alloc>,
) {
    outdated.retain(|alloc| !cx.plan.is_leaving(alloc));
    if outdated.is_empty() {
        return;
    }
    // A dry run ignores `max_parallel` and tries all replacements at once, so that it shows a lack of capacity that
    // would only appear late in the rollout.
    let is_fast = cx.mode == Mode::FastForecast && allowed_stops(cx, state, limits) > 0;
    if (cx.plan.is_dry_run() || is_fast) && !limits.is_halted() {
        limits.max_down = None;
    }
    let allowed = allowed_stops(cx, state, limits);
    if allowed == 0 {
        return;
    }

    // The allocs that do not serve (are not running and healthy) are replaced first, and of those the unhealthy ones
    // come first.
    outdated.sort_by_key(|alloc| alloc.health.is_none_or(|health| health.healthy));
    let (serving, not_serving): (Vec<_>, Vec<_>) =
        outdated.into_iter().partition(|alloc| availability::is_serving(cx, alloc));

    // Stopping a serving alloc takes a slot down. The limit must hold even if every alloc that its node has not
    // confirmed as running is down too.
    let down = availability::count_slots_not_serving(cx, state);
    let unconfirmed = availability::unconfirmed_holders(cx, state, limits.headroom(0));
    let headroom_by_view = limits.headroom(down);
    let confirmed_headroom = limits.headroom(down + unconfirmed.len());

    let mut filler = Filler::new(cx, AllocTemplate::regular(state));
    let remaining = allowed - filler.reserve_replacements_and_stop(&not_serving, allowed, allowed);
    let replaceable =
        filler.reserve_replacements_and_stop(&serving, remaining.min(headroom_by_view), confirmed_headroom);
    filler.finish();
    if replaceable > confirmed_headroom {
        cx.await_confirmation(&unconfirmed);
    }
}

/// Returns how many outdated allocs the deployment lets this plan stop, whether or not they serve.
fn allowed_stops(cx: &Context, state: &GroupState, limits: RolloutLimits) -> usize {
    let is_current = |alloc: &Alloc| alloc.version() == state.job.version();
    // A slot is being updated from the stop of its old alloc until its new alloc is healthy.
    let is_up =
        |alloc: &Alloc| !cx.plan.is_unreachable(alloc) && (!is_current(alloc) || alloc.is_healthy() == Some(true));
    let allowed = limits.headroom(availability::count_slots_down(cx, state, is_up));
    match limits.canaries {
        None => allowed,
        // A node runs only one alloc of a system job, so its canaries are simply the first allocs to be replaced.
        Some(canaries) if state.runs_on_every_node() => {
            let without_old_alloc = availability::count_slots_down(cx, state, |holder| !is_current(holder));
            let canaries_started = without_old_alloc.saturating_sub(limits.excused as usize);
            allowed.min((canaries as usize).saturating_sub(canaries_started))
        }
        Some(_) => 0,
    }
}
