//! Host volumes: directories that a node's operator offers by name, and where tasks see them.

use serde::{Deserialize, Serialize};

use crate::{Name, is_default};

/// A group's claim on a host volume. The group is placed only on nodes that have it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Volume {
    /// What the group's tasks call it.
    pub name: Name,
    /// What nodes call it.
    pub source: Name,
    #[serde(default, skip_serializing_if = "is_default")]
    pub read_only: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct VolumeMount {
    /// The name of one of the group's volumes.
    pub volume: Name,
    /// A path in the task's own root.
    pub destination: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub read_only: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub propagation: Propagation,
    /// `z` or `Z`, for an engine that is to relabel the files.
    #[serde(default, skip_serializing_if = "is_default")]
    pub selinux_label: Name,
}

/// Which side sees what the other mounts below the volume later.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Propagation {
    #[default]
    Private,
    HostToTask,
    Bidirectional,
}
