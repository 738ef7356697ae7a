//! Artifacts: what a node fetches into a task's directory before the task starts.

use serde::{Deserialize, Serialize};

use super::Labels;
use crate::is_default;

/// The `artifact` block. The node interpolates any `${...}` in its strings.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Artifact {
    /// The URL to fetch, in go-getter's syntax. Credentials in it are sealed.
    pub source: String,
    /// A path relative to the task's directory.
    pub destination: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub mode: ArtifactMode,
    /// Options such as `checksum`, `archive` and `ref`. They are treated as part of the source's query string.
    #[serde(default, skip_serializing_if = "is_default")]
    pub options: Labels,
    /// HTTP headers to send.
    #[serde(default, skip_serializing_if = "is_default")]
    pub headers: Labels,
    /// Whether the server's TLS certificate is left unverified.
    #[serde(default, skip_serializing_if = "is_default")]
    pub insecure: bool,
    /// Whether the task's user becomes the owner of the files.
    #[serde(default, skip_serializing_if = "is_default")]
    pub chown: bool,
}

/// What an artifact's destination is.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum ArtifactMode {
    /// A directory. A single file is put into it under its own name.
    #[default]
    Any,
    /// The file to write.
    File,
    /// A directory, to fill from an archive or a repository.
    Dir,
}
