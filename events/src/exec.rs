//! A user's command inside a task, as its api service and its node speak of it. None of this is stored.
//!
//! The api service asks and the node answers, so a node needs no right to send. Each direction has one numbered piece
//! under way at a time: a request can be repeated after a loss, and a slow reader holds the writer back.

use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::id::ExecId;
use crate::{AllocId, Name};

/// The most bytes of input in one request, and of each stream in one answer.
pub const MAX_EXEC_CHUNK_BYTES: usize = 64 * 1024;

/// The longest that a node waits, for output or for the command to take input, before it answers.
pub const MAX_EXEC_WAIT: Duration = Duration::from_secs(2);

/// A node ends a command of which it has heard nothing for this long.
pub const EXEC_LEASE: Duration = Duration::from_secs(30);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExecRequest {
    /// Chosen by the api service, and not to be guessed.
    pub exec: ExecId,
    pub step: ExecStep,
}

/// Each variant names what its reply holds.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ExecStep {
    /// Gives `()` once the command runs.
    Open(ExecCommand),
    /// Gives `true` once it is taken, and `false` if it has to be sent again. Pieces count from 0.
    Write { number: u64, input: ExecInput },
    /// Gives an [`ExecOutput`], or `None` if there is none yet. Asking for a piece lets the node drop the one before.
    Read { number: u64 },
    /// Renews the lease, as every other step does. Gives `()`.
    Hold,
    /// Ends the command and all that it started. Gives `()`.
    Close,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExecCommand {
    pub alloc: AllocId,
    pub task: Name,
    pub program: String,
    pub args: Vec<String>,
    pub terminal: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ExecInput {
    Data(Bytes),
    End,
    Resize { rows: u16, columns: u16 },
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ExecOutput {
    /// With a terminal, all output is this.
    Stdout(Bytes),
    Stderr(Bytes),
    /// The last piece. As in a shell, a signal counts as 128 and its number.
    Exited(i32),
    /// The last piece, when the command's end is not known.
    Failed(String),
}
