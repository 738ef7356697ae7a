//! Decides whether a job's latest version is to have allocs. It is not if the job is stopped, is periodic or
//! parameterized, or is waiting for the jobs that it depends on.

use orch_model::eval::WaitReason;
use orch_model::job::JobKind;
use orch_model::{Event, Name};
use orch_state::Cluster;
use orch_state::cluster::{Job, JobStatus};

use super::context::Context;

pub(super) enum Readiness {
    Ready,
    /// The version's dependencies are met, and the log does not say so yet. Once it does, they are not checked again.
    NewlyReady,
    Waiting {
        unmet: Vec<WaitReason>,
        /// The job as it was before the waiting version, which is reconciled in the meantime as if nothing had been
        /// submitted. `None` if no earlier version is to keep running.
        earlier: Option<Box<Job>>,
    },
    NothingToRun,
}

impl Readiness {
    pub fn of(cluster: &Cluster, job: Option<&Job>) -> Self {
        let Some(job) = job.filter(|job| !job.is_stopped() && !job.spec().is_parent()) else {
            return Self::NothingToRun;
        };
        let spec = job.spec();
        // A sysbatch job that a parent launched stays finished once it has finished. Otherwise a node that joins would
        // run every past launch.
        if spec.kind == JobKind::Sysbatch && spec.origin.is_some() && cluster.job_status(job) == JobStatus::Dead {
            return Self::NothingToRun;
        }
        if job.latest.may_start() {
            return Self::Ready;
        }
        let unmet = unmet_dependencies(cluster, job);
        if unmet.is_empty() {
            return Self::NewlyReady;
        }
        let earlier = job.in_force().map(|in_force| {
            let older = job.earlier.range(..in_force.definition.version);
            let earlier = older.map(|(&version, revision)| (version, revision.clone())).collect();
            Box::new(Job { created: job.created, latest: in_force.clone(), earlier })
        });
        Self::Waiting { unmet, earlier }
    }

    /// Returns the job to reconcile in place of the submitted one, while that waits for its dependencies.
    pub fn earlier_job(&self) -> Option<&Job> {
        if let Self::Waiting { earlier, .. } = self { earlier.as_deref() } else { None }
    }

    pub fn lets_groups_run(&self) -> bool {
        matches!(self, Self::Ready | Self::NewlyReady) || self.earlier_job().is_some_and(|job| !job.is_stopped())
    }

    /// Records in the plan which dependencies the job waits for, or that they have all been met.
    pub fn report(&self, cx: &mut Context, job: &Job) {
        match self {
            Self::NewlyReady => cx.plan.add_event(Event::DependenciesMet {
                job: job.key().clone(),
                incarnation: job.incarnation(),
                version: job.version(),
            }),
            Self::Waiting { unmet, .. } => {
                // The whole job waits, so the entries name no group and count no allocs.
                for reason in unmet {
                    cx.plan.report_waiting(&Name::default(), 0, reason.clone());
                }
                let dependencies = job.spec().dependencies.iter();
                cx.wakeups.on_change_to = dependencies.map(|dependency| job.key().sibling(&dependency.job)).collect();
            }
            Self::Ready | Self::NothingToRun => {}
        }
    }
}

pub(crate) fn unmet_dependencies(cluster: &Cluster, job: &Job) -> Vec<WaitReason> {
    let unmet = job.spec().dependencies.iter().filter_map(|dependency| {
        let reason = cluster.unmet_reason(job.key(), dependency)?;
        Some(WaitReason::Dependency(dependency.clone(), reason))
    });
    unmet.collect()
}
