//! A user's command inside a task, as its api service and its node speak of it. None of this is stored.
//!
//! The api service asks and the node answers, so a node needs no right to send. Each direction has one numbered piece
//! under way at a time: a request can be repeated after a loss, and a slow reader holds the writer back.

use std::time::Duration;

use bytes::Bytes;
use orch_model::id::ExecId;
use orch_model::{AllocId, Name};
use serde::{Deserialize, Serialize};

use crate::Payload;
use crate::node::{NodeMessage, NodeRequest};

/// The most bytes of input in one request, and of each stream in one answer.
pub const MAX_EXEC_CHUNK_BYTES: usize = 64 * 1024;

/// The longest that a node waits, for output or for the command to take input, before it answers.
pub const MAX_EXEC_WAIT: Duration = Duration::from_secs(2);

/// A node ends a command of which it has heard nothing for this long.
pub const EXEC_LEASE: Duration = Duration::from_secs(30);

/// One step of a session, which the node answers with an `Output`.
pub trait ExecRequest {
    type Output: Payload;

    fn into_exec_message(self) -> ExecMessage;
}

/// A step, with the session that it belongs to.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct InSession<Q> {
    /// The api service chooses it, so that it cannot be guessed.
    pub exec: ExecId,
    pub step: Q,
}

impl<Q: ExecRequest> NodeRequest for InSession<Q> {
    type Output = Q::Output;

    fn into_node_message(self) -> NodeMessage {
        NodeMessage::Exec(InSession { exec: self.exec, step: self.step.into_exec_message() })
    }
}

/// Any [`ExecRequest`], as it travels.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ExecMessage {
    Open(ExecCommand),
    Write(WriteInput),
    Read(ReadOutput),
    #[serde(rename = "hold")]
    RenewLease,
    Close,
}

/// Each line names a step, its output, and how it becomes a message.
macro_rules! exec_requests {
    ($($request:ty => $output:ty, $message:expr;)*) => {$(
        impl ExecRequest for $request {
            type Output = $output;

            fn into_exec_message(self) -> ExecMessage {
                $message(self)
            }
        }
    )*};
}

exec_requests! {
    ExecCommand => (), ExecMessage::Open;
    WriteInput => bool, ExecMessage::Write;
    ReadOutput => Option<ExecOutput>, ExecMessage::Read;
    RenewLease => (), |_| ExecMessage::RenewLease;
    Close => (), |_| ExecMessage::Close;
}

/// Sends a piece of input. Pieces count from 0. The reply is `false` if the piece has to be sent again.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct WriteInput {
    pub number: u64,
    pub input: ExecInput,
}

/// Asks for a piece of output, and lets the node drop the one before it. The reply is `None` if there is none yet.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReadOutput {
    pub number: u64,
}

/// Keeps the session open for another [`EXEC_LEASE`], as every other step does too.
#[derive(Debug, Clone, Copy)]
pub struct RenewLease;

/// Ends the command and all that it started.
#[derive(Debug, Clone, Copy)]
pub struct Close;

/// Opens a session. The reply comes once the command runs.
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
