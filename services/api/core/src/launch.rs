//! The rules for launching a child job on request: dispatching a parameterized job, and forcing a periodic one.

use std::borrow::Cow;

use orch_model::job::{Dispatch, JobSpec, Labels, Parameterized, Payload, PayloadRule};
use orch_model::{Entropy, Event, Index, JobKey, Name, Timestamp};
use orch_state::Cluster;
use orch_state::admission::{Candidate, VersionCause};
use orch_state::cluster::{Desire, Job};

use crate::rules::Decision;
use crate::{Rejection, jobs};

#[derive(Debug, Clone, PartialEq)]
pub enum Launch {
    /// Launches a periodic job now, even if an earlier child still runs. The schedule is not affected.
    Force {
        now: Timestamp,
    },
    Dispatch(Box<DispatchCommand>),
}

#[derive(Debug, Clone, PartialEq)]
pub struct DispatchCommand {
    /// The child's key, from [`dispatched_child`]. The HTTP handler chooses it, because the reply has to name it.
    pub child: JobKey,
    pub meta: Labels,
    /// The payload and the idempotency token.
    pub dispatch: Dispatch,
    /// Overrides the parent's priority.
    pub priority: Option<u8>,
}

/// Chooses a key for a new child of `parent`. The key contains the user's `prefix`, which may be empty.
pub fn dispatched_child(parent: &JobKey, prefix: &str, now: Timestamp, entropy: &mut Entropy) -> JobKey {
    let dash = if prefix.is_empty() { "" } else { "-" };
    let seconds = now.to_utc().timestamp();
    parent.child(&format!("dispatch-{prefix}{dash}{seconds}-{:08x}", entropy.below(1 << 32)))
}

/// Why a [`Launch`] was rejected.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum LaunchRejection {
    #[error("job {0} is not periodic, so no launch of it can be forced")]
    NotPeriodic(JobKey),
    #[error("job {0} has no schedule in force; enable its periodic block, or dispatch it if it is parameterized")]
    Unscheduled(JobKey),
    #[error("job {0} is not a parameterized job, so it cannot be dispatched")]
    NotParameterized(JobKey),
    #[error("job {0} is stopped, and launches nothing; start it first")]
    Stopped(JobKey),
    #[error("job {0} only launches other jobs, and has nothing to evaluate; name one of its children")]
    NothingToEvaluate(JobKey),
    #[error("this job requires a payload; give it one that is not empty")]
    PayloadRequired,
    #[error("this job forbids a payload; leave it out")]
    PayloadForbidden,
    #[error(
        "the payload has {0} bytes, and the limit is {max}; pass a reference to the data",
        max = Payload::MAX_BYTES
    )]
    PayloadTooLarge(usize),
    #[error("the dispatch lacks the required meta keys {0:?}")]
    MetaMissing(Vec<Name>),
    #[error("the dispatch has unpermitted meta keys {0:?}; the job lists those it takes in its parameterized block")]
    MetaUnpermitted(Vec<Name>),
    /// The idempotency token was used before. The HTTP handler replies with the existing child, as if this request had
    /// created it.
    #[error("this idempotency token has dispatched job {child} before")]
    Repeated { child: Name, created: Index },
    #[error("there is a job {0} already; ask again, which chooses another ID")]
    ChildExists(JobKey),
}

pub(crate) fn decide(
    cluster: &Cluster,
    parent: &Job,
    launch: &Launch,
    entropy: &mut Entropy,
) -> Result<Decision, Rejection> {
    match launch {
        Launch::Force { now } => force(cluster, parent, *now, entropy),
        Launch::Dispatch(request) => dispatch(cluster, parent, request, entropy),
    }
}

fn force(cluster: &Cluster, parent: &Job, now: Timestamp, entropy: &mut Entropy) -> Result<Decision, Rejection> {
    let key = parent.key();
    if parent.spec().periodic.is_none() {
        return Err(LaunchRejection::NotPeriodic(key.clone()).into());
    }
    if parent.spec().schedule().is_none() {
        return Err(LaunchRejection::Unscheduled(key.clone()).into());
    }
    let mut child = key.periodic_child(now);
    // A child's ID contains its launch time in whole seconds, so a second launch within that second needs a suffix.
    if cluster.job(&child).is_some() {
        child = key.sibling(&format!("{}-{:08x}", child.id(), entropy.below(1 << 32)));
    }
    let spec = parent.spec().launched(key, &child);
    register_child(cluster, parent, &child, spec, VersionCause::ForcedLaunch, entropy)
}

fn dispatch(
    cluster: &Cluster,
    parent: &Job,
    request: &DispatchCommand,
    entropy: &mut Entropy,
) -> Result<Decision, Rejection> {
    let key = parent.key();
    let parameters = parent.spec().parameters().ok_or_else(|| LaunchRejection::NotParameterized(key.clone()))?;
    let token = request.dispatch.token.as_ref();
    if let Some((child, created)) = token.and_then(|token| cluster.dispatched_with(parent, token)) {
        return Err(LaunchRejection::Repeated { child, created }.into());
    }
    check_arguments(parameters, request)?;
    let mut spec = parent.spec().dispatched(key, &request.child, request.dispatch.clone(), &request.meta);
    spec.priority = request.priority.unwrap_or(spec.priority);

    let mut decision = register_child(cluster, parent, &request.child, spec, VersionCause::Dispatch, entropy)?;
    if let Some(token) = token {
        let incarnation = parent.incarnation();
        decision.events.push(Event::DispatchTokenUsed {
            job: key.clone(),
            incarnation,
            number: cluster.used_dispatch_tokens(incarnation).map(|used| used.number + 1).max().unwrap_or(0),
            token: token.clone(),
            child: request.child.id().into(),
        });
    }
    Ok(decision)
}

/// Checks the payload and the metadata of a dispatch against the job's `parameterized` block.
fn check_arguments(parameters: &Parameterized, request: &DispatchCommand) -> Result<(), LaunchRejection> {
    let Parameterized { payload, meta_required, meta_optional } = parameters;
    match (payload, request.dispatch.payload.0.len()) {
        (PayloadRule::Required, 0) => return Err(LaunchRejection::PayloadRequired),
        (PayloadRule::Forbidden, 1..) => return Err(LaunchRejection::PayloadForbidden),
        (_, bytes) if bytes > Payload::MAX_BYTES => return Err(LaunchRejection::PayloadTooLarge(bytes)),
        _ => {}
    }
    let is_permitted = |key: &Name| meta_required.contains(key) || meta_optional.contains(key);
    let unpermitted: Vec<Name> = request.meta.keys().filter(|key| !is_permitted(key)).cloned().collect();
    if !unpermitted.is_empty() {
        return Err(LaunchRejection::MetaUnpermitted(unpermitted));
    }
    let missing: Vec<Name> = meta_required.iter().filter(|key| !request.meta.contains_key(*key)).cloned().collect();
    if !missing.is_empty() {
        return Err(LaunchRejection::MetaMissing(missing));
    }
    Ok(())
}

fn register_child(
    cluster: &Cluster,
    parent: &Job,
    child: &JobKey,
    spec: JobSpec,
    cause: VersionCause,
    entropy: &mut Entropy,
) -> Result<Decision, Rejection> {
    if parent.is_stopped() {
        return Err(LaunchRejection::Stopped(parent.key().clone()).into());
    }
    if cluster.job(child).is_some() {
        return Err(LaunchRejection::ChildExists(child.clone()).into());
    }
    jobs::add_version(cluster, Candidate { job: child, spec: Cow::Owned(spec), desire: Desire::Run, cause }, entropy)
}
