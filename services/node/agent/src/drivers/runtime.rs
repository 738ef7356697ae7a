//! What the agent needs from whatever runs its tasks: a real host, or a simulated one.

use async_trait::async_trait;
use orch_keeper::{Mask, Usage};
use orch_model::AllocId;
use orch_model::service::MAX_CHECK_OUTPUT_BYTES;
use orch_model::task::Exit;
use orch_node_core::{Attempt, AttemptId, AttemptSpec, Exec, Kill, StartFailure};
use orch_rpc::exec::ExecCommand;

use super::{DriverError, ExecStreams};

/// Starts, stops and observes attempts. Calls run concurrently, and a slow start must not delay any other call.
#[async_trait]
pub trait TaskRuntime: Send + Sync {
    /// Claims the attempt and runs it, unless it is claimed already. After an error it has no claim, and never will.
    ///
    /// If slow work comes first, such as an image pull, the attempt is returned as preparing and updates follow.
    async fn start(&self, attempt_spec: AttemptSpec) -> Result<Attempt, StartFailure>;

    /// Begins to stop every process of the attempt, and returns its state. If it is live, an update reports its end.
    async fn stop(&self, attempt: AttemptId, kill: Option<Kill>) -> Result<Attempt, DriverError>;

    /// Sends a signal, such as `SIGHUP`, to the main process of a running attempt.
    async fn signal(&self, attempt: AttemptId, signal: &str) -> Result<(), DriverError>;

    /// Runs a command of the job's, such as a script check, inside a running attempt and waits for its end. The command
    /// has the task's user and environment. An error means that the node is at fault, not the command.
    async fn exec(&self, exec: Exec) -> Result<ExecOutcome, DriverError>;

    /// Starts a user's command inside a running attempt, and returns its streams. Nothing in it is interpolated.
    async fn open_session(&self, task: AttemptSpec, command: ExecCommand) -> Result<ExecStreams, DriverError>;

    /// The CPU time that a running attempt has used so far, and the memory that it holds.
    async fn usage(&self, task: AttemptSpec) -> Result<Usage, DriverError>;

    /// Moves a running attempt to its [allowed CPU cores](AttemptSpec::allowed_cores). Calls take effect in the order in
    /// which they are made.
    async fn set_cores(&self, task: AttemptSpec) -> Result<(), DriverError>;

    /// Waits for the state of any attempt to change. Updates can be dropped, so also take an inventory regularly.
    async fn next_update(&self) -> Attempt;

    /// Every attempt that has a claim, a process or a container on this node. It fails rather than return only some.
    async fn inventory(&self) -> Result<Vec<Attempt>, DriverError>;

    /// Removes the claims of the task's attempts before `next`. The claim of the task's very first attempt is kept.
    async fn forget_before(&self, next: AttemptId) -> Result<(), DriverError>;

    /// Removes an alloc's claims. It fails while any of its attempts is live.
    async fn forget(&self, alloc: AllocId) -> Result<(), DriverError>;
}

/// The result of running a command inside a task.
#[derive(Debug)]
pub enum ExecOutcome {
    Exited {
        exit: Exit,
        /// The first bytes of its standard output and standard error.
        output: Vec<u8>,
    },
    TimedOut,
    NotStarted(String),
}

impl ExecOutcome {
    /// Hides the task's secrets in the output and in the reason of a failure.
    pub(super) fn masked(self, mask: &Mask) -> Self {
        match self {
            Self::Exited { exit, output } => {
                // Masking takes time in proportion to the length, so output that will never be reported is cut first.
                let output = String::from_utf8_lossy(&output);
                let output = output.trim();
                let head = &output[..output.floor_char_boundary(4 * MAX_CHECK_OUTPUT_BYTES)];
                Self::Exited { exit, output: mask.apply(head).into_bytes() }
            }
            Self::NotStarted(reason) => Self::NotStarted(mask.apply(&reason)),
            Self::TimedOut => Self::TimedOut,
        }
    }
}
