//! Tests of the scheduler against the real fold. Each test appends the events that users and nodes would.

mod drains;
pub mod fixtures;
mod forecasts;
mod launching;
mod leadership;
mod placing;
mod rollouts;
mod updating;
mod world;
