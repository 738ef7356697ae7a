//! Runs the checks that the core asks for. On a simulated node each passes, and nothing is touched.

use std::sync::Arc;
use std::time::Duration;

use orch_model::service::CheckStatus;
use orch_model::task::Exit;
use orch_node_core::{CheckRun, Dial, Exec, Finding, Input};
use tokio::sync::Semaphore;

use super::{Agent, Wake};
use crate::drivers::ExecOutcome;
use crate::host::probe;

/// Each check has one run at a time, which bounds those that wait. A run's time begins with its turn.
static CONNECTIONS: Semaphore = Semaphore::const_new(128);

impl Agent {
    pub(super) fn dial(&self, run: CheckRun, dial: Dial, timeout: Duration) {
        let is_simulated = self.disk.is_none();
        self.wait(async move {
            let finding = if is_simulated {
                Some(Finding::new(CheckStatus::Passing, ""))
            } else {
                let _turn = CONNECTIONS.acquire().await;
                probe::dial(&dial, timeout).await
            };
            Wake::Input(Input::Checked(run, finding))
        });
    }

    pub(super) fn run_script(&self, run: CheckRun, exec: Exec) {
        let (runtime, timeout) = (Arc::clone(&self.runtime), exec.timeout);
        self.wait(async move {
            let finding = match runtime.exec(exec).await {
                Ok(ExecOutcome::Exited { exit, output }) => {
                    let status = match exit {
                        Exit::Code(0) => CheckStatus::Passing,
                        Exit::Code(1) => CheckStatus::Warning,
                        _ => CheckStatus::Critical,
                    };
                    let output = String::from_utf8_lossy(&output);
                    Some(Finding::new(status, &if output.trim().is_empty() { exit.to_string().into() } else { output }))
                }
                Ok(ExecOutcome::TimedOut) => Some(Finding::critical(&format!("it did not end within {timeout:?}"))),
                Ok(ExecOutcome::NotStarted(reason)) => Some(Finding::critical(&reason)),
                Err(error) => {
                    tracing::warn!(alloc = %run.alloc, "a script check could not be run: {error}");
                    None
                }
            };
            Wake::Input(Input::Checked(run, finding))
        });
    }
}
