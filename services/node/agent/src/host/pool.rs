//! A small thread pool for blocking work of one kind.
//!
//! Pools are started with the agent, so that stopping a task needs no new thread when the host cannot create one, and
//! so that slow work of one kind never holds up another. The queue is unbounded: its callers limit what they have in
//! flight.

use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Mutex, PoisonError, mpsc};

use orch_runtime::lower_thread_priority;
use tokio::sync::oneshot;

use crate::Error;

type WorkItem = Box<dyn FnOnce() + Send>;

/// The threads end when the last clone is dropped.
#[derive(Debug, Clone)]
pub struct Pool(mpsc::Sender<WorkItem>);

impl Pool {
    pub fn new(name: &str, threads: usize) -> Result<Self, Error> {
        Self::start(name, threads, || {})
    }

    /// A pool whose threads run at a low CPU priority.
    pub fn of_low_priority(name: &str, threads: usize) -> Result<Self, Error> {
        Self::start(name, threads, lower_thread_priority)
    }

    fn start(name: &str, threads: usize, prepare: fn()) -> Result<Self, Error> {
        let (sender, queue) = mpsc::channel::<WorkItem>();
        let queue = Arc::new(Mutex::new(queue));
        for _ in 0..threads {
            let queue = Arc::clone(&queue);
            let next = move || queue.lock().unwrap_or_else(PoisonError::into_inner).recv().ok();
            let work = move || {
                prepare();
                while let Some(item) = next() {
                    item();
                }
            };
            std::thread::Builder::new().name(name.to_owned()).spawn(work).map_err(Error::Thread)?;
        }
        Ok(Self(sender))
    }

    /// Queues the work at once, and does it even if the future is dropped. A panic is resumed in whoever awaits the
    /// future, and the thread lives on.
    pub fn run<T, W>(&self, work: W) -> impl Future<Output = T> + use<T, W>
    where
        T: Send + 'static,
        W: FnOnce() -> T + Send + 'static,
    {
        let (sender, result) = oneshot::channel();
        let _ = self.0.send(Box::new(move || drop(sender.send(panic::catch_unwind(AssertUnwindSafe(work))))));
        async { result.await.expect("a pool does all of its work").unwrap_or_else(|cause| panic::resume_unwind(cause)) }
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
