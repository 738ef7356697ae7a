//! Reading a task's output from its node.

use std::time::Duration;

use bytes::Bytes;
use orch_model::{AllocId, Name};
use serde::{Deserialize, Serialize};

/// The most bytes in one [`LogChunk`].
pub const MAX_LOG_CHUNK_BYTES: u32 = 256 * 1024;

/// The longest that a node waits for more output before it answers.
pub const MAX_LOG_WAIT: Duration = Duration::from_secs(5);

/// One bounded read of a task's output, whose rotated files count as one sequence of bytes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReadLog {
    pub alloc: AllocId,
    pub task: Name,
    pub stream: LogStream,
    pub from: LogOrigin,
    /// More than [`MAX_LOG_CHUNK_BYTES`] counts as that.
    pub max_bytes: u32,
    /// How long to wait when there is nothing to read yet. More than [`MAX_LOG_WAIT`] counts as that.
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
    /// This many bytes after the oldest that is kept.
    Start(u64),
    /// This many bytes before the end.
    End(u64),
    /// Where an earlier chunk ended. If rotation has removed that file, the oldest byte that is kept.
    At(LogPosition),
}

/// A place in the file `alloc/logs/TASK.STREAM.FILE`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LogPosition {
    pub file: u64,
    pub offset: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogChunk {
    /// All from the file that `next` names. It is empty only when there is nothing more to read for now.
    pub data: Bytes,
    /// Just past `data`.
    pub next: LogPosition,
    /// The task will not run again, and this is the last of its output.
    pub ended: bool,
}
