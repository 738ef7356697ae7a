//! The messages with which an api service reads a task's output from its node.

use std::time::Duration;

use bytes::Bytes;
use orch_model::{AllocId, Name};
use serde::{Deserialize, Serialize};

/// The most bytes in one [`LogChunk`].
pub const MAX_LOG_CHUNK_BYTES: u32 = 256 * 1024;

/// The longest that a node waits for more output before it replies.
pub const MAX_LOG_WAIT: Duration = Duration::from_secs(5);

/// One bounded read of a task's output, whose rotated files count as one sequence of bytes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReadLog {
    pub alloc: AllocId,
    pub task: Name,
    pub stream: LogStream,
    pub from: LogOrigin,
    /// The node caps this at [`MAX_LOG_CHUNK_BYTES`].
    pub max_bytes: u32,
    /// How long to wait when there is nothing to read yet. The node caps this at [`MAX_LOG_WAIT`].
    pub wait: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogStream {
    Stdout,
    Stderr,
}

impl LogStream {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Stdout => "stdout",
            Self::Stderr => "stderr",
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LogOrigin {
    /// This many bytes after the oldest byte that is kept.
    Start(u64),
    /// This many bytes before the end.
    End(u64),
    /// Where an earlier chunk ended. If rotation has removed that file, the read starts at the oldest byte that is
    /// kept.
    At(LogPosition),
}

/// A position in a task's rotated log files. `file` is the number at the end of the name, as in
/// `alloc/logs/web.stdout.0`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LogPosition {
    pub file: u64,
    pub offset: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogChunk {
    /// The bytes, all from the file that `next` names. They are empty only if there is nothing more to read for now.
    pub data: Bytes,
    /// The position just past `data`.
    pub next: LogPosition,
    /// Whether this is the last output of a task that will not run again.
    pub ended: bool,
}
