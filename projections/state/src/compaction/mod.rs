//! Compaction: which events a base keeps.
//!
//! Every fold must obey the law `fold(base + tail) == fold(whole history)`, where the tail is the records after the
//! base. The [`Rule`] that selects a base's events shares no code with the folds, so a bug in a fold cannot corrupt a
//! base.

mod rule;
#[cfg(test)]
mod tests;

pub use self::rule::{BaseFilter, Rule};
