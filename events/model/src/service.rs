//! What a node says about an alloc's services: where they are, and what their checks find.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::job::{Listing, Provider};
use crate::{Name, Timestamp, is_default};

/// The most bytes of a check's output that reach the log.
pub const MAX_CHECK_OUTPUT_BYTES: usize = 256;
/// The most bytes that the reports on one alloc's services take. A sync carries them beside the alloc's job.
pub const MAX_SERVICES_BYTES: usize = 128 * 1024;

/// A service that is on offer, with every `${...}` filled in.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct ServiceReport {
    pub name: Name,
    pub provider: Provider,
    /// The task whose block holds it. `None` for a group's service.
    #[serde(default, skip_serializing_if = "is_default")]
    pub task: Option<Name>,
    /// An IP address, or whatever host name the job gives.
    pub address: Name,
    #[serde(default, skip_serializing_if = "is_default")]
    pub port: Option<u16>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub listing: Listing,
    #[serde(default, skip_serializing_if = "is_default")]
    pub checks: Vec<CheckReport>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct CheckReport {
    pub name: Name,
    pub status: CheckStatus,
    pub since: Timestamp,
    /// Of the result that brought this status about.
    #[serde(default, skip_serializing_if = "is_default")]
    pub output: Name,
    /// Whether its alloc is judged without it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub advisory: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum CheckStatus {
    /// It has not had enough results yet.
    #[default]
    Pending,
    Passing,
    Warning,
    Critical,
}

impl fmt::Display for CheckStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Pending => "pending",
            Self::Passing => "passing",
            Self::Warning => "warning",
            Self::Critical => "critical",
        })
    }
}
