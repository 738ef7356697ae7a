//! Reading an alloc's directory from its node.

use bytes::Bytes;
use orch_model::{AllocId, Timestamp};
use serde::{Deserialize, Serialize};

/// The most bytes in one [`FileChunk`].
pub const MAX_FILE_CHUNK_BYTES: u32 = 256 * 1024;

/// A file or directory of an alloc.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct AllocPath {
    pub alloc: AllocId,
    /// From the alloc's directory, with or without a slash in front. It is a user's text.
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
    /// Its type and permissions, as `stat` gives them.
    pub mode: u32,
    pub bytes: u64,
    pub modified: Timestamp,
}

/// A piece of a directory's listing, in the order of the names.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct DirectoryPage {
    pub entries: Vec<FileInfo>,
    /// The name that the next page comes after, if there is one. Names need not be UTF-8.
    pub more_after: Option<Bytes>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileChunk {
    /// It is empty only at or past the file's end, or when nothing was asked for.
    pub data: Bytes,
    /// How long the file is now.
    pub file_bytes: u64,
    /// Differs once another file has taken the name.
    pub inode: u64,
}
