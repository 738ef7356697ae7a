//! Task order: who starts after whom, who is stopped first, and when the tasks themselves end their alloc.
//!
//! Tasks keep to their order once in each round. A restart of all tasks begins a new one, once all have left the last.

use orch_model::Name;
use orch_model::job::{self, Hook, JobKind, Lifecycle};

use super::task::{End, Task};

/// An alloc's tasks beside their specs, in the same order.
#[derive(Clone, Copy)]
pub(super) struct Lineup<'a> {
    pub specs: &'a [job::Task],
    pub tasks: &'a [Task],
}

/// Why an alloc's own tasks bring it to an end.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Conclusion {
    Failed(Name),
    LeaderDone,
    WorkDone,
    /// A task was told to stop for none of those reasons: an earlier agent had an order that this one has not seen.
    Interrupted,
}

pub(super) fn runs_to_completion(spec: &job::Task, kind: JobKind) -> bool {
    spec.lifecycle.map_or(kind.runs_to_completion(), |lifecycle| !lifecycle.sidecar)
}

fn hook(spec: &job::Task) -> Option<Hook> {
    spec.lifecycle.map(|lifecycle| lifecycle.hook)
}

fn is_sidecar(spec: &job::Task) -> bool {
    spec.lifecycle.is_some_and(|lifecycle| lifecycle.sidecar)
}

/// Lower ranks are stopped first, and have to be gone before the next is signalled.
pub(super) fn stop_rank(spec: &job::Task) -> u8 {
    if spec.leader { 0 } else { 1 + u8::from(is_sidecar(spec)) }
}

impl<'a> Lineup<'a> {
    fn all(self) -> impl Iterator<Item = (&'a job::Task, &'a Task)> + Clone {
        self.specs.iter().zip(self.tasks)
    }

    /// The task that `spec` has to wait for. It is of no account once the task is [past its
    /// wait](Task::is_past_its_wait).
    pub fn blocker(self, spec: &job::Task) -> Option<&'a Name> {
        let blocks = |&(other, task): &(&job::Task, &Task)| match (hook(spec), other.lifecycle) {
            _ if task.is_leaving_its_round() => true,
            (None, Some(Lifecycle { hook: Hook::Prestart, sidecar: true })) => !task.has_run_in_this_round(),
            (None, Some(Lifecycle { hook: Hook::Prestart, sidecar: false })) => task.end() != Some(End::Done),
            (Some(Hook::Poststart), None) => !task.has_run_in_this_round(),
            (Some(Hook::Poststop), _) => !other.is_poststop() && task.end().is_none(),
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

    /// Whether the work ran to its end, whatever else was going on.
    pub fn work_is_done(self) -> bool {
        let mut mains = self.all().filter(|(spec, _)| spec.lifecycle.is_none());
        !self.tasks.is_empty() && (self.leader_is_done() || mains.all(|(_, task)| task.end() == Some(End::Done)))
    }

    /// A task that should be running by now, or done, and is not.
    pub fn laggard(self) -> Option<&'a Name> {
        let lags = |(spec, task): &(&job::Task, &Task)| {
            !spec.is_poststop() && !task.is_running() && task.end() != Some(End::Done)
        };
        self.all().find(lags).map(|(spec, _)| &spec.name)
    }

    /// The rank whose turn it is to be stopped, among the tasks that `doomed` picks.
    pub fn rank_to_stop(self, doomed: impl Fn(&job::Task) -> bool) -> Option<u8> {
        self.all().filter(|(spec, task)| doomed(spec) && task.is_active()).map(|(spec, _)| stop_rank(spec)).min()
    }
}
