//! The scheduler's rules, tried on the real fold with users and nodes that are played by the test.

mod drains;
pub mod fixtures;
mod launching;
mod placing;
mod roles;
mod rollouts;
mod updating;
mod world;
