//! orch's addition to Nomad's shapes: what something waits for, and until when.

use std::time::Duration;

use orch_model::eval::{WaitReason, Waiting};
use orch_model::job::Group;
use orch_model::task::TaskState;
use orch_model::{Name, Timestamp};
use orch_state::Cluster;
use orch_state::cluster::{Alloc, Eval, Job};
use serde::Serialize;

/// How long a node has to acknowledge an order.
const ACK_TIME: Duration = Duration::from_secs(60);

#[derive(Clone, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Wait {
    /// It completes "waiting for ...".
    pub what: String,
    pub until: Option<Timestamp>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct GroupWait {
    /// Empty, with a count of 0, when the whole job waits.
    pub task_group: Name,
    pub count: u32,
    #[serde(flatten)]
    pub wait: Wait,
}

fn wait(what: impl ToString, until: Option<Timestamp>) -> Wait {
    Wait { what: what.to_string(), until }
}

/// `group` is `None` when the alloc's version of its job is gone.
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
        waits.push(wait("its node's acknowledgement", Some(alloc.placed.time + ACK_TIME)));
    } else if alloc.tasks.is_empty() && alloc.stop.is_none() {
        waits.push(wait("its node's first report on its tasks", None));
    }
    if let Some(update) = alloc.update.as_ref().filter(|update| alloc.acks.update < Some(update.version)) {
        let what = format_args!("its node's acknowledgement of version {}", update.version);
        waits.push(wait(what, Some(update.at.time + ACK_TIME)));
    }
    for task in alloc.tasks.iter() {
        if let TaskState::Pending { waits_for, until } = &task.state {
            waits.push(wait(format_args!("{waits_for} (task {:?})", task.name), *until));
        }
    }
    match &alloc.stop {
        Some(stop) => {
            let what = if alloc.acks.stop { "its tasks to exit" } else { "its node to take up its stop, and end it" };
            waits.push(wait(what, group.map(|group| stop.at.time + group.stop_allowance())));
        }
        None if alloc.stop_request.is_some() => waits.push(wait("a scheduler to order its stop", None)),
        None => {}
    }
    waits
}

pub fn of_backlog(backlog: &[Waiting]) -> Vec<GroupWait> {
    let each = |Waiting { group, count, reason }: &Waiting| {
        let wait = match *reason {
            WaitReason::Exit { by } => wait("the allocs that they replace to exit", Some(by)),
            WaitReason::RescheduleDelay { until } => wait("the reschedule delay", Some(until)),
            WaitReason::Drain { until: until @ Some(_) } => wait("their turn to leave a draining node", until),
            WaitReason::NoRoom(_) | WaitReason::Drain { .. } | WaitReason::Unreachable => wait(reason, None),
            WaitReason::NextPlan | WaitReason::Dependency(..) | WaitReason::Stray { .. } => wait(reason, None),
            WaitReason::Confirmation { .. } => wait(reason, None),
        };
        GroupWait { task_group: group.clone(), count: *count, wait }
    };
    backlog.iter().map(each).collect()
}

/// When a job that launches others does so next.
pub fn of_parent(cluster: &Cluster, job: &Job) -> Option<GroupWait> {
    let spec = Some(job.spec()).filter(|spec| spec.is_parent() && !job.is_stopped())?;
    let wait = match (spec.schedule(), cluster.next_slot(job)) {
        (Some(_), next @ Some(_)) => wait("its next launch", next),
        (Some(schedule), None) if schedule.zone().is_none() => {
            wait("an operator to put its time zone back in the hosts' database, and restart orch", None)
        }
        (Some(_), None) => wait("an operator to act, as its schedule has no time left", None),
        _ if spec.parameters().is_some() => wait("a user to dispatch it", None),
        _ => wait("an operator to enable its schedule", None),
    };
    Some(GroupWait { task_group: Name::default(), count: 0, wait })
}

/// What an open eval waits for.
pub fn of_eval(eval: &Eval) -> Vec<GroupWait> {
    eval.backlog().map(of_backlog).unwrap_or_else(|| {
        let wait = wait(format_args!("a scheduler to answer eval {}", eval.id().short()), None);
        vec![GroupWait { task_group: Name::default(), count: 0, wait }]
    })
}
