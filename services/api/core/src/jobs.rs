//! The rules for registering, stopping, reverting, scaling and evaluating jobs.
//!
//! The checks and the numbering of a new version are in [`orch_state::admission`], which the scheduler calls too.

use std::borrow::Cow;
use std::sync::Arc;

use orch_model::eval::Trigger;
use orch_model::job::{Group, JobSpec, JobVersion, ScalingNote};
use orch_model::secret::Sealed;
use orch_model::{Entropy, Event, Index, JobKey, Version};
use orch_state::Cluster;
use orch_state::admission::{Admitted, Candidate, VersionCause, VersionEvents, admit};
use orch_state::cluster::{Desire, Job, Revision};

use crate::rules::{Decision, new_eval};
use crate::{LaunchRejection, OperationRejection, Preserve, Receipt, Rejection, keyring};

/// A job as a user has submitted it.
pub(crate) struct Submission<'a> {
    /// The region that this cluster serves.
    pub region: &'a str,
    pub job: &'a JobKey,
    pub spec: &'a JobSpec,
    pub stop: bool,
    pub preserve: Preserve,
}

impl<'a> Submission<'a> {
    fn admit(&self, cluster: &'a Cluster) -> Result<Admitted<'a>, Rejection> {
        let candidate = Candidate {
            job: self.job,
            spec: self.preserve.apply(cluster.job(self.job).map(AsRef::as_ref), self.spec),
            desire: Desire::from_stop_flag(self.stop),
            cause: VersionCause::Submission { region: self.region },
        };
        Ok(admit(cluster, candidate)?)
    }
}

/// Checks, for `job validate`, whether this cluster would admit a job that is valid in itself.
pub fn check_job(cluster: &Cluster, region: &str, job: &JobKey, spec: &JobSpec) -> Result<(), Rejection> {
    Submission { region, job, spec, stop: false, preserve: Preserve::default() }.admit(cluster).map(drop)
}

/// Returns, for `job plan`, the version that the job would have if it were registered now.
pub fn preview_version(
    cluster: &Cluster,
    region: &str,
    job: &JobKey,
    spec: &JobSpec,
    stop: bool,
    preserve: Preserve,
) -> Result<JobVersion, Rejection> {
    Ok(Submission { region, job, spec, stop, preserve }.admit(cluster)?.into_preview())
}

pub(crate) fn find<'a>(cluster: &'a Cluster, job: &JobKey) -> Result<&'a Job, Rejection> {
    cluster.job(job).map(AsRef::as_ref).ok_or_else(|| Rejection::UnknownJob(job.clone()))
}

pub(crate) fn find_revision(job: &Job, version: Version) -> Result<&Revision, OperationRejection> {
    job.revision(version).ok_or_else(|| OperationRejection::UnknownVersion { job: job.key().clone(), version })
}

/// Checks that the job's latest version is at the `expected` index. Zero expects that there is no such job.
pub(crate) fn enforce_index(cluster: &Cluster, job: &JobKey, expected: Option<Index>) -> Result<(), Rejection> {
    let Some(expected) = expected else { return Ok(()) };
    match cluster.job(job).map(|current| current.latest.submitted.index) {
        Some(found) if found != expected => Err(Rejection::StaleIndex { job: job.clone(), expected, found }),
        None if expected != Index::ZERO => Err(Rejection::NoJobToCheck { job: job.clone(), expected }),
        _ => Ok(()),
    }
}

pub(crate) fn enforce_version(job: &Job, expected: Option<Version>) -> Result<(), OperationRejection> {
    match expected {
        Some(expected) if expected != job.version() => {
            Err(OperationRejection::StaleVersion { expected, found: job.version() })
        }
        _ => Ok(()),
    }
}

/// Admits a candidate, and returns its events with the receipt for the command's sender.
pub(crate) fn add_version(
    cluster: &Cluster,
    candidate: Candidate,
    entropy: &mut Entropy,
) -> Result<Decision, Rejection> {
    let admitted = admit(cluster, candidate)?;
    let unchanged_since = admitted.unchanged_since();
    let VersionEvents { events, eval, .. } = admitted.into_events(entropy);
    Ok(Decision { events, receipt: Receipt { eval, unchanged_since } })
}

/// Registers a submitted job. `source` is the sealed text of its job file, which is stored with the version.
pub(crate) fn register(
    cluster: &Cluster,
    submission: Submission,
    source: Option<&Sealed>,
    entropy: &mut Entropy,
) -> Result<Decision, Rejection> {
    let admitted = submission.admit(cluster)?;
    let current = cluster.job(submission.job).map(AsRef::as_ref);
    keyring::check_credentials(cluster, current, submission.spec)?;
    if let Some(source) = source {
        keyring::check_sealed_with_active_key(cluster, source)?;
    }

    let unchanged_since = admitted.unchanged_since();
    let VersionEvents { mut events, definition, eval } = admitted.into_events(entropy);
    let stored_source = current.and_then(|job| job.revision(definition.version)?.source.as_ref());
    // `events` is empty for an unchanged periodic or parameterized job, which gets no eval. Such a submission appends
    // nothing, not even a new source.
    if let Some(source) = source
        && stored_source != Some(source)
        && !events.is_empty()
    {
        let JobVersion { ref job, incarnation, version, .. } = *definition;
        events.push(Event::JobSourceKept { job: job.clone(), incarnation, version, source: source.clone() });
    }
    Ok(Decision { events, receipt: Receipt { eval, unchanged_since } })
}

/// Stops or purges a job. When gc collects a job, it can record how the job ended, for the jobs that depend on it.
/// Purging the collected job drops that record, so that it satisfies no more dependencies.
pub(crate) fn deregister(
    cluster: &Cluster,
    job: &JobKey,
    desire: Desire,
    entropy: &mut Entropy,
) -> Result<Decision, Rejection> {
    let Some(current) = cluster.job(job) else {
        let forgets_outcome = matches!(desire, Desire::Stop { purge: true, .. }) && cluster.remembered(job).is_some();
        let event = forgets_outcome.then(|| Event::OutcomeForgotten { job: job.clone() });
        return Ok(Decision::append(event).unchanged_since(Index::ZERO));
    };
    let candidate = Candidate { job, spec: Cow::Borrowed(current.spec()), desire, cause: VersionCause::Stop };
    add_version(cluster, candidate, entropy)
}

pub(crate) fn evaluate(job: &Job, trigger: Trigger, entropy: &mut Entropy) -> Result<Decision, Rejection> {
    if job.spec().is_parent() {
        return Err(LaunchRejection::NothingToEvaluate(job.key().clone()).into());
    }
    let eval = new_eval(job.key(), job.incarnation(), trigger, entropy);
    Ok(Decision::append([]).with_eval(eval).unchanged_since(job.latest.submitted.index))
}

/// Submits an earlier version again. A stop is a version too, and reverting to one stops the job.
pub(crate) fn revert(
    cluster: &Cluster,
    region: &str,
    job: &Job,
    to: Version,
    entropy: &mut Entropy,
) -> Result<Decision, Rejection> {
    if to == job.version() {
        return Err(OperationRejection::RevertToCurrent(to).into());
    }
    let earlier = find_revision(job, to)?;
    let candidate = Candidate {
        job: job.key(),
        spec: Cow::Borrowed(&earlier.definition.spec),
        desire: Desire::from_stop_flag(earlier.desire != Desire::Run),
        cause: VersionCause::Submission { region },
    };
    add_version(cluster, candidate, entropy)
}

pub(crate) fn set_stability(job: &Job, version: Version, stable: bool) -> Result<Decision, Rejection> {
    let is_changed = find_revision(job, version)?.stable != stable;
    let event = Event::JobStabilitySet { job: job.key().clone(), incarnation: job.incarnation(), version, stable };
    Ok(Decision::append(is_changed.then_some(event)))
}

/// Records a scaling note (Nomad's scaling event). If the note has a count, the group is also scaled to that count.
pub(crate) fn scale(
    cluster: &Cluster,
    job: &Job,
    note: &ScalingNote,
    entropy: &mut Entropy,
) -> Result<Decision, Rejection> {
    let mut spec = job.spec().clone();
    let Some(group) = spec.groups.iter_mut().find(|group| group.name == note.group) else {
        return Err(OperationRejection::UnknownGroup { job: job.key().clone(), group: note.group.clone() }.into());
    };
    let previous_count = group.count;
    let mut decision = match note.count {
        None => Decision::append([]).unchanged_since(job.latest.submitted.index),
        Some(count) => {
            check_count(job, group, count)?;
            if count != previous_count {
                check_no_active_deployment(cluster, job)?;
            }
            group.count = count;
            let candidate = Candidate {
                job: job.key(),
                spec: Cow::Owned(spec),
                desire: job.latest.desire,
                cause: VersionCause::Scaling,
            };
            add_version(cluster, candidate, entropy)?
        }
    };
    decision.events.push(Event::ScalingNoted {
        job: job.key().clone(),
        incarnation: job.incarnation(),
        slot: next_note_slot(cluster, job),
        note: Arc::new(ScalingNote { previous_count, eval: decision.receipt.eval, ..note.clone() }),
    });
    Ok(decision)
}

/// Returns the position for the job's next scaling note. The notes form a ring buffer, in which a new note overwrites
/// the oldest.
fn next_note_slot(cluster: &Cluster, job: &Job) -> u8 {
    let newest = cluster.scaling_notes(job.incarnation()).max_by_key(|&(_, _, at)| at.index);
    newest.map_or(0, |(slot, ..)| slot.wrapping_add(1) % ScalingNote::SLOTS)
}

/// Scaling creates a new job version, and so a new deployment that replaces the active one. That would undo an
/// operator's pause and restart the canaries, so scaling is rejected while a deployment is active.
fn check_no_active_deployment(cluster: &Cluster, job: &Job) -> Result<(), OperationRejection> {
    match cluster.deployments_of(job.incarnation()).find(|row| row.is_active() && row.state.version == job.version()) {
        Some(deployment) => Err(OperationRejection::ScalingBlocked(deployment.id())),
        None => Ok(()),
    }
}

fn check_count(job: &Job, group: &Group, count: u32) -> Result<(), OperationRejection> {
    let (min, max) = group.scaling.as_ref().map_or((0, Group::MAX_COUNT), |scaling| (scaling.min, scaling.max));
    let max = if job.spec().kind.runs_on_every_node() { max.min(1) } else { max };
    if !(min..=max).contains(&count) {
        return Err(OperationRejection::CountOutOfBounds { group: group.name.clone(), count, min, max });
    }
    Ok(())
}
