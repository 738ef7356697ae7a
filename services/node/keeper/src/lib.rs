//! Everything between the node agent and the Linux process table.
//!
//! The agent holds one [`Keepers`]. It runs the agent's own program again as the *spawner* ([`main`]), which forks one
//! *keeper* for each attempt at a task. A keeper *claims* the attempt by creating its record file, starts the task,
//! owns its output and its process tree, and records how it ended, whether or not an agent is running.
//! `docs/internals/keeper.md` describes the design.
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
mod process;
mod protocol;
mod record;
mod regular_file;
mod signal;
mod sys;

pub use agent::{Config, Keepers, Session, SessionStreams, SpawnerCommand, Usage};
pub use attempt::{Attempt, AttemptId, AttemptState, ExecResult, Exit, Label, Outcome, Started};
pub use cgroup::Tracking;
pub use error::{Error, Failure, Limit};
pub use keeper::main;
pub use launch::{Bind, Container, Kill, Launch, Logs, Redaction, Sandbox};
pub use mask::Mask;
pub use regular_file::open_regular_file;
pub use signal::Signal;
pub use sys::user::User;
