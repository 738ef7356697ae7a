//! Runs CPU-heavy work, such as parsing and filtering, off the async worker threads.
//!
//! Work runs in one of two lanes, light or heavy, each with its own limit on concurrency. So light work never waits for
//! heavy work, which also runs at a lower priority. In both lanes, clients take turns.

use std::any::Any;

use orch_runtime::{FairSemaphore, lower_thread_priority};
use tokio::sync::oneshot;
use tokio::time::timeout;

use crate::error::{Error, Result};
use crate::limits::{self, SharedLimit};
use crate::peer::Client;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Cost {
    /// Work that takes a few milliseconds.
    #[default]
    Light,
    /// Work that may take seconds.
    Heavy,
}

type AnyOutput = Box<dyn Any + Send>;

pub struct Lanes {
    /// Describes the work in the overload error, as in "too many requests to parse".
    description: &'static str,
    light: FairSemaphore<Client>,
    heavy: FairSemaphore<Client>,
}

impl Lanes {
    pub fn new(description: &'static str, heavy: SharedLimit) -> Self {
        Self { description, light: limits::LIGHT_WORK.semaphore(), heavy: heavy.semaphore() }
    }

    /// Runs `work` once the client gets a permit. Work that has started keeps its permit until it ends, even if the
    /// future is dropped.
    pub async fn run<T: Send + 'static>(
        &self,
        cost: Cost,
        client: Client,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T> {
        let output = self.run_boxed(cost, client, Box::new(move || Box::new(work()))).await?;
        Ok(*output.downcast().expect("the box holds what `work` returned"))
    }

    /// This is not generic, so that the code for threads and tasks is compiled once instead of once for each caller.
    async fn run_boxed(
        &self,
        cost: Cost,
        client: Client,
        work: Box<dyn FnOnce() -> AnyOutput + Send>,
    ) -> Result<AnyOutput> {
        let overloaded = || Error::Overloaded(self.description);
        if cost == Cost::Light {
            let permit = timeout(limits::QUEUE_TIME, self.light.acquire(client)).await.map_err(|_| overloaded())?;
            return tokio::task::spawn_blocking(move || (work(), permit).0).await.map_err(Error::bug);
        }
        let permit = timeout(limits::HEAVY_QUEUE_TIME, self.heavy.acquire(client)).await.map_err(|_| overloaded())?;
        let (done, result) = oneshot::channel();
        // Each piece of heavy work gets a new thread, because a thread's priority cannot be raised again once it is
        // lowered.
        let thread = std::thread::Builder::new().name("orch-heavy".into()).spawn(move || {
            lower_thread_priority();
            drop((done.send(work()), permit));
        });
        thread.map_err(|_| overloaded())?;
        result.await.map_err(Error::bug)
    }
}
