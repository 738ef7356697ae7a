//! Ranges of rows that may be too long to read in one hold of the view's lock, and so are read in batches.

use std::ops::{Bound, RangeInclusive};
use std::sync::Arc;

use orch_model::{AllocId, DeploymentId, EvalId, JobKey};
use orch_state::Cluster;
use orch_state::cluster::{Alloc, DeploymentRow, Eval, Job};

pub trait RowRange {
    type Row;

    /// Returns up to `limit` rows from the start, or from after the row `after`, which may have been removed since.
    fn rows<'a>(&self, cluster: &'a Cluster, after: Option<&Self::Row>, limit: usize) -> Vec<&'a Arc<Self::Row>>;
}

fn remaining<I: Copy>(ids: &RangeInclusive<I>, after: Option<I>) -> (Bound<I>, Bound<I>) {
    (after.map_or(Bound::Included(*ids.start()), Bound::Excluded), Bound::Included(*ids.end()))
}

impl RowRange for RangeInclusive<AllocId> {
    type Row = Alloc;

    fn rows<'a>(&self, cluster: &'a Cluster, after: Option<&Alloc>, limit: usize) -> Vec<&'a Arc<Alloc>> {
        cluster.allocs(remaining(self, after.map(Alloc::id))).take(limit).collect()
    }
}

impl RowRange for RangeInclusive<EvalId> {
    type Row = Eval;

    fn rows<'a>(&self, cluster: &'a Cluster, after: Option<&Eval>, limit: usize) -> Vec<&'a Arc<Eval>> {
        cluster.evals(remaining(self, after.map(Eval::id))).take(limit).collect()
    }
}

impl RowRange for RangeInclusive<DeploymentId> {
    type Row = DeploymentRow;

    fn rows<'a>(
        &self,
        cluster: &'a Cluster,
        after: Option<&DeploymentRow>,
        limit: usize,
    ) -> Vec<&'a Arc<DeploymentRow>> {
        cluster.deployments(remaining(self, after.map(DeploymentRow::id))).take(limit).collect()
    }
}

/// The jobs whose keys start with this prefix, or all jobs.
pub struct JobsWithPrefix(pub Option<JobKey>);

impl RowRange for JobsWithPrefix {
    type Row = Job;

    fn rows<'a>(&self, cluster: &'a Cluster, after: Option<&Job>, limit: usize) -> Vec<&'a Arc<Job>> {
        let first = self.0.as_ref().map_or(Bound::Unbounded, Bound::Included);
        let jobs = cluster.jobs((after.map_or(first, |job| Bound::Excluded(job.key())), Bound::Unbounded));
        let prefix = self.0.as_ref().map_or("", JobKey::as_str);
        jobs.take_while(|job| job.key().as_str().starts_with(prefix)).take(limit).collect()
    }
}
