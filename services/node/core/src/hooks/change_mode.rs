//! Carries out a `change_mode`: restarts a task, signals it, or runs a script in it when a hook has changed its files.

use orch_model::Name;
use orch_model::job::{ChangeScript, OnChange};
use orch_model::task::TaskEventKind;

use super::{HookContext, HookKind};
use crate::{AttemptId, Exec};

/// The part of a `change_mode` that the agent carries out.
#[derive(Debug, Clone)]
pub enum ChangeAction {
    /// Send the signal to the task. The agent replies only if that fails.
    Signal {
        attempt: AttemptId,
        signal: Name,
    },
    Script {
        exec: Box<Exec>,
        fail_on_error: bool,
    },
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ChangeResult {
    /// The signal could not be sent. The message becomes a task event.
    SignalFailed(Name),
    ScriptEnded {
        attempt: AttemptId,
        /// What went wrong, as the end of a sentence about the script, such as "exited with code 1".
        error: Option<Name>,
        fail_on_error: bool,
    },
}

/// The hook that a [`ChangeQueue`] belongs to, and the words that the task's events use for it.
#[derive(Debug)]
pub(super) struct ChangeSource {
    pub kind: HookKind,
    pub restart_reason: &'static str,
    pub signalled_by: &'static str,
    pub event: fn(Name) -> TaskEventKind,
}

/// The `change_mode` actions that are still to be carried out. They wait until the task is running and no earlier
/// `change_script` is still running.
#[derive(Debug)]
pub(super) struct ChangeQueue {
    source: &'static ChangeSource,
    pending: Vec<OnChange>,
    scripts_running: usize,
}

impl ChangeQueue {
    pub fn new(source: &'static ChangeSource) -> Self {
        Self { source, pending: Vec::new(), scripts_running: 0 }
    }

    /// Queues the actions that are not queued already.
    pub fn extend(&mut self, actions: Vec<OnChange>) {
        for action in actions {
            if !self.pending.contains(&action) {
                self.pending.push(action);
            }
        }
    }

    /// Carries out the queued actions, if the task is ready for them. A restart makes the others needless.
    pub fn apply(&mut self, cx: &mut HookContext) {
        let Some(task) = cx.task() else { return };
        if task.is_pending() {
            // The task's next attempt will find the new files.
            self.pending.clear();
        }
        if self.pending.is_empty() || !task.is_running() || self.scripts_running > 0 {
            return;
        }
        let actions = std::mem::take(&mut self.pending);
        if actions.contains(&OnChange::Restart) && !cx.is_shutting_down() {
            return cx.restart_task(self.source.restart_reason);
        }
        let Some(attempt_spec) = cx.describe_attempt() else { return };
        for action in actions {
            let action = match action {
                OnChange::Noop | OnChange::Restart => continue,
                OnChange::Signal(signal) => {
                    let by = self.source.signalled_by.into();
                    cx.emit_urgent(TaskEventKind::Signalled { signal: signal.clone(), by });
                    ChangeAction::Signal { attempt: attempt_spec.attempt.clone(), signal }
                }
                OnChange::Script(ChangeScript { command, args, timeout, fail_on_error }) => {
                    self.scripts_running += 1;
                    let exec = Box::new(Exec { task: attempt_spec.clone(), command, args, timeout });
                    ChangeAction::Script { exec, fail_on_error }
                }
            };
            cx.send_update(self.source.kind, action);
        }
    }

    pub fn finished(&mut self, result: ChangeResult, cx: &mut HookContext) {
        match result {
            ChangeResult::SignalFailed(message) => cx.emit(&(self.source.event)(message)),
            ChangeResult::ScriptEnded { attempt, error, fail_on_error } => {
                self.scripts_running = self.scripts_running.saturating_sub(1);
                let message = format!("The change_script {}", error.as_deref().unwrap_or("has run"));
                cx.emit_urgent((self.source.event)(message.into()));
                let is_current = cx.task().is_some_and(|task| task.number() == attempt.number);
                if error.is_some() && fail_on_error && is_current {
                    cx.stop_and_fail_task();
                }
            }
        }
    }
}
