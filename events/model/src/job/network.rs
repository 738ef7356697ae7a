//! The `network` block: the ports that an alloc is given, and whether it shares the host's network.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Name, is_default};

/// A group's `network` block, without its ports. The node interpolates any `${...}` in its strings.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Network {
    #[serde(skip_serializing_if = "is_default")]
    pub mode: NetworkMode,
    /// The host name for containers that do not set their own.
    #[serde(skip_serializing_if = "is_default")]
    pub hostname: Option<Name>,
    #[serde(skip_serializing_if = "is_default")]
    pub dns: Dns,
}

/// The network that an alloc's tasks use.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum NetworkMode {
    /// The host's network.
    #[default]
    Host,
    /// A network namespace of the alloc's own, to which the host forwards the alloc's ports.
    Bridge,
    /// A network namespace of the alloc's own, with only loopback.
    None,
}

impl NetworkMode {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Host => "host",
            Self::Bridge => "bridge",
            Self::None => "none",
        }
    }
}

impl fmt::Display for NetworkMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// What tasks find in `/etc/resolv.conf`. For an empty list, the host's values are used.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Dns {
    pub servers: Vec<String>,
    pub searches: Vec<String>,
    pub options: Vec<String>,
}

/// The `port` block.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Port {
    pub label: Name,
    /// The static port on the host. If absent, the scheduler picks a free one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub fixed: Option<u16>,
    /// The port that the task listens on, if it differs from the host's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub to: Option<u16>,
    /// The task whose own `network` block, a deprecated form, declares the port. Each task's labels are separate.
    #[serde(default, skip_serializing_if = "is_default")]
    pub task: Option<Name>,
    /// The host network to use. If absent, the port is on the node's own address.
    #[serde(default, skip_serializing_if = "is_default")]
    pub host_network: Option<Name>,
    /// The `ignore_collision` setting: other allocs on the node may use the same static port.
    #[serde(default, skip_serializing_if = "is_default")]
    pub shared: bool,
}

impl Port {
    /// The static port, if no other alloc on the same node may hold it.
    pub fn exclusive(&self) -> Option<u16> {
        self.fixed.filter(|_| !self.shared)
    }
}
