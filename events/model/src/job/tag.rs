//! The name that a user gives to a version of a job.

use serde::{Deserialize, Serialize};

use crate::{Name, is_default};

/// A version has one at most, and no two versions of a job have the same name.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct VersionTag {
    pub name: Name,
    #[serde(default, skip_serializing_if = "is_default")]
    pub description: String,
}
