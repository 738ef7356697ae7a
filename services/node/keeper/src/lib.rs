//! Everything between the node agent and the Linux process table.
//!
//! The agent holds one [`Keepers`]. That runs the agent's own program again as the *spawner* ([`main`]), which forks
//! one *keeper* for each attempt at a task. A keeper claims the attempt, starts the task, owns its output and its
//! process tree, and records how it ended, whether or not an agent is there. `docs/internals/keeper.md` has the whole picture.
//!
//! The crate is synchronous, and needs Linux 5.9 or later.

mod agent;
mod attempt;
mod cgroup;
pub mod engine;
mod error;
mod keeper;
mod launch;
mod mask;
mod name;
mod plain;
mod process;
mod record;
mod signal;
mod sys;
mod wire;

pub use agent::{Config, Ends, Keepers, Session, SpawnerCommand, Usage};
pub use attempt::{Attempt, AttemptId, Exit, Label, Outcome, Standing, Started, Visited};
pub use cgroup::Tracking;
pub use error::{Error, Failure, Limit};
pub use keeper::main;
pub use launch::{Bind, Container, Kill, Launch, Logs, Sandbox, Wording};
pub use mask::Mask;
pub use plain::open_plain;
pub use signal::Signal;
pub use sys::user::User;
