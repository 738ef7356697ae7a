//! The files that a `sticky` or `migrate` disk keeps: who has them, and how they travel between nodes.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{AllocId, Name, NodeId, is_default};

/// The alloc in whose folder a slot's files lie.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct DiskHolder {
    pub alloc: AllocId,
    pub node: NodeId,
}

/// Where a slot's files were when an alloc was placed in it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct DiskSource {
    pub holder: DiskHolder,
    /// Empty when the node is no longer known.
    #[serde(default, skip_serializing_if = "is_default")]
    pub node_name: Name,
    /// Whether the files stay with the slot's regular copy, as the new alloc is a canary.
    #[serde(default, skip_serializing_if = "is_default")]
    pub in_use: bool,
}

impl DiskSource {
    /// Where an operator finds the files.
    pub fn location(&self) -> String {
        let DiskHolder { alloc, node } = self.holder;
        let name = if self.node_name.is_empty() { String::new() } else { format!(" ({})", self.node_name) };
        format!("allocs/{alloc} in the data directory of node {}{name}", node.short())
    }
}

/// Asks for the next part of `alloc/data`, the logs, and each task's `local`. Neither it nor its answer is stored.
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
