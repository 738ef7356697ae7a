//! The rules for stopping one alloc, and for restarting, signalling or running a command in its tasks.

use orch_model::eval::Trigger;
use orch_model::secret::Sealed;
use orch_model::task::Action;
use orch_model::{AllocId, Entropy, Event, Name};
use orch_state::Cluster;

use crate::Rejection;
use crate::rules::{Decision, new_eval};

/// Records a request to stop an alloc, and creates an eval. If the alloc has ended or already has such a request, only
/// the eval is created, so a retry succeeds.
pub(crate) fn stop(
    cluster: &Cluster,
    alloc: AllocId,
    skip_shutdown_delay: bool,
    entropy: &mut Entropy,
) -> Result<Decision, Rejection> {
    let row = cluster.alloc(alloc).ok_or(Rejection::UnknownAlloc(alloc))?;
    let job = &row.placement.job;
    let needs_request = row.is_live() && row.stop_request.is_none();
    let request = needs_request.then(|| Event::AllocStopRequested { alloc, job: job.clone(), skip_shutdown_delay });
    let eval = new_eval(job, row.placement.incarnation, Trigger::AllocStopRequested, entropy);
    Ok(Decision::append(request).with_eval(eval))
}

/// Records a restart, a signal or a command for auditing. A `task` of `None` means every running task.
pub(crate) fn record_action(
    cluster: &Cluster,
    alloc: AllocId,
    task: Option<&Name>,
    action: &Action,
    arguments: Option<Sealed>,
) -> Result<Decision, Rejection> {
    let row = cluster.alloc(alloc).ok_or(Rejection::UnknownAlloc(alloc))?;
    if let Some(name) = task
        && cluster.group_of(row).and_then(|group| group.task(name)).is_none()
    {
        return Err(Rejection::UnknownTask);
    }
    if !row.is_live() {
        return Err(Rejection::AllocEnded(alloc));
    }
    let job = row.placement.job.clone();
    Ok(Decision::append([Event::AllocActionRequested {
        alloc,
        job,
        task: task.cloned(),
        action: action.clone(),
        arguments,
    }]))
}
