//! Carries out the core's effects, by turning each into a future whose result is the core's next input.

use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::OptionFuture;
use orch_model::service::CheckStatus;
use orch_model::task::Exit;
use orch_node_core::{AttemptId, AttemptSpec, CheckResult, CheckRun, Effect, Exec, Input, Kill, NetworkCheck};
use tokio::sync::Semaphore;
use tokio::time::sleep;

use super::{Link, Pending, Storage, Wake};
use crate::drivers::{ExecOutcome, TaskRuntime};
use crate::hooks::Hooks;
use crate::host::probe;

/// The pause before a failed move of a task to other CPU cores is tried again.
const SET_CORES_PAUSE: Duration = Duration::from_secs(10);

/// Limits how many network checks run at a time. The core has at most one run of each check in flight, so the number
/// that wait here is bounded. A run's timeout begins only when it has its permit.
static CHECK_CONNECTIONS: Semaphore = Semaphore::const_new(128);

/// The parts of the agent that effects need.
pub(super) struct Executor<'a> {
    pub runtime: &'a Arc<dyn TaskRuntime>,
    pub hooks: &'a mut Hooks,
    /// `None` on a simulated node, where every write works and every network check passes.
    pub storage: Option<&'a mut Storage>,
    /// `None` until the log has been reached.
    pub link: Option<&'a Link>,
    pub pending: &'a Pending,
}

impl Executor<'_> {
    pub fn begin(&mut self, effect: Effect) {
        let runtime = Arc::clone(self.runtime);
        let pending = self.pending;
        match effect {
            Effect::Start(attempt_spec) => {
                let provenance_saved = self.provenance_saved();
                pending.push_input(provenance_saved.then(|()| start_task(runtime, attempt_spec)));
            }
            Effect::Stop { attempt, kill } => pending.push_input(stop_task(runtime, attempt, kill)),
            Effect::SetCores(task) => pending.push(set_cores(runtime, task)),
            Effect::Hook(id, action) => self.hooks.dispatch(id, action, self.provenance_saved()),
            Effect::NetworkCheck { run, .. } if self.storage.is_none() => {
                pending.push_input(ready(Input::Checked(run, Some(CheckResult::new(CheckStatus::Passing, "")))));
            }
            Effect::NetworkCheck { run, check, timeout } => pending.push_input(network_check(run, check, timeout)),
            Effect::ScriptCheck { run, exec } => pending.push_input(script_check(runtime, run, exec)),
            Effect::CheckHistory { alloc, epoch, index } => {
                let checking = OptionFuture::from(self.link.map(|link| link.check_history(alloc, epoch, index)));
                pending.push_input(checking.map(move |is_known| Input::HistoryChecked(alloc, is_known.flatten())));
            }
            Effect::SaveProvenance(alloc, provenance) => {
                if let Some(storage) = &mut self.storage {
                    storage.save_provenance(alloc, provenance);
                }
            }
            Effect::WipeSecrets(alloc) => {
                if let Some(storage) = &mut self.storage {
                    storage.wipe_secrets(alloc);
                }
            }
            Effect::MarkEnd { alloc, outcome } => {
                let marking = self.on_storage(|storage| storage.mark_end(alloc, outcome));
                pending.push_input(marking.map(move |_| Input::EndMarked(alloc)));
            }
            Effect::MarkRestart(attempt, cause) => {
                let marking = self.on_storage(|storage| storage.mark_restart(attempt.clone(), cause));
                pending.push_input(marking.map(|_| Input::RestartMarked(attempt)));
            }
            Effect::CheckpointRestarts(next, checkpoint) => {
                let saving = self.on_storage(|storage| storage.checkpoint_restarts(runtime, next, checkpoint));
                pending.push(saving.map(|_| Wake::Nothing));
            }
            Effect::CleanUp(alloc) => {
                let cleaning = self.on_storage(|storage| storage.clean_up(runtime, alloc));
                pending.push_input(cleaning.map(move |input| input.unwrap_or(Input::CleanedUp(alloc))));
            }
        }
    }

    /// Begins `work`. On a simulated node, which has no storage, the future gives `None` at once.
    fn on_storage<F: Future>(&self, work: impl FnOnce(&Storage) -> F) -> OptionFuture<F> {
        self.storage.as_deref().map(work).into()
    }

    /// Completes once the provenances that are queued so far are on disk. A provenance records which log and job an
    /// alloc came from. Starts and hooks wait for it, so that a later agent can account for whatever they create.
    fn provenance_saved(&self) -> impl Future<Output = ()> + Send + use<> {
        self.on_storage(Storage::provenance_saved).map(drop)
    }
}

async fn start_task(runtime: Arc<dyn TaskRuntime>, attempt_spec: AttemptSpec) -> Input {
    let id = attempt_spec.attempt.clone();
    tracing::debug!(alloc = %id.alloc, task = %id.task, attempt = id.number, "starting a task");
    match runtime.start(attempt_spec).await {
        Ok(attempt) => Input::Started(attempt),
        Err(failure) => Input::StartFailed(id, failure),
    }
}

async fn stop_task(runtime: Arc<dyn TaskRuntime>, id: AttemptId, kill: Option<Kill>) -> Input {
    tracing::debug!(alloc = %id.alloc, task = %id.task, "stopping a task");
    match runtime.stop(id.clone(), kill).await {
        Ok(attempt) => Input::AttemptChanged(attempt),
        Err(error) => {
            tracing::warn!(alloc = %id.alloc, task = %id.task, "a stop is tried again: {error}");
            Input::StopFailed(id)
        }
    }
}

async fn set_cores(runtime: Arc<dyn TaskRuntime>, task: AttemptSpec) -> Wake {
    let id = task.attempt.clone();
    let Err(error) = runtime.set_cores(task).await else { return Wake::Nothing };
    tracing::warn!(alloc = %id.alloc, task = %id.task, "a move to other cores is tried again: {error}");
    sleep(SET_CORES_PAUSE).await;
    Wake::Input(Input::SetCoresFailed(id))
}

async fn network_check(run: CheckRun, check: NetworkCheck, timeout: Duration) -> Input {
    let _permit = CHECK_CONNECTIONS.acquire().await;
    Input::Checked(run, probe::run(&check, timeout).await)
}

async fn script_check(runtime: Arc<dyn TaskRuntime>, run: CheckRun, exec: Exec) -> Input {
    let timeout = exec.timeout;
    let result = match runtime.exec(exec).await {
        Ok(ExecOutcome::Exited { exit, output }) => {
            let status = match exit {
                Exit::Code(0) => CheckStatus::Passing,
                Exit::Code(1) => CheckStatus::Warning,
                _ => CheckStatus::Critical,
            };
            let output = String::from_utf8_lossy(&output);
            Some(CheckResult::new(status, &if output.trim().is_empty() { exit.to_string().into() } else { output }))
        }
        Ok(ExecOutcome::TimedOut) => Some(CheckResult::critical(&format!("it did not end within {timeout:?}"))),
        Ok(ExecOutcome::NotStarted(reason)) => Some(CheckResult::critical(&reason)),
        Err(error) => {
            tracing::warn!(alloc = %run.alloc, "a script check could not be run: {error}");
            None
        }
    };
    Input::Checked(run, result)
}
