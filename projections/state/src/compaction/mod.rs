//! Compaction: which events a base keeps.
//!
//! The law is `fold(base + tail) == fold(whole history)`, for every fold. The [`Rule`] shares no code with the folds,
//! so a fault in one of them cannot reach a base.

#[cfg(test)]
mod law;
mod rule;

pub use self::rule::{BaseFilter, Rule};
