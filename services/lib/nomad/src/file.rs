//! An alloc's files, and the frames in which files and logs are streamed.

use orch_model::{Name, Timestamp};
use serde::{Deserialize, Serialize};

/// A file or a directory in an alloc's directory.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct FileInfo {
    pub name: String,
    pub is_dir: bool,
    pub size: u64,
    /// Such as `-rw-r--r--`.
    pub file_mode: String,
    pub mod_time: Timestamp,
    /// Always `application/octet-stream`.
    #[serde(skip_deserializing)]
    pub content_type: &'static str,
}

/// A piece of a streamed file. A frame with no fields is a heartbeat.
#[derive(Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct StreamFrame {
    /// Base64.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub data: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<Name>,
    /// `file truncated` or `file deleted`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file_event: Option<Name>,
    /// The position in the file just past `Data`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offset: Option<u64>,
}

impl StreamFrame {
    pub const TRUNCATED: &str = "file truncated";
    pub const DELETED: &str = "file deleted";
}
