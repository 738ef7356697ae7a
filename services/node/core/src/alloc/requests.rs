//! Restarts, signals and commands that users ask for.

use orch_model::live::NodeError;
use orch_model::node::NodeInfo;
use orch_model::task::Action;

use super::*;
use crate::io::RestartCause;

impl Alloc {
    /// Returns the attempts that it applies to.
    pub fn act(
        &mut self,
        name: Option<&str>,
        action: &Action,
        by: &Name,
        turn: &mut Turn,
    ) -> Result<Vec<AttemptId>, NodeError> {
        let refuse = |reason: &str| Err(NodeError::Inapplicable(reason.into()));
        let is_meant = |task: &Task| name.is_none_or(|name| task.name == name);
        if !self.tasks.iter().any(is_meant) {
            return Err(NodeError::UnknownTask);
        }
        match action {
            Action::Restart { .. } if self.closing.is_some() => {
                return refuse("the alloc is ending, and restarts nothing");
            }
            Action::Restart { all_tasks: true } if !self.tasks.iter().all(Task::is_steady) => {
                return refuse("a task of the alloc is starting or stopping; try again in a moment");
            }
            Action::Restart { all_tasks: true } if self.has_trace() => {
                let id = self.id();
                self.tasks.iter_mut().for_each(|task| task.begin_round(id, &format!("{by} asked"), turn));
                return Ok(self.tasks.iter().map(|task| task.attempt(id)).collect());
            }
            _ => {}
        }
        let (id, mut attempts) = (self.id(), Vec::new());
        for task in self.tasks.iter_mut().filter(|task| is_meant(task) && task.handle().is_some()) {
            attempts.push(task.attempt(id));
            match action {
                Action::Restart { .. } => task.begin_restart(id, RestartCause::Requested, &format!("{by} asked"), turn),
                Action::Exec { .. } => {}
                Action::Signal(signal) => {
                    let what = TaskEventKind::Signalled { signal: signal.clone(), by: by.clone() };
                    task.note(turn.now.wall, what, News::Urgent);
                }
            }
        }
        if attempts.is_empty() { refuse("no such task of the alloc is running") } else { Ok(attempts) }
    }

    pub fn running_attempts(&self, node: &Arc<NodeInfo>) -> Vec<Start> {
        let Some(spec) = &self.spec else { return Vec::new() };
        let running = self.tasks.iter().enumerate().filter(|(_, task)| task.is_running());
        running.map(|(index, task)| Start::new(task.attempt(self.id()), &self.order, spec, index, node)).collect()
    }

    pub fn restart_marked(&mut self, attempt: &AttemptId, now: Now) {
        if let Some((task, rules)) = self.task_mut(&attempt.task) {
            task.restart_marked(attempt.number, rules.may_restart, now);
        }
    }

    /// Once the alloc is closing, that takes these stops over.
    pub(super) fn stop_for_restarts(&mut self, turn: &mut Turn) {
        let id = self.id();
        for (spec, task) in specs(self.spec.as_ref()).iter().zip(&mut self.tasks) {
            if task.is_to_restart() && self.closing.is_none() {
                task.stop(id, spec, spec.shutdown_delay, turn);
            }
        }
    }
}
