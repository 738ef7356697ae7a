//! Tests of the compaction rule.

mod history;
mod law;
