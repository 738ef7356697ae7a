//! Explains what an alloc, an eval or a job is waiting for, and until when. Each text completes "waiting for ...".

use std::time::Duration;

use orch_model::eval::{WaitReason, Waiting};
use orch_model::job::Group;
use orch_model::task::TaskState;
use orch_model::{Name, Timestamp};
use orch_nomad::wait::{GroupWait, Wait};
use orch_state::Cluster;
use orch_state::cluster::{Alloc, Eval, Job};

/// How long a node has to acknowledge an order.
const ACK_TIMEOUT: Duration = Duration::from_secs(60);

fn wait(what: impl ToString, until: Option<Timestamp>) -> Wait {
    Wait { what: what.to_string(), until }
}

/// A wait that is about no single group, which the API shows as an empty group name and a count of 0.
pub(super) fn of_whole_job(wait: Wait) -> GroupWait {
    GroupWait { task_group: Name::default(), count: 0, wait }
}

/// Explains what an alloc is waiting for. `group` is `None` once the alloc's version of its job has been collected.
pub fn of_alloc(alloc: &Alloc, group: Option<&Group>) -> Vec<Wait> {
    let mut waits = Vec::new();
    if !alloc.is_live() {
        return waits;
    }
    if let Some(unreachable) = alloc.unreachable {
        let otherwise = if unreachable.until.is_some() { "or else it is lost" } else { "or an operator to stop it" };
        waits.push(wait(format_args!("its node to come back, {otherwise}"), unreachable.until));
    }
    if alloc.tasks.is_empty() && !alloc.acks.place {
        waits.push(wait("its node's acknowledgement", Some(alloc.placed.time + ACK_TIMEOUT)));
    } else if alloc.tasks.is_empty() && alloc.stop.is_none() {
        waits.push(wait("its node's first report on its tasks", None));
    }
    if let Some(update) = &alloc.update
        && alloc.acks.update < Some(update.version)
    {
        let what = format_args!("its node's acknowledgement of version {}", update.version);
        waits.push(wait(what, Some(update.at.time + ACK_TIMEOUT)));
    }
    for task in alloc.tasks.iter() {
        if let TaskState::Pending { waits_for, until } = &task.state {
            waits.push(wait(format_args!("{waits_for} (task {:?})", task.name), *until));
        }
    }
    if let Some(stop) = &alloc.stop {
        let what = if alloc.acks.stop { "its tasks to exit" } else { "its node to take up its stop, and end it" };
        waits.push(wait(what, group.map(|group| stop.at.time + group.max_stop_duration())));
    } else if alloc.stop_request.is_some() {
        waits.push(wait("a scheduler to order its stop", None));
    }
    waits
}

/// Explains a backlog, which is the work that a plan could not do yet.
pub fn of_backlog(backlog: &[Waiting]) -> Vec<GroupWait> {
    let explain = |Waiting { group, count, reason }: &Waiting| {
        let wait = match *reason {
            WaitReason::Exit { by } => wait("the allocs that they replace to exit", Some(by)),
            WaitReason::RescheduleDelay { until } => wait("the reschedule delay", Some(until)),
            WaitReason::Drain { until: until @ Some(_) } => wait("their turn to leave a draining node", until),
            WaitReason::Rebalance { until } => wait("their turn to move in a rebalance", Some(until)),
            WaitReason::NoRoom(_)
            | WaitReason::Drain { .. }
            | WaitReason::Unreachable
            | WaitReason::NextPlan
            | WaitReason::Dependency(..)
            | WaitReason::Stray { .. }
            | WaitReason::Confirmation { .. } => wait(reason, None),
        };
        GroupWait { task_group: group.clone(), count: *count, wait }
    };
    backlog.iter().map(explain).collect()
}

/// What a periodic or parameterized job is waiting for before its next launch. Returns `None` for any other job.
pub fn of_parent(cluster: &Cluster, job: &Job) -> Option<GroupWait> {
    let spec = job.spec();
    if !spec.is_parent() || job.is_stopped() {
        return None;
    }
    Some(of_whole_job(match (spec.schedule(), cluster.next_slot(job)) {
        (Some(_), next_launch @ Some(_)) => wait("its next launch", next_launch),
        (Some(schedule), None) if schedule.zone().is_none() => {
            wait("an operator to put its time zone back in the hosts' database, and restart orch", None)
        }
        (Some(_), None) => wait("an operator to act, as its schedule has no time left", None),
        (None, _) if spec.parameters().is_some() => wait("a user to dispatch it", None),
        (None, _) => wait("an operator to enable its schedule", None),
    }))
}

/// Explains what an open eval is waiting for. Only a follow-up eval has a backlog, and any other waits for the
/// scheduler.
pub fn of_eval(eval: &Eval) -> Vec<GroupWait> {
    match eval.backlog() {
        Some(backlog) => of_backlog(backlog),
        None => vec![of_whole_job(wait(format_args!("a scheduler to answer eval {}", eval.id().short()), None))],
    }
}
