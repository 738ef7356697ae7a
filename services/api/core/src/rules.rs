//! Passes a command to the rules for its resource, and holds what those rules share.

use orch_model::eval::{Evaluation, SchedulerSettings, Trigger};
use orch_model::{Entropy, EvalId, Event, Incarnation, Index, JobKey};
use orch_state::Cluster;
use orch_state::admission::check_namespace;
use orch_state::cluster::Desire;

use crate::conflict::job_of;
use crate::jobs::{self, Submission};
use crate::{
    Command, Operation, OperationRejection, Receipt, Rejection, access, allocs, deployments, keyring, launch, nodes,
    rebalance, scopes, tags, variables,
};

/// What an accepted command appends, and what its sender is told.
pub(crate) struct Decision {
    pub events: Vec<Event>,
    pub receipt: Receipt,
}

impl Decision {
    /// A decision that creates no eval for the sender to follow.
    pub fn append(events: impl IntoIterator<Item = Event>) -> Self {
        Self { events: Vec::from_iter(events), receipt: Receipt::default() }
    }

    /// Adds an eval after the other events, and names it in the receipt.
    pub fn with_eval(mut self, evaluation: Evaluation) -> Self {
        self.receipt.eval = Some(evaluation.eval);
        self.events.push(Event::EvalCreated(evaluation));
        self
    }

    /// Tells the sender that the job or node is unchanged, and was last modified at `index`.
    pub fn unchanged_since(mut self, index: Index) -> Self {
        self.receipt.unchanged_since = Some(index);
        self
    }
}

pub(crate) fn new_eval(job: &JobKey, incarnation: Incarnation, trigger: Trigger, entropy: &mut Entropy) -> Evaluation {
    Evaluation { eval: EvalId::random(entropy), job: job.clone(), incarnation, trigger }
}

pub(crate) fn decide(
    cluster: &Cluster,
    region: &str,
    command: &Command,
    entropy: &mut Entropy,
) -> Result<Decision, Rejection> {
    // A job that has ended can outlive its namespace. Such a job can be stopped or purged, and nothing else.
    if let Some(job) = job_of(cluster, command)
        && cluster.job(&job).is_some()
        && !matches!(command, Command::Deregister { .. })
    {
        check_namespace(cluster, job.namespace())?;
    }
    match *command {
        Command::Scope(ref command) => Ok(Decision::append(scopes::decide(cluster, command)?)),
        Command::Access(ref command) => Ok(Decision::append(access::decide(cluster.access(), command)?)),
        Command::Keyring(ref command) => Ok(Decision::append(keyring::decide(cluster, command)?)),
        Command::Variable(ref change) => variables::decide(cluster, change),
        Command::Operate(ref operation) => decide_operation(cluster, region, operation, entropy),

        Command::Register { ref job, ref spec, stop, check_index, ref source, preserve } => {
            jobs::enforce_index(cluster, job, check_index)?;
            jobs::register(cluster, Submission { region, job, spec, stop, preserve }, source.as_ref(), entropy)
        }
        Command::Deregister { ref job, purge, skip_shutdown_delay } => {
            jobs::deregister(cluster, job, Desire::Stop { purge, skip_shutdown_delay }, entropy)
        }
        Command::Evaluate { ref job, force_reschedule } => {
            jobs::evaluate(jobs::find(cluster, job)?, Trigger::Requested { force_reschedule }, entropy)
        }
        Command::Launch { ref job, ref launch } => launch::decide(cluster, jobs::find(cluster, job)?, launch, entropy),

        Command::StopAlloc { alloc, skip_shutdown_delay } => allocs::stop(cluster, alloc, skip_shutdown_delay, entropy),
        Command::Act { alloc, ref task, ref action, ref arguments } => {
            allocs::record_action(cluster, alloc, task.as_ref(), action, arguments.clone())
        }

        Command::ChangeNodeMeta { node, ref changes } => Ok(nodes::change_meta(nodes::find(cluster, node)?, changes)),
        Command::EndStray { node, alloc } => nodes::end_stray(nodes::find(cluster, node)?, alloc),
        Command::SetEligibility { node, eligible } => nodes::set_eligibility(nodes::find(cluster, node)?, eligible),
    }
}

fn decide_operation(
    cluster: &Cluster,
    region: &str,
    operation: &Operation,
    entropy: &mut Entropy,
) -> Result<Decision, Rejection> {
    match *operation {
        Operation::DeploymentAction { deployment, ref action } => {
            deployments::decide(cluster, deployment, action, entropy)
        }

        Operation::Revert { ref job, to, from } => {
            let job = jobs::find(cluster, job)?;
            jobs::enforce_version(job, from)?;
            jobs::revert(cluster, region, job, to, entropy)
        }
        Operation::Scale { ref job, ref note, check_index } => {
            let job = jobs::find(cluster, job)?;
            jobs::enforce_index(cluster, job.key(), check_index)?;
            jobs::scale(cluster, job, note, entropy)
        }
        Operation::SetStability { ref job, version, stable } => {
            jobs::set_stability(jobs::find(cluster, job)?, version, stable)
        }
        Operation::Tag { ref job, version, ref tag } => tags::set(jobs::find(cluster, job)?, version, tag),
        Operation::Untag { ref job, ref name } => tags::unset(jobs::find(cluster, job)?, name),

        Operation::Rebalance { ref job, ref order } => {
            rebalance::start(cluster, jobs::find(cluster, job)?, order, entropy)
        }
        Operation::CancelRebalance { ref job } => Ok(rebalance::cancel(cluster, jobs::find(cluster, job)?, entropy)),

        Operation::Drain { node, ref drain } => Ok(nodes::drain(nodes::find(cluster, node)?, drain)),
        Operation::CancelDrain { node, make_eligible } => {
            Ok(nodes::cancel_drain(nodes::find(cluster, node)?, make_eligible))
        }
        Operation::PurgeNode(node) => nodes::purge(cluster, nodes::find(cluster, node)?, entropy),

        Operation::ConfigureScheduler { ref settings, check_index } => {
            configure_scheduler(cluster, settings, check_index)
        }
    }
}

fn configure_scheduler(
    cluster: &Cluster,
    settings: &SchedulerSettings,
    check_index: Option<Index>,
) -> Result<Decision, Rejection> {
    if check_index.is_some_and(|expected| expected != cluster.scheduler_settings_index()) {
        return Err(OperationRejection::StaleSettings(cluster.scheduler_settings_index()).into());
    }
    let is_changed = settings != cluster.scheduler_settings();
    Ok(Decision::append(is_changed.then(|| Event::SchedulerConfigured(settings.clone()))))
}
