//! How many of a group's copies may be taken down now, for a drain or for a rollout.
//!
//! Both count what is down for any reason, so together they never take more than the larger of their limits.

use orch_events::alloc::{Phase, StopCause};
use orch_events::eval::WaitReason;
use orch_events::job::Group;
use orch_events::ledger::Slot;
use orch_projections::cluster::{Alloc, AllocState, Job};

use super::Context;
use super::deployment::Gate;
use super::slots::Slots;

/// The holder of each wanted slot, unless this plan has sent it away.
fn holders<'a>(cx: &Context, wanted: &[Slot], slots: &Slots<'a>) -> impl Iterator<Item = Option<&'a Alloc>> {
    wanted.iter().map(|slot| slots.get(slot)?.holders.first().copied().filter(|alloc| !cx.orders.is_leaving(alloc)))
}

/// Stops as many of a service's allocs on draining nodes as its `migrate` block allows.
pub(super) fn migrate(cx: &mut Context, group: &Group, wanted: &[Slot], slots: &Slots) {
    let cluster = cx.cluster;
    let drain_of = |alloc: &Alloc| cluster.node(alloc.node())?.drain().map(|(drain, _)| drain);
    let mut leaving: Vec<&Alloc> = holders(cx, wanted, slots).flatten().filter(|it| drain_of(it).is_some()).collect();
    if leaving.is_empty() {
        return;
    }
    let is_running = |alloc: &Alloc| alloc.state == AllocState::Live(Phase::Running) && alloc.unreachable.is_none();
    // An alloc that has not been judged yet serves as well as it ever did, unless it is itself a replacement.
    let serves = |alloc: &Alloc| match alloc.health {
        Some(health) => health.healthy && is_running(alloc),
        None => is_running(alloc) && (group.migrate.is_none() || alloc.placement.replaces.is_none()),
    };
    let down = holders(cx, wanted, slots).filter(|holder| !holder.is_some_and(serves)).count();
    let limit = group.migrate.map_or(usize::MAX, |migrate| migrate.max_parallel.max(1) as usize);
    let mut allowed = limit.saturating_sub(down);

    leaving.sort_by_key(|alloc| drain_of(alloc).map(|drain| (drain.deadline.is_none(), drain.deadline)));
    for alloc in leaving {
        let is_free = !is_running(alloc) || alloc.health.is_some_and(|health| !health.healthy);
        if is_free || (serves(alloc) && allowed > 0) {
            allowed -= usize::from(!is_free);
            cx.dismiss(alloc, StopCause::Drained);
        } else if let Some(drain) = drain_of(alloc) {
            cx.orders.await_drain(alloc, drain);
        }
    }
}

/// How many outdated allocs may be stopped now.
pub(super) fn replacements(cx: &Context, job: &Job, gate: Gate, wanted: &[Slot], slots: &Slots) -> usize {
    let Some(max_down) = gate.max_down else { return usize::MAX };
    let is_current = |alloc: &Alloc| alloc.version() == job.version();
    let is_up = |alloc: &Alloc| alloc.unreachable.is_none() && (!is_current(alloc) || alloc.is_healthy() == Some(true));
    let down = holders(cx, wanted, slots).filter(|holder| !holder.is_some_and(is_up)).count();
    let allowed = (max_down as usize).saturating_sub(down.saturating_sub(gate.excused as usize));
    match gate.canaries {
        None => allowed,
        // A node has no room for a second copy, so there a canary is simply one of the first to be replaced.
        Some(canaries) if job.spec().kind.runs_on_every_node() => {
            let begun = holders(cx, wanted, slots).filter(|holder| holder.is_none_or(is_current)).count();
            allowed.min((canaries as usize).saturating_sub(begun.saturating_sub(gate.excused as usize)))
        }
        Some(_) => 0,
    }
}

/// Says so when a slot is held by an alloc that nobody can reach.
pub(super) fn note_unreachable(cx: &mut Context, group: &Group, wanted: &[Slot], slots: &Slots) {
    if group.disconnect.irreplaceable {
        let count = holders(cx, wanted, slots).flatten().filter(|alloc| cx.orders.is_unreachable(alloc)).count();
        if count > 0 {
            cx.orders.wait(&group.name, count as u32, WaitReason::Unreachable);
        }
    }
}
