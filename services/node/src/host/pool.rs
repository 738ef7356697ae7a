//! A few threads for blocking work of one kind.
//!
//! They are started with the agent, so that stopping a task needs no new thread when the host has none to give, and so
//! that slow work of one kind never holds up another. What queues here is bounded by the core's own pacing.

use std::sync::{Arc, Mutex, PoisonError, mpsc};

use tokio::sync::oneshot;

use crate::Error;

type Job = Box<dyn FnOnce() + Send>;

/// The threads end when the last clone is dropped.
#[derive(Debug, Clone)]
pub struct Pool(mpsc::Sender<Job>);

impl Pool {
    pub fn new(name: &str, threads: usize) -> Result<Self, Error> {
        let (sender, jobs) = mpsc::channel::<Job>();
        let jobs = Arc::new(Mutex::new(jobs));
        for _ in 0..threads {
            let jobs = Arc::clone(&jobs);
            let next = move || jobs.lock().unwrap_or_else(PoisonError::into_inner).recv().ok();
            let work = move || std::iter::from_fn(next).for_each(|job| job());
            std::thread::Builder::new().name(name.to_owned()).spawn(work).map_err(Error::Thread)?;
        }
        Ok(Self(sender))
    }

    /// The work is queued at once, and is done even if the future is dropped.
    pub fn run<T, W>(&self, work: W) -> impl Future<Output = T> + use<T, W>
    where
        T: Send + 'static,
        W: FnOnce() -> T + Send + 'static,
    {
        let (answer, answered) = oneshot::channel();
        let _ = self.0.send(Box::new(move || drop(answer.send(work()))));
        async { answered.await.expect("a pool's threads outlive it, unless their work panics") }
    }
}
