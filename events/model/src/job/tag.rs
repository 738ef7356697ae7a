//! The name that a user gives to a version of a job.

use serde::{Deserialize, Serialize};

use crate::{Name, is_default};

/// A user's name for a version of a job. A version has at most one, and the name is unique within the job.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct VersionTag {
    pub name: Name,
    #[serde(default, skip_serializing_if = "is_default")]
    pub description: String,
}
