//! What a node reports about an alloc's services: their addresses, and the results of their checks.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::job::{Listing, Provider};
use crate::{Name, Timestamp, is_default};

/// The most bytes of a check's output that reach the log.
pub const MAX_CHECK_OUTPUT_BYTES: usize = 256;
/// The most bytes that the reports on one alloc's services may take. A full sync must fit them into one record with the
/// alloc's job.
pub const MAX_SERVICES_BYTES: usize = 128 * 1024;

/// A service that an alloc offers, with every `${...}` interpolated.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct ServiceReport {
    pub name: Name,
    pub provider: Provider,
    /// The task that declares the service. Absent for a service of the group.
    #[serde(default, skip_serializing_if = "is_default")]
    pub task: Option<Name>,
    /// An IP address, or whatever host name the job gives.
    pub address: Name,
    #[serde(default, skip_serializing_if = "is_default")]
    pub port: Option<u16>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub listing: Listing,
    /// The current result of each check.
    #[serde(default, skip_serializing_if = "is_default")]
    pub checks: Vec<CheckReport>,
}

/// The current result of a check.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct CheckReport {
    pub name: Name,
    pub status: CheckStatus,
    /// When the check got this status.
    pub since: Timestamp,
    /// The output of the run that caused this status, cut to 256 bytes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub output: Name,
    /// Whether the check is ignored when its alloc's health is judged, because it has `on_update = "ignore"`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub advisory: bool,
}

/// The status of a check.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum CheckStatus {
    /// The check has not had enough results yet.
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
