//! Whether a job has finished or is healthy, which is what the jobs that depend on it wait for.
//!
//! Garbage collection changes none of these answers. When allocs are collected, their results go into the job's ledger.
//! When the job itself is collected, gc records a [`RememberedOutcome`] for it.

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
pub struct RememberedOutcome {
    pub outcome: JobOutcome,
    /// When the job ended.
    pub ended: Timestamp,
    /// When gc recorded the outcome.
    pub at: Stamp,
}

/// How many of a group's slots need no further alloc.
struct FinishedSlots {
    done: usize,
    /// These have failed, with no reschedule attempt left.
    failed: usize,
}

impl Cluster {
    /// How the collected job with this key ended, if gc recorded that.
    pub fn remembered(&self, job: &JobKey) -> Option<&Arc<RememberedOutcome>> {
        self.rows.outcomes.get(job)
    }

    pub fn remembered_jobs(&self) -> impl Iterator<Item = (&JobKey, &Arc<RememberedOutcome>)> {
        self.rows.outcomes.iter()
    }

    /// The jobs that at least one job depends on.
    pub fn depended_on_jobs(&self) -> BTreeSet<JobKey> {
        let dependents = self.indexes.dependents.iter().filter_map(|&job| self.incarnation(job));
        dependents
            .flat_map(|job| job.spec().dependencies.iter().map(|dependency| job.key().sibling(&dependency.job)))
            .collect()
    }

    /// Returns how a job has finished, or `None` if it is stopped or will get more allocs. The status `Dead` is not
    /// enough to tell, because the scheduler may not yet have replaced an alloc that has just ended.
    pub fn outcome(&self, job: &Job) -> Option<JobOutcome> {
        if job.is_stopped() || self.job_status(job) != JobStatus::Dead {
            return None;
        }
        let mut has_failed = false;
        for group in job.spec().groups.iter().filter(|group| group.count > 0) {
            let FinishedSlots { done, failed } = self.finished_slots(job, group);
            match job.spec().kind {
                // A sysbatch group has no count to reach. It has failed if it failed on any node, or completed on none.
                JobKind::Sysbatch => has_failed |= failed > 0 || done == 0,
                _ if done + failed < group.count as usize => return None,
                _ => has_failed |= failed > 0,
            }
        }
        Some(if has_failed { JobOutcome::Failed } else { JobOutcome::Complete })
    }

    fn finished_slots(&self, job: &Job, group: &Group) -> FinishedSlots {
        let kind = job.spec().kind;
        let version = job.version();
        let mut newest: BTreeMap<Slot, &Alloc> = BTreeMap::new();
        for alloc in self.allocs_of(job.incarnation()).filter(|alloc| alloc.placement.group == group.name) {
            if !alloc.was_discarded() && newest.get(&alloc.slot(kind)).is_none_or(|other| other.placed < alloc.placed) {
                newest.insert(alloc.slot(kind), alloc);
            }
        }
        let is_wanted = |slot: Slot| !matches!(slot, Slot::Ordinal(ordinal) if ordinal >= group.count);
        let is_final = |failure: &Failure| failure.is_last_attempt(group.reschedule);

        let mut done = 0;
        let mut failed = 0;
        if let Some(ledger) = self.ledger(job.incarnation()).filter(|ledger| ledger.version == version)
            && let Some(collected) = ledger.groups.get(&group.name)
        {
            // A slot that has an alloc is counted below, whatever the ledger says of it.
            let with_alloc = newest.keys().filter(|&&slot| is_wanted(slot) && collected.done.contains(slot)).count();
            done += collected.done.ordinals_below(group.count) as usize + collected.done.nodes() - with_alloc;
            let failures = collected.failed.iter().filter(|(slot, _)| is_wanted(*slot) && !newest.contains_key(slot));
            failed += failures.filter(|(_, failure)| is_final(failure)).count();
        }
        for (_, alloc) in newest.into_iter().filter(|&(slot, _)| is_wanted(slot)) {
            match alloc.slot_outcome(kind, version) {
                Some(SlotOutcome::Done) => done += 1,
                Some(SlotOutcome::Failed(failure)) if is_final(&failure) => failed += 1,
                _ => {}
            }
        }
        FinishedSlots { done, failed }
    }

    /// Returns the reason why a dependency of the job `dependent` is not met, or `None` if it is met.
    pub fn unmet_reason(&self, dependent: &JobKey, dependency: &Dependency) -> Option<UnmetReason> {
        let key = dependent.sibling(&dependency.job);
        let of_outcome = |outcome| (outcome == JobOutcome::Failed).then_some(UnmetReason::Failed);
        let Some(job) = self.job(&key) else {
            return match self.remembered(&key) {
                Some(remembered) => of_outcome(remembered.outcome),
                None => Some(UnmetReason::Missing),
            };
        };
        let spec = job.spec();
        let outcome = self.outcome(job);
        let wants_completion = dependency.condition == Condition::Complete;
        if spec.is_parent() || (wants_completion && !spec.kind.runs_to_completion()) {
            return Some(UnmetReason::Unsuited);
        }
        let deployment = self.deployments_of(job.incarnation()).rfind(|row| row.state.version == job.version());
        match (outcome, deployment.map(|deployment| deployment.state.status)) {
            _ if job.is_stopped() => Some(UnmetReason::Stopped),
            (Some(outcome), _) if spec.kind.runs_to_completion() => of_outcome(outcome),
            (_, Some(status)) if status.is_active() => Some(UnmetReason::Pending),
            _ if !wants_completion && self.is_healthy(job) => None,
            (Some(JobOutcome::Failed), _) | (_, Some(DeploymentStatus::Failed { .. })) => Some(UnmetReason::Failed),
            _ => Some(UnmetReason::Pending),
        }
    }

    /// Whether every group has its full count of allocs of the latest version, all running and passing their checks.
    fn is_healthy(&self, job: &Job) -> bool {
        let mut groups = job.spec().groups.iter().filter(|group| group.count > 0).peekable();
        let is_group_healthy = |group: &Group| {
            let staying =
                |alloc: &&Arc<Alloc>| alloc.placement.group == group.name && alloc.is_live() && alloc.stop.is_none();
            let allocs: Vec<_> = self.allocs_of(job.incarnation()).filter(staying).collect();
            let healthy = allocs
                .iter()
                .filter(|alloc| alloc.version() == job.version() && is_up_and_passing(alloc, group))
                .count();
            let wanted = if job.spec().kind.runs_on_every_node() { allocs.len().max(1) } else { group.count as usize };
            healthy >= wanted
        };
        groups.peek().is_some() && groups.all(is_group_healthy)
    }
}

/// Whether at least one of the alloc's tasks is running, and none of its checks is failing. A task that is not running
/// must have succeeded, or be a poststop task that has yet to start.
fn is_up_and_passing(alloc: &Alloc, group: &Group) -> bool {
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
