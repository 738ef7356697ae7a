//! Sends the signal, or runs the script, that a `change_mode` asks for.

use orch_model::task::Exit;
use orch_node_core::hooks::{ChangeAction, ChangeResult};
use orch_node_core::truncate_reason;

use crate::drivers::{ExecOutcome, TaskRuntime};

/// Returns `None` if there is nothing to tell the core.
pub(super) async fn apply(runtime: &dyn TaskRuntime, action: ChangeAction) -> Option<ChangeResult> {
    match action {
        ChangeAction::Signal { attempt, signal } => {
            let error = runtime.signal(attempt, &signal).await.err()?;
            Some(ChangeResult::SignalFailed(truncate_reason(&format!("{signal} could not be sent: {error}"))))
        }
        ChangeAction::Script { exec, fail_on_error } => {
            let attempt = exec.task.attempt.clone();
            let timeout = exec.timeout;
            // The script's output is left out, since a command that reads the new file can print its secrets.
            let error = match runtime.exec(*exec).await {
                Ok(ExecOutcome::Exited { exit: Exit::Code(0), .. }) => None,
                Ok(ExecOutcome::Exited { exit, .. }) => Some(exit.to_string()),
                Ok(ExecOutcome::TimedOut) => Some(format!("did not end within {timeout:?}")),
                Ok(ExecOutcome::NotStarted(reason)) => Some(format!("could not start: {reason}")),
                Err(error) => Some(format!("could not start: {error}")),
            };
            Some(ChangeResult::ScriptEnded { attempt, error: error.as_deref().map(truncate_reason), fail_on_error })
        }
    }
}
