//! How far a long piece of work has come.

use std::sync::Arc;

use parking_lot::Mutex;

/// The work updates a meter, and whoever shows its progress polls a clone of it. Work that nobody watches gets
/// `Meter::default()`.
#[derive(Debug, Clone, Default)]
pub struct Meter(Arc<Mutex<Reading>>);

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Reading {
    /// What is being done, such as `reading the archive`.
    pub stage: &'static str,
    /// `done` and `total` are in a unit of the stage's choosing.
    pub done: u64,
    pub total: u64,
}

impl Meter {
    pub fn begin(&self, stage: &'static str, total: u64) {
        *self.0.lock() = Reading { stage, done: 0, total };
    }

    pub fn advance(&self, by: u64) {
        self.0.lock().done += by;
    }

    pub fn set(&self, done: u64) {
        self.0.lock().done = done;
    }

    pub fn read(&self) -> Reading {
        *self.0.lock()
    }
}
