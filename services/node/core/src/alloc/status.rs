//! Describes an alloc, for reports to the log and for the agent's queries.

use std::sync::Arc;

use orch_model::Now;
use orch_model::alloc::Phase;
use orch_model::node::{NodeInfo, Workload};
use orch_model::task::TaskReport;

use super::{Alloc, task_specs};
use crate::task::{Task, Urgency};
use crate::{Attempt, AttemptSpec, AttemptStatus, LogStatus, Provenance};

impl Alloc {
    /// How soon the changes to the alloc's tasks since the last call should be reported.
    pub fn take_urgency(&mut self) -> Urgency {
        self.tasks.iter_mut().map(Task::take_urgency).max().unwrap_or_default()
    }

    pub fn phase(&self) -> Phase {
        // While its hooks are being torn down, an alloc has no process, but must not be reported as pending.
        let is_tearing_down = self.all_tasks_ended() && self.tasks.iter().any(Task::has_run);
        if is_tearing_down || self.tasks.iter().any(|task| task.handle().is_some()) {
            Phase::Running
        } else {
            Phase::Pending
        }
    }

    pub fn task_reports(&self) -> impl Iterator<Item = TaskReport> {
        self.tasks.iter().map(Task::report)
    }

    pub fn provenance(&self) -> Provenance {
        Provenance::of(&self.order, self.group())
    }

    /// The tasks that have a process, in the form that the node's inventory reports use.
    pub fn workloads(&self) -> impl Iterator<Item = Workload> {
        self.tasks.iter().filter_map(|task| {
            let handle = task.handle()?.clone();
            let Provenance { epoch, group, forgotten, .. } = self.provenance();
            let task = task.name.clone();
            Some(Workload { alloc: self.id(), epoch: Some(epoch), task, handle, group: Some(group), forgotten })
        })
    }

    /// The attempts that have a process, as an inventory scan would show them now.
    pub fn live_attempts(&self, now: Now) -> impl Iterator<Item = Attempt> {
        self.tasks.iter().filter_map(move |task| {
            let status = AttemptStatus::Live { since: Some(now.wall), handle: task.handle()?.clone() };
            Some(Attempt { id: task.attempt(self.id()), epoch: Some(self.order.epoch), status })
        })
    }

    pub fn running_attempts(&self, node: &Arc<NodeInfo>) -> Vec<AttemptSpec> {
        let running = (0..self.tasks.len()).filter(|&index| self.tasks[index].is_running());
        running.filter_map(|index| self.describe_attempt(index, node)).collect()
    }

    pub fn log_status(&self, name: &str) -> LogStatus {
        match task_specs(self.spec.as_ref()).iter().zip(&self.tasks).find(|(spec, _)| spec.name == name) {
            None if self.spec.is_none() => LogStatus::Unknown { may_grow: self.ended.is_none() },
            None => LogStatus::NoSuchTask,
            Some((spec, _)) if spec.logs.disabled => LogStatus::Disabled,
            Some((_, task)) if task.end().is_some() => LogStatus::Closed,
            Some(_) => LogStatus::Open,
        }
    }
}
