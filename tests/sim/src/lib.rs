//! A deterministic simulator of a whole cluster.
//!
//! It runs the product's own code: the api's commit loop, the scheduler and gc services, their replicas and writers,
//! and the node's core. Only their surroundings are simulated. `world` has the clock, the log, the hosts and their
//! process tables, and `services` starts the product's code there. A `script` lists users' requests and faults, and is
//! either written by hand or generated from a seed. `check` verifies the invariants after every step.

mod check;
mod script;
mod services;
mod simulation;
#[cfg(test)]
mod tests;
mod transcript;
mod world;

pub use self::script::generate;
pub use self::simulation::{Run, run};
