//! The verbs with which operators act on existing jobs and nodes. A line that finds nothing to act on does nothing.

use anyhow::Result;
use orch_api_core::{Command, DeploymentAction, Operation};
use orch_model::Version;
use orch_model::eval::{Algorithm, SchedulerSettings};
use orch_model::job::{ScalingNote, VersionTag};
use orch_model::node::Drain;
use orch_model::task::Action;
use orch_state::cluster::DeploymentRow;

use super::requests::{any_alloc, key, submit};
use super::{Line, Verb, job};
use crate::simulation::Simulation;

pub const VERBS: &[(&str, Verb)] = &[
    ("change-templates", super::hooks::change_templates),
    ("promote", promote),
    ("pause", |sim, line| act_on_deployment(sim, line, DeploymentAction::Pause(true))),
    ("resume", |sim, line| act_on_deployment(sim, line, DeploymentAction::Pause(false))),
    ("fail", |sim, line| act_on_deployment(sim, line, DeploymentAction::Fail)),
    ("judge", judge),
    ("revert", revert),
    ("tag", tag),
    ("untag", untag),
    ("scale", scale),
    ("restart", restart),
    ("drain", drain),
    ("undrain", undrain),
    ("preempt", preempt),
];

pub fn operate(sim: &Simulation, operation: Operation) {
    submit(sim, Command::Operate(operation));
}

/// The latest deployment of the line's job.
pub fn latest_deployment<'a>(sim: &'a Simulation, line: &Line) -> Result<Option<&'a DeploymentRow>> {
    let cluster = &sim.truth.view.cluster;
    let job = cluster.job(&key(line)?);
    Ok(job.and_then(|job| cluster.deployments_of(job.incarnation()).next_back()).map(AsRef::as_ref))
}

/// `pause JOB`, `resume JOB` and `fail JOB`.
fn act_on_deployment(sim: &Simulation, line: &Line, action: DeploymentAction) -> Result<()> {
    if let Some(rollout) = latest_deployment(sim, line)? {
        operate(sim, Operation::DeploymentAction { deployment: rollout.id(), action });
    }
    Ok(())
}

/// `promote JOB [group=NAME]`
fn promote(sim: &mut Simulation, line: &Line) -> Result<()> {
    act_on_deployment(sim, line, DeploymentAction::Promote(line.text("group").map(|group| [group.into()].into())))
}

/// `judge JOB [unhealthy]` sets the health of each alloc of the job's deployment that has none yet.
fn judge(sim: &mut Simulation, line: &Line) -> Result<()> {
    let Some(DeploymentRow { state, .. }) = latest_deployment(sim, line)? else { return Ok(()) };
    let allocs = sim.truth.view.cluster.allocs_of(state.incarnation);
    let open =
        allocs.filter(|alloc| alloc.is_live() && alloc.version() == state.version && alloc.is_healthy().is_none());
    act_on_deployment(
        sim,
        line,
        DeploymentAction::SetHealth(open.map(|alloc| (alloc.id(), !line.has("unhealthy"))).collect()),
    )
}

/// `revert JOB [back=N]` reverts to the version N before the current one.
fn revert(sim: &mut Simulation, line: &Line) -> Result<()> {
    let job = key(line)?;
    if let Some(current) = sim.truth.view.cluster.job(&job).map(|job| job.version()) {
        operate(
            sim,
            Operation::Revert { job, to: Version(current.0.saturating_sub(line.get("back", 1)?)), from: None },
        );
    }
    Ok(())
}

/// `tag JOB [name=NAME] [back=N]` tags the version N before the current one.
fn tag(sim: &mut Simulation, line: &Line) -> Result<()> {
    let job = key(line)?;
    let back = line.get("back", 0)?;
    let version = sim.truth.view.cluster.job(&job).map(|job| Version(job.version().0.saturating_sub(back)));
    let tag = VersionTag { name: line.text("name").unwrap_or("golden").into(), description: String::new() };
    operate(sim, Operation::Tag { job, version, tag });
    Ok(())
}

/// `untag JOB [name=NAME]`
fn untag(sim: &mut Simulation, line: &Line) -> Result<()> {
    operate(sim, Operation::Untag { job: key(line)?, name: line.text("name").unwrap_or("golden").into() });
    Ok(())
}

/// `scale JOB count=N` scales its first group.
fn scale(sim: &mut Simulation, line: &Line) -> Result<()> {
    let note = Box::new(ScalingNote { group: "g1".into(), count: line.find("count")?, ..ScalingNote::default() });
    operate(sim, Operation::Scale { job: key(line)?, note, check_index: None });
    Ok(())
}

/// `restart JOB [task=NAME | all-tasks]` restarts the tasks of a random live alloc of the job.
fn restart(sim: &mut Simulation, line: &Line) -> Result<()> {
    let Some(id) = any_alloc(sim, line)? else { return Ok(()) };
    let task = line.text("task");
    let action = Action::Restart { all_tasks: line.has("all-tasks") };
    submit(sim, Command::Act { alloc: id, task: task.map(Into::into), action: action.clone(), arguments: None });
    if let Some(alloc) = sim.truth.allocs.get_mut(&id) {
        alloc.asked_to_restart = true;
        for agent in sim.services.agents.running().iter() {
            agent.act(&alloc.placement, task, &action);
        }
    }
    Ok(())
}

/// `drain NODE [ignore-system] [deadline=TIME]`
fn drain(sim: &mut Simulation, line: &Line) -> Result<()> {
    let time = line.text("deadline").map(humantime::parse_duration).transpose()?;
    let drain = Drain { ignore_system_jobs: line.has("ignore-system"), ..Drain::new(sim.world.now(), time) };
    operate(sim, Operation::Drain { node: sim.services.machine(line.target()?)?.id, drain });
    Ok(())
}

/// `undrain NODE` cancels its drain, and makes it eligible.
fn undrain(sim: &mut Simulation, line: &Line) -> Result<()> {
    operate(sim, Operation::CancelDrain { node: sim.services.machine(line.target()?)?.id, make_eligible: true });
    Ok(())
}

/// `preempt KIND,... [spread]` sets which kinds of job may preempt others. `spread` also selects the spread algorithm.
fn preempt(sim: &mut Simulation, line: &Line) -> Result<()> {
    let preempting = line.target()?.split(',').map(job::kind).collect::<Result<_>>()?;
    let algorithm = if line.has("spread") { Algorithm::Spread } else { Algorithm::Binpack };
    let settings = SchedulerSettings { preempting, algorithm };
    operate(sim, Operation::ConfigureScheduler { settings, check_index: None });
    Ok(())
}
