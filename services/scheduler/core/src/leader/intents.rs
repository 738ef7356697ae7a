//! The changes that the scheduler makes to jobs. They go on the intent subject, where they cannot race with a user's.
//!
//! Each follows from facts in the log, and stays due until a view shows it done. So it needs no word of what became of a
//! draft, and even a scheduler that has been deposed can only append what is right.

use std::collections::BTreeSet;
use std::sync::Arc;

use orch_model::deployment::DeploymentStatus;
use orch_model::draft::{Draft, Proposal};
use orch_model::eval::{Evaluation, Trigger};
use orch_model::job::JobVersion;
use orch_model::{Actor, Entropy, EvalId, Event, Incarnation, Index, Subject, Timestamp};
use orch_state::Cluster;

use super::timetable::Timetable;

/// The most jobs that one draft changes, each in a record of its own.
const MAX_JOBS: usize = 16;

#[derive(Default)]
pub(super) struct Intents {
    /// The jobs whose deployment may have failed.
    reverts: BTreeSet<Incarnation>,
    timetable: Timetable,
}

impl Intents {
    /// Call it for each job that is planned. The next decision sees what that plan has brought about.
    pub fn consider(&mut self, cluster: &Cluster, job: Incarnation) {
        self.reverts.insert(job);
        self.timetable.consider(cluster, job);
    }

    pub fn next_launch(&self) -> Option<Timestamp> {
        self.timetable.next()
    }

    pub fn decide(&mut self, cluster: &Cluster, actor: &Actor, now: Timestamp, entropy: &mut Entropy) -> Option<Draft> {
        self.reverts.retain(|&job| revert(cluster, job).is_some());
        let register = |(definition, cause): (JobVersion, Index)| {
            let (job, incarnation) = (definition.job.clone(), definition.incarnation);
            let created = cluster.incarnation(incarnation).map(|job| job.created);
            let eval = Evaluation { eval: EvalId::random(entropy), job, incarnation, trigger: Trigger::JobRegistered };
            (vec![Event::JobRegistered { definition: Arc::new(definition), created }, Event::EvalCreated(eval)], cause)
        };
        let reverts = self.reverts.iter().take(MAX_JOBS).filter_map(|&job| revert(cluster, job));
        let mut due: Vec<_> = reverts.map(register).collect();
        due.extend(self.timetable.due(cluster, now, MAX_JOBS - due.len(), entropy));
        let propose =
            |(events, cause)| Proposal { subject: Subject::Intent, actor: actor.clone(), cause: Some(cause), events };
        Some(Draft(due.into_iter().map(propose).collect())).filter(|draft| !draft.0.is_empty())
    }
}

/// The version that undoes a job's failed deployment, and the index of that failure.
fn revert(cluster: &Cluster, incarnation: Incarnation) -> Option<(JobVersion, Index)> {
    let job = cluster.incarnation(incarnation)?;
    let rollout = cluster.deployments_of(incarnation).next_back().filter(|it| it.state.version == job.version())?;
    let DeploymentStatus::Failed { revert_to: Some(stable), .. } = rollout.state.status else { return None };
    let definition =
        JobVersion { version: job.version().next(), ..JobVersion::clone(&job.revision(stable)?.definition) };
    Some((definition, rollout.modified.index))
}
