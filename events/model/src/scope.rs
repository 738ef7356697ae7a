//! Namespaces, which divide jobs and variables, and node pools, which divide nodes.

use serde::{Deserialize, Serialize};

use crate::job::Labels;
use crate::{Index, Name, is_default};

/// The pool of a node or a job that names none.
pub const DEFAULT_POOL: &str = "default";

/// The pool that holds every node.
pub const ALL_POOLS: &str = "all";

/// A namespace or a node pool, as an operator defined it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Scope {
    pub name: Name,
    #[serde(default, skip_serializing_if = "is_default")]
    pub description: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub meta: Labels,
    /// The index at which it was created. Absent if this record creates it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub created: Option<Index>,
}
