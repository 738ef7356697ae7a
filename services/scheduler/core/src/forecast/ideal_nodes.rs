//! Nodes that carry out each order at once. Every task starts, turns healthy, and runs until it is stopped.

use std::collections::BTreeMap;
use std::sync::Arc;

use orch_model::alloc::{Outcome, Phase};
use orch_model::task::{TaskReport, TaskState};
use orch_model::{AllocId, Event, Name, NodeId, Subject};
use orch_state::Cluster;
use orch_state::cluster::{Alloc, AllocState};

use super::sandbox::Sandbox;

/// Appends what the nodes that are up would report about these allocs.
pub(super) fn report(sandbox: &mut Sandbox, allocs: impl IntoIterator<Item = AllocId>) {
    let cluster = &sandbox.cluster;
    // The scheduler asks of an alloc's tasks only whether any has started, so one report stands for all of them.
    let started = Some(sandbox.now);
    let task =
        TaskReport { name: Name::default(), state: TaskState::Running, started, restarts: 0, events: Vec::new() };
    let tasks: Arc<[TaskReport]> = Arc::new([task]);

    let mut reports = BTreeMap::<NodeId, Vec<Event>>::new();
    for alloc in allocs.into_iter().filter_map(|id| cluster.alloc(id)).filter(|alloc| alloc.is_live()) {
        let events = events_for(cluster, alloc, &tasks);
        if !events.is_empty() && cluster.node(alloc.node()).is_some_and(|node| !node.is_down()) {
            reports.entry(alloc.node()).or_default().extend(events);
        }
    }
    for (node, events) in reports {
        sandbox.append(Subject::Report(node), events);
    }
}

fn events_for(cluster: &Cluster, row: &Alloc, tasks: &Arc<[TaskReport]>) -> Vec<Event> {
    let (alloc, job, version) = (row.id(), &row.placement.job, row.version());
    if row.stop.is_some() {
        let tasks = Arc::clone(&row.tasks);
        return vec![Event::AllocEnded { alloc, job: job.clone(), outcome: Outcome::Stopped, tasks }];
    }
    let mut events = Vec::new();
    if row.state == AllocState::Live(Phase::Pending) {
        events.push(Event::AllocTransitioned {
            alloc,
            job: job.clone(),
            phase: Phase::Running,
            tasks: Arc::clone(tasks),
        });
    }
    let has_health_rule =
        || cluster.group_of(row).and_then(|group| row.placement.health_rule(group, version)).is_some();
    if row.is_healthy().is_none() && has_health_rule() {
        events.push(Event::AllocHealthJudged {
            alloc,
            job: job.clone(),
            version,
            healthy: true,
            reason: Name::default(),
        });
    }
    events
}
