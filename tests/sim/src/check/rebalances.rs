//! Checks that a rebalance moves only what it was asked to, and that it ends. `max_parallel` checks its pace.

use anyhow::{Result, ensure};
use orch_model::Event;
use orch_model::alloc::StopCause;
use orch_model::rebalance::RebalanceOutcome;

use crate::simulation::Simulation;
use crate::world::Decision;

/// An alloc is stopped for a rebalance only if one that is under way lists it, its job has no deployment under way, and
/// the node that it is to move to has the resources for it.
pub fn a_move_was_asked_for_and_fits(decision: &Decision) -> Result<()> {
    let cluster = &decision.cluster;
    for (alloc, _) in decision.stops().filter(|&(_, cause)| cause == StopCause::Rebalanced) {
        let (name, job) = (alloc.placement.name(), alloc.placement.incarnation);
        let request = cluster.active_rebalance(job).map(|row| &row.request);
        let step = request.and_then(|request| request.moves.iter().find(|step| step.alloc == alloc.id()));
        ensure!(step.is_some(), "P7: {name} is moved, and no rebalance asks for that");
        ensure!(!cluster.deployments_of(job).any(|rollout| rollout.is_active()), "{name} is moved during a deployment");
        let node = step.and_then(|step| cluster.node(step.to)).filter(|node| node.takes_allocs());
        let needed = cluster.group_of(alloc).map(|group| group.resources()).unwrap_or_default();
        ensure!(
            node.is_some_and(|node| needed.fits_in(node.free_capacity())),
            "{name} is moved to a node without room"
        );
    }
    Ok(())
}

pub fn have_ended(sim: &Simulation) -> Result<()> {
    let active = sim.truth.view.cluster.active_rebalances().next().map(|row| &row.request.job);
    ensure!(active.is_none(), "P2: the rebalance of {active:?} does not end");
    Ok(())
}

/// Names the part of rebalancing that the event shows a run to have reached.
pub fn exercised_by(event: &Event, is_healed: bool) -> Option<&'static str> {
    match event {
        Event::AllocStopOrdered { order, .. } if order.cause == StopCause::Rebalanced && !is_healed => {
            Some("a rebalance amid faults and requests")
        }
        Event::RebalanceEnded { outcome, .. } if *outcome != RebalanceOutcome::Complete => {
            Some("a rebalance that is given up")
        }
        _ => None,
    }
}
