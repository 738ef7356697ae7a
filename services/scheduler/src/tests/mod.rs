//! The scheduler's rules, tried on the real fold with nodes that are played by the test.

pub mod fixtures;
