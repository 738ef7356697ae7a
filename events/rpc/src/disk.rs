//! The messages that copy an alloc's files from one node to another, for `ephemeral_disk { migrate = true }`.

use bytes::Bytes;
use orch_model::{AllocId, Name};
use serde::{Deserialize, Serialize};

/// Requests the next chunk of `alloc/data`, the logs, and each task's `local` directory. The reply is `None` until the
/// alloc has ended.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReadDisk {
    pub alloc: AllocId,
    pub tasks: Vec<Name>,
    pub from: DiskPosition,
}

/// A position in a walk of the files, which visits each directory before its entries, and entries in the order of their
/// names. The default is the start of the walk.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DiskPosition {
    /// The path, relative to the alloc's directory.
    pub path: Bytes,
    pub offset: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DiskChunk {
    pub pieces: Vec<Piece>,
    /// Where the next chunk starts, or `None` if this is the last.
    pub next: Option<DiskPosition>,
}

/// A directory, a symbolic link, or a part of a file.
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
