//! Tells which commands can be decided in the same batch.
//!
//! All commands of a batch are decided against the same cluster state, which includes none of the batch's own events.
//! So a command that reads what an earlier command of the batch changes has to wait for the next batch.

use std::collections::BTreeSet;

use orch_model::variable::VariableKey;
use orch_model::{AllocId, Event, JobKey, NodeId};
use orch_state::Cluster;

use crate::{Command, Operation};

/// The part of the cluster that a command reads and changes.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Target {
    /// All tokens and policies.
    Access,
    Job(JobKey),
    Node(NodeId),
    Variable(VariableKey),
    /// An alloc that does not exist. A command on an alloc that exists targets the alloc's job.
    UnknownAlloc(AllocId),
    /// The graph of dependencies between jobs. Two changes that are each harmless can close a cycle together.
    Dependencies,
    /// The scheduler's settings, or a deployment that does not exist.
    Scheduling,
    /// The whole cluster, which conflicts with every other target. Commands on namespaces, node pools and keys use it,
    /// because deleting one of those requires that nothing in the cluster uses it.
    Everything,
}

/// The targets that the accepted commands of a batch have changed.
#[derive(Default)]
pub(crate) struct Claims(BTreeSet<Target>);

impl Claims {
    pub fn conflict_with(&self, target: &Target) -> bool {
        self.0.contains(target)
            || self.0.contains(&Target::Everything)
            || (*target == Target::Everything && !self.0.is_empty())
    }

    /// Claims what `events` change. Returns false, and claims nothing, if an earlier command has claimed any of it.
    pub fn try_claim(&mut self, command: &Command, target: Target, events: &[Event]) -> bool {
        let changed = changed_targets(command, target, events);
        if changed.iter().any(|target| self.0.contains(target)) {
            return false;
        }
        self.0.extend(changed);
        true
    }
}

fn changed_targets(command: &Command, target: Target, events: &[Event]) -> Vec<Target> {
    // Most launches only read the parent job, so many of them can share a batch.
    if matches!(command, Command::Launch { .. }) {
        return events.iter().filter_map(Event::job).cloned().map(Target::Job).collect();
    }
    let has_dependencies = |event: &Event| match event {
        Event::JobRegistered { definition, .. } | Event::JobDeregistered { definition, .. } => {
            !definition.spec.dependencies.is_empty()
        }
        _ => false,
    };
    if events.iter().any(has_dependencies) { vec![target, Target::Dependencies] } else { vec![target] }
}

pub(crate) fn target(cluster: &Cluster, command: &Command) -> Target {
    match command {
        Command::Access(_) => Target::Access,
        Command::Scope(_) | Command::Keyring(_) => Target::Everything,
        Command::Variable(change) => Target::Variable(change.key.clone()),
        Command::Operate(operation) => target_of_operation(cluster, operation),
        Command::Register { job, .. }
        | Command::Deregister { job, .. }
        | Command::Evaluate { job, .. }
        | Command::Launch { job, .. } => Target::Job(job.clone()),
        Command::StopAlloc { alloc, .. } | Command::Act { alloc, .. } => match cluster.alloc(*alloc) {
            Some(row) => Target::Job(row.placement.job.clone()),
            None => Target::UnknownAlloc(*alloc),
        },
        Command::ChangeNodeMeta { node, .. }
        | Command::EndStray { node, .. }
        | Command::SetEligibility { node, .. } => Target::Node(*node),
    }
}

fn target_of_operation(cluster: &Cluster, operation: &Operation) -> Target {
    use Operation::*;
    match operation {
        DeploymentAction { deployment, .. } => match cluster.deployment(*deployment) {
            Some(row) => Target::Job(row.state.job.clone()),
            None => Target::Scheduling,
        },
        Revert { job, .. } | SetStability { job, .. } | Scale { job, .. } | Tag { job, .. } | Untag { job, .. } => {
            Target::Job(job.clone())
        }
        Rebalance { job, .. } | CancelRebalance { job } => Target::Job(job.clone()),
        Drain { node, .. } | CancelDrain { node, .. } | PurgeNode(node) => Target::Node(*node),
        ConfigureScheduler { .. } => Target::Scheduling,
    }
}

/// Returns the job that a command is about.
pub(crate) fn job_of(cluster: &Cluster, command: &Command) -> Option<JobKey> {
    if let Target::Job(job) = target(cluster, command) { Some(job) } else { None }
}
