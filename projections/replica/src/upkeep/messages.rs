//! What is said on `Topic::Replicas`. Every control process answers each request with its [`Report`].

use orch_model::id::OperationId;
use orch_model::{FormatLevel, Index, Name};
use orch_state::difference::Comparison;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    Report,
    /// A process that is busy with another chore only reports that one.
    Start(Order),
}

impl orch_rpc::Request for Request {
    type Message = Self;
    type Reply = Report;

    fn into_message(self) -> Self {
        self
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Order {
    #[serde(rename = "ID")]
    pub id: OperationId,
    pub action: Action,
    /// `None` for all of them.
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
    /// New at each start of the process, since names need not differ.
    pub process: String,
    pub name: Name,
    pub services: Vec<Name>,
    #[serde(default = "first_version")]
    pub version: Name,
    /// The newest format level that it reads.
    #[serde(default)]
    pub format_level: FormatLevel,
    /// What keeps this process from its work, and may not show in any other.
    #[serde(default)]
    pub failures: Vec<String>,
    pub projections: Vec<ProjectionStatus>,
    /// The one that is under way, or else the last.
    pub chore: Option<Chore>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct ProjectionStatus {
    pub name: Name,
    pub version: u32,
    pub cursor: Index,
    /// How many records it is behind the log. `None` until the asker, who knows where that ends, has filled it in.
    pub lag: Option<u64>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Chore {
    #[serde(flatten)]
    pub order: Order,
    pub state: OperationState,
    /// The span that it folds, and how far it has come. Once it is done, `reached` is where it swapped or compared.
    pub first: Index,
    pub reached: Index,
    pub last: Index,
    pub events: u64,
    /// What a verification that is done has found.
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

/// Only the processes of that release do not say their version.
fn first_version() -> Name {
    "0.1.0".into()
}
