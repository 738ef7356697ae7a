//! Variables: small maps of secret text, each under a path. The log holds their items only in sealed form.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::record::Stamp;
use crate::secret::{Sealed, Secret};
use crate::{Name, is_default};

/// Consul's key `K` is stored as the item [`KV_ITEM`] of the variable whose path is this prefix followed by `K`.
pub const KV_PREFIX: &str = "consul/kv/";
pub const KV_ITEM: &str = "value";

/// Identifies a variable.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct VariableKey {
    pub namespace: Name,
    pub path: Name,
}

impl VariableKey {
    pub fn new(namespace: &str, path: &str) -> Self {
        Self { namespace: namespace.into(), path: path.into() }
    }
}

impl fmt::Display for VariableKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} in namespace {}", self.path, self.namespace)
    }
}

pub type Items = BTreeMap<Name, Secret>;

/// A variable, as the log stores it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Variable {
    pub key: VariableKey,
    /// The items, sealed as one JSON object so that their names are hidden too.
    pub items: Sealed,
    /// The record that created the variable. Absent if this record creates it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub created: Option<Stamp>,
}

/// What is known about a variable without decrypting it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Metadata {
    pub key: VariableKey,
    /// The record that created the variable.
    pub created: Stamp,
    /// The record that last changed its items.
    pub modified: Stamp,
}

/// A decrypted variable. It must never be put in an event.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct OpenedVariable {
    pub metadata: Metadata,
    pub items: Items,
}

/// Whether a task may read the variable at `path` in its job's namespace. It may read `nomad/jobs/JOB/GROUP/TASK`, that
/// path's ancestors up to `nomad/jobs`, and Consul's keys.
pub fn task_may_read([job, group, task]: [&str; 3], path: &str) -> bool {
    let own = ["nomad/jobs", job, group, task];
    path.starts_with(KV_PREFIX) || (1..=own.len()).any(|levels| own[..levels].join("/") == path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_task_reads_only_whole_levels_of_its_own_path() {
        let may_read = |path| task_may_read(["web", "g", "t"], path);
        for path in ["nomad/jobs", "nomad/jobs/web", "nomad/jobs/web/g", "nomad/jobs/web/g/t", "consul/kv/a"] {
            assert!(may_read(path), "{path}");
        }
        for path in ["nomad/jobs/we", "nomad/jobs/web2", "nomad/jobs/web/h", "nomad/jobs/web/g/t/x", "consul/kv", ""] {
            assert!(!may_read(path), "{path}");
        }
    }
}
