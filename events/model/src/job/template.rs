//! Templates: files that a node renders for a task, and what it does to the task when one changes.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Name, is_default};

/// The `template` block.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Template {
    pub source: TemplateSource,
    /// A path relative to the task's directory. The node interpolates any `${...}` in it.
    pub destination: String,
    pub on_change: OnChange,
    /// The upper limit of the random delay between a change and the `on_change` action.
    pub splay: Duration,
    /// The file's permission bits.
    pub mode: u32,
    /// The file's owner.
    #[serde(default, skip_serializing_if = "is_default")]
    pub uid: Option<u32>,
    /// The file's group.
    #[serde(default, skip_serializing_if = "is_default")]
    pub gid: Option<u32>,
    pub left_delimiter: Name,
    pub right_delimiter: Name,
    /// Whether the file's `KEY=value` lines become environment variables of the task.
    #[serde(default, skip_serializing_if = "is_default")]
    pub env: bool,
    /// Whether the file is rendered only once.
    #[serde(default, skip_serializing_if = "is_default")]
    pub once: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub wait: Option<TemplateWait>,
    /// Whether reading a key that a map lacks is an error.
    #[serde(default, skip_serializing_if = "is_default")]
    pub error_on_missing_key: bool,
}

/// Where a template's text comes from.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum TemplateSource {
    /// The text is in the job.
    Text(String),
    /// The text is in a file, such as an artifact. The path is relative to the task's directory, and is interpolated.
    File(String),
}

impl Default for TemplateSource {
    fn default() -> Self {
        Self::Text(String::new())
    }
}

/// The `change_mode`: what the node does when the rendered file changes.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum OnChange {
    /// Nothing.
    Noop,
    /// It restarts the task.
    #[default]
    Restart,
    /// It sends the task this signal.
    Signal(Name),
    /// It runs a command inside the task.
    Script(ChangeScript),
}

/// The `change_script` block: a command that is run inside the task.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct ChangeScript {
    pub command: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub args: Vec<String>,
    pub timeout: Duration,
    /// Whether the task fails if the command does.
    #[serde(default, skip_serializing_if = "is_default")]
    pub fail_on_error: bool,
}

/// A template's `wait` block. A change is written once no other has followed it for `min`, and after `max` at the
/// latest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct TemplateWait {
    pub min: Duration,
    pub max: Duration,
}
