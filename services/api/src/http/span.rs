//! The parts of the tables that can be too long to go through under one hold of the view's lock.

use std::ops::{Bound, RangeInclusive};
use std::sync::Arc;

use orch_model::{AllocId, DeploymentId, EvalId, JobKey};
use orch_state::Cluster;
use orch_state::cluster::{Alloc, Eval, Job, Rollout};

pub trait Span {
    type Row;

    /// The first `most` rows, or those that follow `after`, which need not be there any more.
    fn rows<'a>(&self, cluster: &'a Cluster, after: Option<&Self::Row>, most: usize) -> Vec<&'a Arc<Self::Row>>;
}

fn rest<I: Copy>(ids: &RangeInclusive<I>, after: Option<I>) -> (Bound<I>, Bound<I>) {
    (after.map_or(Bound::Included(*ids.start()), Bound::Excluded), Bound::Included(*ids.end()))
}

impl Span for RangeInclusive<AllocId> {
    type Row = Alloc;

    fn rows<'a>(&self, cluster: &'a Cluster, after: Option<&Alloc>, most: usize) -> Vec<&'a Arc<Alloc>> {
        cluster.allocs(rest(self, after.map(Alloc::id))).take(most).collect()
    }
}

impl Span for RangeInclusive<EvalId> {
    type Row = Eval;

    fn rows<'a>(&self, cluster: &'a Cluster, after: Option<&Eval>, most: usize) -> Vec<&'a Arc<Eval>> {
        cluster.evals(rest(self, after.map(Eval::id))).take(most).collect()
    }
}

impl Span for RangeInclusive<DeploymentId> {
    type Row = Rollout;

    fn rows<'a>(&self, cluster: &'a Cluster, after: Option<&Rollout>, most: usize) -> Vec<&'a Arc<Rollout>> {
        cluster.deployments(rest(self, after.map(Rollout::id))).take(most).collect()
    }
}

/// The jobs whose keys start with this one, or all of them.
pub struct JobsUnder(pub Option<JobKey>);

impl Span for JobsUnder {
    type Row = Job;

    fn rows<'a>(&self, cluster: &'a Cluster, after: Option<&Job>, most: usize) -> Vec<&'a Arc<Job>> {
        let first = self.0.as_ref().map_or(Bound::Unbounded, Bound::Included);
        let jobs = cluster.jobs((after.map_or(first, |job| Bound::Excluded(job.key())), Bound::Unbounded));
        let prefix = self.0.as_ref().map_or("", JobKey::as_str);
        jobs.take_while(|job| job.key().as_str().starts_with(prefix)).take(most).collect()
    }
}
