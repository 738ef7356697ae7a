//! A few threads for blocking work of one kind.
//!
//! They are started with the agent, so that stopping a task needs no new thread when the host has none to give, and so
//! that slow work of one kind never holds up another. What queues here is bounded by the core's own pacing.

use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Mutex, PoisonError, mpsc};

use orch_runtime::lower_thread_priority;
use tokio::sync::oneshot;

use crate::Error;

type Job = Box<dyn FnOnce() + Send>;

/// The threads end when the last clone is dropped.
#[derive(Debug, Clone)]
pub struct Pool(mpsc::Sender<Job>);

impl Pool {
    pub fn new(name: &str, threads: usize) -> Result<Self, Error> {
        Self::start(name, threads, || {})
    }

    /// Its threads give way on a busy CPU.
    pub fn of_low_priority(name: &str, threads: usize) -> Result<Self, Error> {
        Self::start(name, threads, lower_thread_priority)
    }

    fn start(name: &str, threads: usize, prepare: fn()) -> Result<Self, Error> {
        let (sender, jobs) = mpsc::channel::<Job>();
        let jobs = Arc::new(Mutex::new(jobs));
        for _ in 0..threads {
            let jobs = Arc::clone(&jobs);
            let next = move || jobs.lock().unwrap_or_else(PoisonError::into_inner).recv().ok();
            let work = move || {
                prepare();
                std::iter::from_fn(next).for_each(|job| job());
            };
            std::thread::Builder::new().name(name.to_owned()).spawn(work).map_err(Error::Thread)?;
        }
        Ok(Self(sender))
    }

    /// The work is queued at once, and is done even if the future is dropped. A panic goes on in whoever awaits it, and
    /// the thread takes the next job.
    pub fn run<T, W>(&self, work: W) -> impl Future<Output = T> + use<T, W>
    where
        T: Send + 'static,
        W: FnOnce() -> T + Send + 'static,
    {
        let (answer, answered) = oneshot::channel();
        let _ = self.0.send(Box::new(move || drop(answer.send(panic::catch_unwind(AssertUnwindSafe(work))))));
        async { answered.await.expect("a pool does all its jobs").unwrap_or_else(|cause| panic::resume_unwind(cause)) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_panic_reaches_its_caller_and_costs_no_thread() {
        let pool = Pool::new("orch-test", 1).unwrap();
        let thread = pool.run(|| std::thread::current().id()).await;
        assert!(tokio::spawn(pool.run::<(), _>(|| panic!("on purpose"))).await.unwrap_err().is_panic());
        assert_eq!(pool.run(|| std::thread::current().id()).await, thread);
    }
}
