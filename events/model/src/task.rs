//! What a node says about a task. A report holds the task's whole state, so the latest one is all that is needed.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{AllocId, Name, Timestamp, is_default};

/// How many of a task's events a report keeps. The log has the rest, in earlier reports.
pub const MAX_TASK_EVENTS: usize = 10;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct TaskReport {
    pub name: Name,
    pub state: TaskState,
    /// When its latest attempt started. `None` if none ever did.
    #[serde(default, skip_serializing_if = "is_default")]
    pub started: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub restarts: u32,
    /// Oldest first.
    pub events: Vec<TaskEvent>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum TaskState {
    Pending {
        waits_for: TaskWait,
        /// When the wait ends at the latest. `None` when that is up to the task that it waits for.
        until: Option<Timestamp>,
    },
    Running,
    /// It has been told to end, and some process of it is still there.
    Stopping {
        kill_at: Timestamp,
    },
    /// No process of it is left, and it will not start again.
    Dead {
        at: Timestamp,
        failed: bool,
    },
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum TaskWait {
    /// Starts are paced, or the driver is at work on it.
    Start,
    /// Its driver is fetching its image, or waits for the container engine.
    Driver,
    RestartDelay,
    /// Another task of its group comes first.
    Task(Name),
    /// An earlier alloc on this node, which is being ended, still holds one of its ports.
    Port {
        port: u16,
        holder: AllocId,
    },
    /// The node's orders may be out of date, and it has asked for all of them again.
    Sync,
    /// The node is setting up its alloc's network.
    Network,
    /// It takes over the files of the alloc that it replaces, once that has ended.
    Disk(AllocId),
    /// The artifact from this source is being fetched.
    Artifact(Name),
    /// Its templates lack this, such as `variable "nomad/jobs/web"`.
    Template(Name),
}

impl fmt::Display for TaskWait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Start => f.write_str("its turn to start"),
            Self::Sync => f.write_str("the scheduler to confirm its node's orders"),
            Self::Network => f.write_str("its alloc's network"),
            Self::Driver => f.write_str("its image and its container"),
            Self::Disk(previous) => write!(f, "the files of alloc {}, which it replaces", previous.short()),
            Self::Artifact(source) => write!(f, "its artifact from {source}"),
            Self::Template(missing) => write!(f, "what its templates need: {missing}"),
            Self::RestartDelay => f.write_str("its restart delay"),
            Self::Task(task) => write!(f, "task {task:?}"),
            Self::Port { port, holder } => write!(f, "alloc {} to exit and free port {port}", holder.short()),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct TaskEvent {
    pub at: Timestamp,
    pub what: TaskEventKind,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum TaskEventKind {
    Received,
    /// What its driver is doing to get it started.
    Driver {
        message: Name,
    },
    Started,
    StartFailed {
        reason: Name,
    },
    Exited(Exit),
    Restarting {
        delay: Duration,
    },
    NotRestarting {
        reason: Name,
    },
    SiblingFailed {
        task: Name,
    },
    LeaderEnded,
    MainTasksEnded,
    Killing {
        timeout: Duration,
    },
    Killed,
    RestartSignalled {
        reason: Name,
    },
    Signalled {
        signal: Name,
        by: Name,
    },
    /// Its alloc has run for its `max_run_duration`.
    OutOfTime {
        limit: Duration,
    },
    /// Its node has been cut off for its `stop_on_client_after`.
    CutOff {
        limit: Duration,
    },
    /// It starts without the files of the alloc that it replaces.
    DiskLost {
        reason: Name,
    },
    Downloading {
        source: Name,
    },
    /// What its templates wait for, or what came of a change to one.
    Template {
        message: Name,
    },
}

impl fmt::Display for TaskEventKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Received => f.write_str("Task received by its node"),
            Self::Driver { message } | Self::Template { message } => f.write_str(message),
            Self::Downloading { source } => write!(f, "Downloading an artifact from {source}"),
            Self::Started => f.write_str("Task started"),
            Self::StartFailed { reason } => write!(f, "Task could not start: {reason}"),
            Self::Exited(exit) => write!(f, "Task {exit}"),
            Self::Restarting { delay } if delay.is_zero() => f.write_str("Task restarts at once"),
            Self::Restarting { delay } => write!(f, "Task restarts in {delay:.1?}"),
            Self::NotRestarting { reason } => write!(f, "Task will not restart: {reason}"),
            Self::SiblingFailed { task } => write!(f, "Task's sibling {task:?} failed"),
            Self::LeaderEnded => f.write_str("The group's leader task ended"),
            Self::MainTasksEnded => f.write_str("The group's main tasks ended"),
            Self::Killing { timeout } => write!(f, "Task was signalled, and is killed if it still runs in {timeout:?}"),
            Self::RestartSignalled { reason } => write!(f, "Task is restarted: {reason}"),
            Self::Signalled { signal, by } => write!(f, "Task is sent {signal} by {by}"),
            Self::OutOfTime { limit } => write!(f, "The alloc has reached its max_run_duration of {limit:?}"),
            Self::CutOff { limit } => write!(f, "The node has heard from no scheduler for {limit:?}"),
            Self::DiskLost { reason } => write!(f, "The previous alloc's files were not taken over: {reason}"),
            Self::Killed => f.write_str("Task stopped, and no process of it is left"),
        }
    }
}

/// How one attempt of a task ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Exit {
    Code(i32),
    Signal(i32),
    OutOfMemory,
    /// It was claimed, and neither a process nor an exit record is left, as after a reboot.
    Unknown,
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Code(code) => write!(f, "exited with code {code}"),
            Self::Signal(signal) => write!(f, "was ended by signal {signal}"),
            Self::OutOfMemory => f.write_str("was killed for going over its memory limit"),
            Self::Unknown => f.write_str("is gone, and its outcome is unknown"),
        }
    }
}

/// What a user can ask of a running task.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Action {
    /// With `all_tasks` those that have done their work run again too, and all start in their order.
    Restart {
        all_tasks: bool,
    },
    Signal(Name),
    /// Runs one more command inside it. Its arguments can hold secrets, so they are left out.
    Exec {
        program: Name,
    },
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Restart { all_tasks: false } => f.write_str("a restart"),
            Self::Restart { all_tasks: true } => f.write_str("a restart of all tasks"),
            Self::Signal(signal) => write!(f, "signal {signal}"),
            Self::Exec { program } => write!(f, "a run of {program:?}"),
        }
    }
}
