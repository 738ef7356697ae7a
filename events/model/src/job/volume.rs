//! Host volumes: directories that a node's operator offers by name, and where tasks mount them.

use serde::{Deserialize, Serialize};

use crate::{Name, is_default};

/// The `volume` block: a group's request for a host volume. The group is placed only on nodes that have it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Volume {
    /// The name by which the group's tasks refer to the volume.
    pub name: Name,
    /// The name under which nodes offer the volume.
    pub source: Name,
    #[serde(default, skip_serializing_if = "is_default")]
    pub read_only: bool,
}

/// The `volume_mount` block.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct VolumeMount {
    /// The name of one of the group's volumes.
    pub volume: Name,
    /// A path in the task's own root file system.
    pub destination: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub read_only: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub propagation: Propagation,
    /// `z` or `Z`, to have the container engine relabel the files.
    #[serde(default, skip_serializing_if = "is_default")]
    pub selinux_label: Name,
}

/// Whether mounts that are made below a volume later are visible on the other side.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Propagation {
    /// Neither side sees the other's mounts.
    #[default]
    Private,
    /// The task sees the host's mounts.
    HostToTask,
    /// Each side sees the other's mounts.
    Bidirectional,
}
