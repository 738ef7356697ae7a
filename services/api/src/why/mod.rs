//! Explains the history of one object. Nothing here does I/O or reads a clock.
//!
//! A [`Search`] finds the object that the user means, an [`Explainer`] picks the relevant events out of the history,
//! and [`status`] describes the object's current status.

mod crashes;
mod explainer;
mod headline;
mod launches;
mod lines;
mod search;
pub mod status;

use std::fmt;

use orch_model::id::AccessorId;
use orch_model::variable::VariableKey;
use orch_model::{AllocId, DeploymentId, EvalId, JobKey, NodeId};
use orch_state::search::{ById, ByText, Selection};

pub use self::explainer::{Explainer, Story};
pub use self::launches::Launches;
pub use self::lines::{Line, NodeNames};
pub use self::search::{PrefixSearch, Search, SubjectError};

/// The object that an explanation is about.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum WhySubject {
    Job(JobKey),
    Alloc(AllocId, JobKey, NodeId),
    Eval(EvalId, JobKey),
    Deployment(DeploymentId, JobKey),
    Node(NodeId),
    Variable(VariableKey),
    Token(AccessorId),
}

impl WhySubject {
    pub const KINDS: [&str; 7] = ["job", "alloc", "eval", "deployment", "node", "variable", "token"];

    pub fn kind(&self) -> &'static str {
        match self {
            Self::Job(_) => "job",
            Self::Alloc(..) => "alloc",
            Self::Eval(..) => "eval",
            Self::Deployment(..) => "deployment",
            Self::Node(_) => "node",
            Self::Variable(_) => "variable",
            Self::Token(_) => "token",
        }
    }

    pub fn id(&self) -> String {
        match self {
            Self::Job(job) => job.id().to_owned(),
            Self::Alloc(id, ..) => id.to_string(),
            Self::Eval(id, _) => id.to_string(),
            Self::Deployment(id, _) => id.to_string(),
            Self::Node(id) => id.to_string(),
            Self::Variable(key) => key.path.to_string(),
            Self::Token(accessor) => accessor.to_string(),
        }
    }

    pub fn job(&self) -> Option<&JobKey> {
        match self {
            Self::Job(job) | Self::Alloc(_, job, _) | Self::Eval(_, job) | Self::Deployment(_, job) => Some(job),
            Self::Node(_) | Self::Variable(_) | Self::Token(_) => None,
        }
    }

    pub fn namespace(&self) -> Option<&str> {
        if let Self::Variable(key) = self { Some(&key.namespace) } else { self.job().map(JobKey::namespace) }
    }

    /// The records that the explanation is made from.
    pub fn selection(&self) -> Selection {
        match self {
            Self::Job(job) | Self::Eval(_, job) | Self::Deployment(_, job) => Selection::text(ByText::Job, job.id()),
            Self::Alloc(id, job, node) => Selection::id(ById::Alloc, id.as_u128())
                .or(Selection::text(ByText::Decisions, job.id()))
                .or(Selection::id(ById::NodeStatus, node.as_u128())),
            Self::Node(id) => Selection::id(ById::Node, id.as_u128()),
            Self::Variable(key) => Selection::text(ByText::Variable, &key.path),
            Self::Token(accessor) => Selection::token(*accessor),
        }
    }
}

impl fmt::Display for WhySubject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self, self.job()) {
            (Self::Job(job), _) => write!(f, "job {job}"),
            (Self::Variable(key), _) => write!(f, "variable {key}"),
            (_, Some(job)) => write!(f, "{} {} of job {job}", self.kind(), self.id()),
            (_, None) => write!(f, "{} {}", self.kind(), self.id()),
        }
    }
}
