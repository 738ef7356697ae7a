//! Whether a job's latest version is to have allocs: it may only launch others, be over, or wait for other jobs.

use orch_model::eval::WaitReason;
use orch_model::job::JobKind;
use orch_model::{Event, Name};
use orch_state::Cluster;
use orch_state::cluster::{Job, JobStatus};

use super::Context;

pub(super) enum Admission {
    Open,
    /// Its dependencies are met, which the log has yet to say. From then on they are never looked at again.
    Released,
    Held {
        unmet: Vec<WaitReason>,
        /// The job as it was before, which is looked after meanwhile as if nothing had been submitted.
        earlier: Option<Box<Job>>,
    },
    Closed,
}

impl Admission {
    pub fn of(cluster: &Cluster, job: Option<&Job>) -> Self {
        let Some(job) = job.filter(|job| !job.is_stopped() && !job.spec().is_parent()) else { return Self::Closed };
        let spec = job.spec();
        // One launch is one run. Otherwise each node that joins would run every period that there has been.
        if spec.kind == JobKind::Sysbatch && spec.origin.is_some() && cluster.job_status(job) == JobStatus::Dead {
            return Self::Closed;
        }
        if job.latest.may_start() {
            return Self::Open;
        }
        let unmet = unmet_dependencies(cluster, job);
        if unmet.is_empty() {
            return Self::Released;
        }
        let earlier = job.in_force().map(|revision| {
            let earlier = job.earlier.range(..revision.definition.version).map(|(&at, it)| (at, it.clone())).collect();
            Box::new(Job { created: job.created, latest: revision.clone(), earlier })
        });
        Self::Held { unmet, earlier }
    }

    /// What is planned for in place of the job as it was submitted.
    pub fn stand_in(&self) -> Option<&Job> {
        if let Self::Held { earlier, .. } = self { earlier.as_deref() } else { None }
    }

    pub fn lets_groups_run(&self) -> bool {
        matches!(self, Self::Open | Self::Released) || self.stand_in().is_some_and(|job| !job.is_stopped())
    }

    /// Says in the plan what holds the job, or that nothing does any more.
    pub fn record(&self, cx: &mut Context, job: &Job) {
        match self {
            Self::Released => {
                let (incarnation, version) = (job.incarnation(), job.version());
                cx.orders.state(Event::DependenciesMet { job: job.key().clone(), incarnation, version });
            }
            Self::Held { unmet, .. } => {
                unmet.iter().for_each(|reason| cx.orders.wait(&Name::default(), 0, reason.clone()));
                cx.watch.jobs = job.spec().dependencies.iter().map(|it| job.key().sibling(&it.job)).collect();
            }
            Self::Open | Self::Closed => {}
        }
    }
}

pub(crate) fn unmet_dependencies(cluster: &Cluster, job: &Job) -> Vec<WaitReason> {
    let each = job.spec().dependencies.iter();
    each.filter_map(|it| Some(WaitReason::Dependency(it.clone(), cluster.hindrance(job.key(), it)?))).collect()
}
