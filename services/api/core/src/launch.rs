//! The rules for launching a job's children on request, and for what a job may become and depend on.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use orch_model::eval::Trigger;
use orch_model::job::{Dispatch, JobSpec, JobVersion, Labels, Parameterized, Payload, PayloadRule};
use orch_model::{Entropy, Event, Incarnation, Index, JobKey, Name, Timestamp, Version};
use orch_state::Cluster;
use orch_state::cluster::Job;

use super::rules::{Decision, check_size, open_eval};
use super::{Receipt, Rejection};

#[derive(Debug, Clone, PartialEq)]
pub enum Launch {
    /// A periodic job launches now, whether or not that overlaps. Its schedule is not touched.
    Force {
        now: Timestamp,
    },
    Dispatch(Box<DispatchOrder>),
}

#[derive(Debug, Clone, PartialEq)]
pub struct DispatchOrder {
    /// From [`dispatched_child`]. The one who asks chooses it, and so can tell it to the user.
    pub child: JobKey,
    pub meta: Labels,
    pub dispatch: Dispatch,
    /// In place of the parent's.
    pub priority: Option<u8>,
}

/// A name for a new child of `parent`, with the user's `prefix` in it unless that is empty.
pub fn dispatched_child(parent: &JobKey, prefix: &str, now: Timestamp, entropy: &mut Entropy) -> JobKey {
    let (dash, seconds) = (if prefix.is_empty() { "" } else { "-" }, now.to_utc().timestamp());
    parent.child(&format!("dispatch-{prefix}{dash}{seconds}-{:08x}", entropy.below(1 << 32)))
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum LaunchRefusal {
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
    #[error("the payload has {0} bytes, and the limit is {max}; pass a reference to the data", max = Payload::MAX_BYTES)]
    PayloadTooLarge(usize),
    #[error("the dispatch lacks the required meta keys {0:?}")]
    MetaMissing(Vec<Name>),
    #[error("the dispatch has unpermitted meta keys {0:?}; the job lists those it takes in its parameterized block")]
    MetaUnpermitted(Vec<Name>),
    /// The user is told of that child, as if the request had just made it.
    #[error("this idempotency token has dispatched job {child} before")]
    Repeated { child: Name, created: Index },
    #[error("there is a job {0} already; ask again, which chooses another ID")]
    ChildExists(JobKey),
    #[error("job {job} is {from}, and cannot become {to}; purge it first, or use another ID")]
    RoleChanged { job: JobKey, from: &'static str, to: &'static str },
    #[error("these jobs would wait for each other for ever: {}; remove one of the dependencies", .0.join(" -> "))]
    Cycle(Vec<String>),
}

pub(super) fn decide(cluster: &Cluster, key: &JobKey, launch: &Launch, entropy: &mut Entropy) -> Decision {
    let parent = cluster.job(key).ok_or_else(|| Rejection::UnknownJob(key.clone()))?;
    match launch {
        Launch::Force { now } => force(cluster, parent, *now, entropy),
        Launch::Dispatch(order) => dispatch(cluster, parent, order, entropy),
    }
}

fn force(cluster: &Cluster, parent: &Job, now: Timestamp, entropy: &mut Entropy) -> Decision {
    let (key, spec) = (parent.key(), parent.spec());
    spec.periodic.as_ref().ok_or_else(|| LaunchRefusal::NotPeriodic(key.clone()))?;
    spec.schedule().ok_or_else(|| LaunchRefusal::Unscheduled(key.clone()))?;
    let mut child = key.periodic_child(now);
    if cluster.job(&child).is_some() {
        child = key.sibling(&format!("{}-{:08x}", child.id(), entropy.below(1 << 32)));
    }
    register(cluster, parent, (spec.launched(key, &child), child), Trigger::Launched, entropy)
}

fn dispatch(cluster: &Cluster, parent: &Job, order: &DispatchOrder, entropy: &mut Entropy) -> Decision {
    let (key, incarnation, token) = (parent.key(), parent.incarnation(), order.dispatch.token.as_ref());
    let parameters = parent.spec().parameters().ok_or_else(|| LaunchRefusal::NotParameterized(key.clone()))?;
    if let Some((child, created)) = token.and_then(|token| cluster.dispatched_with(parent, token)) {
        return Err(LaunchRefusal::Repeated { child, created }.into());
    }
    check_arguments(parameters, order)?;
    let mut spec = parent.spec().dispatched(key, &order.child, order.dispatch.clone(), &order.meta);
    spec.priority = order.priority.unwrap_or(spec.priority);

    let (mut events, receipt) =
        register(cluster, parent, (spec, order.child.clone()), Trigger::JobRegistered, entropy)?;
    if let Some(token) = token.cloned() {
        let number = cluster.redeemed_tokens(incarnation).map(|used| used.number + 1).max().unwrap_or(0);
        let (job, child) = (key.clone(), order.child.id().into());
        events.push(Event::DispatchTokenUsed { job, incarnation, number, token, child });
    }
    Ok((events, receipt))
}

fn check_arguments(parameters: &Parameterized, order: &DispatchOrder) -> Result<(), LaunchRefusal> {
    let Parameterized { payload, meta_required, meta_optional } = parameters;
    match (payload, order.dispatch.payload.0.len()) {
        (PayloadRule::Required, 0) => return Err(LaunchRefusal::PayloadRequired),
        (PayloadRule::Forbidden, 1..) => return Err(LaunchRefusal::PayloadForbidden),
        (_, bytes) if bytes > Payload::MAX_BYTES => return Err(LaunchRefusal::PayloadTooLarge(bytes)),
        _ => {}
    }
    let is_known = |key: &Name| meta_required.contains(key) || meta_optional.contains(key);
    let unpermitted: Vec<Name> = order.meta.keys().filter(|key| !is_known(key)).cloned().collect();
    let missing: Vec<Name> = meta_required.iter().filter(|key| !order.meta.contains_key(*key)).cloned().collect();
    match (unpermitted.is_empty(), missing.is_empty()) {
        (false, _) => Err(LaunchRefusal::MetaUnpermitted(unpermitted)),
        (_, false) => Err(LaunchRefusal::MetaMissing(missing)),
        _ => Ok(()),
    }
}

/// A child that is periodic in its turn gets no eval.
fn register(
    cluster: &Cluster,
    parent: &Job,
    (spec, job): (JobSpec, JobKey),
    trigger: Trigger,
    entropy: &mut Entropy,
) -> Decision {
    if parent.is_stopped() {
        return Err(LaunchRefusal::Stopped(parent.key().clone()).into());
    }
    if cluster.job(&job).is_some() {
        return Err(LaunchRefusal::ChildExists(job).into());
    }
    check_size(&job, &spec)?;
    let incarnation = Incarnation::random(entropy);
    let (eval, opened) = (!spec.is_parent()).then(|| open_eval(&job, incarnation, trigger, entropy)).unzip();
    let definition = Arc::new(JobVersion { job, incarnation, version: Version::ZERO, spec });
    let events = [Event::JobRegistered { definition, created: None }].into_iter().chain(opened).collect();
    Ok((events, Receipt { eval, kept: None }))
}

/// A job that ran tasks would leave them behind by becoming a parent, and a parent would start to run them.
pub(super) fn check_role(current: &Job, spec: &JobSpec) -> Result<(), LaunchRefusal> {
    let role = |spec: &JobSpec| match (&spec.origin, &spec.periodic, &spec.parameterized) {
        (Some(_), ..) => "the child of another job",
        (None, Some(_), Some(_)) => "periodic and parameterized",
        (None, Some(_), None) => "periodic",
        (None, None, Some(_)) => "parameterized",
        (None, None, None) => "an ordinary job",
    };
    let (from, to) = (role(current.spec()), role(spec));
    if from == to { Ok(()) } else { Err(LaunchRefusal::RoleChanged { job: current.key().clone(), from, to }) }
}

/// Looks for a way from `spec`'s dependencies back to `job`, through the latest versions of the jobs that there are.
pub(super) fn check_cycle(cluster: &Cluster, job: &JobKey, spec: &JobSpec) -> Result<(), LaunchRefusal> {
    let (mut needed_by, mut open) = (BTreeMap::<&str, &str>::new(), vec![(job.id(), spec)]);
    while let Some((id, spec)) = open.pop() {
        for dependency in &spec.dependencies {
            if dependency.job == job.id() {
                let back = std::iter::successors(Some(id), |id| needed_by.get(id).copied());
                let mut cycle: Vec<String> = [job.id()].into_iter().chain(back).map(str::to_owned).collect();
                cycle.reverse();
                return Err(LaunchRefusal::Cycle(cycle));
            }
            if let Entry::Vacant(unseen) = needed_by.entry(&dependency.job) {
                unseen.insert(id);
                open.extend(cluster.job(&job.sibling(&dependency.job)).map(|next| (next.key().id(), next.spec())));
            }
        }
    }
    Ok(())
}
