//! How one task's artifacts and templates stand. A worker outside the core makes the files, and this decides what that
//! means for the task.
//!
//! A task has at most one worker. It runs from before the first start for as long as a template can change, and a new
//! agent begins another, which goes on from the last one's record.

use std::time::Duration;

use orch_model::job::{self, OnChange};
use orch_model::task::{TaskEventKind, TaskWait};
use orch_model::{Name, Timestamp};

use super::io::{AttemptId, Exec, Start, StartFailure};
use crate::environment::Variables;

/// How long a task waits for its files, before that counts as a failed start.
pub(super) const TIMEOUT: Duration = Duration::from_secs(3600);

#[derive(Debug, Clone)]
pub enum Chore {
    /// Start the task's worker. Its last word is [`Progress::Ended`].
    Begin {
        start: Start,
        /// Whether templates that were rendered before have to be rendered again before the files count as ready.
        afresh: bool,
    },
    /// Have the worker of this attempt's task end.
    Dismiss(AttemptId),
    Signal(AttemptId, Name),
    /// Answer with [`Progress::ScriptRan`].
    Script {
        exec: Box<Exec>,
        is_vital: bool,
    },
}

#[derive(Debug, Clone, PartialEq)]
pub enum Progress {
    Waiting(TaskWait),
    Noted(TaskEventKind),
    /// The variables of its templates, as they are now. This comes first, if the task [needs them](needs_variables).
    Variables(Variables),
    /// The task can start.
    Ready,
    /// Files have been rewritten, and their templates ask for this.
    Changed(Vec<OnChange>),
    /// The worker touches no file any more, and has no process left.
    Ended(Option<StartFailure>),
    ScriptRan {
        fault: Option<Name>,
        is_vital: bool,
    },
}

#[derive(Debug, Clone, Default)]
pub(super) struct Furnishing {
    pub files: Files,
    pub worker: Worker,
    /// What is to be done to the task as soon as it runs, and no script does.
    pub owed: Vec<OnChange>,
    pub scripts: usize,
    /// `None` until the worker has told them.
    pub variables: Option<Variables>,
}

/// Whether the core has a use for the variables of the task's templates. A later version can add a service in place.
pub fn needs_variables(task: &job::Task) -> bool {
    task.templates.iter().any(|template| template.env)
}

#[derive(Debug, Clone, Default)]
pub(super) enum Files {
    #[default]
    Unmade,
    Underway {
        wait: TaskWait,
        until: Timestamp,
        due: Duration,
    },
    /// The worker of a task that runs has failed. Another begins at `retry`, or when the task has to start again.
    Unwatched {
        retry: Duration,
    },
    /// They were made for this attempt.
    Ready {
        attempt: u32,
    },
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Worker {
    #[default]
    Absent,
    Present,
    Dismissed,
}
