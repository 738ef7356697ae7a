//! Compaction: which events a base keeps, and the making of one.
//!
//! The law is `fold(base + tail) == fold(whole history)`, for every fold. The [`Rule`] shares no code with the folds,
//! so a fault in one of them cannot reach a base.

#[cfg(test)]
mod law;
mod rule;
mod scribe;

pub use self::rule::{Rule, Sieve};
pub use self::scribe::{Scribe, write_base};
