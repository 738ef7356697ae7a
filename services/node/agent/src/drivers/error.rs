//! The error type of the task runtime's methods. Only `start` has another,
//! [`StartFailure`](orch_node_core::StartFailure).

use std::io;

use orch_keeper::Mask;
use orch_keeper::engine::EngineError;

/// A call that failed. It does not tell whether the task is running, and the call is always safe to repeat.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct DriverError(String);

impl DriverError {
    pub(super) fn new(error: impl ToString) -> Self {
        Self(error.to_string())
    }

    pub(super) fn masked(self, mask: &Mask) -> Self {
        Self(mask.apply(&self.0))
    }
}

impl From<io::Error> for DriverError {
    fn from(error: io::Error) -> Self {
        Self::new(error)
    }
}

impl From<EngineError> for DriverError {
    fn from(error: EngineError) -> Self {
        Self::new(error)
    }
}

impl From<orch_keeper::Error> for DriverError {
    fn from(error: orch_keeper::Error) -> Self {
        Self::new(error)
    }
}
