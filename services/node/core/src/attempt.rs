//! Attempts, as drivers report them to the core.

use std::time::Duration;

use orch_model::job::Task;
use orch_model::task::Exit;
use orch_model::{AllocId, Epoch, Name, Timestamp};

/// The most bytes of a reason that reach the log.
const MAX_REASON_BYTES: usize = 512;

/// One run of one task. `number` is how often the task had been restarted before it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AttemptId {
    pub alloc: AllocId,
    pub task: Name,
    pub number: u32,
}

/// How to stop an attempt: send `signal`, and kill what is left after `timeout`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Kill {
    /// `None` stands for the driver's default.
    pub signal: Option<Name>,
    pub timeout: Duration,
}

impl Kill {
    pub fn of(task: &Task) -> Self {
        Self { signal: task.kill_signal.clone(), timeout: task.kill_timeout }
    }
}

/// An attempt, as a driver saw it at some moment.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Attempt {
    pub id: AttemptId,
    /// The epoch of the log that placed the alloc, as read from the label on the attempt's processes. `None` if it
    /// cannot be read.
    pub epoch: Option<Epoch>,
    pub status: AttemptStatus,
}

impl Attempt {
    /// An attempt of which there is neither a process nor a record.
    pub fn vanished(id: AttemptId) -> Self {
        Self { id, epoch: None, status: AttemptStatus::Ended(AttemptEnd::UNKNOWN) }
    }

    pub fn is_live(&self) -> bool {
        !matches!(self.status, AttemptStatus::Ended(_))
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum AttemptStatus {
    /// The driver has slow work to do first, such as pulling an image. The attempt no longer counts against
    /// [`MAX_STARTS`](crate::MAX_STARTS), and a stop cancels the work. It need not have a claim yet, in which case the
    /// next agent does not know of it.
    Preparing {
        /// What the driver is doing, or an empty string. Each new note becomes a task event.
        note: Name,
        /// The driver's deadline for the work.
        until: Timestamp,
    },
    /// The attempt has a process, or is about to have one.
    Live {
        /// When it started. `None` if it has no claim to say so.
        since: Option<Timestamp>,
        /// How an operator finds the process, such as its pid or its container's id.
        handle: Name,
    },
    /// Every process of the attempt is gone.
    Ended(AttemptEnd),
}

impl AttemptStatus {
    /// When the attempt started, or else when its start failed.
    pub(crate) fn began(&self) -> Option<Timestamp> {
        match self {
            Self::Preparing { .. } => None,
            Self::Live { since, .. } => *since,
            Self::Ended(ending) => ending.started.or(ending.at),
        }
    }
}

/// How an attempt ended.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct AttemptEnd {
    pub result: Result<Exit, StartFailure>,
    /// Whether the attempt had been told to stop.
    pub stopped: bool,
    pub started: Option<Timestamp>,
    /// When it ended, if that is known.
    pub at: Option<Timestamp>,
}

impl AttemptEnd {
    pub const UNKNOWN: Self = Self { result: Ok(Exit::Unknown), stopped: false, started: None, at: None };
}

/// Why an attempt could not start, and whether another attempt may fare better.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StartFailure {
    pub(crate) reason: Name,
    pub(crate) permanent: bool,
}

impl std::fmt::Display for StartFailure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.reason)
    }
}

impl StartFailure {
    /// A failure that would only repeat, such as a missing command. The task is not restarted.
    pub fn permanent(reason: &str) -> Self {
        Self { permanent: true, ..Self::transient(reason) }
    }

    /// A failure that may go away, such as a limit of the host that was hit. The restart policy applies.
    pub fn transient(reason: &str) -> Self {
        Self { reason: truncate_reason(reason), permanent: false }
    }

    /// Replaces the reason with what `redact` makes of it, to keep secrets out of the log.
    pub fn redacted(self, redact: impl FnOnce(&str) -> String) -> Self {
        Self { reason: truncate_reason(&redact(&self.reason)), ..self }
    }
}

/// Truncates a reason to the length that may reach the log.
pub fn truncate_reason(reason: &str) -> Name {
    reason[..reason.floor_char_boundary(MAX_REASON_BYTES)].into()
}
