//! The changes that the scheduler makes to jobs: reverts after a failed deployment, and launches of periodic jobs.
//!
//! These changes are appended to the intent subject, like users' writes, so the fence refuses one that was decided
//! without seeing a user's write. Each change follows from facts in the log, and stays due until the view shows that it
//! has been made. So this module never needs to learn whether a draft reached the log, and even a scheduler that has
//! lost its leadership can only append a correct change.

use std::borrow::Cow;
use std::collections::BTreeSet;

use orch_model::draft::{Draft, Proposal};
use orch_model::job::JobSpec;
use orch_model::{Actor, Entropy, Event, Incarnation, Index, JobKey, Subject, Timestamp};
use orch_state::Cluster;
use orch_state::admission::{Candidate, VersionCause, admit};
use orch_state::cluster::Desire;

use super::periodic::PeriodicLaunches;

/// The most jobs that one draft changes. Each job gets a record of its own.
const MAX_JOBS: usize = 16;

#[derive(Default)]
pub(super) struct Intents {
    /// The jobs whose deployment may have failed.
    revert_candidates: BTreeSet<Incarnation>,
    launches: PeriodicLaunches,
}

impl Intents {
    /// Notes that a job has been planned. The next call of [`Self::decide`] checks whether it needs a change.
    pub fn note_planned(&mut self, job: Incarnation) {
        self.revert_candidates.insert(job);
    }

    /// Sets the timer for the job's next launch, if it is periodic.
    pub fn schedule_launch(&mut self, cluster: &Cluster, job: Incarnation) {
        self.launches.schedule_next(cluster, job);
    }

    pub fn next_launch(&self) -> Option<Timestamp> {
        self.launches.next_due()
    }

    pub fn decide(&mut self, cluster: &Cluster, actor: &Actor, now: Timestamp, entropy: &mut Entropy) -> Option<Draft> {
        let proposal = |events, cause| Proposal {
            subject: Subject::Intent,
            actor: actor.clone(),
            sender: None,
            cause: Some(cause),
            events,
        };
        let mut proposals = Vec::new();
        self.revert_candidates.retain(|&job| {
            let Some(revert) = Revert::due_for(cluster, job) else { return false };
            if proposals.len() < MAX_JOBS
                && let Some(events) = revert.events(cluster, entropy)
            {
                proposals.push(proposal(events, revert.failed_at));
            }
            true
        });
        for launch in self.launches.decide(cluster, now, MAX_JOBS - proposals.len(), entropy) {
            proposals.push(proposal(launch.events, launch.cause));
        }
        (!proposals.is_empty()).then_some(Draft(proposals))
    }
}

/// A revert that a failed deployment calls for.
struct Revert<'a> {
    job: &'a JobKey,
    stable_spec: &'a JobSpec,
    /// The index of the record in which the deployment failed.
    failed_at: Index,
}

impl<'a> Revert<'a> {
    fn due_for(cluster: &'a Cluster, incarnation: Incarnation) -> Option<Self> {
        let deployment = cluster.deployments_of(incarnation).next_back()?;
        let job = cluster.job(&deployment.state.job).filter(|job| job.incarnation() == incarnation)?;
        let stable_spec = &job.revision(cluster.due_revert(job)?)?.definition.spec;
        Some(Self { job: job.key(), stable_spec, failed_at: deployment.modified.index })
    }

    /// Returns `None` if the stable spec fails the admission checks that every new version must pass, or would change
    /// nothing. The revert then stays due, and the next decision tries it again.
    fn events(&self, cluster: &Cluster, entropy: &mut Entropy) -> Option<Vec<Event>> {
        let candidate = Candidate {
            job: self.job,
            spec: Cow::Borrowed(self.stable_spec),
            desire: Desire::Run,
            cause: VersionCause::AutoRevert,
        };
        let admitted = admit(cluster, candidate).ok()?;
        admitted.unchanged_since().is_none().then(|| admitted.into_events(entropy).events)
    }
}
