//! Keeps the projections of `orch-state` up to date. That crate does no I/O, so this one reads the log for it.
//!
//! A [`Replica`] follows the log, and folds it into a view: the current state. Its [`store`] keeps a checkpoint of that
//! view on disk, so that a restart need not fold the whole log. [`History`] reads the past, from the archive and the
//! log together. A service computes events from the view, and a [`Proposer`] appends them unless the view was out of
//! date.

pub mod base;
pub mod history;
mod proposer;
pub mod replay;
pub mod replica;
pub mod search;
pub mod store;
pub mod upkeep;

pub use crate::history::History;
pub use crate::proposer::{DecidedAt, Proposer};
pub use crate::replica::Replica;
