//! A variable.

use orch_model::variable::{Items, Metadata, Opened};
use orch_model::{Index, Name};
use serde::Serialize;

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct VariableView {
    namespace: Name,
    path: Name,
    create_index: Index,
    create_time: i64,
    modify_index: Index,
    modify_time: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    items: Option<Items>,
}

impl From<Metadata> for VariableView {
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

impl From<Opened> for VariableView {
    fn from(Opened { metadata, items }: Opened) -> Self {
        Self { items: Some(items), ..metadata.into() }
    }
}
