//! Task order, as `lifecycle` and `leader` define it: which task starts after which, which is stopped first, and when
//! the tasks themselves end their alloc.
//!
//! The start order applies to a task's first start, and again after a restart of all tasks, once all of them have
//! stopped.

use orch_model::Name;
use orch_model::job::{self, JobKind, Lifecycle, LifecycleHook};

use crate::task::{End, Task};

/// An alloc's tasks and their specs, as two slices in the same order.
#[derive(Clone, Copy)]
pub(crate) struct TaskCoordinator<'a> {
    pub specs: &'a [job::Task],
    pub tasks: &'a [Task],
}

/// Why an alloc's own tasks bring it to an end.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Conclusion {
    /// This task has failed for good.
    Failed(Name),
    /// The task with `leader = true` has run to completion.
    LeaderDone,
    /// Every task other than the sidecars and the poststop tasks has run to completion.
    WorkDone,
    /// A task's exit record says that it was told to stop, and no other reason applies. So an earlier agent was
    /// following an order to stop the alloc, which this agent has not seen.
    Interrupted,
}

/// Whether the task is done once it exits with 0, and is not restarted.
pub(crate) fn runs_to_completion(spec: &job::Task, kind: JobKind) -> bool {
    spec.lifecycle.map_or(kind.runs_to_completion(), |lifecycle| !lifecycle.sidecar)
}

fn lifecycle_hook(spec: &job::Task) -> Option<LifecycleHook> {
    spec.lifecycle.map(|lifecycle| lifecycle.hook)
}

fn is_sidecar(spec: &job::Task) -> bool {
    spec.lifecycle.is_some_and(|lifecycle| lifecycle.sidecar)
}

/// The order of stopping: the leader, then the other tasks, then the sidecars. All tasks of one rank have to be gone
/// before those of the next are signalled.
pub(crate) fn stop_rank(spec: &job::Task) -> u8 {
    if spec.leader { 0 } else { 1 + u8::from(is_sidecar(spec)) }
}

impl<'a> TaskCoordinator<'a> {
    fn all(self) -> impl Iterator<Item = (&'a job::Task, &'a Task)> + Clone {
        self.specs.iter().zip(self.tasks)
    }

    /// The task that the task with this `spec` has to wait for before it starts. The caller must not ask for a task
    /// that is [exempt](Task::is_exempt_from_order) from the start order.
    pub fn blocker(self, spec: &job::Task) -> Option<&'a Name> {
        let blocks = |&(other, task): &(&job::Task, &Task)| match (lifecycle_hook(spec), other.lifecycle) {
            _ if task.is_stopping_for_full_restart() => true,
            (None, Some(Lifecycle { hook: LifecycleHook::Prestart, sidecar: true })) => {
                !task.has_run_since_full_restart()
            }
            (None, Some(Lifecycle { hook: LifecycleHook::Prestart, sidecar: false })) => task.end() != Some(End::Done),
            (Some(LifecycleHook::Poststart), None) => !task.has_run_since_full_restart(),
            (Some(LifecycleHook::Poststop), _) => !other.is_poststop() && task.end().is_none(),
            _ => false,
        };
        self.all().find(blocks).map(|(other, _)| &other.name)
    }

    pub fn conclusion(self) -> Option<Conclusion> {
        let mut before_poststop = self.all().filter(|(spec, _)| !spec.is_poststop());
        if let Some((spec, _)) = before_poststop.clone().find(|(_, task)| task.end() == Some(End::Failed)) {
            Some(Conclusion::Failed(spec.name.clone()))
        } else if before_poststop.clone().all(|(spec, task)| is_sidecar(spec) || task.end() == Some(End::Done)) {
            Some(Conclusion::WorkDone)
        } else if self.leader_is_done() {
            Some(Conclusion::LeaderDone)
        } else {
            before_poststop.any(|(_, task)| task.end() == Some(End::Stopped)).then_some(Conclusion::Interrupted)
        }
    }

    fn leader_is_done(self) -> bool {
        self.all().any(|(spec, task)| spec.leader && !spec.is_poststop() && task.end() == Some(End::Done))
    }

    /// Whether the leader, or else every main task, has run to completion.
    pub fn work_is_done(self) -> bool {
        let mut mains = self.all().filter(|(spec, _)| spec.lifecycle.is_none());
        !self.tasks.is_empty() && (self.leader_is_done() || mains.all(|(_, task)| task.end() == Some(End::Done)))
    }

    /// A task that should be running or done by now, and is not.
    pub fn first_not_running(self) -> Option<&'a Name> {
        let is_behind = |(spec, task): &(&job::Task, &Task)| {
            !spec.is_poststop() && !task.is_running() && task.end() != Some(End::Done)
        };
        self.all().find(is_behind).map(|(spec, _)| &spec.name)
    }

    /// The lowest [`stop_rank`] among the selected tasks that are still active.
    pub fn rank_to_stop(self, is_selected: impl Fn(&job::Task) -> bool) -> Option<u8> {
        self.all().filter(|(spec, task)| is_selected(spec) && task.is_active()).map(|(spec, _)| stop_rank(spec)).min()
    }
}
