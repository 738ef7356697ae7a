//! Namespaces and node pools. orch calls both a scope, because they have the same fields.

use orch_model::job::Labels;
use orch_model::{Index, Name};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::NullIfEmpty;
use crate::encoding::unused_fields;

/// Nomad's default lifetime for the identities of a pool's nodes: one day, in nanoseconds.
pub const DEFAULT_IDENTITY_TTL: u64 = 86_400_000_000_000;

/// A namespace or a node pool.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct Scope {
    pub name: Name,
    pub description: String,
    pub meta: NullIfEmpty<Labels>,
    #[serde(default)]
    pub hash: String,
    /// Only a node pool has it. It is always one day, in nanoseconds.
    #[serde(rename = "NodeIdentityTTL", skip_serializing_if = "Option::is_none")]
    pub node_identity_ttl: Option<u64>,
    pub create_index: Index,
    pub modify_index: Index,
    // Keys that Nomad always sends, and for which orch has no value.
    #[serde(flatten, skip_deserializing)]
    pub unused_by_namespace: Option<UnusedNamespaceFields>,
    #[serde(flatten, skip_deserializing)]
    pub unused_by_pool: Option<UnusedPoolFields>,
}

unused_fields! {
    UnusedNamespaceFields {
        Null: ["Capabilities", "ConsulConfiguration", "NodePoolConfiguration", "VaultConfiguration"],
        EmptyString: ["Quota"],
    }
}

unused_fields! {
    UnusedPoolFields { Null: ["SchedulerConfiguration"] }
}

/// A namespace or a node pool to set. orch supports `Name`, `Description` and `Meta`. Nomad's other settings must be
/// empty or at their defaults.
#[derive(Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct ScopeRequest {
    pub name: Option<Name>,
    pub description: Option<String>,
    pub meta: Option<Labels>,
    pub quota: Option<Value>,
    pub capabilities: Option<Value>,
    pub node_pool_configuration: Option<Value>,
    pub vault_configuration: Option<Value>,
    pub consul_configuration: Option<Value>,
    pub scheduler_configuration: Option<Value>,
    #[serde(rename = "NodeIdentityTTL")]
    pub node_identity_ttl: Option<Value>,
}
