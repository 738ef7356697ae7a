//! Variables.

use orch_model::variable::{Items, Metadata, OpenedVariable};
use orch_model::{Index, Name};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A set of secret items at a path.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct Variable {
    pub namespace: Name,
    pub path: Name,
    pub create_index: Index,
    /// Nanoseconds since 1970.
    pub create_time: i64,
    pub modify_index: Index,
    /// Nanoseconds since 1970.
    pub modify_time: i64,
    /// The secret names and values. Lists leave them out.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "schema", schemars(with = "Option<std::collections::BTreeMap<String, String>>"))]
    pub items: Option<Items>,
}

impl From<Metadata> for Variable {
    fn from(Metadata { key, created, modified }: Metadata) -> Self {
        Self {
            namespace: key.namespace,
            path: key.path,
            create_index: created.index,
            create_time: created.time.as_nanos(),
            modify_index: modified.index,
            modify_time: modified.time.as_nanos(),
            items: None,
        }
    }
}

impl From<OpenedVariable> for Variable {
    fn from(OpenedVariable { metadata, items }: OpenedVariable) -> Self {
        Self { items: Some(items), ..metadata.into() }
    }
}

#[derive(Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct VariableRequest {
    pub namespace: Option<String>,
    #[cfg_attr(feature = "schema", schemars(with = "Option<std::collections::BTreeMap<String, String>>"))]
    pub items: Option<Items>,
    /// Not supported. It must be null.
    pub lock: Option<Value>,
}
