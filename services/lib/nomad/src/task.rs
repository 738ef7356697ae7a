//! A task's state and events.

use std::collections::BTreeMap;

use orch_model::{Name, Timestamp};
use serde::{Deserialize, Serialize};

use crate::encoding::unused_fields;

/// The state of one task of an alloc.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct TaskState {
    pub state: TaskStatus,
    pub failed: bool,
    /// Always empty.
    #[serde(skip_deserializing)]
    pub paused: &'static str,
    pub restarts: u32,
    pub last_restart: Option<Timestamp>,
    pub started_at: Option<Timestamp>,
    pub finished_at: Option<Timestamp>,
    /// The latest events, oldest first.
    pub events: Vec<TaskEvent>,
}

impl TaskState {
    /// Whether the task has failed for good, or has failed and is waiting to be restarted.
    pub fn is_failing(&self) -> bool {
        let awaits_restart = self.events.last().is_some_and(|event| event.kind == TaskEvent::RESTARTING);
        self.failed || (self.state == TaskStatus::Pending && awaits_restart)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum TaskStatus {
    Pending,
    Running,
    Dead,
}

/// Something that happened to a task. Which fields are set depends on its type.
#[derive(Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct TaskEvent {
    /// Nomad's name for it, such as `Started` or `Terminated`.
    #[serde(rename = "Type")]
    pub kind: Name,
    /// Nanoseconds since 1970.
    pub time: i64,
    pub display_message: String,
    pub details: BTreeMap<Name, String>,
    /// Always empty. See `DisplayMessage`.
    #[serde(skip_deserializing)]
    pub message: &'static str,
    pub fails_task: bool,
    pub exit_code: i32,
    pub signal: i32,
    pub driver_error: Name,
    pub restart_reason: Name,
    pub failed_sibling: Name,
    /// Nanoseconds.
    pub start_delay: i64,
    /// Nanoseconds.
    pub kill_timeout: i64,
    // Keys that Nomad always sends, and for which orch has no value.
    #[serde(flatten, skip_deserializing)]
    pub unused: UnusedTaskEventFields,
}

impl TaskEvent {
    pub const STARTED: &str = "Started";
    pub const RESTARTING: &str = "Restarting";
}

unused_fields! {
    /// Nomad's older fields, which `DisplayMessage` has replaced.
    UnusedTaskEventFields {
        EmptyString: [
            "DownloadError", "DriverMessage", "GenericSource", "KillError", "KillReason", "SetupError", "TaskSignal",
            "TaskSignalReason", "ValidationError", "VaultError",
        ],
        Zero: ["DiskLimit"],
    }
}
