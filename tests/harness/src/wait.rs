//! Waiting for a condition, in place of sleeping and hoping.

use std::time::{Duration, Instant};

/// How long any wait may take. It is generous because machines get loaded, and costs nothing when things work.
pub const TIMEOUT: Duration = Duration::from_secs(60);

/// Polls until `probe` gives a value. It blocks the thread, so an async test whose own tasks have to make progress
/// meanwhile uses [`eventually`].
#[track_caller]
pub fn until<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        match probe() {
            Some(value) => return value,
            None => std::thread::sleep(pause(what, start)),
        }
    }
}

/// [`until`] for async tests.
pub async fn eventually<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        match tokio::time::timeout(TIMEOUT, probe()).await {
            Ok(Some(value)) => return value,
            Ok(None) | Err(_) => tokio::time::sleep(pause(what, start)).await,
        }
    }
}

/// Short at first so that quick tests stay quick, and longer later so that slow ones leave the CPU to what they await.
#[track_caller]
fn pause(what: &str, start: Instant) -> Duration {
    let waited = start.elapsed();
    assert!(waited < TIMEOUT, "waited {TIMEOUT:?} in vain for: {what}");
    (waited / 4).clamp(Duration::from_millis(2), Duration::from_millis(100))
}
