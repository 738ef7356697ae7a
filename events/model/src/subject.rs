//! The log's subjects. An append is fenced by the last index of its own subject, so writers on different subjects do
//! not conflict.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::NodeId;

/// The NATS subject of a record. It never contains text from users.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(into = "String", try_from = "String")]
pub enum Subject {
    /// The desired state: what users ask for.
    Intent,
    /// The active scheduler's decisions.
    Plan,
    /// A node's orders, appended in one atomic batch with their plan.
    Assign(NodeId),
    /// A node's reports.
    Report(NodeId),
    /// What gc found and collected.
    Gc,
    /// The acts that change no state, for the audit trail. No projection reads it.
    Audit,
}

impl Subject {
    /// The node that the subject belongs to, or `None` for a control service's subject.
    pub fn node(self) -> Option<NodeId> {
        match self {
            Self::Assign(node) | Self::Report(node) => Some(node),
            Self::Intent | Self::Plan | Self::Gc | Self::Audit => None,
        }
    }

    /// Whether the subject's writers decide from the state, so that a view has to remember its last index.
    pub fn is_fenced_by_view(self) -> bool {
        matches!(self, Self::Intent | Self::Plan | Self::Gc)
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Intent => f.write_str("orch.intent"),
            Self::Plan => f.write_str("orch.plan"),
            Self::Assign(node) => write!(f, "orch.assign.{node}"),
            Self::Report(node) => write!(f, "orch.report.{node}"),
            Self::Gc => f.write_str("orch.gc"),
            Self::Audit => f.write_str("orch.audit"),
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not one of orch's subjects")]
pub struct ParseSubjectError(String);

impl FromStr for Subject {
    type Err = ParseSubjectError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let node = |prefix| text.strip_prefix(prefix)?.parse().ok();
        match text {
            "orch.intent" => Ok(Self::Intent),
            "orch.plan" => Ok(Self::Plan),
            "orch.gc" => Ok(Self::Gc),
            "orch.audit" => Ok(Self::Audit),
            _ => (node("orch.report.").map(Self::Report))
                .or_else(|| node("orch.assign.").map(Self::Assign))
                .ok_or_else(|| ParseSubjectError(text.to_owned())),
        }
    }
}

impl From<Subject> for String {
    fn from(subject: Subject) -> Self {
        subject.to_string()
    }
}

impl TryFrom<String> for Subject {
    type Error = ParseSubjectError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}
