//! The gc service: the I/O around `orch-gc-core`, which finds orphans, collects what has ended and compacts the log.

pub mod compaction;
mod service;
#[cfg(test)]
mod tests;

pub use crate::service::{Error, run};
