//! The error type of the task runtime's methods. Only `start` has another,
//! [`StartFailure`](orch_node_core::StartFailure).

use std::io;

use orch_keeper::Mask;
use orch_keeper::engine::EngineError;

/// A call that failed. It does not tell whether the task is running, and the call is always safe to repeat.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct DriverError {
    message: String,
    is_retryable: bool,
}

impl DriverError {
    pub(super) fn retryable(error: impl ToString) -> Self {
        Self { message: error.to_string(), is_retryable: true }
    }

    pub(super) fn permanent(error: impl ToString) -> Self {
        Self { message: error.to_string(), is_retryable: false }
    }

    /// False if the request itself is at fault, so that a retry would fail in the same way.
    pub fn is_retryable(&self) -> bool {
        self.is_retryable
    }

    pub(super) fn masked(self, mask: &Mask) -> Self {
        Self { message: mask.apply(&self.message), ..self }
    }
}

impl From<io::Error> for DriverError {
    fn from(error: io::Error) -> Self {
        Self::retryable(error)
    }
}

impl From<EngineError> for DriverError {
    fn from(error: EngineError) -> Self {
        if error.is_permanent() { Self::permanent(error) } else { Self::retryable(error) }
    }
}

impl From<orch_keeper::Error> for DriverError {
    fn from(error: orch_keeper::Error) -> Self {
        use orch_keeper::Error::{Failed, Invalid, NewerRecord, NotEnded, NotRunning};
        match error {
            Invalid(_) | NewerRecord { .. } => Self::permanent(error),
            Failed(_) | NotRunning(_) | NotEnded(_) => Self::retryable(error),
        }
    }
}
