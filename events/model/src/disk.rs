//! The files that a `sticky` or `migrate` disk keeps, and which alloc has them.

use serde::{Deserialize, Serialize};

use crate::{AllocId, Name, NodeId, is_default};

/// The alloc in whose directory a slot's files lie.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct DiskHolder {
    pub alloc: AllocId,
    pub node: NodeId,
}

/// Where a slot's files were when an alloc was placed in it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct DiskSource {
    pub holder: DiskHolder,
    /// Empty when the node is no longer known.
    #[serde(default, skip_serializing_if = "is_default")]
    pub node_name: Name,
    /// Whether the files stay with the slot's regular copy, as the new alloc is a canary.
    #[serde(default, skip_serializing_if = "is_default")]
    pub in_use: bool,
}

impl DiskSource {
    /// Where an operator finds the files.
    pub fn location(&self) -> String {
        let DiskHolder { alloc, node } = self.holder;
        let name = if self.node_name.is_empty() { String::new() } else { format!(" ({})", self.node_name) };
        format!("allocs/{alloc} in the data directory of node {}{name}", node.short())
    }
}
