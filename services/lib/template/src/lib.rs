//! Go's templates, with consul-template's and Sprig's functions. It does no I/O, and has no clock or random
//! source but those that it is given.
//!
//! A [`Source`] is rendered from what is known so far. The [`Rendering`] names all that it read or would have read, so
//! its caller fetches what is new and renders again, until nothing is missing. `docs/jobs/templates.md` has the language.
//!
//! Values can be secrets, so no [`Fault`] repeats one.

#![deny(clippy::disallowed_methods)]

mod allowance;
mod check;
mod context;
pub mod env_file;
mod error;
mod eval;
mod formats;
mod go;
mod library;
mod program;
mod syntax;
#[cfg(test)]
mod tests;
mod value;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

pub use jiff::tz::TimeZone;
use orch_model::Timestamp;
use orch_model::query::{Answer, Query};

pub use self::allowance::{Allowance, Effort};
pub use self::program::Source;

/// The most bytes in a template, and in a file that one reads.
pub const MAX_SOURCE_BYTES: usize = 1 << 20;
pub const MAX_OUTPUT_BYTES: usize = 8 << 20;
/// The most different things that one template reads.
pub const MAX_NEEDS: usize = 256;

/// Something that a template reads, and that can change.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    Cluster(Query),
    /// A path from the task's directory.
    File(String),
    /// Those of the task's host.
    Addresses,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Fact {
    Answer(Box<Answer>),
    /// `None` while there is no such file.
    File(Option<Vec<u8>>),
    Addresses(Vec<Address>),
    /// It may not or cannot be read, for this reason.
    Refused(String),
}

/// An address of one of a host's interfaces.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Address {
    pub interface: String,
    pub ip: IpAddr,
    /// The bits that name its network.
    pub prefix: u32,
    /// Those of its interface, as Go names and orders them: `up`, `broadcast`, `loopback` and so on.
    pub flags: Vec<&'static str>,
    /// Whether the default route leaves by its interface.
    pub is_default: bool,
}

pub type Facts = BTreeMap<Need, Arc<Fact>>;

/// All that a rendering depends on.
#[derive(Debug, Clone)]
pub struct Surroundings {
    /// The task's variables, and its node's properties under names such as `attr.cpu.arch`.
    pub env: Arc<BTreeMap<String, String>>,
    pub facts: Facts,
    /// What `timestamp` gives.
    pub time: Timestamp,
    /// What Go calls local time.
    pub zone: TimeZone,
    /// All that is random comes from this secret.
    pub seed: [u8; 32],
    pub error_on_missing_key: bool,
}

/// The first faults that a template can be seen to have before it runs.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Findings {
    /// The template fails here, once the cluster has what it reads.
    pub certain: Option<Fault>,
    /// It fails here only if a condition holds.
    pub possible: Option<Fault>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Rendering {
    pub needs: BTreeSet<Need>,
    pub outcome: Outcome,
    /// Whether [`Effort::Light`] was too little. The rest then says nothing about the template.
    pub needs_more_effort: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Outcome {
    Output(Vec<u8>),
    /// These are not known yet, or do not exist and have to.
    Missing(BTreeSet<Need>),
    Failed(Fault),
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {message}")]
pub struct Fault {
    /// Counted from the template's first.
    pub line: usize,
    pub message: String,
}

impl fmt::Display for Need {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cluster(Query::Service { name } | Query::ConsulService { name }) => write!(f, "service {name:?}"),
            Self::Cluster(Query::Services | Query::ConsulServices) => f.write_str("the list of services"),
            Self::Cluster(Query::ConsulServicesOn { node }) => write!(f, "the services of node {}", node.short()),
            Self::Cluster(Query::Variable { path }) => write!(f, "variable {path:?}"),
            Self::Cluster(Query::Variables { prefix }) => write!(f, "variables under {prefix:?}"),
            Self::Cluster(Query::Key { key }) => write!(f, "key {key:?}"),
            Self::Cluster(Query::Tree { prefix }) => write!(f, "keys under {prefix:?}"),
            Self::Cluster(Query::Nodes) => f.write_str("the list of nodes"),
            Self::File(path) => write!(f, "file {path:?}"),
            Self::Addresses => f.write_str("the host's addresses"),
        }
    }
}
