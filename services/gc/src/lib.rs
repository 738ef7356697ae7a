//! Finds orphans, collects what has ended and compacts the log.
//!
//! [`Gc`] decides, with no I/O and no clock of its own. [`run`] is the service around it.

mod collect;
pub mod compaction;
mod config;
mod core;
mod service;
#[cfg(test)]
mod tests;
mod watch;

pub use crate::config::{Config, Graces, Retention};
pub use crate::core::{Gc, Round};
pub use crate::service::{Error, run};
