//! Threads for work that those which serve requests have no time for.
//!
//! Light work never waits for heavy work, whose threads give way on a busy CPU. Clients take turns at both.

use orch_runtime::{FairSemaphore, lower_thread_priority};
use tokio::sync::oneshot;
use tokio::time::timeout;

use crate::error::{Error, Result};
use crate::limits::{self, Shared};
use crate::peer::Client;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Cost {
    /// Some milliseconds.
    #[default]
    Light,
    Heavy,
}

pub struct Lanes {
    /// What there are too many of, when a wait is in vain.
    what: &'static str,
    light: FairSemaphore<Client>,
    heavy: FairSemaphore<Client>,
}

impl Lanes {
    pub fn new(what: &'static str, heavy: Shared) -> Self {
        Self { what, light: limits::LIGHT_WORK.turns(), heavy: heavy.turns() }
    }

    /// Work that has begun keeps its turn until it ends, even if the future is dropped.
    pub async fn run<T: Send + 'static>(
        &self,
        cost: Cost,
        client: Client,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T> {
        let overloaded = || Error::Overloaded(self.what);
        if cost == Cost::Light {
            let turn = timeout(limits::QUEUE_TIME, self.light.take(client)).await.map_err(|_| overloaded())?;
            return tokio::task::spawn_blocking(move || (work(), turn).0).await.map_err(Error::bug);
        }
        let turn = timeout(limits::HEAVY_QUEUE_TIME, self.heavy.take(client)).await.map_err(|_| overloaded())?;
        let (done, result) = oneshot::channel();
        // It needs a thread of its own, since a priority cannot be raised again.
        let thread = std::thread::Builder::new().name("orch-heavy".into()).spawn(move || {
            lower_thread_priority();
            drop((done.send(work()), turn));
        });
        thread.map_err(|_| overloaded())?;
        result.await.map_err(Error::bug)
    }
}
