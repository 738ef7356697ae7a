//! Admission: the one way to give a job a new version.
//!
//! The api and the scheduler describe the version that they want as a [`Candidate`], and pass it to [`admit`]. Only the
//! [`Admitted`] value that it returns builds `JobRegistered` and `JobDeregistered`, and a test fails if product code
//! builds them anywhere else. So a rule for new versions, such as a quota, is added here and holds for every caller.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use orch_model::eval::{Evaluation, Trigger};
use orch_model::job::{JobKind, JobSpec, JobVersion, MAX_JOB_BYTES};
use orch_model::record::encoded_len;
use orch_model::{Entropy, EvalId, Event, Incarnation, Index, JobKey, Name, Version};

use crate::Cluster;
use crate::cluster::{Desire, Job};

/// A version that somebody wants a job to have.
#[derive(Debug)]
pub struct Candidate<'a> {
    pub job: &'a JobKey,
    pub spec: Cow<'a, JobSpec>,
    /// Whether the version is to run, or is a stop.
    pub desire: Desire,
    pub cause: VersionCause<'a>,
}

/// Why a job is to get a new version. This decides which checks apply, and which trigger the version's eval has.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum VersionCause<'a> {
    /// A user submitted the spec, or reverted to it. `region` is the region that this cluster serves.
    Submission { region: &'a str },
    /// A user changed the count of a group.
    Scaling,
    /// A user stopped or purged the job.
    Stop,
    /// A user dispatched a child of a parameterized job.
    Dispatch,
    /// A user forced a launch of a periodic job.
    ForcedLaunch,
    /// The scheduler launches a child of a periodic job.
    ScheduledLaunch,
    /// The scheduler reverts the job after a failed deployment.
    AutoRevert,
}

/// Why a job may not have a version.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum AdmissionRejection {
    #[error("namespace {0:?} does not exist; check its name, or create it with `orchctl namespace apply {0}`")]
    UnknownNamespace(Name),
    #[error("region {asked:?} is not served here; this cluster is region {served:?}")]
    UnknownRegion { asked: Name, served: Name },
    #[error("the job takes {bytes} bytes in the log, and the limit is {MAX_JOB_BYTES}; split it, or shorten its text")]
    JobTooLarge { bytes: usize },
    #[error(
        "job {job} is a {} job, and cannot become a {} job; purge it first, or use another ID",
        .from.as_str(), .to.as_str()
    )]
    KindChanged { job: JobKey, from: JobKind, to: JobKind },
    #[error("job {job} is {from}, and cannot become {to}; purge it first, or use another ID")]
    RoleChanged { job: JobKey, from: &'static str, to: &'static str },
    #[error("these jobs would wait for each other for ever: {}; remove one of the dependencies", .0.join(" -> "))]
    DependencyCycle(Vec<String>),
}

/// A candidate that has passed its checks, and has a version number.
#[derive(Debug)]
pub struct Admitted<'a> {
    candidate: Candidate<'a>,
    current: Option<&'a Job>,
    version: Version,
}

/// What to append for an admitted version.
#[derive(Debug)]
pub struct VersionEvents {
    /// The event for the new version, followed by `EvalCreated` if there is an eval. An unchanged job gets no event for
    /// a version.
    pub events: Vec<Event>,
    /// The job's latest version once the events are in the log.
    pub definition: Arc<JobVersion>,
    /// `None` for a periodic or parameterized job, which runs nothing itself.
    pub eval: Option<EvalId>,
}

/// Checks a candidate against the cluster, and numbers it. A candidate that equals the job's latest version keeps that
/// version's number.
pub fn admit<'a>(cluster: &'a Cluster, candidate: Candidate<'a>) -> Result<Admitted<'a>, AdmissionRejection> {
    let job = candidate.job;
    let spec = &*candidate.spec;
    let current = cluster.job(job).map(AsRef::as_ref);

    // A job that has ended can outlive its namespace, and it must still be possible to purge it.
    if candidate.cause != VersionCause::Stop {
        check_namespace(cluster, job.namespace())?;
    }
    match candidate.cause {
        VersionCause::Submission { region } => {
            check_region(region, spec)?;
            check_size(job, spec)?;
            if let Some(current) = current {
                check_kind(current, spec)?;
                check_role(current, spec)?;
            }
            check_dependency_cycle(cluster, job, spec)?;
        }
        // The child can be larger than its parent, by a longer name, a payload and metadata.
        VersionCause::Dispatch | VersionCause::ForcedLaunch => check_size(job, spec)?,
        // These copy a spec that was checked when it was submitted.
        VersionCause::Scaling | VersionCause::Stop | VersionCause::ScheduledLaunch | VersionCause::AutoRevert => {}
    }

    let version = match current {
        None => Version::ZERO,
        Some(current) if candidate.equals_latest_version_of(current) => current.version(),
        Some(current) => current.version().next(),
    };
    Ok(Admitted { candidate, current, version })
}

impl Candidate<'_> {
    /// A purge is always a change, because it frees the job's name.
    fn equals_latest_version_of(&self, job: &Job) -> bool {
        let has_same_desire = match self.desire {
            Desire::Run => !job.is_stopped(),
            Desire::Stop { purge, .. } => job.is_stopped() && !purge,
        };
        has_same_desire && *job.spec() == *self.spec
    }

    fn trigger(&self) -> Trigger {
        match (self.cause, self.desire) {
            (VersionCause::ForcedLaunch | VersionCause::ScheduledLaunch, _) => Trigger::Launched,
            (_, Desire::Run) => Trigger::JobRegistered,
            (_, Desire::Stop { .. }) => Trigger::JobDeregistered,
        }
    }
}

impl Admitted<'_> {
    /// If the candidate equals the job's latest version, returns the index at which that version was submitted.
    pub fn unchanged_since(&self) -> Option<Index> {
        self.unchanged_job().map(|job| job.latest.submitted.index)
    }

    /// Returns the version for a dry run, which appends nothing. A new job gets an incarnation that no real job has.
    pub fn into_preview(self) -> JobVersion {
        let incarnation = self.current.map_or(Incarnation::from_u128(0), Job::incarnation);
        self.into_definition(incarnation)
    }

    /// Builds the events, with a random id for the eval and for the incarnation of a new job.
    pub fn into_events(self, entropy: &mut Entropy) -> VersionEvents {
        let incarnation = self.current.map_or_else(|| Incarnation::random(entropy), Job::incarnation);
        let evaluation = (!self.candidate.spec.is_parent()).then(|| Evaluation {
            eval: EvalId::random(entropy),
            job: self.candidate.job.clone(),
            incarnation,
            trigger: self.candidate.trigger(),
        });
        let eval = evaluation.as_ref().map(|evaluation| evaluation.eval);

        let mut events = Vec::new();
        let definition = match self.unchanged_job() {
            Some(job) => Arc::clone(&job.latest.definition),
            None => {
                let created = self.current.map(|job| job.created);
                let desire = self.candidate.desire;
                let definition = Arc::new(self.into_definition(incarnation));
                events.push(version_event(Arc::clone(&definition), created, desire));
                definition
            }
        };
        events.extend(evaluation.map(Event::EvalCreated));
        VersionEvents { events, definition, eval }
    }

    fn unchanged_job(&self) -> Option<&Job> {
        self.current.filter(|job| job.version() == self.version)
    }

    fn into_definition(self, incarnation: Incarnation) -> JobVersion {
        let Candidate { job, spec, .. } = self.candidate;
        JobVersion { job: job.clone(), incarnation, version: self.version, spec: spec.into_owned() }
    }
}

/// `created` is the index of the job's first version, or `None` if this is the first.
fn version_event(definition: Arc<JobVersion>, created: Option<Index>, desire: Desire) -> Event {
    match desire {
        Desire::Run => Event::JobRegistered { definition, created },
        Desire::Stop { purge, skip_shutdown_delay } => {
            Event::JobDeregistered { definition, created, purge, skip_shutdown_delay }
        }
    }
}

/// Rejects a write into a namespace that does not exist. The api also calls this before it writes a variable, or acts
/// on an existing job.
pub fn check_namespace(cluster: &Cluster, name: &str) -> Result<(), AdmissionRejection> {
    if !cluster.scopes().has_namespace(name) {
        return Err(AdmissionRejection::UnknownNamespace(name.into()));
    }
    Ok(())
}

fn check_region(served: &str, spec: &JobSpec) -> Result<(), AdmissionRejection> {
    if spec.region != served {
        return Err(AdmissionRejection::UnknownRegion { asked: spec.region.clone(), served: served.into() });
    }
    Ok(())
}

fn check_size(job: &JobKey, spec: &JobSpec) -> Result<(), AdmissionRejection> {
    let bytes = encoded_len(spec) + job.as_str().len();
    if bytes > MAX_JOB_BYTES {
        return Err(AdmissionRejection::JobTooLarge { bytes });
    }
    Ok(())
}

fn check_kind(current: &Job, spec: &JobSpec) -> Result<(), AdmissionRejection> {
    let from = current.spec().kind;
    let to = spec.kind;
    if from != to {
        return Err(AdmissionRejection::KindChanged { job: current.key().clone(), from, to });
    }
    Ok(())
}

/// A job may not change between running tasks and launching children. An ordinary job that became a parent would leave
/// its allocs behind, and a parent that became an ordinary job would start to run its tasks.
fn check_role(current: &Job, spec: &JobSpec) -> Result<(), AdmissionRejection> {
    let role = |spec: &JobSpec| match (&spec.origin, &spec.periodic, &spec.parameterized) {
        (Some(_), ..) => "the child of another job",
        (None, Some(_), Some(_)) => "periodic and parameterized",
        (None, Some(_), None) => "periodic",
        (None, None, Some(_)) => "parameterized",
        (None, None, None) => "an ordinary job",
    };
    let from = role(current.spec());
    let to = role(spec);
    if from != to {
        return Err(AdmissionRejection::RoleChanged { job: current.key().clone(), from, to });
    }
    Ok(())
}

/// Searches depth first for a path from the dependencies of `spec` back to `job`, through each job's latest version.
fn check_dependency_cycle(cluster: &Cluster, job: &JobKey, spec: &JobSpec) -> Result<(), AdmissionRejection> {
    // Maps each job that the search has reached to the job that depends on it, so that a cycle can be traced back.
    let mut needed_by = BTreeMap::<&str, &str>::new();
    let mut to_visit = vec![(job.id(), spec)];
    while let Some((id, spec)) = to_visit.pop() {
        for dependency in &spec.dependencies {
            if dependency.job == job.id() {
                let path_back = std::iter::successors(Some(id), |id| needed_by.get(id).copied());
                let mut cycle: Vec<String> = [job.id()].into_iter().chain(path_back).map(str::to_owned).collect();
                cycle.reverse();
                return Err(AdmissionRejection::DependencyCycle(cycle));
            }
            if let Entry::Vacant(unvisited) = needed_by.entry(&dependency.job) {
                unvisited.insert(id);
                if let Some(next) = cluster.job(&job.sibling(&dependency.job)) {
                    to_visit.push((next.key().id(), next.spec()));
                }
            }
        }
    }
    Ok(())
}
