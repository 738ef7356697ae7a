//! The rules for what operators do to jobs and nodes that are already there.

use std::collections::BTreeMap;
use std::sync::Arc;

use orch_model::eval::{SchedulerSettings, Trigger};
use orch_model::job::{Group, ScalingNote, VersionTag};
use orch_model::node::Drain;
use orch_model::{AllocId, DeploymentId, Entropy, Event, Index, JobKey, Name, NodeId, Version};
use orch_state::Cluster;
use orch_state::cluster::{Desire, Job};

use super::rules::{Decision, Target, check_job, enforce_index, open_eval, revise};
use super::steering::{self, Steer};
use super::{Receipt, Rejection, tags};

#[derive(Debug, Clone, PartialEq)]
pub enum Operation {
    Steer {
        deployment: DeploymentId,
        steer: Steer,
    },
    /// Registers an earlier version again.
    Revert {
        job: JobKey,
        to: Version,
        /// Only if this is the job's version now.
        from: Option<Version>,
    },
    SetStability {
        job: JobKey,
        version: Version,
        stable: bool,
    },
    /// Without a version, it tags the latest.
    Tag {
        job: JobKey,
        version: Option<Version>,
        tag: VersionTag,
    },
    Untag {
        job: JobKey,
        name: Name,
    },
    /// The note's `previous_count` and `eval` are filled in here. Without a count, it is only kept.
    Scale {
        job: JobKey,
        note: Box<ScalingNote>,
        check_index: Option<Index>,
    },
    /// Starts a drain, or replaces the one that is under way.
    Drain {
        node: NodeId,
        drain: Drain,
    },
    CancelDrain {
        node: NodeId,
        make_eligible: bool,
    },
    PurgeNode(NodeId),
    ConfigureScheduler {
        settings: SchedulerSettings,
        /// Only if they were last set at this index.
        check_index: Option<Index>,
    },
}

/// Nomad's autoscaler looks for the words that open `ScalingBlocked`.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("deployment not found: there is no deployment {0}; it may have been collected")]
    UnknownDeployment(DeploymentId),
    #[error("deployment {} has ended, so it cannot be steered; run or revert its job to start another", .0.short())]
    DeploymentOver(DeploymentId),
    #[error("the deployment has no canaries to promote{}", .0.as_ref().map(|it| format!(" in group {it:?}")).unwrap_or_default())]
    NoCanaries(Option<Name>),
    #[error("group {group:?} has {healthy} of {of} healthy canaries; promote it once all are healthy")]
    CanariesUnhealthy { group: Name, healthy: u32, of: u32 },
    #[error("{0} is not a live alloc of this deployment")]
    NotInDeployment(AllocId),
    #[error("job {job} has no version {version}; `orchctl job history` lists those that are kept")]
    UnknownVersion { job: JobKey, version: Version },
    #[error("tag {name:?} not found on job {job}; `orchctl job history` lists its tags")]
    UnknownTag { job: JobKey, name: Name },
    #[error("tag {name:?} already exists on version {version} of job {job}; unset it first, or use another name")]
    TagTaken { job: JobKey, name: Name, version: Version },
    #[error("version {0} is the job's current version, so there is nothing to revert")]
    RevertToCurrent(Version),
    #[error("the job is at version {found}, and not at {expected}; review it, and revert again")]
    StaleVersion { expected: Version, found: Version },
    #[error("job {job} has no group {group:?}")]
    UnknownGroup { job: JobKey, group: Name },
    #[error("group {group:?} may have a count from {min} to {max}, and not {count}")]
    CountOutOfBounds { group: Name, count: u32, min: u32, max: u32 },
    #[error("job scaling blocked due to active deployment {}; wait for it to end, or fail it", .0.short())]
    ScalingBlocked(DeploymentId),
    #[error("node {} is being drained, so it cannot be made eligible; cancel the drain first", .0.short())]
    Draining(NodeId),
    #[error("node {} is not down, and would only register again; stop its agent first", .0.short())]
    NodeIsUp(NodeId),
    #[error("node {} still has allocs that wait for it to come back; stop them, or drain the node", .0.short())]
    NodeHasAllocs(NodeId),
    #[error("the scheduler's settings are at index {0}; read them, and set them again")]
    StaleSettings(Index),
}

pub(super) fn target(cluster: &Cluster, operation: &Operation) -> Target {
    use Operation::*;
    match operation {
        Steer { deployment, .. } => {
            cluster.deployment(*deployment).map_or(Target::Scheduling, |it| Target::Job(it.state.job.clone()))
        }
        Revert { job, .. } | SetStability { job, .. } | Scale { job, .. } => Target::Job(job.clone()),
        Tag { job, .. } | Untag { job, .. } => Target::Job(job.clone()),
        &Drain { node, .. } | &CancelDrain { node, .. } | &PurgeNode(node) => Target::Node(node),
        ConfigureScheduler { .. } => Target::Scheduling,
    }
}

pub(super) fn decide(cluster: &Cluster, region: &str, operation: &Operation, entropy: &mut Entropy) -> Decision {
    let find = |key: &JobKey| cluster.job(key).ok_or_else(|| Rejection::UnknownJob(key.clone()));
    let events = match *operation {
        Operation::Steer { deployment, ref steer } => return steering::decide(cluster, deployment, steer, entropy),
        Operation::Revert { ref job, to, from } => return revert(cluster, region, find(job)?, (from, to), entropy),
        Operation::Scale { ref job, ref note, check_index } => {
            let row = find(job)?;
            check_index.map_or(Ok(()), |expected| enforce_index(job, Some(row), expected))?;
            return scale(cluster, row, note, entropy);
        }
        Operation::SetStability { ref job, version, stable } => {
            let row = find(job)?;
            let revision =
                row.revision(version).ok_or_else(|| Refusal::UnknownVersion { job: job.clone(), version })?;
            let set = Event::JobStabilitySet { job: job.clone(), incarnation: row.incarnation(), version, stable };
            Vec::from_iter((revision.stable != stable).then_some(set))
        }
        Operation::Tag { ref job, version, ref tag } => Vec::from_iter(tags::apply(find(job)?, version, tag)?),
        Operation::Untag { ref job, ref name } => vec![tags::unset(find(job)?, name)?],
        Operation::Drain { node, ref drain } => {
            cluster.node(node).ok_or(Rejection::UnknownNode(node))?;
            let closed = Event::NodeEligibilitySet { node, eligible: false, reason: "a user drained it".into() };
            vec![Event::NodeDrainSet { node, drain: Some(drain.clone()) }, closed]
        }
        Operation::CancelDrain { node, make_eligible } => {
            let row = cluster.node(node).ok_or(Rejection::UnknownNode(node))?;
            let cancelled = row.drain().map(|_| Event::NodeDrainSet { node, drain: None });
            let opened = Event::NodeEligibilitySet { node, eligible: true, reason: "a user ended its drain".into() };
            cancelled.into_iter().chain((make_eligible && !row.is_eligible()).then_some(opened)).collect()
        }
        Operation::PurgeNode(node) => match cluster.node(node).ok_or(Rejection::UnknownNode(node))? {
            row if !row.is_down() => return Err(Refusal::NodeIsUp(node).into()),
            _ => purge(cluster, node, entropy)?,
        },
        Operation::ConfigureScheduler { ref settings, check_index } => {
            if check_index.is_some_and(|expected| expected != cluster.scheduler_configured()) {
                return Err(Refusal::StaleSettings(cluster.scheduler_configured()).into());
            }
            Vec::from_iter(
                (settings != cluster.scheduler_settings()).then(|| Event::SchedulerConfigured(settings.clone())),
            )
        }
    };
    Ok((events, Receipt::default()))
}

/// The evals have a scheduler give up the node's allocs. Those that their jobs have asked to wait for it are in the
/// way.
fn purge(cluster: &Cluster, node: NodeId, entropy: &mut Entropy) -> Result<Vec<Event>, Refusal> {
    let mut jobs = BTreeMap::new();
    for alloc in cluster.live_allocs_on(node) {
        if cluster.group_of(alloc).is_some_and(|group| !group.disconnect.yields_to_a_replacement()) {
            return Err(Refusal::NodeHasAllocs(node));
        }
        jobs.insert(alloc.placement.incarnation, &alloc.placement.job);
    }
    let evals = jobs.into_iter().map(|(incarnation, job)| open_eval(job, incarnation, Trigger::NodeChanged, entropy).1);
    Ok(evals.chain([Event::NodeCollected { node }]).collect())
}

/// A stop is a version too, and reverting to one stops the job.
fn revert(
    cluster: &Cluster,
    region: &str,
    job: &Job,
    (from, to): (Option<Version>, Version),
    entropy: &mut Entropy,
) -> Decision {
    if let Some(expected) = from.filter(|&from| from != job.version()) {
        return Err(Refusal::StaleVersion { expected, found: job.version() }.into());
    }
    if to == job.version() {
        return Err(Refusal::RevertToCurrent(to).into());
    }
    let old = job.revision(to).ok_or_else(|| Refusal::UnknownVersion { job: job.key().clone(), version: to })?;
    check_job(cluster, region, job.key(), &old.definition.spec)?;
    let desire =
        if old.desire == Desire::Run { Desire::Run } else { Desire::Stop { purge: false, skip_shutdown_delay: false } };
    Ok(revise(job.key(), Some(job), &old.definition.spec, desire, entropy))
}

fn scale(cluster: &Cluster, job: &Job, note: &ScalingNote, entropy: &mut Entropy) -> Decision {
    let (key, incarnation, mut spec) = (job.key(), job.incarnation(), job.spec().clone());
    let group = (spec.groups.iter_mut().find(|group| group.name == note.group))
        .ok_or_else(|| Refusal::UnknownGroup { job: key.clone(), group: note.group.clone() })?;
    let previous_count = group.count;
    let (mut events, mut receipt) = (Vec::new(), Receipt { eval: None, kept: Some(job.latest.submitted.index) });
    if let Some(count) = note.count {
        check_count(job, group, count)?;
        // The new version would have a deployment of its own, which would forget a pause and start the canaries again.
        let mut active = cluster.deployments_of(incarnation).filter(|rollout| rollout.is_active());
        if let Some(rollout) = active.find(|rollout| rollout.state.version == job.version() && count != previous_count)
        {
            return Err(Refusal::ScalingBlocked(rollout.id()).into());
        }
        group.count = count;
        (events, receipt) = revise(key, Some(job), &spec, job.latest.desire, entropy);
    }
    let newest = cluster.scaling_notes(incarnation).max_by_key(|&(_, _, at)| at.index);
    let slot = newest.map_or(0, |(slot, ..)| slot.wrapping_add(1) % ScalingNote::SLOTS);
    let note = Arc::new(ScalingNote { previous_count, eval: receipt.eval, ..note.clone() });
    events.push(Event::ScalingNoted { job: key.clone(), incarnation, slot, note });
    Ok((events, receipt))
}

fn check_count(job: &Job, group: &Group, count: u32) -> Result<(), Refusal> {
    let (min, max) = group.scaling.as_ref().map_or((0, Group::MAX_COUNT), |scaling| (scaling.min, scaling.max));
    let max = if job.spec().kind.runs_on_every_node() { max.min(1) } else { max };
    let fits = (min..=max).contains(&count);
    fits.then_some(()).ok_or_else(|| Refusal::CountOutOfBounds { group: group.name.clone(), count, min, max })
}
