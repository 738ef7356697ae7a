//! Runs the workers that make tasks' files, and the signals and scripts that templates ask for. On a simulated node the
//! files are ready at once.

use std::collections::BTreeMap;
use std::sync::Arc;

use orch_model::task::Exit;
use orch_model::{AllocId, Name};
use orch_node_core::{AttemptId, Chore, Exec, Input, Progress, Start, StartFailure, brief};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{Agent, Wake};
use crate::drivers::ExecOutcome;
use crate::hooks::Furnisher;

/// Reports that wait to be taken in. Their worker waits when there are more.
const REPORT_QUEUE: usize = 4;

#[derive(Default)]
pub(super) struct Workers {
    /// `None` on a simulated node.
    furnisher: Option<Furnisher>,
    /// By task. To drop one is to dismiss its worker.
    present: Mutex<BTreeMap<(AllocId, Name), DropGuard>>,
}

pub(super) struct Reports {
    about: AttemptId,
    queue: mpsc::Receiver<Progress>,
}

impl Workers {
    pub fn new(furnisher: Option<Furnisher>) -> Self {
        Self { furnisher, ..Self::default() }
    }

    fn dismiss(&self, about: &AttemptId) {
        self.present.lock().remove(&(about.alloc, about.task.clone()));
    }
}

impl Agent {
    pub(super) fn furnish(&self, chore: Chore) {
        match chore {
            Chore::Begin { start, afresh } => self.begin_worker(start, afresh),
            Chore::Dismiss(about) => self.workers.dismiss(&about),
            Chore::Signal(attempt, signal) => {
                let runtime = Arc::clone(&self.runtime);
                self.wait(async move {
                    let Err(error) = runtime.signal(attempt.clone(), &signal).await else { return Wake::Nothing };
                    let message = brief(&format!("{signal} could not be sent: {error}"));
                    let what = orch_model::task::TaskEventKind::Template { message };
                    Wake::Input(Input::Furnishing(attempt, Progress::Noted(what)))
                });
            }
            Chore::Script { exec, is_vital } => self.run_change_script(*exec, is_vital),
        }
    }

    pub(super) fn worker_reported(&mut self, reports: Reports, progress: Progress) {
        let about = reports.about.clone();
        if matches!(progress, Progress::Ended(_)) {
            self.workers.dismiss(&about)
        } else {
            self.await_report(reports)
        }
        self.feed(Input::Furnishing(about, progress));
    }

    fn begin_worker(&self, start: Start, afresh: bool) {
        let ((progress, queue), dismissed) = (mpsc::channel(REPORT_QUEUE), CancellationToken::new());
        let (about, furnisher) = (start.attempt.clone(), self.workers.furnisher.clone());
        self.workers.present.lock().insert((about.alloc, about.task.clone()), dismissed.clone().drop_guard());
        self.await_report(Reports { about, queue });
        tokio::spawn(async move {
            let failure = match furnisher {
                Some(furnisher) => furnisher.work(start, afresh, progress.clone(), dismissed).await.err(),
                None => progress.send(Progress::Ready).await.ok().and(None),
            };
            let _ = progress.send(Progress::Ended(failure)).await;
        });
    }

    fn await_report(&self, mut reports: Reports) {
        self.wait(async move {
            let vanished = || Progress::Ended(Some(StartFailure::passing("the making of its files broke off")));
            let progress = reports.queue.recv().await.unwrap_or_else(vanished);
            Wake::Reported(reports, progress)
        });
    }

    /// What it printed is left out, since a command that reads the new file can repeat its secrets.
    fn run_change_script(&self, exec: Exec, is_vital: bool) {
        let (runtime, attempt, timeout) = (Arc::clone(&self.runtime), exec.task.attempt.clone(), exec.timeout);
        self.wait(async move {
            let fault = match runtime.exec(exec).await {
                Ok(ExecOutcome::Exited { exit: Exit::Code(0), .. }) => None,
                Ok(ExecOutcome::Exited { exit, .. }) => Some(exit.to_string()),
                Ok(ExecOutcome::TimedOut) => Some(format!("did not end within {timeout:?}")),
                Ok(ExecOutcome::NotStarted(reason)) => Some(format!("could not start: {reason}")),
                Err(error) => Some(format!("could not start: {error}")),
            };
            let fault = fault.as_deref().map(brief);
            Wake::Input(Input::Furnishing(attempt, Progress::ScriptRan { fault, is_vital }))
        });
    }
}
