//! Helpers for timing, polling and reading a process's resource usage.

use std::thread::sleep;
use std::time::{Duration, Instant};

pub use orch_tests::usage::{cpu_seconds, memory_mib, peak_memory_mib};
use serde_json::Value;

/// Far longer than any workload should take.
const POLL_TIMEOUT: Duration = Duration::from_mins(10);

pub const MIB: f64 = 1024.0 * 1024.0;

/// Polls at a fixed interval until `condition` is true. The harness's waits back off, which would distort a timing.
#[track_caller]
pub fn poll(what: &str, every_ms: u64, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < POLL_TIMEOUT, "timed out after {POLL_TIMEOUT:?} waiting for: {what}");
        sleep(Duration::from_millis(every_ms));
    }
}

pub fn seconds(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64()
}

pub fn median(samples: impl IntoIterator<Item = f64>) -> f64 {
    let mut samples = Vec::from_iter(samples);
    samples.sort_by(f64::total_cmp);
    samples[(samples.len() - 1) / 2].midpoint(samples[samples.len() / 2])
}

#[track_caller]
pub fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is not a number"))
}
