//! What a node reports about a task. A report holds the task's whole state, so only the latest one is needed.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{AllocId, Name, Timestamp, is_default};

/// How many of a task's events a report keeps. The log has the rest, in earlier reports.
pub const MAX_TASK_EVENTS: usize = 10;

/// The whole state of one task of an alloc.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct TaskReport {
    pub name: Name,
    #[serde(with = "crate::msgpack::compiled_once")]
    #[cfg_attr(feature = "schema", schemars(with = "TaskState"))]
    pub state: TaskState,
    /// When the task's latest attempt started. Absent if none has.
    #[serde(default, skip_serializing_if = "is_default")]
    pub started: Option<Timestamp>,
    /// How often the task has been restarted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub restarts: u32,
    /// The task's last ten events, oldest first. Earlier reports have the rest.
    #[serde(with = "crate::msgpack::compiled_once")]
    #[cfg_attr(feature = "schema", schemars(with = "Vec<TaskEvent>"))]
    pub events: Vec<TaskEvent>,
}

/// The state of a task.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum TaskState {
    /// The task is waiting to start or to restart.
    Pending {
        waits_for: TaskWait,
        /// When the wait ends at the latest. Null if that depends on another task.
        until: Option<Timestamp>,
    },
    /// The task's process is running.
    Running,
    /// The task has been told to stop, and still has a process.
    Stopping {
        /// When it is killed if it still runs.
        kill_at: Timestamp,
    },
    /// The task has no process left, and will not start again.
    Dead {
        /// When it ended.
        at: Timestamp,
        /// Whether it failed.
        failed: bool,
    },
}

/// What a pending task is waiting for.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum TaskWait {
    /// The node limits how fast tasks start, or the driver is starting the task.
    Start,
    /// The driver is pulling the task's image, or is waiting for the container engine.
    Driver,
    /// The restart policy's delay has not passed.
    RestartDelay,
    /// The named task of the same group must run first.
    Task(Name),
    /// An earlier alloc on this node is still stopping, and holds one of the ports.
    Port {
        port: u16,
        /// The alloc that holds the port.
        holder: AllocId,
    },
    /// The node's orders may be out of date, and it is waiting for a full sync.
    Sync,
    /// The node is setting up the alloc's network.
    Network,
    /// The alloc takes over the files of this previous alloc, once that has ended.
    Disk(AllocId),
    /// The artifact from this source is being fetched.
    Artifact(Name),
    /// The task's templates need this data, such as `variable "nomad/jobs/web"`.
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

/// Something that happened to a task, as `orchctl alloc status` lists it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct TaskEvent {
    /// When it happened.
    pub at: Timestamp,
    pub what: TaskEventKind,
}

/// What happened to a task.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum TaskEventKind {
    /// The node received the task.
    Received,
    /// The driver reported progress in starting the task.
    Driver { message: Name },
    /// The task's process started.
    Started,
    /// The task could not be started.
    StartFailed { reason: Name },
    /// The task's process exited.
    Exited(Exit),
    /// The task will restart after this delay.
    Restarting { delay: Duration },
    /// The task will not be restarted.
    NotRestarting { reason: Name },
    /// The task is stopped because this other task of the group failed.
    SiblingFailed { task: Name },
    /// The task is stopped because the group's leader task ended.
    LeaderEnded,
    /// The task is stopped because the group's main tasks ended.
    MainTasksEnded,
    /// The task was sent its kill signal, and is killed if it still runs after this timeout.
    Killing { timeout: Duration },
    /// The task stopped, and has no process left.
    Killed,
    /// A user, a check or a template caused a restart.
    RestartSignalled { reason: Name },
    /// The task was sent a signal.
    Signalled {
        signal: Name,
        /// Who or what sent it.
        by: Name,
    },
    /// The alloc has run for its `max_run_duration`.
    OutOfTime { limit: Duration },
    /// The node has been disconnected for the group's `stop_on_client_after`.
    CutOff { limit: Duration },
    /// The task starts without the files of the previous alloc.
    DiskLost { reason: Name },
    /// An artifact is being downloaded.
    Downloading { source: Name },
    /// The task's templates are waiting for data, or one of them changed.
    Template { message: Name },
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
    /// The process exited with this code.
    Code(i32),
    /// The process was ended by this signal.
    Signal(i32),
    /// The process was killed for exceeding its memory limit.
    OutOfMemory,
    /// The attempt was begun, but has left neither a process nor an exit record, as after a reboot.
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
    /// Restart the task.
    Restart {
        /// Whether tasks that have finished run again too. If so, all tasks start in their lifecycle order.
        all_tasks: bool,
    },
    /// Send this signal.
    Signal(Name),
    /// Run a command inside the task. The arguments are recorded beside the action, sealed.
    Exec { program: Name },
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
