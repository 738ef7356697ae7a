//! Checks that a rollout, a drain or a rebalance never takes more healthy allocs down than the job allows.
//!
//! A slot *serves* while it has an alloc that runs, is reachable, and was found healthy or has no health rule. A
//! scheduler's draft that stops such an alloc must leave no more than `max_parallel` slots that do not serve, whatever
//! took the others down. Only a drain's deadline overrides that.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use orch_model::Event;
use orch_model::alloc::{Phase, StopCause};
use orch_model::job::{Group, JobKind, JobVersion};
use orch_model::ledger::Slot;
use orch_state::Cluster;
use orch_state::cluster::{Alloc, AllocState, Node};

use super::decisions::meets_constraints;
use crate::world::Decision;

pub fn enough_copies_stay_up(decision: &Decision) -> Result<()> {
    let cluster = &decision.cluster;
    let mut limits = BTreeMap::new();
    let is_limited = |alloc: &Alloc, cause| alloc.health.is_some() || cause == StopCause::Rebalanced;
    for (alloc, cause) in decision.stops().filter(|&(alloc, cause)| serves(cluster, alloc) && is_limited(alloc, cause))
    {
        let Some(job) = decision.job_of(alloc) else { continue };
        let Some(group) = job.spec.group(&alloc.placement.group) else { continue };
        let slot = alloc.slot(job.spec.kind);
        if let Some(limit) = limit(decision, job, group, alloc, cause)
            && down_after(decision, job, group).contains(&slot)
        {
            let (_, _, largest) = limits.entry((job.incarnation, &group.name)).or_insert((job, group, 0));
            *largest = limit.max(*largest);
        }
    }
    for (job, group, limit) in limits.into_values() {
        let down = down_after(decision, job, group).len();
        let what = format!("{}.{}", job.job, group.name);
        ensure!(down <= limit, "a healthy copy of {what} is stopped, which leaves {down} down where {limit} may be");
    }
    Ok(())
}

pub fn serves(cluster: &Cluster, alloc: &Alloc) -> bool {
    let rule = cluster.group_of(alloc).and_then(|group| alloc.placement.health_rule(group, alloc.version()));
    let progress = cluster.deployment_of(alloc).and_then(|rollout| rollout.state.groups.get(&alloc.placement.group));
    let is_unpromoted_canary =
        alloc.placement.canary && alloc.update.is_none() && progress.is_some_and(|group| group.awaits_promotion());
    let runs = alloc.state == AllocState::Live(Phase::Running) && alloc.stop.is_none();
    let is_reachable = cluster.node(alloc.node()).is_some_and(|node| !node.is_down());
    runs && is_reachable && !is_unpromoted_canary && alloc.health.map_or(rule.is_none(), |health| health.healthy)
}

/// How many slots may be down after a stop for this cause, or `None` if the cause has no limit.
fn limit(decision: &Decision, job: &JobVersion, group: &Group, alloc: &Alloc, cause: StopCause) -> Option<usize> {
    match cause {
        StopCause::Superseded | StopCause::CanaryPromoted => Some(
            group.rollout().map_or(usize::MAX, |update| update.max_parallel as usize + excused(decision, job, group)),
        ),
        StopCause::Drained if job.spec.kind == JobKind::Service => {
            let (drain, _) = decision.cluster.node(alloc.node())?.drain()?;
            let is_due = decision.may_be_due(drain);
            group.migrate.filter(|_| !is_due).map(|migrate| migrate.max_parallel as usize)
        }
        StopCause::Rebalanced if job.spec.kind == JobKind::Service => {
            Some(group.migrate.map_or(1, |migrate| migrate.max_parallel as usize))
        }
        _ => None,
    }
}

/// How many allocs have found no capacity since the deployment began. Their slots do not count against the limit.
fn excused(decision: &Decision, job: &JobVersion, group: &Group) -> usize {
    let known = decision.cluster.deployments_of(job.incarnation).map(|rollout| &*rollout.state);
    let states = known.chain(decision.deployments());
    let own =
        states.filter(|deployment| (deployment.incarnation, deployment.version) == (job.incarnation, job.version));
    own.filter_map(|deployment| deployment.groups.get(&group.name))
        .map(|group| group.excused as usize)
        .max()
        .unwrap_or(0)
}

/// The slots that are wanted, but do not serve once the draft is in the log. An alloc that another job preempts still
/// counts as serving, because this job did not stop it.
fn down_after(decision: &Decision, job: &JobVersion, group: &Group) -> Vec<Slot> {
    let cluster = &decision.cluster;
    let spec = &job.spec;
    let mut slots: Vec<Slot> = if spec.kind.runs_on_every_node() {
        // A node that is too old for the version has no slot in its rollout, like one that a constraint rules out.
        let is_wanted =
            |node: &Node| node.takes_allocs() && meets_constraints(spec, *node) && node.info().level() >= spec.level;
        cluster.nodes(..).filter(is_wanted).map(|node| Slot::Node(node.id)).collect()
    } else {
        (0..group.count).map(Slot::Ordinal).collect()
    };
    let takes_down = |event: &Event| match event {
        Event::AllocStopOrdered { order, .. } => order.cause != StopCause::Preempted,
        _ => matches!(event, Event::AllocLost { .. }),
    };
    for alloc in decision.copies(job.incarnation, &group.name).filter(|alloc| serves(cluster, alloc)) {
        if !decision.events.iter().any(|event| event.alloc() == Some(alloc.id()) && takes_down(event)) {
            slots.retain(|&slot| slot != alloc.slot(spec.kind));
        }
    }
    slots
}
