//! The messages on `Topic::Replicas`. Every control process replies to each request with its [`Report`].

use orch_model::id::OperationId;
use orch_model::{FormatLevel, Index, Name};
use orch_state::difference::Comparison;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// Only asks for the report.
    Report,
    /// Starts an operation. A process that is busy with another operation only reports that one.
    Start(ProjectionOperation),
}

impl orch_rpc::Request for Request {
    type Message = Self;
    type Reply = Report;

    fn into_message(self) -> Self {
        self
    }
}

/// An operator's request to rebuild or verify projections. It has nothing to do with the orders that nodes get.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct ProjectionOperation {
    #[serde(rename = "ID")]
    pub id: OperationId,
    pub action: Action,
    /// The projection's name, or `None` for all projections.
    pub projection: Option<Name>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Rebuild,
    Verify,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Report {
    /// A random id that is new at each start of the process, because names need not be unique.
    pub process: String,
    pub name: Name,
    pub services: Vec<Name>,
    #[serde(default = "first_version")]
    pub version: Name,
    /// The newest format level that the process reads.
    #[serde(default)]
    pub format_level: FormatLevel,
    /// The faults that keep this process from working, which other processes may not see.
    #[serde(default)]
    pub failures: Vec<String>,
    pub projections: Vec<ProjectionStatus>,
    /// The operation that is running, or else the last one. The field's name is part of the message format.
    pub chore: Option<OperationProgress>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct ProjectionStatus {
    pub name: Name,
    pub version: u32,
    pub cursor: Index,
    /// How many records the projection is behind the log. This is `None` until the requester, which knows where the log
    /// ends, fills it in.
    pub lag: Option<u64>,
}

/// The progress of a rebuild or a verification in one process.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct OperationProgress {
    #[serde(flatten)]
    pub order: ProjectionOperation,
    pub state: OperationState,
    /// The operation folds the indexes from `first` to `last`, and has come to `reached`. Once it is done, `reached` is
    /// the index at which it swapped or compared.
    pub first: Index,
    pub reached: Index,
    pub last: Index,
    pub events: u64,
    /// The result of a verification that is done.
    pub comparison: Option<Comparison>,
    pub error: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OperationState {
    Running,
    Done,
    Failed,
}

/// The first release is the only one whose processes do not report their version.
fn first_version() -> Name {
    "0.1.0".into()
}
