//! The JSON types of Nomad's HTTP API and of orch's additions to it, one module for each resource.
//!
//! The api service builds the replies and reads the requests, and `orchctl` does the reverse. The schemas in
//! `docs/reference/openapi.json` are derived from these types, so their doc comments are written for API users.
//!
//! - A type derives `Serialize` or `Deserialize` only if a program needs it, because both add to the build time.
//! - `orchctl` must read the replies of an api that is one release older. A field has `#[serde(default)]` only if such
//!   an api lacks it, or if the api leaves it out when it is empty. Any other missing field is an error.
//! - A field whose value never varies has `#[serde(skip_deserializing)]`.
//! - Nomad's clients send null for what is not set, so most fields of a request are an `Option`.
//! - Text is a [`Name`](orch_model::Name), which is cheap to clone, and large maps are borrowed through a `Cow`.

pub mod acl;
pub mod agent;
pub mod alloc;
pub mod audit;
pub mod deployment;
pub mod diff;
mod encoding;
pub mod eval;
pub mod event;
pub mod file;
pub mod history;
pub mod job;
pub mod keyring;
mod meta;
pub mod node;
pub mod operator;
pub mod orphan;
pub mod plan;
pub mod progress;
pub mod rebalance;
pub mod resources;
pub mod scaling;
pub mod scope;
pub mod search;
pub mod service;
pub mod status;
pub mod task;
pub mod usage;
pub mod variable;
pub mod wait;
pub mod whatif;

pub use encoding::{NullIfEmpty, OrEmpty, without_empty_fields};
pub use meta::{QueryMeta, WriteReply};
