//! Go's templates, with the functions of consul-template and Sprig. This crate does no I/O, and its only clock and
//! source of randomness are those that it is given.
//!
//! A [`Source`] is rendered from the inputs that are known so far. The [`Rendering`] lists every input that the
//! template read or tried to read. The caller fetches the new ones and renders again, until nothing is missing.
//! `docs/jobs/templates.md` describes the language.
//!
//! Values can be secrets, so no [`TemplateError`] quotes one.

#![deny(clippy::disallowed_methods)]

mod check;
mod context;
pub mod env_file;
mod error;
mod eval;
mod formats;
mod go;
mod library;
mod limits;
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

pub use self::limits::{Effort, RenderLimits};
pub use self::program::Source;

/// The most bytes in a template, and in a file that one reads.
pub const MAX_SOURCE_BYTES: usize = 1 << 20;
pub const MAX_OUTPUT_BYTES: usize = 8 << 20;
/// The most distinct inputs that one template may read.
pub const MAX_INPUTS: usize = 256;

/// An input that a template reads, and that can change. consul-template calls this a dependency.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum TemplateInput {
    /// Services, nodes, variables or keys, which the cluster answers a query for.
    Cluster(Query),
    /// A path relative to the task's directory.
    File(String),
    /// The addresses of the task's host.
    Addresses,
}

/// The current value of an input.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum InputValue {
    /// The result of a [`TemplateInput::Cluster`] query.
    Answer(Box<Answer>),
    /// `None` while there is no such file.
    File(Option<Vec<u8>>),
    Addresses(Vec<Address>),
    /// Reading the input is not allowed, or has failed. Holds the reason.
    Refused(String),
}

/// An address of one of a host's interfaces.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Address {
    pub interface: String,
    pub ip: IpAddr,
    /// The length of the network's prefix, in bits.
    pub prefix: u32,
    /// The interface's flags, as Go names and orders them: `up`, `broadcast`, `loopback` and so on.
    pub flags: Vec<&'static str>,
    /// Whether the default route uses this interface.
    pub is_default: bool,
}

pub type InputValues = BTreeMap<TemplateInput, Arc<InputValue>>;

/// Everything that a rendering depends on, apart from the template.
#[derive(Debug, Clone)]
pub struct RenderEnvironment {
    /// The task's variables, and its node's properties under names such as `attr.cpu.arch`.
    pub env: Arc<BTreeMap<String, String>>,
    /// The value of each input that has been fetched so far.
    pub input_values: InputValues,
    /// The time that `timestamp` returns.
    pub time: Timestamp,
    /// The host's time zone, which is `time.Local` in Go.
    pub zone: TimeZone,
    /// The secret from which all random values are derived.
    pub seed: [u8; 32],
    pub error_on_missing_key: bool,
}

/// The errors that were found in a template without running it: the first of each kind.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct CheckErrors {
    /// An error that the template will reach, once the cluster has the data that it reads.
    pub certain: Option<TemplateError>,
    /// An error that the template reaches only if some condition holds.
    pub possible: Option<TemplateError>,
}

/// The result of rendering a template once.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Rendering {
    /// Every input that the template read or tried to read.
    pub inputs: BTreeSet<TemplateInput>,
    pub outcome: Outcome,
    /// Whether the rendering exceeded the limits of [`Effort::Light`]. If so, ignore the other fields and render again
    /// with [`Effort::Full`].
    pub needs_more_effort: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Outcome {
    Output(Vec<u8>),
    /// These inputs have not been fetched yet, or the template waits for them to exist.
    Missing(BTreeSet<TemplateInput>),
    Failed(TemplateError),
}

/// An error at a line of a template.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {message}")]
pub struct TemplateError {
    /// The line's number within the template, from 1.
    pub line: usize,
    pub message: String,
}

impl fmt::Display for TemplateInput {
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
