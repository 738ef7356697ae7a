//! One slow request, shared by all who want its answer at the same time.

use std::sync::atomic::{AtomicU64, Ordering};

use tokio::sync::Mutex;

/// Callers that arrive during one request share the next, so no answer is older than the call that it is given to.
#[derive(Debug)]
pub struct Shared<T> {
    begun: AtomicU64,
    /// The latest answer, with its request's number.
    answer: Mutex<Option<(u64, T)>>,
}

impl<T> Default for Shared<T> {
    fn default() -> Self {
        Self { begun: AtomicU64::new(0), answer: Mutex::new(None) }
    }
}

impl<T: Clone> Shared<T> {
    pub async fn ask(&self, request: impl Future<Output = T>) -> T {
        let begun_before = self.begun.load(Ordering::SeqCst);
        let mut latest = self.answer.lock().await;
        if let Some((_, answer)) = latest.as_ref().filter(|(number, _)| *number > begun_before) {
            return answer.clone();
        }
        let number = self.begun.fetch_add(1, Ordering::SeqCst) + 1;
        latest.insert((number, request.await)).1.clone()
    }
}
