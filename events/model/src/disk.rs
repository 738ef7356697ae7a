//! Which alloc has the files of an `ephemeral_disk` that is `sticky` or `migrate`. Those files pass from each alloc of
//! a slot to its replacement.

use serde::{Deserialize, Serialize};

use crate::{AllocId, Name, NodeId, is_default};

/// The alloc whose directory holds the files of a `sticky` or `migrate` disk.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct DiskHolder {
    pub alloc: AllocId,
    pub node: NodeId,
}

/// Where the files of a `sticky` or `migrate` disk were when a new alloc was placed in their slot.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct DiskSource {
    pub holder: DiskHolder,
    /// The name of the holder's node. Absent if that node has been collected.
    #[serde(default, skip_serializing_if = "is_default")]
    pub node_name: Name,
    /// Whether the holder keeps using the files, because the new alloc is a canary.
    #[serde(default, skip_serializing_if = "is_default")]
    pub in_use: bool,
}

impl DiskSource {
    /// Describes where an operator can find the files.
    pub fn location(&self) -> String {
        let DiskHolder { alloc, node } = self.holder;
        let name = if self.node_name.is_empty() { String::new() } else { format!(" ({})", self.node_name) };
        format!("allocs/{alloc} in the data directory of node {}{name}", node.short())
    }
}
