//! What shells need on top of tokio: running blocking work, and sharing something scarce fairly.

mod fair;

use std::panic;

pub use crate::fair::{FairSemaphore, Permit, lower_thread_priority};

/// Runs `work` on a thread that may block.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(|error| error.try_into_panic()) {
        Ok(done) => done,
        Err(Ok(cause)) => panic::resume_unwind(cause),
        // Only a runtime that is shutting down cancels it, and that drops this task too.
        Err(Err(_)) => std::future::pending().await,
    }
}
