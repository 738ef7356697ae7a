//! Whether a job has finished or is healthy, which is what other jobs wait for.
//!
//! Collecting changes none of the answers: a job's ledger speaks for its allocs, and its remembered outcome for itself.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use orch_model::deployment::DeploymentStatus;
use orch_model::job::{Condition, Dependency, Group, JobKind, JobOutcome, UnmetReason};
use orch_model::ledger::{Failure, Slot};
use orch_model::record::Stamp;
use orch_model::service::CheckStatus;
use orch_model::task::{TaskReport, TaskState};
use orch_model::{JobKey, Timestamp};
use serde::{Deserialize, Serialize};

use super::{Alloc, Cluster, Job, JobStatus, SlotOutcome};

/// How a job had ended when it was collected.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Remembered {
    pub outcome: JobOutcome,
    pub ended: Timestamp,
    pub at: Stamp,
}

impl Cluster {
    pub fn remembered(&self, job: &JobKey) -> Option<&Arc<Remembered>> {
        self.rows.outcomes.get(job)
    }

    pub fn remembered_jobs(&self) -> impl Iterator<Item = (&JobKey, &Arc<Remembered>)> {
        self.rows.outcomes.iter()
    }

    /// The jobs that any job depends on.
    pub fn needed_jobs(&self) -> BTreeSet<JobKey> {
        let dependents = self.indexes.dependents.iter().filter_map(|&job| self.incarnation(job));
        dependents.flat_map(|job| job.spec().dependencies.iter().map(|it| job.key().sibling(&it.job))).collect()
    }

    /// `None` for a job that is stopped, or of which more will come. Being dead is not enough, as the scheduler may
    /// have yet to see that an alloc has ended.
    pub fn outcome(&self, job: &Job) -> Option<JobOutcome> {
        if job.is_stopped() || self.job_status(job) != JobStatus::Dead {
            return None;
        }
        let mut failed = false;
        for group in job.spec().groups.iter().filter(|group| group.count > 0) {
            let (done, given_up) = self.settled_slots(job, group);
            match job.spec().kind {
                JobKind::Sysbatch => failed |= given_up > 0 || done == 0,
                _ if done + given_up < group.count as usize => return None,
                _ => failed |= given_up > 0,
            }
        }
        Some(if failed { JobOutcome::Failed } else { JobOutcome::Complete })
    }

    /// How many of the group's slots are done, and how many have failed for good.
    fn settled_slots(&self, job: &Job, group: &Group) -> (usize, usize) {
        let (kind, version) = (job.spec().kind, job.version());
        let mut last: BTreeMap<Slot, &Alloc> = BTreeMap::new();
        for alloc in self.allocs_of(job.incarnation()).filter(|it| it.placement.group == group.name) {
            if !alloc.was_discarded() && last.get(&alloc.slot(kind)).is_none_or(|it| it.placed < alloc.placed) {
                last.insert(alloc.slot(kind), alloc);
            }
        }
        let is_wanted = |slot: Slot| !matches!(slot, Slot::Ordinal(ordinal) if ordinal >= group.count);
        let is_final = |failure: &Failure| failure.is_last_attempt(group.reschedule);

        let (mut done, mut given_up) = (0, 0);
        if let Some(ledger) = self.ledger(job.incarnation()).filter(|ledger| ledger.version == version)
            && let Some(collected) = ledger.groups.get(&group.name)
        {
            let retaken = last.keys().filter(|&&slot| is_wanted(slot) && collected.done.contains(slot)).count();
            done += collected.done.ordinals_below(group.count) as usize + collected.done.nodes() - retaken;
            let failed = collected.failed.iter().filter(|(slot, _)| is_wanted(*slot) && !last.contains_key(slot));
            given_up += failed.filter(|(_, failure)| is_final(failure)).count();
        }
        for (_, alloc) in last.into_iter().filter(|&(slot, _)| is_wanted(slot)) {
            match alloc.slot_outcome(kind, version) {
                Some(SlotOutcome::Done) => done += 1,
                Some(SlotOutcome::Failed(failure)) if is_final(&failure) => given_up += 1,
                _ => {}
            }
        }
        (done, given_up)
    }

    /// What keeps a dependency of `dependent` from being met, if anything does.
    pub fn hindrance(&self, dependent: &JobKey, dependency: &Dependency) -> Option<UnmetReason> {
        let key = dependent.sibling(&dependency.job);
        let of_outcome = |outcome| (outcome == JobOutcome::Failed).then_some(UnmetReason::Failed);
        let Some(job) = self.job(&key) else {
            return self.remembered(&key).map_or(Some(UnmetReason::Missing), |it| of_outcome(it.outcome));
        };
        let (spec, outcome) = (job.spec(), self.outcome(job));
        let wants_completion = dependency.condition == Condition::Complete;
        if spec.is_parent() || (wants_completion && !spec.kind.runs_to_completion()) {
            return Some(UnmetReason::Unsuited);
        }
        let rollout = self.deployments_of(job.incarnation()).rfind(|it| it.state.version == job.version());
        match (outcome, rollout.map(|rollout| rollout.state.status)) {
            _ if job.is_stopped() => Some(UnmetReason::Stopped),
            (Some(outcome), _) if spec.kind.runs_to_completion() => of_outcome(outcome),
            (_, Some(status)) if status.is_active() => Some(UnmetReason::Pending),
            _ if !wants_completion && self.is_healthy(job) => None,
            (Some(JobOutcome::Failed), _) | (_, Some(DeploymentStatus::Failed { .. })) => Some(UnmetReason::Failed),
            _ => Some(UnmetReason::Pending),
        }
    }

    /// Whether every copy of its latest version runs, and passes its checks.
    fn is_healthy(&self, job: &Job) -> bool {
        let mut groups = job.spec().groups.iter().filter(|group| group.count > 0).peekable();
        let is_complete = |group: &Group| {
            let staying = |it: &&Arc<Alloc>| it.placement.group == group.name && it.is_live() && it.stop.is_none();
            let copies: Vec<_> = self.allocs_of(job.incarnation()).filter(staying).collect();
            let well = copies.iter().filter(|it| it.version() == job.version() && is_well(it, group)).count();
            well >= if job.spec().kind.runs_on_every_node() { copies.len().max(1) } else { group.count as usize }
        };
        groups.peek().is_some() && groups.all(is_complete)
    }
}

fn is_well(alloc: &Alloc, group: &Group) -> bool {
    let is_up = |task: &TaskReport| match task.state {
        TaskState::Running => true,
        TaskState::Dead { failed, .. } => !failed,
        _ => group.task(&task.name).is_some_and(|task| task.is_poststop()),
    };
    let has_checks = group.all_services().any(|(_, service)| !service.checks.is_empty());
    let mut checks = alloc.services().iter().flat_map(|service| &service.checks).peekable();
    alloc.unreachable.is_none()
        && alloc.tasks.iter().any(|task| task.state == TaskState::Running)
        && alloc.tasks.iter().all(is_up)
        && (!has_checks || checks.peek().is_some())
        && checks.all(|check| check.advisory || matches!(check.status, CheckStatus::Passing | CheckStatus::Warning))
}
