//! Restarts, signals and commands that users ask for.

use orch_model::live::NodeError;
use orch_model::task::{Action, TaskEventKind};
use orch_model::{Name, Now};

use super::{Alloc, task_specs};
use crate::context::Context;
use crate::task::{Task, Urgency};
use crate::{AttemptId, RestartCause};

impl Alloc {
    /// Applies a request from the user `by` to the task `name`, or to all tasks if that is `None`. Returns the attempts
    /// that it applies to.
    pub fn act(
        &mut self,
        name: Option<&str>,
        action: &Action,
        by: &Name,
        cx: &mut Context,
    ) -> Result<Vec<AttemptId>, NodeError> {
        let refuse = |reason: &str| Err(NodeError::Inapplicable(reason.into()));
        let is_selected = |task: &Task| name.is_none_or(|name| task.name == name);
        if !self.tasks.iter().any(is_selected) {
            return Err(NodeError::UnknownTask);
        }
        match action {
            Action::Restart { .. } if self.shutdown.is_some() => {
                return refuse("the alloc is ending, and restarts nothing");
            }
            Action::Restart { all_tasks: true } if !self.tasks.iter().all(Task::is_steady) => {
                return refuse("a task of the alloc is starting or stopping; try again in a moment");
            }
            Action::Restart { all_tasks: true } if self.has_claims() => {
                let id = self.id();
                for task in &mut self.tasks {
                    task.begin_full_restart(id, &format!("{by} asked"), cx);
                }
                return Ok(self.tasks.iter().map(|task| task.attempt(id)).collect());
            }
            _ => {}
        }
        let id = self.id();
        let mut attempts = Vec::new();
        for task in self.tasks.iter_mut().filter(|task| is_selected(task) && task.handle().is_some()) {
            attempts.push(task.attempt(id));
            match action {
                Action::Restart { .. } => task.begin_restart(id, RestartCause::Requested, &format!("{by} asked"), cx),
                Action::Exec { .. } => {}
                Action::Signal(signal) => {
                    let event = TaskEventKind::Signalled { signal: signal.clone(), by: by.clone() };
                    task.emit(cx.now.wall, event, Urgency::Urgent);
                }
            }
        }
        if attempts.is_empty() { refuse("no such task of the alloc is running") } else { Ok(attempts) }
    }

    pub fn restart_marked(&mut self, attempt: &AttemptId, now: Now) {
        if let Some((task, rules)) = self.task_named(&attempt.task) {
            task.restart_marked(attempt.number, rules.may_restart, now);
        }
    }

    /// Stops the tasks that are to restart, once their restart mark is on disk. The mark tells a restarted agent that
    /// the stop was not the end of the alloc. If the alloc is shutting down, the shutdown stops the tasks instead.
    pub(super) fn stop_for_restarts(&mut self, cx: &mut Context) {
        let id = self.id();
        for (spec, task) in task_specs(self.spec.as_ref()).iter().zip(&mut self.tasks) {
            if task.is_marked_for_restart() && self.shutdown.is_none() {
                task.stop(id, spec, spec.shutdown_delay, cx);
            }
        }
    }
}
