//! Checks that an alloc is replaced only as its reschedule policy allows, and is not marked as lost while its node may
//! still come back.

use std::time::Duration;

use anyhow::{Result, ensure};
use orch_model::alloc::{LossCause, Outcome, StopCause};
use orch_model::job::JobKind;
use orch_model::{Entry, Event};
use orch_state::cluster::NodeStatus;

use super::truth::Alloc;
use crate::services::LOST_AFTER;
use crate::simulation::Simulation;
use crate::world::Decision;

/// How far off a node's estimate of the scheduler's clock can be.
const CLOCK_ALLOWANCE: Duration = Duration::from_millis(2_500);

pub fn a_replacement_keeps_to_the_policy(sim: &Simulation, event: &Event, _: &Entry) -> Result<()> {
    let Event::AllocPlaced(placement) = event else { return Ok(()) };
    let truth = &sim.truth;
    let name = placement.name();
    let spec = &truth.jobs[&placement.incarnation].versions[&placement.version].0.spec;
    let is_alike = |alloc: &&Alloc| {
        !alloc.discarded && truth.is_unpromoted_canary(&alloc.placement, alloc.version) == placement.canary
    };
    let last = truth.occupants(&truth.slot_of(placement)).rfind(is_alike);
    let Some(last) =
        last.filter(|alloc| alloc.version == placement.version && !truth.forced.contains(&placement.incarnation))
    else {
        return Ok(());
    };
    let runs_to_completion = spec.kind.runs_to_completion();
    let short = last.placement.alloc.short();
    let was_drained = runs_to_completion && last.stop_cause == Some(StopCause::Drained);
    ensure!(!was_drained, "P9: {name} runs again, after a drain cut alloc {short} short");

    let was_out_of_contact = last.marked_lost || last.was_unreachable;
    let has_failed = last.outcome == Some(Outcome::Failed) && !was_out_of_contact;
    let was_not_stopped = !last.told_to_stop && !last.asked_to_stop;
    if spec.kind == JobKind::System || !((runs_to_completion && last.has_written) || (has_failed && was_not_stopped)) {
        return Ok(());
    }
    let policy = spec.group(&placement.group).and_then(|group| group.reschedule);
    let used = last.placement.reschedules().len();
    let now = sim.world.clock.now();
    let is_allowed = policy.is_some_and(|policy| policy.limit.is_none_or(|limit| used < limit.attempts as usize));
    ensure!(is_allowed, "P9: {name} runs again, and alloc {short} was its last attempt");
    ensure!(!placement.reschedules().is_empty(), "P9: {name} runs again after alloc {short}, and uses up no attempt");

    let due = last.exited + policy.map_or(Duration::ZERO, |policy| policy.delay);
    let is_early = has_failed && sim.scheduler_clocks_are_right() && now + CLOCK_ALLOWANCE < due;
    ensure!(!is_early, "P9: {name} is placed before the reschedule delay of alloc {short} is over");
    Ok(())
}

/// An alloc that its job still wants is marked as lost only together with the placement of its replacement, or after
/// its node has been down for `LOST_AFTER`. A `disconnect` block with its own rule, or a drain, lifts this.
pub fn a_loss_has_its_cause(decision: &Decision) -> Result<()> {
    let cluster = &decision.cluster;
    for event in &decision.events {
        let &Event::AllocLost { alloc: id, cause: LossCause::NodeDown, .. } = event else { continue };
        let Some((alloc, node)) = cluster.alloc(id).and_then(|alloc| Some((alloc, cluster.node(alloc.node())?))) else {
            continue;
        };
        let NodeStatus::Down { since } = node.status() else { continue };
        let is_current = decision.job_of(alloc).is_some_and(|job| job.version == alloc.version());
        let is_wanted = is_current && alloc.stop.is_none() && alloc.stop_request.is_none() && !alloc.placement.canary;
        let has_own_rule = cluster.group_of(alloc).is_none_or(|group| !group.disconnect.is_lost_when_replaced());
        let is_replaced = decision
            .placements()
            .any(|placement| placement.replaces.as_ref().is_some_and(|replaced| replaced.previous == id));
        ensure!(
            !is_wanted
                || has_own_rule
                || is_replaced
                || node.drain().is_some()
                || since.time + LOST_AFTER <= decision.now,
            "P9: alloc {} is lost, though nothing replaces it and its node may yet come back",
            id.short()
        );
    }
    Ok(())
}
