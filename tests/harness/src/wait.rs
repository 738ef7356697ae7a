//! Polls for a condition, so that tests need no fixed sleeps.

use std::time::{Duration, Instant};

/// How long any wait may take. It is generous because test machines get loaded, and a passing test never waits this
/// long.
pub const TIMEOUT: Duration = Duration::from_secs(60);

/// Polls until `probe` returns a value, and panics after [`TIMEOUT`]. It blocks the thread, so an async test whose own
/// tasks must make progress meanwhile uses [`eventually`].
#[track_caller]
pub fn until<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        match probe() {
            Some(value) => return value,
            None => std::thread::sleep(backoff(what, start)),
        }
    }
}

/// [`until`] for async tests.
pub async fn eventually<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        match tokio::time::timeout(TIMEOUT, probe()).await {
            Ok(Some(value)) => return value,
            Ok(None) | Err(_) => tokio::time::sleep(backoff(what, start)).await,
        }
    }
}

/// Returns the backoff before the next poll. It starts short so that quick tests stay quick, and grows so that slow
/// tests leave the CPU to the processes that they wait for.
#[track_caller]
fn backoff(what: &str, start: Instant) -> Duration {
    let waited = start.elapsed();
    assert!(waited < TIMEOUT, "timed out after {TIMEOUT:?} waiting for: {what}");
    (waited / 4).clamp(Duration::from_millis(2), Duration::from_millis(100))
}
