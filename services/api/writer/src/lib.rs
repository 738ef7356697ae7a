//! How the api service appends to the log: the loop that commits users' writes, the audit trail's entries, and
//! `orchctl log recover`.
//!
//! This crate knows nothing of HTTP or tokens, so that the simulator can run it without the rest of the api service.

pub mod audit;
mod commit;
pub mod limits;
mod recover;

pub use crate::commit::{Authorize, Committer, WriteError, WriteQueue};
pub use crate::recover::{RecoverError, Recovered, recover};
