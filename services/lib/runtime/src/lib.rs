//! What the services need on top of tokio: an [`Env`] that the simulator can replace, a way to run blocking work, a
//! semaphore that is fair to its users, and a meter for the progress of long work.

mod env;
mod fair;
mod meter;

use std::any::Any;
use std::panic;

use futures_util::future::BoxFuture;

pub use crate::env::{Env, Simulator};
pub use crate::fair::{FairSemaphore, Permit, lower_thread_priority};
pub use crate::meter::{Meter, Reading};

/// Runs `work` on tokio's pool of blocking threads. A panic in `work` continues in the caller.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let output = spawn_boxed(Box::new(move || Box::new(work()))).await;
    *output.downcast().expect("the box holds what `work` returned")
}

type AnyOutput = Box<dyn Any + Send>;

/// This function is not generic, so that tokio's task machinery is compiled once instead of once for each closure.
fn spawn_boxed(work: Box<dyn FnOnce() -> AnyOutput + Send>) -> BoxFuture<'static, AnyOutput> {
    Box::pin(async {
        match tokio::task::spawn_blocking(work).await {
            Ok(output) => output,
            Err(error) if error.is_panic() => panic::resume_unwind(error.into_panic()),
            // The work is cancelled only when the runtime shuts down, which drops the calling task too.
            Err(_) => std::future::pending().await,
        }
    })
}
