//! The messages with which an api service reads an alloc's directory from its node.

use bytes::Bytes;
use orch_model::{AllocId, Timestamp};
use serde::{Deserialize, Serialize};

/// The most bytes in one [`FileChunk`].
pub const MAX_FILE_CHUNK_BYTES: u32 = 256 * 1024;

/// A file or directory of an alloc.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct AllocPath {
    pub alloc: AllocId,
    /// The path from the alloc's directory, with or without a leading slash. It comes from a user, and is not
    /// validated.
    pub path: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct StatFile(pub AllocPath);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ListDirectory {
    #[serde(rename = "folder")]
    pub directory: AllocPath,
    /// The listing starts after this name.
    pub after: Option<Bytes>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReadFile {
    pub file: AllocPath,
    pub offset: u64,
    pub max_bytes: u32,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileInfo {
    pub name: String,
    /// The file's type and permissions, as `stat` gives them.
    pub mode: u32,
    pub bytes: u64,
    pub modified: Timestamp,
}

/// One page of a directory's listing, in the order of the names.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct DirectoryPage {
    pub entries: Vec<FileInfo>,
    /// The name that the next page comes after, if there is one. Names need not be UTF-8.
    pub more_after: Option<Bytes>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileChunk {
    /// This is empty only at or past the end of the file, or if zero bytes were requested.
    pub data: Bytes,
    /// The file's current length.
    pub file_bytes: u64,
    /// This changes when another file takes the name, as after a rotation.
    pub inode: u64,
}
