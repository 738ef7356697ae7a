//! A deterministic simulator of a whole cluster.
//!
//! It runs the real cores of api, scheduler, gc and node, the real folds and the real compactor. Only what lies around
//! them is simulated: `world` is the clock, the log, the hosts and their process tables, and `services` drives each
//! core there as its shell would. A `script` says what users ask for and what goes wrong; it is either written by hand
//! or drawn from a seed. `check` judges every step.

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
