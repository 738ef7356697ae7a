//! The jobs, allocs, evals and node that an event speaks of, for those who search or show history.

use orch_model::orphan::Orphan;
use orch_model::{AllocId, Entry, EvalId, Event, JobKey, NodeId};

fn orphans(event: &Event) -> &[Orphan] {
    if let Event::OrphanDetected { orphans, .. } = event { orphans } else { &[] }
}

pub fn jobs(event: &Event) -> impl Iterator<Item = &JobKey> {
    event.job().into_iter().chain(orphans(event).iter().filter_map(|orphan| orphan.job.as_ref()))
}

pub fn allocs(event: &Event) -> impl Iterator<Item = AllocId> {
    let (collected, listed): (&[_], &[_]) = match event {
        Event::AllocsCollected { allocs, .. } => (allocs, &[]),
        Event::AllocsListed { allocs, .. } => (&[], allocs),
        _ => (&[], &[]),
    };
    (event.alloc().into_iter().chain(collected.iter().copied()))
        .chain(listed.iter().map(|listed| listed.placement.alloc))
        .chain(orphans(event).iter().map(|orphan| orphan.alloc))
}

/// Those that it opens, answers or collects.
pub fn evals(event: &Event) -> &[EvalId] {
    match event {
        Event::EvalCreated(evaluation) => std::slice::from_ref(&evaluation.eval),
        Event::PlanCommitted(plan) => &plan.evals,
        Event::EvalsCollected { evals, .. } => evals,
        _ => &[],
    }
}

pub fn node(entry: &Entry, event: &Event) -> Option<NodeId> {
    match *event {
        Event::NodeEligibilitySet { node, .. }
        | Event::NodeDrainSet { node, .. }
        | Event::NodeMetaRequested { node, .. }
        | Event::StrayEndRequested { node, .. }
        | Event::NodeDrained { node, .. }
        | Event::NodeMarkedDown { node }
        | Event::OrphanDetected { node, .. }
        | Event::OrphanResolved { node, .. }
        | Event::NodeCollected { node } => Some(node),
        _ => entry.subject.node(),
    }
}
