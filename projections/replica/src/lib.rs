//! The I/O around the folds of `orch-state`.
//!
//! A [`Replica`] follows the log and holds the current state, and its [`store`] keeps a copy to resume from.
//! [`History`] reads the past, from the archive and the log together. A [`Proposer`] commits what a service has
//! decided on the replica's view.

pub mod base;
pub mod history;
mod proposer;
pub mod replay;
pub mod replica;
pub mod store;
pub mod upkeep;

pub use crate::history::History;
pub use crate::proposer::{DecidedAt, Proposer};
pub use crate::replica::Replica;
