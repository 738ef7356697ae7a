//! A task runtime that starts nothing and stores nothing, so that one process can simulate thousands of nodes.

use async_trait::async_trait;
use orch_keeper::Usage;
use orch_model::task::Exit;
use orch_model::{AllocId, Name, Timestamp};
use orch_node_core::{Attempt, AttemptEnd, AttemptId, AttemptSpec, AttemptStatus, Exec, Kill, StartFailure};
use orch_rpc::exec::ExecCommand;

use super::{DriverError, ExecOutcome, ExecStreams, TaskRuntime};

/// A task that runs to completion does so at once. Any other runs until it is stopped.
#[derive(Debug)]
pub struct SimulatedRuntime;

#[async_trait]
impl TaskRuntime for SimulatedRuntime {
    async fn start(&self, attempt_spec: AttemptSpec) -> Result<Attempt, StartFailure> {
        let now = Some(Timestamp::now());
        let status = if attempt_spec.runs_to_completion() {
            AttemptStatus::Ended(AttemptEnd { result: Ok(Exit::Code(0)), stopped: false, started: now, at: now })
        } else {
            AttemptStatus::Live { since: now, handle: Name::new_static("simulated") }
        };
        Ok(Attempt { epoch: Some(attempt_spec.epoch()), id: attempt_spec.attempt, status })
    }

    async fn stop(&self, id: AttemptId, _kill: Option<Kill>) -> Result<Attempt, DriverError> {
        let ending = AttemptEnd { result: Ok(Exit::Code(0)), stopped: true, started: None, at: Some(Timestamp::now()) };
        Ok(Attempt { id, epoch: None, status: AttemptStatus::Ended(ending) })
    }

    async fn signal(&self, _attempt: AttemptId, _signal: &str) -> Result<(), DriverError> {
        Ok(())
    }

    async fn exec(&self, _exec: Exec) -> Result<ExecOutcome, DriverError> {
        Ok(ExecOutcome::Exited { exit: Exit::Code(0), output: Vec::new() })
    }

    async fn open_session(&self, _task: AttemptSpec, _command: ExecCommand) -> Result<ExecStreams, DriverError> {
        Err(DriverError::new("a simulated node runs no command"))
    }

    async fn usage(&self, _task: AttemptSpec) -> Result<Usage, DriverError> {
        Ok(Usage::default())
    }

    async fn set_cores(&self, _task: AttemptSpec) -> Result<(), DriverError> {
        Ok(())
    }

    async fn next_update(&self) -> Attempt {
        std::future::pending().await
    }

    async fn inventory(&self) -> Result<Vec<Attempt>, DriverError> {
        Err(DriverError::new("a simulated node has no process table"))
    }

    async fn forget_before(&self, _next: AttemptId) -> Result<(), DriverError> {
        Ok(())
    }

    async fn forget(&self, _alloc: AllocId) -> Result<(), DriverError> {
        Ok(())
    }
}
