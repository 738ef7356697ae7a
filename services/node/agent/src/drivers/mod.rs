//! Drivers: how an attempt comes to run, and how it is found and ended.

mod console;
mod docker;
mod keepers;
mod launch;
mod offer;
mod simulated;
mod site;

use std::net::Ipv4Addr;

use async_trait::async_trait;
use orch_keeper::engine::EngineError;
use orch_keeper::{Mask, Usage};
use orch_model::AllocId;
use orch_model::service::MAX_CHECK_OUTPUT_BYTES;
use orch_model::task::Exit;
use orch_rpc::exec::ExecCommand;

pub use self::console::Console;
#[cfg(test)]
pub use self::console::Keyboard;
use orch_node_core::{Attempt, AttemptId, Exec, Kill, Start, StartFailure};

pub use self::docker::DockerDriver;
pub use self::launch::{Launcher, fill_known_path};
pub use self::offer::open;
pub use self::simulated::SimulatedDriver;

/// A call that failed, and is safe to repeat. It says nothing about what runs.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct DriverError(String);

impl DriverError {
    fn of(error: impl ToString) -> Self {
        Self(error.to_string())
    }
}

impl From<std::io::Error> for DriverError {
    fn from(error: std::io::Error) -> Self {
        Self(error.to_string())
    }
}

impl From<EngineError> for DriverError {
    fn from(error: EngineError) -> Self {
        Self(error.to_string())
    }
}

/// What became of a command that was run inside a task.
#[derive(Debug)]
pub enum Executed {
    /// With the start of its output.
    Ended {
        exit: Exit,
        output: Vec<u8>,
    },
    TimedOut,
    NotStarted(String),
}

impl Executed {
    fn masked(self, mask: &Mask) -> Self {
        match self {
            Self::Ended { exit, output } => {
                // Less than this is reported, and the work of masking grows with the length.
                let output = String::from_utf8_lossy(&output);
                let start = &output.trim()[..output.trim().floor_char_boundary(4 * MAX_CHECK_OUTPUT_BYTES)];
                Self::Ended { exit, output: mask.apply(start).into_bytes() }
            }
            Self::NotStarted(reason) => Self::NotStarted(mask.apply(&reason)),
            Self::TimedOut => Self::TimedOut,
        }
    }
}

/// Calls run side by side, and a slow start must not hold up any other.
#[async_trait]
pub trait Driver: Send + Sync {
    /// Claims the attempt and runs it, unless it is claimed already. After an error it has no claim, and never will.
    /// A driver with slow work to do first answers that the attempt is [preparing](orch_node_core::Standing::Preparing).
    async fn start(&self, start: Start) -> Result<Attempt, StartFailure>;

    /// Begins to end the attempt's whole tree, and tells how it stands. If it is live, a notice of its end follows.
    async fn stop(&self, attempt: AttemptId, kill: Option<Kill>) -> Result<Attempt, DriverError>;

    /// Sends a signal, such as `SIGHUP`, to the main process of a running attempt.
    async fn signal(&self, attempt: AttemptId, signal: &str) -> Result<(), DriverError>;

    /// Runs a command inside a running attempt, as its user and with its variables. An error is the node's fault.
    async fn exec(&self, exec: Exec) -> Result<Executed, DriverError>;

    /// Makes what is missing of the network of this task's alloc, and tells its address if it has one.
    async fn wire(&self, start: Start) -> Result<Option<Ipv4Addr>, DriverError>;

    /// Removes all of an alloc's network. Success means that none of it is left.
    async fn unwire(&self, alloc: AllocId) -> Result<(), DriverError>;

    /// As [`exec`](Self::exec), for a user's command: its words are taken as they are, and it returns once that runs.
    async fn attend(&self, task: Start, command: ExecCommand) -> Result<Console, DriverError>;

    /// What a running attempt has used so far, and holds now.
    async fn usage(&self, task: Start) -> Result<Usage, DriverError>;

    /// Moves a running attempt to its [allowed cores](Start::allowed_cores). Calls take effect in their order.
    async fn confine(&self, task: Start) -> Result<(), DriverError>;

    /// Waits for news of any attempt.
    async fn notice(&self) -> Attempt;

    /// Every claim and every process of this node, or an error: never a part.
    async fn survey(&self) -> Result<Vec<Attempt>, DriverError>;

    /// Removes the claims of the task's attempts before this one, but for the first.
    async fn forget_before(&self, next: AttemptId) -> Result<(), DriverError>;

    /// Removes an alloc's claims. It fails while any of them has a process.
    async fn forget(&self, alloc: AllocId) -> Result<(), DriverError>;
}
