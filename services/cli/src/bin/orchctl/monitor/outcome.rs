//! Decides from a job's evals, deployments and allocs whether a change to the job has reached an outcome.

use std::collections::BTreeMap;

use orch_model::job::JobKind;
use orch_model::{DeploymentId, EvalId, Index, Name, Version};
use orch_nomad::alloc::{Allocation, ClientStatus};
use orch_nomad::deployment::{Deployment, DeploymentStatus};
use orch_nomad::eval::{EvalStatus, Evaluation};
use orch_nomad::job::{Job, JobStatus};
use orch_nomad::task::TaskState;

use crate::output::{counted, unix_time};
use crate::views;

const EXIT_SUCCESS: u8 = 0;
const EXIT_FAILED: u8 = 1;
const EXIT_UNPLACED: u8 = 2;

const MAX_FAILED_ALLOCS_SHOWN: usize = 3;
const MAX_EVENTS_PER_TASK: usize = 4;

/// The state of the job that a command waits for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Goal {
    Running,
    /// The job is running, and the deployment of its version, if there is one, has succeeded.
    Deployed,
    Stopped,
}

/// The facts about a job that an outcome depends on, as they were just after the request.
#[derive(Default)]
pub struct TrackedJob {
    pub id: Name,
    version: Version,
    kind: JobKind,
    /// Whether it is not stopped, and has a group with a count above 0.
    wants_allocs: bool,
    is_dead: bool,
}

impl TrackedJob {
    pub fn new(Job { definition, state, .. }: &Job) -> Self {
        Self {
            id: definition.id.clone(),
            version: definition.version,
            kind: definition.kind,
            wants_allocs: !state.stop && definition.task_groups.iter().any(|group| group.count > 0),
            is_dead: state.status == JobStatus::Dead,
        }
    }

    /// For a detached command and for [`Goal::Stopped`], which use nothing but the ID.
    pub fn with_only_id(id: &str) -> Self {
        Self { id: id.into(), ..Self::default() }
    }
}

/// A request that the server has accepted.
pub struct TrackedChange {
    pub job: TrackedJob,
    pub eval: Option<EvalId>,
    /// The deployment to follow. By default it is the one that the request starts.
    pub deployment: Option<DeploymentId>,
    pub goal: Goal,
}

/// A job's lists as they were last read, each oldest first.
#[derive(Clone, Copy)]
pub struct JobSnapshot<'a> {
    pub evals: &'a [Evaluation],
    pub deployments: &'a [Deployment],
    pub allocs: &'a [Allocation],
}

#[derive(Clone)]
pub struct Outcome {
    pub exit_code: u8,
    pub lines: Vec<String>,
    /// False if the next update could still change it.
    pub is_final: bool,
}

impl Outcome {
    fn provisional(self) -> Self {
        Self { is_final: false, ..self }
    }
}

impl TrackedChange {
    fn request_eval<'a>(&self, snapshot: JobSnapshot<'a>) -> Option<&'a Evaluation> {
        snapshot.evals.iter().find(|eval| Some(eval.id) == self.eval)
    }

    /// The log index of the request, or the highest index if its eval is not listed.
    pub fn request_index(&self, snapshot: JobSnapshot<'_>) -> Index {
        self.request_eval(snapshot).map_or(Index(u64::MAX), |eval| eval.create_index)
    }

    /// The deployment that is followed, and then those that came after it.
    pub fn tracked_deployments<'a>(&self, snapshot: JobSnapshot<'a>) -> &'a [Deployment] {
        if self.goal != Goal::Deployed {
            return &[];
        }
        let request_index = self.request_index(snapshot);
        // A version that had to wait for its dependencies gets its deployment from a later eval.
        let from_later_eval = snapshot
            .deployments
            .iter()
            .find(|deployment| deployment.job_version == self.job.version && deployment.create_index > request_index)
            .map(|deployment| deployment.id);
        let from_request_eval = self.request_eval(snapshot).and_then(|eval| eval.deployment_id.0);
        let id = self.deployment.or(from_later_eval).or(from_request_eval);
        match snapshot.deployments.iter().position(|deployment| Some(deployment.id) == id) {
            Some(position) => &snapshot.deployments[position..],
            None => &[],
        }
    }

    /// Returns `None` while the change is still under way.
    pub fn outcome(&self, snapshot: JobSnapshot<'_>) -> Option<Outcome> {
        match self.request_eval(snapshot) {
            Some(eval) if eval.is_open() => return None,
            Some(eval) if eval.status == EvalStatus::Failed => {
                let summary = format!("was not planned: {}", eval.status_description);
                return Some(self.conclude(EXIT_FAILED, Vec::new(), &summary));
            }
            _ => {}
        }
        if self.goal == Goal::Stopped {
            return self.stop_outcome(snapshot);
        }
        if self.deployment.is_none()
            && let Some(held) = snapshot.evals.iter().find(|eval| eval.is_open() && eval.triggered_by == "dependency")
        {
            let summary = "is held. It stays queued, and starts once its dependencies are met";
            let is_blocked = held.status == EvalStatus::Blocked;
            return is_blocked.then(|| self.conclude(EXIT_UNPLACED, Vec::new(), summary).provisional());
        }
        match self.tracked_deployments(snapshot) {
            [] => self.run_outcome(snapshot),
            // A failing task may still become healthy in time, so only the deployment can declare a failure.
            [tracked, ..] if tracked.is_active() => {
                self.run_outcome(snapshot).filter(|outcome| outcome.exit_code == EXIT_UNPLACED)
            }
            [tracked, ..] if tracked.status == DeploymentStatus::Successful => {
                Some(self.successful_deployment_outcome(tracked, snapshot))
            }
            [tracked, later @ ..] => self.failed_deployment_outcome(tracked, later.first(), snapshot),
        }
    }

    fn stop_outcome(&self, snapshot: JobSnapshot<'_>) -> Option<Outcome> {
        let request_index = self.request_index(snapshot);
        // The stop does not wait for allocs that somebody started after it.
        let was_started_later = |alloc: &Allocation| alloc.should_run() && alloc.create_index > request_index;
        let is_done = snapshot.allocs.iter().all(|alloc| alloc.has_ended() || was_started_later(alloc));
        is_done.then(|| self.conclude(EXIT_SUCCESS, Vec::new(), "has stopped"))
    }

    /// A system job's deployment succeeds even if some nodes have no capacity for it.
    fn successful_deployment_outcome(&self, deployment: &Deployment, snapshot: JobSnapshot<'_>) -> Outcome {
        if let Some(blocked) = snapshot.evals.iter().find(|eval| eval.is_open() && !eval.failed_groups.is_empty()) {
            return self.conclude(EXIT_UNPLACED, views::unplaced_lines(blocked), "is deployed wherever it has room");
        }
        let summary = format!("is running, and version {} is healthy", deployment.job_version);
        self.conclude(EXIT_SUCCESS, Vec::new(), &summary)
    }

    /// If the job reverts, this waits for the revert to end. The outcome is a failure either way.
    fn failed_deployment_outcome(
        &self,
        failed: &Deployment,
        revert: Option<&Deployment>,
        snapshot: JobSnapshot<'_>,
    ) -> Option<Outcome> {
        let mut summary = format!("was not deployed at version {}", failed.job_version);
        if let Some(stable_version) = failed.reverts_to {
            let is_revert_eval =
                |eval: &&Evaluation| eval.create_index > failed.modify_index && eval.triggered_by.starts_with("job-");
            let is_planned = snapshot.evals.iter().find(is_revert_eval).is_some_and(|eval| !eval.is_open());
            if !is_planned || revert.is_some_and(Deployment::is_active) {
                return None;
            }
            let has_reverted = revert.is_none_or(|revert| revert.status == DeploymentStatus::Successful);
            let result = if has_reverted { "is back at" } else { "could not go back to" };
            summary = format!("{summary}, and {result} version {stable_version}");
        }
        Some(self.conclude(EXIT_FAILED, Vec::new(), &summary))
    }

    /// The outcome as the allocs and evals alone give it, without regard to deployments.
    fn run_outcome(&self, snapshot: JobSnapshot<'_>) -> Option<Outcome> {
        let current = self.current_allocs(snapshot.allocs);
        let is_failing = |alloc: &&Allocation| alloc.client_status == ClientStatus::Failed || has_failing_task(alloc);
        let failing: Vec<_> = current.iter().copied().filter(is_failing).collect();
        if !failing.is_empty() {
            return Some(self.failing_allocs_outcome(&failing));
        }
        let is_starting_or_stopping = |alloc: &Allocation| {
            !alloc.has_ended() && (!alloc.should_run() || alloc.client_status == ClientStatus::Pending)
        };
        if snapshot.allocs.iter().any(is_starting_or_stopping) {
            return None;
        }
        if snapshot.evals.iter().any(Evaluation::is_open) {
            return self.open_evals_outcome(snapshot.evals);
        }

        let job = &self.job;
        let running = current.iter().filter(|alloc| !alloc.has_ended()).count() as u64;
        Some(if running > 0 {
            let summary = format!("is running, with {}", counted(running, "alloc"));
            self.conclude(EXIT_SUCCESS, Vec::new(), &summary).provisional()
        } else if job.kind.runs_on_every_node() && job.wants_allocs && current.is_empty() && !job.is_dead {
            let summary = "suits no node that is ready. It stays queued, and starts on any node that it suits";
            self.conclude(EXIT_UNPLACED, Vec::new(), summary).provisional()
        } else if job.kind.runs_to_completion() && job.wants_allocs {
            self.ended_batch_outcome(snapshot.allocs)
        } else {
            self.conclude(EXIT_SUCCESS, Vec::new(), "has no alloc running").provisional()
        })
    }

    /// Reports a failed placement, once no open eval can make progress without more capacity.
    fn open_evals_outcome(&self, evals: &[Evaluation]) -> Option<Outcome> {
        let open_evals = || evals.iter().filter(|eval| eval.is_open());
        let will_progress = |eval: &Evaluation| {
            eval.status == EvalStatus::Pending || eval.waiting.iter().any(|group| group.wait.until.is_some())
        };
        if open_evals().any(will_progress) {
            return None;
        }
        let last_planned =
            evals.iter().filter(|eval| eval.status == EvalStatus::Complete).max_by_key(|eval| eval.modify_index);
        let unplaced = open_evals().chain(last_planned).find(|eval| !eval.failed_groups.is_empty())?;
        let summary = "cannot be placed in full. It stays queued, and the rest starts when a node can take it";
        Some(self.conclude(EXIT_UNPLACED, views::unplaced_lines(unplaced), summary).provisional())
    }

    fn ended_batch_outcome(&self, allocs: &[Allocation]) -> Outcome {
        let was_interrupted = |alloc: &&Allocation| {
            alloc.job_version == self.job.version && (alloc.client_status == ClientStatus::Lost || !alloc.should_run())
        };
        let summary = match self.newest_per_slot(allocs).filter(was_interrupted).count() as u64 {
            0 => "has completed".to_owned(),
            count => format!("has ended, with {} lost or stopped and not replaced", counted(count, "alloc")),
        };
        self.conclude(EXIT_SUCCESS, Vec::new(), &summary)
    }

    fn failing_allocs_outcome(&self, failing: &[&Allocation]) -> Outcome {
        // As in Nomad, placing a batch job counts as success, since it could also fail after the command has returned.
        let exit_code = if self.job.kind.runs_to_completion() { EXIT_SUCCESS } else { EXIT_FAILED };
        let allocs = counted(failing.len() as u64, "failing alloc");
        let summary = format!("has {allocs}. Its restart and reschedule policies decide what happens next");
        self.conclude(exit_code, failure_lines(failing), &summary)
    }

    /// The newest alloc with each name. A system job's allocs share their name, so there it is the newest on each node.
    fn newest_per_slot<'a>(&self, allocs: &'a [Allocation]) -> impl Iterator<Item = &'a Allocation> {
        let mut slots = BTreeMap::new();
        for alloc in allocs {
            let slot = (&alloc.name, self.job.kind.runs_on_every_node().then_some(alloc.node_id));
            let newest: &mut &Allocation = slots.entry(slot).or_insert(alloc);
            if alloc.create_index > newest.create_index {
                *newest = alloc;
            }
        }
        slots.into_values()
    }

    /// The newest alloc of each slot, leaving out any that was stopped, and any that failed or was lost under an older
    /// version.
    fn current_allocs<'a>(&self, allocs: &'a [Allocation]) -> Vec<&'a Allocation> {
        let is_old_failure = |alloc: &Allocation| {
            matches!(alloc.client_status, ClientStatus::Failed | ClientStatus::Lost)
                && alloc.job_version < self.job.version
        };
        self.newest_per_slot(allocs).filter(|alloc| alloc.should_run() && !is_old_failure(alloc)).collect()
    }

    /// Builds a final outcome. Its text is `lines`, followed by the sentence `Job "ID" SUMMARY.`
    fn conclude(&self, exit_code: u8, mut lines: Vec<String>, summary: &str) -> Outcome {
        lines.push(format!("Job {:?} {summary}.", self.job.id));
        Outcome { exit_code, lines, is_final: true }
    }
}

pub fn has_failing_task(alloc: &Allocation) -> bool {
    alloc.task_states.values().any(TaskState::is_failing)
}

/// Lists the last events of the failing tasks, for the first few of these allocs.
pub fn failure_lines(allocs: &[&Allocation]) -> Vec<String> {
    let mut lines = Vec::new();
    for alloc in allocs.iter().take(MAX_FAILED_ALLOCS_SHOWN) {
        let id = alloc.id.short();
        for (name, task) in alloc.task_states.iter().filter(|(_, task)| task.is_failing()) {
            lines.push(format!("Task {name:?} of alloc {id} failed:"));
            for event in &task.events[task.events.len().saturating_sub(MAX_EVENTS_PER_TASK)..] {
                lines.push(format!("  {}  {}", unix_time(event.time), event.display_message));
            }
            if task.started_at.is_some() {
                lines.push(format!("  Its output: orchctl alloc logs --stderr {id} {name}"));
            }
        }
    }
    lines
}

#[cfg(test)]
mod tests;
