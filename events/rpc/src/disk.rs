//! How the files of a `migrate` disk travel between nodes.

use bytes::Bytes;
use orch_model::{AllocId, Name};
use serde::{Deserialize, Serialize};

/// Asks for the next part of `alloc/data`, the logs, and each task's `local`. The reply is `None` while the alloc has not ended.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReadDisk {
    pub alloc: AllocId,
    pub tasks: Vec<Name>,
    pub from: DiskPosition,
}

/// A place in a walk that takes each directory before what it holds, by name. The default is the start.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DiskPosition {
    /// Relative to the alloc's directory.
    pub path: Bytes,
    pub offset: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DiskChunk {
    pub pieces: Vec<Piece>,
    /// `None` after the last.
    pub next: Option<DiskPosition>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Piece {
    pub at: DiskPosition,
    pub content: Content,
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Content {
    #[serde(rename = "folder")]
    Directory,
    File(Bytes),
    Link(Bytes),
}
