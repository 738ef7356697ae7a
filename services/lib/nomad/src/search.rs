//! Searches by the start of an ID, and by a part of a name.

use std::collections::BTreeMap;

use orch_model::Name;
use serde::{Deserialize, Serialize};

use crate::QueryMeta;

#[derive(Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct SearchRequest {
    /// What to look for. `Prefix` is accepted as another name for this field.
    #[serde(alias = "Prefix")]
    pub text: Option<String>,
    /// `all`, `jobs`, `allocs`, `evals`, `deployment`, `nodes`, `node_pools`, `namespaces`, `scaling_policy` or `vars`.
    pub context: Option<String>,
    pub namespace: Option<String>,
}

/// The matches of each kind. As in Nomad, a kind with no match is left out, null or an empty list, depending on the
/// kind and the search.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
#[cfg_attr(feature = "schema", schemars(rename = "SearchReply_{M}"))]
pub struct SearchReply<M> {
    pub matches: BTreeMap<Name, Option<Vec<M>>>,
    /// Whether a kind has more matches than are listed.
    pub truncations: BTreeMap<Name, bool>,
    #[serde(flatten, skip_deserializing)]
    pub meta: QueryMeta,
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct FuzzyMatch {
    /// The name that matched.
    #[serde(rename = "ID")]
    pub id: String,
    /// What contains it, from the outside in, such as a namespace, a job and a group.
    pub scope: Vec<String>,
}
