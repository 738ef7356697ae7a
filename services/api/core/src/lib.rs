//! The api service's decisions, with no I/O. Users' commands go in, and a draft and a verdict on each command come out.
//!
//! The shell calls [`decide`], and appends the draft. The append is fenced on the last record of the intent subject
//! that the shell's view had folded. If another writer got there first, the log refuses the draft, and the shell
//! catches up and decides again.
//!
//! A verdict that appends nothing, such as a rejection, is not checked by the fence. So it is valid only if the view
//! caught up with the log after the command arrived.
//!
//! `precheck` says which rights a command needs, `batch` decides which commands can share a draft, and `rules` passes
//! each command to the module for its resource.

#![deny(clippy::disallowed_methods)]

mod access;
mod allocs;
pub mod audit;
mod batch;
mod command;
mod conflict;
mod deployments;
mod jobs;
mod keyring;
mod launch;
mod lost_writes;
mod nodes;
mod operation;
mod precheck;
mod preserve;
mod rebalance;
mod rules;
mod scopes;
mod tags;
#[cfg(test)]
mod tests;
mod variables;

pub use orch_state::admission::AdmissionRejection;

pub use self::access::{AccessCommand, AccessRejection};
pub use self::batch::{CommandVerdict, DecidedBatch, check_level, decide};
pub use self::command::{Command, Receipt, Rejection, Reply, Request};
pub use self::deployments::DeploymentAction;
pub use self::jobs::{check_job, preview_version};
pub use self::keyring::{KeyCommand, KeyRejection, Resealed};
pub use self::launch::{DispatchCommand, Launch, LaunchRejection, dispatched_child};
pub use self::lost_writes::{LostWrite, lost_writes};
pub use self::operation::{Operation, OperationRejection};
pub use self::precheck::RequiredAccess;
pub use self::preserve::Preserve;
pub use self::rebalance::RebalanceOrder;
pub use self::scopes::{ScopeCommand, ScopeRejection};
pub use self::variables::VariableChange;
