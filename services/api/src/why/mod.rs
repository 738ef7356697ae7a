//! Explains the history of one job, alloc, eval or node. Nothing here does I/O or reads a clock.
//!
//! A [`Search`] finds the object that the user means, an [`Explainer`] picks the relevant events out of the history,
//! and [`status`] describes the object's current status.

mod explainer;
mod lines;
mod search;
pub mod status;

use std::fmt;

use orch_model::{AllocId, EvalId, JobKey, NodeId};

pub use self::explainer::Explainer;
pub use self::lines::Line;
pub use self::search::{Search, SubjectError};

/// The object that an explanation is about.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum WhySubject {
    Job(JobKey),
    Alloc(AllocId, JobKey),
    Eval(EvalId, JobKey),
    Node(NodeId),
}

impl WhySubject {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Job(_) => "job",
            Self::Alloc(..) => "alloc",
            Self::Eval(..) => "eval",
            Self::Node(_) => "node",
        }
    }

    pub fn id(&self) -> String {
        match self {
            Self::Job(job) => job.id().to_owned(),
            Self::Alloc(id, _) => id.to_string(),
            Self::Eval(id, _) => id.to_string(),
            Self::Node(id) => id.to_string(),
        }
    }

    pub fn job(&self) -> Option<&JobKey> {
        match self {
            Self::Job(job) | Self::Alloc(_, job) | Self::Eval(_, job) => Some(job),
            Self::Node(_) => None,
        }
    }
}

impl fmt::Display for WhySubject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Job(job) => write!(f, "job {job}"),
            Self::Alloc(_, job) | Self::Eval(_, job) => write!(f, "{} {} of job {job}", self.kind(), self.id()),
            Self::Node(id) => write!(f, "node {id}"),
        }
    }
}
