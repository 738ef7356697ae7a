//! Artifacts: what a node fetches into a task's directory before the task starts.

use serde::{Deserialize, Serialize};

use super::Labels;
use crate::is_default;

/// The `${...}` in its texts are still to be filled in.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Artifact {
    pub source: String,
    /// A path from the task's directory.
    pub destination: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub mode: ArtifactMode,
    /// Such as `checksum`, `archive` and `ref`. They count as parts of the source's query.
    #[serde(default, skip_serializing_if = "is_default")]
    pub options: Labels,
    #[serde(default, skip_serializing_if = "is_default")]
    pub headers: Labels,
    /// Whether any certificate will do.
    #[serde(default, skip_serializing_if = "is_default")]
    pub insecure: bool,
    /// Whether the files go to the task's user.
    #[serde(default, skip_serializing_if = "is_default")]
    pub chown: bool,
}

/// What the destination names.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum ArtifactMode {
    /// A directory, into which a single file goes under its own name.
    #[default]
    Any,
    File,
    Dir,
}
