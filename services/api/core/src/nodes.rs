//! The rules for operating on nodes: eligibility, drains, metadata, strays and purging.

use std::collections::BTreeMap;

use orch_model::eval::Trigger;
use orch_model::node::{Drain, MetaChanges};
use orch_model::{AllocId, Entropy, Event, FormatLevel, NodeId};
use orch_state::Cluster;
use orch_state::cluster::Node;

use crate::rules::{Decision, new_eval};
use crate::{OperationRejection, Rejection};

pub(crate) fn find(cluster: &Cluster, node: NodeId) -> Result<Node<'_>, Rejection> {
    cluster.node(node).ok_or(Rejection::UnknownNode(node))
}

pub(crate) fn change_meta(node: Node, changes: &MetaChanges) -> Decision {
    Decision::append([Event::NodeMetaRequested { node: node.id, changes: changes.clone() }])
}

pub(crate) fn end_stray(node: Node, alloc: AllocId) -> Result<Decision, Rejection> {
    if node.info().level() < FormatLevel::TWO {
        return Err(Rejection::NodeTooOld(node.id));
    }
    Ok(Decision::append([Event::StrayEndRequested { node: node.id, alloc }]))
}

pub(crate) fn set_eligibility(node: Node, eligible: bool) -> Result<Decision, Rejection> {
    if eligible && node.drain().is_some() {
        return Err(OperationRejection::Draining(node.id).into());
    }
    if node.is_eligible() == eligible {
        return Ok(Decision::append([]).unchanged_since(node.modified().index));
    }
    Ok(Decision::append([Event::NodeEligibilitySet { node: node.id, eligible, reason: "a user said so".into() }]))
}

pub(crate) fn drain(node: Node, drain: &Drain) -> Decision {
    Decision::append([
        Event::NodeDrainSet { node: node.id, drain: Some(drain.clone()) },
        Event::NodeEligibilitySet { node: node.id, eligible: false, reason: "a user drained it".into() },
    ])
}

pub(crate) fn cancel_drain(node: Node, make_eligible: bool) -> Decision {
    let mut events = Vec::new();
    if node.drain().is_some() {
        events.push(Event::NodeDrainSet { node: node.id, drain: None });
    }
    if make_eligible && !node.is_eligible() {
        let reason = "a user ended its drain".into();
        events.push(Event::NodeEligibilitySet { node: node.id, eligible: true, reason });
    }
    Decision::append(events)
}

/// Removes a node that is down. Each job with a live alloc on the node gets an eval, so that the scheduler marks those
/// allocs as lost. An alloc whose `disconnect` block says to wait for the node prevents the purge.
pub(crate) fn purge(cluster: &Cluster, node: Node, entropy: &mut Entropy) -> Result<Decision, Rejection> {
    if !node.is_down() {
        return Err(OperationRejection::NodeIsUp(node.id).into());
    }
    let mut jobs = BTreeMap::new();
    for alloc in cluster.live_allocs_on(node.id) {
        if cluster.group_of(alloc).is_some_and(|group| !group.disconnect.is_lost_when_replaced()) {
            return Err(OperationRejection::NodeHasAllocs(node.id).into());
        }
        jobs.insert(alloc.placement.incarnation, &alloc.placement.job);
    }
    let evals = jobs.into_iter().map(|(incarnation, job)| new_eval(job, incarnation, Trigger::NodeChanged, entropy));
    Ok(Decision::append(evals.map(Event::EvalCreated).chain([Event::NodeCollected { node: node.id }])))
}
