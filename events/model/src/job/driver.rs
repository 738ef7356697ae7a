//! Each driver's `config`, typed, so that a typo is caught at submit and not on a node.

use serde::{Deserialize, Serialize};

use super::Docker;
use crate::is_default;

/// Text in a driver's settings may hold `${...}`, which the node fills in.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Driver {
    RawExec(RawExec),
    Exec(Exec),
    Docker(Box<Docker>),
}

impl Default for Driver {
    fn default() -> Self {
        Self::RawExec(RawExec::default())
    }
}

impl Driver {
    pub fn name(&self) -> &'static str {
        match self {
            Self::RawExec(_) => RawExec::NAME,
            Self::Exec(_) => Exec::NAME,
            Self::Docker(_) => Docker::NAME,
        }
    }
}

/// A process on the host, with no isolation.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct RawExec {
    pub command: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub args: Vec<String>,
    /// An absolute path. Without one, the task's directory.
    #[serde(default, skip_serializing_if = "is_default")]
    pub work_dir: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub oom_score_adj: u16,
    /// Patterns for variables that the task does not get.
    #[serde(default, skip_serializing_if = "is_default")]
    pub denied_envvars: Vec<String>,
}

impl RawExec {
    pub const NAME: &str = "raw_exec";
}

/// A process with a root and namespaces of its own.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Exec {
    pub command: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub args: Vec<String>,
    /// An absolute path in the task's root. Without one, that root.
    #[serde(default, skip_serializing_if = "is_default")]
    pub work_dir: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub host_pid: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub host_ipc: bool,
    /// In lower case and without `cap_`, as in [`CAPABILITIES`](super::CAPABILITIES); or `all`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cap_add: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub cap_drop: Vec<String>,
}

impl Exec {
    pub const NAME: &str = "exec";
}
