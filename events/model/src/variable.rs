//! Variables: small maps of secret text, each under a path. The log holds their items only sealed.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::record::Stamp;
use crate::secret::{Sealed, Secret};
use crate::{Name, is_default};

/// Consul's key `K` is the item [`KV_ITEM`] of the variable at this prefix and `K`.
pub const KV_PREFIX: &str = "consul/kv/";
pub const KV_ITEM: &str = "value";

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

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Variable {
    pub key: VariableKey,
    /// Its [`Items`] as a JSON object, so that their names are hidden too.
    pub items: Sealed,
    /// Where it was first set. `None` when that is this record.
    #[serde(default, skip_serializing_if = "is_default")]
    pub created: Option<Stamp>,
}

/// All that can be said of a variable without opening it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Metadata {
    pub key: VariableKey,
    pub created: Stamp,
    pub modified: Stamp,
}

/// A variable in the clear. It has no place in an event.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Opened {
    pub metadata: Metadata,
    pub items: Items,
}

/// Within its job's namespace, a task reads its own path, the levels above that, and Consul's keys.
pub fn task_may_read([job, group, task]: [&str; 3], path: &str) -> bool {
    let own = ["nomad/jobs", job, group, task];
    path.starts_with(KV_PREFIX) || (1..=own.len()).any(|levels| own[..levels].join("/") == path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_task_reads_only_whole_levels_of_its_own_path() {
        let may = |path| task_may_read(["web", "g", "t"], path);
        assert!(
            ["nomad/jobs", "nomad/jobs/web", "nomad/jobs/web/g", "nomad/jobs/web/g/t", "consul/kv/a"].map(may)
                == [true; 5]
        );
        let others = ["nomad/jobs/we", "nomad/jobs/web2", "nomad/jobs/web/h", "nomad/jobs/web/g/t/x", "consul/kv", ""];
        assert!(others.map(may) == [false; 6]);
    }
}
