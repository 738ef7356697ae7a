//! The rules for starting and cancelling a job's rebalance. The moves come from a plan that the user has seen, and the
//! scheduler checks each against the nodes when its turn comes.

use std::collections::BTreeSet;
use std::sync::Arc;

use orch_model::eval::Trigger;
use orch_model::rebalance::{Consent, Hindrance, Move, Rebalance};
use orch_model::{AllocId, Entropy, Event, NodeId, Timestamp, Version};
use orch_state::Cluster;
use orch_state::cluster::Job;

use crate::rules::{Decision, new_eval};
use crate::{OperationRejection, Rejection, jobs, nodes};

/// The moves that a user asks for.
#[derive(Debug, Clone, PartialEq)]
pub struct RebalanceOrder {
    /// The version of the job that the moves were planned for.
    pub version: Version,
    /// Each alloc, with the node that it is to move to.
    pub moves: Vec<(AllocId, NodeId)>,
    pub consent: Consent,
    pub deadline: Timestamp,
}

pub(crate) fn start(
    cluster: &Cluster,
    job: &Job,
    order: &RebalanceOrder,
    entropy: &mut Entropy,
) -> Result<Decision, Rejection> {
    jobs::enforce_version(job, Some(order.version)).map_err(|_| OperationRejection::StaleMoves)?;
    let hindered = |hindrance| OperationRejection::CannotRebalance { job: job.key().clone(), hindrance };
    if order.moves.len() > Rebalance::MAX_MOVES {
        return Err(hindered(Hindrance::TooManyMoves).into());
    } else if cluster.active_rebalance(job.incarnation()).is_some() {
        return Err(hindered(Hindrance::Rebalancing).into());
    } else if cluster.is_rolling_out(job) {
        return Err(hindered(Hindrance::Deployment).into());
    }
    let mut slots = BTreeSet::new();
    let mut moves = Vec::new();
    for &(alloc, to) in &order.moves {
        let row = cluster.alloc(alloc).filter(|row| row.placement.incarnation == job.incarnation() && row.is_live());
        let placement = &row.ok_or(OperationRejection::StaleMoves)?.placement;
        let group = job.spec().group(&placement.group).ok_or(OperationRejection::StaleMoves)?;
        if let Some(hindrance) = order.consent.refusal(job.spec().kind, group) {
            return Err(hindered(hindrance).into());
        }
        if nodes::find(cluster, to)?.id == placement.node || !slots.insert((&group.name, placement.ordinal)) {
            return Err(OperationRejection::PointlessMove(alloc).into());
        }
        moves.push(Move { alloc, group: group.name.clone(), ordinal: placement.ordinal, to });
    }
    Ok(if moves.is_empty() { Decision::append([]) } else { request(job, moves, order.deadline, entropy) })
}

/// Cancelling a rebalance that is not under way changes nothing, so a retry succeeds.
pub(crate) fn cancel(cluster: &Cluster, job: &Job, entropy: &mut Entropy) -> Decision {
    match cluster.active_rebalance(job.incarnation()).filter(|row| !row.request.moves.is_empty()) {
        Some(row) => request(job, Vec::new(), row.request.deadline, entropy),
        None => Decision::append([]),
    }
}

fn request(job: &Job, moves: Vec<Move>, deadline: Timestamp, entropy: &mut Entropy) -> Decision {
    let (key, incarnation) = (job.key(), job.incarnation());
    let request = Rebalance { job: key.clone(), incarnation, version: job.version(), moves, deadline };
    Decision::append([Event::RebalanceRequested(Arc::new(request))]).with_eval(new_eval(
        key,
        incarnation,
        Trigger::Rebalance,
        entropy,
    ))
}
