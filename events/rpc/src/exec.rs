//! The messages of an exec session, which runs a user's command inside a task. Nothing here is stored.
//!
//! The api service sends every request and the node only replies, so a node needs no right to publish. Input and output
//! each have one numbered chunk in flight at a time. So a lost request can be repeated, and a slow reader slows the
//! writer down.

use std::time::Duration;

use bytes::Bytes;
use orch_model::id::ExecId;
use orch_model::{AllocId, Name};
use serde::{Deserialize, Serialize};

use crate::Payload;
use crate::node::{NodeMessage, NodeRequest};

/// The most bytes of input in one request, and of each output stream in one reply.
pub const MAX_EXEC_CHUNK_BYTES: usize = 64 * 1024;

/// The longest that a node waits, for output or for the command to take input, before it replies.
pub const MAX_EXEC_WAIT: Duration = Duration::from_secs(2);

/// A node kills the command if it gets no request for its session for this long.
pub const EXEC_LEASE: Duration = Duration::from_secs(30);

/// One request of a session, to which the node replies with an `Output`.
pub trait ExecRequest {
    type Output: Payload;

    fn into_exec_message(self) -> ExecMessage;
}

/// An [`ExecRequest`], with the session that it belongs to.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct InSession<Q> {
    /// The session's id. The api service chooses it at random, so that it cannot be guessed.
    pub exec: ExecId,
    /// The request.
    pub step: Q,
}

impl<Q: ExecRequest> NodeRequest for InSession<Q> {
    type Output = Q::Output;

    fn into_node_message(self) -> NodeMessage {
        NodeMessage::Exec(InSession { exec: self.exec, step: self.step.into_exec_message() })
    }
}

/// The encoded form of any [`ExecRequest`].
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

/// Each line names a request, its output, and the function that turns it into a message.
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

/// Sends a chunk of input. Chunks are numbered from 0. The reply is `false` if the chunk has to be sent again.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct WriteInput {
    pub number: u64,
    pub input: ExecInput,
}

/// Requests a chunk of output, and lets the node drop the chunk before it. The reply is `None` if there is no output
/// yet.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReadOutput {
    pub number: u64,
}

/// Keeps the session open for another [`EXEC_LEASE`], as every other request does too.
#[derive(Debug, Clone, Copy)]
pub struct RenewLease;

/// Kills the command and every process that it started.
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
    /// With a terminal, all output comes as this variant.
    Stdout(Bytes),
    Stderr(Bytes),
    /// The last chunk, with the exit code. As in a shell, death by a signal gives 128 plus the signal's number.
    Exited(i32),
    /// The last chunk if the exit code is unknown, with the reason.
    Failed(String),
}
