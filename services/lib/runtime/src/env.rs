//! The clocks, timers, entropy and threads that a service uses.
//!
//! Code that gets all of these from an [`Env`] runs unchanged in the deterministic simulator, `tests/sim`. Such code
//! may use tokio's channels and locks, but it must not spawn tasks, and its `select!`s must be `biased`.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use orch_model::{Entropy, Now};

/// A process's environment: the operating system and tokio, or a simulator.
#[derive(Clone)]
pub struct Env {
    simulator: Option<Arc<dyn Simulator>>,
}

/// What a simulator provides in place of the operating system. Each method implements the method of the same name in
/// [`Env`].
pub trait Simulator: Send + Sync {
    fn now(&self) -> Now;

    fn sleep(&self, duration: Duration) -> BoxFuture<'_, ()>;

    fn entropy(&self) -> Entropy;

    fn observe(&self, observation: Box<dyn Any>);
}

impl Env {
    pub fn system() -> Self {
        Self { simulator: None }
    }

    pub fn simulated(simulator: impl Simulator + 'static) -> Self {
        Self { simulator: Some(Arc::new(simulator)) }
    }

    pub fn now(&self) -> Now {
        match &self.simulator {
            None => Now::read(),
            Some(simulator) => simulator.now(),
        }
    }

    /// A new random number generator, independent of all earlier ones.
    pub fn entropy(&self) -> Entropy {
        match &self.simulator {
            None => Entropy::from_os(),
            Some(simulator) => simulator.entropy(),
        }
    }

    pub async fn sleep(&self, duration: Duration) {
        match &self.simulator {
            None => tokio::time::sleep(duration).await,
            Some(simulator) => simulator.sleep(duration).await,
        }
    }

    /// Returns `None`, and drops `work`, if `work` takes longer than `limit`.
    pub async fn timeout<T>(&self, limit: Duration, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            output = work => Some(output),
            () = self.sleep(limit) => None,
        }
    }

    /// Runs `work` on a thread that may block. A simulator has a single thread, so there `work` runs at once.
    pub async fn blocking<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        match &self.simulator {
            None => crate::blocking(work).await,
            Some(_) => work(),
        }
    }

    /// Passes the value from `describe` to the simulator, so that its checks can see what the log does not record. In
    /// production, `describe` is not called.
    pub fn observe<T: Any>(&self, describe: impl FnOnce() -> T) {
        if let Some(simulator) = &self.simulator {
            simulator.observe(Box::new(describe()));
        }
    }
}
