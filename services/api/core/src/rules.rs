//! The rules for one command.

use std::collections::BTreeSet;
use std::sync::Arc;

use orch_model::eval::{Evaluation, Trigger};
use orch_model::job::{JobSpec, JobVersion, MAX_JOB_BYTES};
use orch_model::record::encoded_len;
use orch_model::secret::Sealed;
use orch_model::variable::VariableKey;
use orch_model::{AllocId, Entropy, EvalId, Event, FormatLevel, Incarnation, Index, JobKey, NodeId, Version};
use orch_state::Cluster;
use orch_state::cluster::{Desire, Job};

use super::{Command, LaunchRefusal, Receipt, Refusal, Rejection, keyring, launch, operate};

pub(super) type Decision = Result<(Vec<Event>, Receipt), Rejection>;

/// What a command reads and changes. The cluster does not show a round's own events, so it takes one for each.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Target {
    Access,
    Job(JobKey),
    Node(NodeId),
    Variable(VariableKey),
    Missing(AllocId),
    /// Which jobs depend on which. Two changes that are each harmless can close a cycle together.
    Dependencies,
    /// The scheduler's settings, or a deployment that is not there.
    Scheduling,
    /// A namespace or a node pool, whose deletion rests on all that could use it. Likewise the keyring.
    Everything,
}

impl Target {
    pub(super) fn clashes_with(&self, touched: &BTreeSet<Self>) -> bool {
        touched.contains(self)
            || touched.contains(&Self::Everything)
            || (*self == Self::Everything && !touched.is_empty())
    }
}

pub(super) fn target(cluster: &Cluster, command: &Command) -> Target {
    match command {
        Command::Access(_) => Target::Access,
        Command::Scope(_) | Command::Keyring(_) => Target::Everything,
        Command::Variable(change) => Target::Variable(change.key.clone()),
        Command::Operate(operation) => operate::target(cluster, operation),
        Command::Register { job, .. } | Command::Deregister { job, .. } | Command::Evaluate { job, .. } => {
            Target::Job(job.clone())
        }
        Command::Launch { job, .. } => Target::Job(job.clone()),
        &Command::StopAlloc { alloc, .. } | &Command::Act { alloc, .. } => {
            cluster.alloc(alloc).map_or(Target::Missing(alloc), |row| Target::Job(row.placement.job.clone()))
        }
        &Command::ChangeNodeMeta { node, .. } | &Command::EndStray { node, .. } => Target::Node(node),
        &Command::SetEligibility { node, .. } => Target::Node(node),
    }
}

/// What no other command of the round may touch, once this one has been decided so. A launch only reads its parent, so
/// many can share a round.
pub(super) fn claims(command: &Command, target: Target, events: &[Event]) -> Vec<Target> {
    if matches!(command, Command::Launch { .. }) {
        return events.iter().filter_map(Event::job).cloned().map(Target::Job).collect();
    }
    let depends = |event: &Event| match event {
        Event::JobRegistered { definition, .. } | Event::JobDeregistered { definition, .. } => {
            !definition.spec.dependencies.is_empty()
        }
        _ => false,
    };
    [target].into_iter().chain(events.iter().any(depends).then_some(Target::Dependencies)).collect()
}

/// The job that a command is about, in whose namespace its sender needs rights.
pub fn job_of(cluster: &Cluster, command: &Command) -> Option<JobKey> {
    if let Target::Job(job) = target(cluster, command) { Some(job) } else { None }
}

pub(super) fn decide(cluster: &Cluster, region: &str, command: &Command, entropy: &mut Entropy) -> Decision {
    // A job that had ended can outlast its namespace. It can then be purged, and not be made to run again.
    if let Some(job) = job_of(cluster, command).filter(|job| cluster.job(job).is_some())
        && !matches!(command, Command::Deregister { .. })
    {
        check_namespace(cluster, job.namespace())?;
    }
    match *command {
        Command::Scope(ref it) => Ok((Vec::from_iter(super::scopes::decide(cluster, it)?), Receipt::default())),
        Command::Access(ref it) => Ok((super::access::decide(cluster.access(), it)?, Receipt::default())),
        Command::Keyring(ref it) => Ok((keyring::decide(cluster, it)?, Receipt::default())),
        Command::Variable(ref change) => super::variables::decide(cluster, change),
        Command::Operate(ref operation) => operate::decide(cluster, region, operation, entropy),
        Command::Register { ref job, ref spec, stop, check_index, ref source, preserve } => {
            let current = cluster.job(job).map(AsRef::as_ref);
            check_index.map_or(Ok(()), |expected| enforce_index(job, current, expected))?;
            let spec = &*preserve.apply(current, spec);
            check_job(cluster, region, job, spec)?;
            keyring::check_passwords(cluster, current, spec)?;
            source.iter().try_for_each(|source| keyring::check_sealed(cluster, source))?;
            let desire = if stop { Desire::Stop { purge: false, skip_shutdown_delay: false } } else { Desire::Run };
            let (mut events, receipt) = revise(job, current, spec, desire, entropy);
            events.extend(source.as_ref().and_then(|source| keep_source(current, &events, source)));
            Ok((events, receipt))
        }
        Command::Deregister { ref job, purge, skip_shutdown_delay } => Ok(match cluster.job(job) {
            Some(row) => revise(job, Some(row), row.spec(), Desire::Stop { purge, skip_shutdown_delay }, entropy),
            None => {
                let forgotten =
                    cluster.remembered(job).filter(|_| purge).map(|_| Event::OutcomeForgotten { job: job.clone() });
                (Vec::from_iter(forgotten), Receipt { eval: None, kept: Some(Index::ZERO) })
            }
        }),
        Command::Launch { ref job, ref launch } => launch::decide(cluster, job, launch, entropy),
        Command::Evaluate { ref job, force_reschedule } => {
            let row = cluster.job(job).ok_or_else(|| Rejection::UnknownJob(job.clone()))?;
            if row.spec().is_parent() {
                return Err(LaunchRefusal::NothingToEvaluate(job.clone()).into());
            }
            let (eval, opened) = open_eval(job, row.incarnation(), Trigger::Requested { force_reschedule }, entropy);
            Ok((vec![opened], Receipt { eval: Some(eval), kept: Some(row.latest.submitted.index) }))
        }
        Command::StopAlloc { alloc, skip_shutdown_delay } => stop_alloc(cluster, alloc, skip_shutdown_delay, entropy),
        Command::Act { alloc, ref task, ref action } => {
            let row = cluster.alloc(alloc).ok_or(Rejection::UnknownAlloc(alloc))?;
            if task.as_ref().is_some_and(|name| cluster.group_of(row).and_then(|group| group.task(name)).is_none()) {
                return Err(Rejection::UnknownTask);
            }
            let (job, task, action) = (row.placement.job.clone(), task.clone(), action.clone());
            let event = row.is_live().then_some(Event::AllocActionRequested { alloc, job, task, action });
            Ok((vec![event.ok_or(Rejection::AllocEnded(alloc))?], Receipt::default()))
        }
        Command::ChangeNodeMeta { node, ref changes } => {
            cluster.node(node).ok_or(Rejection::UnknownNode(node))?;
            Ok((vec![Event::NodeMetaRequested { node, changes: changes.clone() }], Receipt::default()))
        }
        Command::EndStray { node, alloc } => {
            if cluster.node(node).ok_or(Rejection::UnknownNode(node))?.info().level() < FormatLevel::TWO {
                return Err(Rejection::NodeTooOld(node));
            }
            Ok((vec![Event::StrayEndRequested { node, alloc }], Receipt::default()))
        }
        Command::SetEligibility { node, eligible } => {
            let row = cluster.node(node).ok_or(Rejection::UnknownNode(node))?;
            if eligible && row.drain().is_some() {
                return Err(Refusal::Draining(node).into());
            }
            Ok(if row.is_eligible() == eligible {
                (Vec::new(), Receipt { eval: None, kept: Some(row.modified().index) })
            } else {
                (
                    vec![Event::NodeEligibilitySet { node, eligible, reason: "a user said so".into() }],
                    Receipt::default(),
                )
            })
        }
    }
}

pub(super) fn check_namespace(cluster: &Cluster, name: &str) -> Result<(), Rejection> {
    cluster.scopes().has_namespace(name).then_some(()).ok_or_else(|| Rejection::UnknownNamespace(name.into()))
}

/// Whether this cluster would take a job that is valid in itself.
pub fn check_job(cluster: &Cluster, region: &str, job: &JobKey, spec: &JobSpec) -> Result<(), Rejection> {
    check_namespace(cluster, job.namespace())?;
    if spec.region != region {
        return Err(Rejection::UnknownRegion { asked: spec.region.clone(), served: region.into() });
    }
    check_size(job, spec)?;
    if let Some(current) = cluster.job(job) {
        if current.spec().kind != spec.kind {
            return Err(Rejection::KindChanged { job: job.clone(), from: current.spec().kind, to: spec.kind });
        }
        launch::check_role(current, spec)?;
    }
    Ok(launch::check_cycle(cluster, job, spec)?)
}

pub(super) fn check_size(job: &JobKey, spec: &JobSpec) -> Result<(), Rejection> {
    let bytes = encoded_len(spec) + job.as_str().len();
    if bytes > MAX_JOB_BYTES { Err(Rejection::JobTooLarge { bytes }) } else { Ok(()) }
}

pub(super) fn enforce_index(job: &JobKey, current: Option<&Job>, expected: Index) -> Result<(), Rejection> {
    match current.map(|current| current.latest.submitted.index) {
        Some(found) if found != expected => Err(Rejection::StaleIndex { job: job.clone(), expected, found }),
        None if expected != Index::ZERO => Err(Rejection::NoJobToCheck { job: job.clone(), expected }),
        _ => Ok(()),
    }
}

/// Gives a job an eval, and before that a new version, unless the latest one says the same. A parent has no evals.
pub(super) fn revise(
    job: &JobKey,
    current: Option<&Job>,
    spec: &JobSpec,
    desire: Desire,
    entropy: &mut Entropy,
) -> (Vec<Event>, Receipt) {
    let (trigger, stop, purge) = match desire {
        Desire::Run => (Trigger::JobRegistered, false, false),
        Desire::Stop { purge, .. } => (Trigger::JobDeregistered, true, purge),
    };
    let incarnation = current.map_or_else(|| Incarnation::random(entropy), Job::incarnation);
    let (eval, opened) = (!spec.is_parent()).then(|| open_eval(job, incarnation, trigger, entropy)).unzip();
    if let Some(same) = current.filter(|current| !purge && current.is_stopped() == stop && current.spec() == spec) {
        return (Vec::from_iter(opened), Receipt { eval, kept: Some(same.latest.submitted.index) });
    }

    let version = current.map_or(Version::ZERO, |current| current.version().next());
    let definition = Arc::new(JobVersion { job: job.clone(), incarnation, version, spec: spec.clone() });
    let created = current.map(|current| current.created);
    let revised = match desire {
        Desire::Run => Event::JobRegistered { definition, created },
        Desire::Stop { purge, skip_shutdown_delay } => {
            Event::JobDeregistered { definition, created, purge, skip_shutdown_delay }
        }
    };
    ([revised].into_iter().chain(opened).collect(), Receipt { eval, kept: None })
}

/// The source goes with the version that `revised` makes, or else with the latest one, unless that has it already.
fn keep_source(current: Option<&Job>, revised: &[Event], source: &Sealed) -> Option<Event> {
    let definition = match revised.first()? {
        Event::JobRegistered { definition, .. } | Event::JobDeregistered { definition, .. } => definition,
        _ => &current.filter(|job| job.latest.source.as_ref() != Some(source))?.latest.definition,
    };
    let &JobVersion { ref job, incarnation, version, .. } = &**definition;
    Some(Event::JobSourceKept { job: job.clone(), incarnation, version, source: source.clone() })
}

/// An alloc that has ended, or was asked before, gets only the eval. So a retry succeeds, and changes nothing.
fn stop_alloc(cluster: &Cluster, alloc: AllocId, skip_shutdown_delay: bool, entropy: &mut Entropy) -> Decision {
    let row = cluster.alloc(alloc).ok_or(Rejection::UnknownAlloc(alloc))?;
    let job = &row.placement.job;
    let (eval, opened) = open_eval(job, row.placement.incarnation, Trigger::AllocStopRequested, entropy);
    let request = (row.is_live() && row.stop_request.is_none()).then(|| Event::AllocStopRequested {
        alloc,
        job: job.clone(),
        skip_shutdown_delay,
    });
    Ok((request.into_iter().chain([opened]).collect(), Receipt { eval: Some(eval), kept: None }))
}

pub(super) fn open_eval(
    job: &JobKey,
    incarnation: Incarnation,
    trigger: Trigger,
    entropy: &mut Entropy,
) -> (EvalId, Event) {
    let eval = EvalId::random(entropy);
    (eval, Event::EvalCreated(Evaluation { eval, job: job.clone(), incarnation, trigger }))
}
