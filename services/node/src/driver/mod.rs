//! Drivers: how an attempt comes to run, and how it is found and ended.

mod docker;
mod keepers;
mod launch;
mod offer;
mod simulated;

use async_trait::async_trait;
use orch_events::AllocId;

pub use self::docker::DockerDriver;
pub use self::offer::open;
pub use self::simulated::SimulatedDriver;
use crate::core::{Attempt, AttemptId, Kill, Start, StartFailure};

/// A call that failed, and is safe to repeat. It says nothing about what runs.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct DriverError(String);

/// Calls run side by side, and a slow start must not hold up any other.
#[async_trait]
pub trait Driver: Send + Sync {
    /// Claims the attempt and runs it, unless it is claimed already. After an error it has no claim, and never will.
    /// A driver with slow work to do first answers that the attempt is [preparing](crate::core::Standing::Preparing).
    async fn start(&self, start: Start) -> Result<Attempt, StartFailure>;

    /// Begins to end the attempt's whole tree, and tells how it stands. If it is live, a notice of its end follows.
    async fn stop(&self, attempt: AttemptId, kill: Option<Kill>) -> Result<Attempt, DriverError>;

    /// Waits for news of any attempt.
    async fn notice(&self) -> Attempt;

    /// Every claim and every process of this node, or an error: never a part.
    async fn survey(&self) -> Result<Vec<Attempt>, DriverError>;

    /// Removes an alloc's claims. It fails while any of them has a process.
    async fn forget(&self, alloc: AllocId) -> Result<(), DriverError>;
}
