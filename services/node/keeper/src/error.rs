//! The crate's errors. Their messages name the cause, and the resource limit that was hit.

use std::fmt::Display;
use std::io;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::AttemptId;

/// Why a call on [`Keepers`](crate::Keepers) failed. An error never shows whether an attempt is running, unless it is
/// `NotRunning` or `NotEnded`.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The request is wrong, and repeating it will not help.
    #[error("{0}")]
    Invalid(String),
    /// The system refused. Repeating the call is safe, and may work.
    #[error(transparent)]
    Failed(#[from] Failure),
    #[error("{path} has format version {version}, which a newer orch wrote; upgrade orch on this node")]
    NewerRecord { path: PathBuf, version: u32 },
    #[error("{0} is not running")]
    NotRunning(AttemptId),
    #[error("{0} still has processes; stop it and wait for its end first")]
    NotEnded(AttemptId),
}

/// A failed system call or engine request. It can be stored in a record and sent between processes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    /// A message for the operator, which includes advice on `limit`.
    pub message: String,
    pub limit: Option<Limit>,
}

/// Why a failure may be temporary: a resource ran out, or the container engine failed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Limit {
    OpenFiles,
    Processes,
    Disk,
    Memory,
    /// The container engine failed, for a reason that may pass.
    Engine,
}

impl Limit {
    pub fn of(error: &io::Error) -> Option<Self> {
        match error.raw_os_error()? {
            libc::EMFILE | libc::ENFILE => Some(Self::OpenFiles),
            libc::EAGAIN => Some(Self::Processes),
            libc::ENOSPC | libc::EDQUOT | libc::EFBIG => Some(Self::Disk),
            libc::ENOMEM => Some(Self::Memory),
            _ => None,
        }
    }

    pub fn advice(self) -> &'static str {
        match self {
            Self::OpenFiles => "the limit on open files was hit (ulimit -n, fs.file-max)",
            Self::Processes => "the limit on processes was hit (ulimit -u, pids.max, kernel.pid_max)",
            Self::Disk => "the disk is full, or a quota was hit",
            Self::Memory => "the node is out of memory",
            Self::Engine => "the container engine failed",
        }
    }
}

/// How much of the variable part of a message is kept. It can hold users' text, and must fit in an exit record once
/// escaped.
const MAX_TEXT_BYTES: usize = 300;

impl Failure {
    pub(crate) fn new(message: impl Display) -> Self {
        let mut message = message.to_string();
        if message.len() > MAX_TEXT_BYTES {
            message.truncate(message.floor_char_boundary(MAX_TEXT_BYTES));
            message.push('…');
        }
        Self { message, limit: None }
    }

    /// `action` completes the words "could not".
    pub(crate) fn io(action: impl Display, error: &io::Error) -> Self {
        let text = Self::new(format_args!("could not {action}")).message;
        let limit = Limit::of(error);
        let advice = limit.map(|limit| format!("; {}", limit.advice())).unwrap_or_default();
        Self { message: format!("{text}: {error}{advice}"), limit }
    }
}

/// Turns the system's errors into [`Failure`]s.
pub(crate) trait Context<T> {
    /// `action` completes the words "could not".
    fn or_could_not(self, action: impl Display) -> Result<T, Failure>;
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn or_could_not(self, action: impl Display) -> Result<T, Failure> {
        self.map_err(|error| Failure::io(action, &error.into()))
    }
}

/// Turns "it does not exist" into `None`. Every other error stays an error, because a look-up that failed does not
/// prove that the thing is absent.
pub(crate) fn if_present<T>(result: Result<T, impl Into<io::Error>>) -> io::Result<Option<T>> {
    match result.map_err(Into::into) {
        Ok(value) => Ok(Some(value)),
        // A process that ends in mid-call gives ESRCH, and a cgroup that is removed in mid-call gives ENODEV.
        Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ESRCH | libc::ENODEV)) => Ok(None),
        Err(error) => Err(error),
    }
}
