//! Templates: files that a node renders for a task, and what it does to the task when one changes.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Name, is_default};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Template {
    pub source: TemplateSource,
    /// A path from the task's directory. Its `${...}` are still to be filled in.
    pub destination: String,
    pub on_change: OnChange,
    /// The longest of the random pauses between a change and what `on_change` asks for.
    pub splay: Duration,
    /// The file's permission bits.
    pub mode: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub uid: Option<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub gid: Option<u32>,
    pub left_delimiter: Name,
    pub right_delimiter: Name,
    /// Whether the file's `KEY=value` lines become variables of the task.
    #[serde(default, skip_serializing_if = "is_default")]
    pub env: bool,
    /// Whether it is left as it was first rendered.
    #[serde(default, skip_serializing_if = "is_default")]
    pub once: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub wait: Option<Quiescence>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub error_on_missing_key: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum TemplateSource {
    Text(String),
    /// A path from the task's directory, as of an artifact. Its `${...}` are still to be filled in.
    File(String),
}

impl Default for TemplateSource {
    fn default() -> Self {
        Self::Text(String::new())
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum OnChange {
    Noop,
    #[default]
    Restart,
    Signal(Name),
    Script(ChangeScript),
}

/// A command that is run inside the task.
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

/// A change is written once no other has followed it for `min`, and after `max` at the latest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Quiescence {
    pub min: Duration,
    pub max: Duration,
}
