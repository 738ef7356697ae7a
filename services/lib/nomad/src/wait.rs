//! What an alloc, an eval, a deployment or a node is waiting for. Nomad has no such fields.

use orch_model::{Name, Timestamp};
use serde::{Deserialize, Serialize};

/// Something that is pending.
#[derive(Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct Wait {
    /// Text for people, which completes "waiting for ...".
    pub what: String,
    /// When the wait is due to end, or null if it has no deadline.
    pub until: Option<Timestamp>,
}

/// Something that some of a task group's allocs are waiting for.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct GroupWait {
    /// The group's name. It is empty, and `Count` is 0, when the whole job is waiting.
    pub task_group: Name,
    /// How many of the group's allocs are waiting.
    pub count: u32,
    #[serde(flatten)]
    pub wait: Wait,
}
