//! A task's state and events.

use std::collections::BTreeMap;

use orch_model::Timestamp;
use orch_model::task::{self, Exit, TaskEventKind, TaskReport};
use serde::Serialize;

use super::blanks::Blanks;
use super::nanos;

const SIGKILL: i32 = 9;

/// Nomad's older fields of an event, which `DisplayMessage` has replaced.
const TOLD_BY_THE_MESSAGE: &[&str] = &[
    "DownloadError",
    "DriverMessage",
    "GenericSource",
    "KillError",
    "KillReason",
    "SetupError",
    "TaskSignal",
    "TaskSignalReason",
    "ValidationError",
    "VaultError",
];

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct TaskState<'a> {
    state: &'static str,
    failed: bool,
    paused: &'static str,
    restarts: u32,
    last_restart: Option<Timestamp>,
    started_at: Option<Timestamp>,
    finished_at: Option<Timestamp>,
    events: Vec<TaskEvent<'a>>,
}

impl<'a> From<&'a TaskReport> for TaskState<'a> {
    fn from(report: &'a TaskReport) -> Self {
        let (state, finished_at, failed) = match report.state {
            task::TaskState::Pending { .. } => ("pending", None, false),
            task::TaskState::Running | task::TaskState::Stopping { .. } => ("running", None, false),
            task::TaskState::Dead { at, failed } => ("dead", Some(at), failed),
        };
        let restart = report.events.iter().rfind(|event| matches!(event.what, TaskEventKind::Restarting { .. }));
        Self {
            state,
            failed,
            paused: "",
            restarts: report.restarts,
            last_restart: restart.map(|event| event.at),
            started_at: report.started,
            finished_at,
            events: report.events.iter().map(TaskEvent::from).collect(),
        }
    }
}

#[derive(Default, Serialize)]
#[serde(rename_all = "PascalCase")]
struct TaskEvent<'a> {
    #[serde(rename = "Type")]
    kind: &'static str,
    time: i64,
    display_message: String,
    details: BTreeMap<&'static str, String>,
    message: &'static str,
    fails_task: bool,
    exit_code: i32,
    signal: i32,
    driver_error: &'a str,
    restart_reason: &'a str,
    failed_sibling: &'a str,
    start_delay: i64,
    kill_timeout: i64,
    #[serde(flatten)]
    blanks: Blanks,
}

impl<'a> From<&'a task::TaskEvent> for TaskEvent<'a> {
    fn from(event: &'a task::TaskEvent) -> Self {
        let blanks = Blanks { text: TOLD_BY_THE_MESSAGE, zero: &["DiskLimit"], ..Blanks::default() };
        let (time, display_message) = (event.at.as_nanos(), event.what.to_string());
        let of = |kind| Self { kind, time, display_message, blanks, ..Self::default() };
        match &event.what {
            TaskEventKind::Received => of("Received"),
            TaskEventKind::Driver { .. } => of("Driver"),
            TaskEventKind::Started => of("Started"),
            TaskEventKind::StartFailed { reason } => Self { driver_error: reason, ..of("Driver Failure") },
            TaskEventKind::Exited(exit) => of("Terminated").with_exit(*exit),
            TaskEventKind::Restarting { delay } => Self { start_delay: nanos(*delay), ..of("Restarting") },
            TaskEventKind::NotRestarting { reason } => {
                Self { restart_reason: reason, fails_task: true, ..of("Not Restarting") }
            }
            TaskEventKind::SiblingFailed { task } => Self { failed_sibling: task, ..of("Sibling Task Failed") },
            TaskEventKind::LeaderEnded => of("Leader Task Dead"),
            TaskEventKind::MainTasksEnded => of("Main Tasks Dead"),
            TaskEventKind::Killing { timeout } => Self { kill_timeout: nanos(*timeout), ..of("Killing") },
            TaskEventKind::RestartSignalled { reason } => Self { restart_reason: reason, ..of("Restart Signaled") },
            TaskEventKind::Signalled { .. } => of("Signaling"),
            TaskEventKind::OutOfTime { .. } | TaskEventKind::CutOff { .. } => of("Killing"),
            TaskEventKind::DiskLost { .. } => of("Task Setup"),
            TaskEventKind::Downloading { .. } => of("Downloading Artifacts"),
            TaskEventKind::Template { .. } => of("Template"),
            TaskEventKind::Killed => of("Killed"),
        }
    }
}

impl TaskEvent<'_> {
    /// A signal counts as a shell would report it.
    fn with_exit(self, exit: Exit) -> Self {
        let (exit_code, signal) = match exit {
            Exit::Code(code) => (code, 0),
            Exit::Signal(signal) => (signal.saturating_add(128), signal),
            Exit::OutOfMemory => (SIGKILL + 128, SIGKILL),
            Exit::Unknown => (-1, 0),
        };
        let details = BTreeMap::from([
            ("exit_code", exit_code.to_string()),
            ("signal", signal.to_string()),
            ("oom_killed", (exit == Exit::OutOfMemory).to_string()),
        ]);
        Self { exit_code, signal, details, ..self }
    }
}
