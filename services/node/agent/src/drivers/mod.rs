//! Drivers: how an attempt comes to run, and how it is found and ended.

mod console;
mod docker;
mod keepers;
mod launch;
mod offer;
mod simulated;
mod site;

use async_trait::async_trait;
use orch_keeper::engine::EngineError;
use orch_keeper::{Mask, Usage};
use orch_model::AllocId;
use orch_model::service::MAX_CHECK_OUTPUT_BYTES;
use orch_model::task::Exit;
use orch_rpc::exec::ExecCommand;

#[cfg(test)]
pub use self::console::ExecStdin;
pub use self::console::ExecStreams;
use orch_node_core::{Attempt, AttemptId, Exec, Kill, Start, StartFailure};

pub use self::docker::Supervisor;
pub use self::launch::TaskHost;
pub use self::simulated::SimulatedRuntime;

/// A call that failed. It says nothing about what runs, and the call is always safe to repeat.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct DriverError {
    message: String,
    is_retryable: bool,
}

impl DriverError {
    fn retryable(error: impl ToString) -> Self {
        Self { message: error.to_string(), is_retryable: true }
    }

    /// False if the same call would fail in the same way again.
    pub fn is_retryable(&self) -> bool {
        self.is_retryable
    }
}

impl From<std::io::Error> for DriverError {
    fn from(error: std::io::Error) -> Self {
        Self::retryable(error)
    }
}

impl From<EngineError> for DriverError {
    fn from(error: EngineError) -> Self {
        Self::retryable(error)
    }
}

/// What became of a command that was run inside a task.
#[derive(Debug)]
pub enum ExecOutcome {
    /// With the start of its output.
    Exited {
        exit: Exit,
        output: Vec<u8>,
    },
    TimedOut,
    NotStarted(String),
}

impl ExecOutcome {
    fn masked(self, mask: &Mask) -> Self {
        match self {
            Self::Exited { exit, output } => {
                // Less than this is reported, and the work of masking grows with the length.
                let output = String::from_utf8_lossy(&output);
                let start = &output.trim()[..output.trim().floor_char_boundary(4 * MAX_CHECK_OUTPUT_BYTES)];
                Self::Exited { exit, output: mask.apply(start).into_bytes() }
            }
            Self::NotStarted(reason) => Self::NotStarted(mask.apply(&reason)),
            Self::TimedOut => Self::TimedOut,
        }
    }
}

/// Calls run side by side, and a slow start must not hold up any other.
#[async_trait]
pub trait TaskRuntime: Send + Sync {
    /// Claims the attempt and runs it, unless it is claimed already. After an error it has no claim, and never will.
    /// A driver with slow work to do first answers that the attempt is [preparing](orch_node_core::Standing::Preparing).
    async fn start(&self, start: Start) -> Result<Attempt, StartFailure>;

    /// Begins to end the attempt's whole tree, and tells how it stands. If it is live, a notice of its end follows.
    async fn stop(&self, attempt: AttemptId, kill: Option<Kill>) -> Result<Attempt, DriverError>;

    /// Sends a signal, such as `SIGHUP`, to the main process of a running attempt.
    async fn signal(&self, attempt: AttemptId, signal: &str) -> Result<(), DriverError>;

    /// Runs a command inside a running attempt, as its user and with its variables. An error is the node's fault.
    async fn exec(&self, exec: Exec) -> Result<ExecOutcome, DriverError>;

    /// As [`exec`](Self::exec), for a user's command: its words are taken as they are, and it returns once that runs.
    async fn open_session(&self, task: Start, command: ExecCommand) -> Result<ExecStreams, DriverError>;

    /// What a running attempt has used so far, and holds now.
    async fn usage(&self, task: Start) -> Result<Usage, DriverError>;

    /// Moves a running attempt to its [allowed cores](Start::allowed_cores). Calls take effect in their order.
    async fn set_cores(&self, task: Start) -> Result<(), DriverError>;

    /// Waits for news of any attempt.
    async fn next_update(&self) -> Attempt;

    /// Every claim and every process of this node, or an error: never a part.
    async fn inventory(&self) -> Result<Vec<Attempt>, DriverError>;

    /// Removes the claims of the task's attempts before this one, but for the first.
    async fn forget_before(&self, next: AttemptId) -> Result<(), DriverError>;

    /// Removes an alloc's claims. It fails while any of them has a process.
    async fn forget(&self, alloc: AllocId) -> Result<(), DriverError>;
}
