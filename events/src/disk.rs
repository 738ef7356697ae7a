//! An ended alloc's lasting files, on their way to its replacement on another node. None of this is stored.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{AllocId, Name};

/// Asks for the next part of `alloc/data`, the logs, and each task's `local`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReadDisk {
    pub alloc: AllocId,
    pub tasks: Vec<Name>,
    pub from: DiskPosition,
}

/// A place in a walk that takes each folder before what it holds, by name. The default is the start.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DiskPosition {
    /// Relative to the alloc's folder.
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
    Folder,
    File(Bytes),
    Link(Bytes),
}
