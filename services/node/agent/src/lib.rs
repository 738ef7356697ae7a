//! The node agent: it follows its orders in the log, runs their tasks, and reports what becomes of them.
//!
//! `orch-node-core` makes every decision, and does no I/O. [`run`] drives it on this host, and [`simulate`] on many
//! nodes that start nothing. `docs/internals/node.md` describes the design.

mod agent;
mod config;
mod drivers;
mod error;
mod health;
mod hooks;
mod host;
mod lookup;
mod run;
mod simulate;

pub use orch_node_core::Retention;

pub use crate::config::{ARTIFACT_MAX_MB, Config, DOCKER_SOCKET, HostVolume};
pub use crate::error::Error;
pub use crate::health::AgentHealth;
pub use crate::host::network::{HostNetwork, Subnet};
pub use crate::run::run;
pub use crate::simulate::{Simulation, simulate};
