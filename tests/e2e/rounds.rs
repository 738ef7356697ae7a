//! Helpers for the tests that repeat a fault under load.

use std::sync::atomic::{AtomicBool, Ordering};

/// Reads a number from an environment variable, such as a seed or a count of rounds.
pub fn number_from_env(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap_or_else(|_| panic!("{name} is not a number")))
}

/// Sets a flag when it is dropped, so that a load thread stops even if the test panics.
pub struct SetOnDrop<'a>(pub &'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}
