//! Converts a task's state and events.

use std::collections::BTreeMap;

use orch_model::Name;
use orch_model::task::{Exit, TaskEvent, TaskEventKind, TaskReport, TaskState};
use orch_nomad::task::{self as api, TaskStatus};

use super::nanos;

const SIGKILL: i32 = 9;
/// A shell reports death by a signal as this exit code plus the signal's number, and so does Nomad.
const SIGNAL_EXIT_BASE: i32 = 128;

pub fn state(report: &TaskReport) -> api::TaskState {
    let (state, finished_at, failed) = match report.state {
        TaskState::Pending { .. } => (TaskStatus::Pending, None, false),
        TaskState::Running | TaskState::Stopping { .. } => (TaskStatus::Running, None, false),
        TaskState::Dead { at, failed } => (TaskStatus::Dead, Some(at), failed),
    };
    let last_restart = report.events.iter().rfind(|event| matches!(event.what, TaskEventKind::Restarting { .. }));
    api::TaskState {
        state,
        failed,
        paused: "",
        restarts: report.restarts,
        last_restart: last_restart.map(|event| event.at),
        started_at: report.started,
        finished_at,
        events: report.events.iter().map(event).collect(),
    }
}

fn event(event: &TaskEvent) -> api::TaskEvent {
    let mut converted = api::TaskEvent {
        kind: Name::new_static(event_type(&event.what)),
        time: event.at.as_nanos(),
        display_message: event.what.to_string(),
        ..api::TaskEvent::default()
    };
    match &event.what {
        TaskEventKind::StartFailed { reason } => converted.driver_error = reason.clone(),
        TaskEventKind::Exited(exit) => set_exit(&mut converted, *exit),
        TaskEventKind::Restarting { delay } => converted.start_delay = nanos(*delay),
        TaskEventKind::NotRestarting { reason } => {
            converted.restart_reason = reason.clone();
            converted.fails_task = true;
        }
        TaskEventKind::SiblingFailed { task } => converted.failed_sibling = task.clone(),
        TaskEventKind::Killing { timeout } => converted.kill_timeout = nanos(*timeout),
        TaskEventKind::RestartSignalled { reason } => converted.restart_reason = reason.clone(),
        _ => {}
    }
    converted
}

/// Nomad's name for an event.
fn event_type(kind: &TaskEventKind) -> &'static str {
    match kind {
        TaskEventKind::Received => "Received",
        TaskEventKind::Driver { .. } => "Driver",
        TaskEventKind::Started => api::TaskEvent::STARTED,
        TaskEventKind::StartFailed { .. } => "Driver Failure",
        TaskEventKind::Exited(_) => "Terminated",
        TaskEventKind::Restarting { .. } => api::TaskEvent::RESTARTING,
        TaskEventKind::NotRestarting { .. } => "Not Restarting",
        TaskEventKind::SiblingFailed { .. } => "Sibling Task Failed",
        TaskEventKind::LeaderEnded => "Leader Task Dead",
        TaskEventKind::MainTasksEnded => "Main Tasks Dead",
        TaskEventKind::Killing { .. } | TaskEventKind::OutOfTime { .. } | TaskEventKind::CutOff { .. } => "Killing",
        TaskEventKind::RestartSignalled { .. } => "Restart Signaled",
        TaskEventKind::Signalled { .. } => "Signaling",
        TaskEventKind::DiskLost { .. } => "Task Setup",
        TaskEventKind::Downloading { .. } => "Downloading Artifacts",
        TaskEventKind::Template { .. } => "Template",
        TaskEventKind::Killed => "Killed",
    }
}

fn set_exit(event: &mut api::TaskEvent, exit: Exit) {
    (event.exit_code, event.signal) = match exit {
        Exit::Code(code) => (code, 0),
        Exit::Signal(signal) => (SIGNAL_EXIT_BASE.saturating_add(signal), signal),
        Exit::OutOfMemory => (SIGNAL_EXIT_BASE + SIGKILL, SIGKILL),
        Exit::Unknown => (-1, 0),
    };
    event.details = BTreeMap::from([
        (Name::new_static("exit_code"), event.exit_code.to_string()),
        (Name::new_static("signal"), event.signal.to_string()),
        (Name::new_static("oom_killed"), (exit == Exit::OutOfMemory).to_string()),
    ]);
}
