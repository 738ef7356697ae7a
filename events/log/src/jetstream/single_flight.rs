//! Lets concurrent callers share the result of one slow request.

use std::sync::atomic::{AtomicU64, Ordering};

use tokio::sync::Mutex;

/// Callers that arrive during one request share the next request, so no caller gets a result that is older than its
/// call.
#[derive(Debug)]
pub struct SingleFlight<T> {
    begun: AtomicU64,
    /// The latest result, with the serial number of its request.
    result: Mutex<Option<(u64, T)>>,
}

impl<T> Default for SingleFlight<T> {
    fn default() -> Self {
        Self { begun: AtomicU64::new(0), result: Mutex::new(None) }
    }
}

impl<T: Clone> SingleFlight<T> {
    pub async fn run(&self, request: impl Future<Output = T>) -> T {
        let begun_before = self.begun.load(Ordering::SeqCst);
        let mut latest = self.result.lock().await;
        if let Some((_, result)) = latest.as_ref().filter(|(number, _)| *number > begun_before) {
            return result.clone();
        }
        let number = self.begun.fetch_add(1, Ordering::SeqCst) + 1;
        latest.insert((number, request.await)).1.clone()
    }
}
