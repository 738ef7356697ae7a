//! The `network` block: the ports that an alloc is given, and whether it shares the host's network.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Name, is_default};

/// All of a group's `network` but its ports. Its texts can hold `${...}`, which the node fills in.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Network {
    #[serde(skip_serializing_if = "is_default")]
    pub mode: NetworkMode,
    /// For the containers that name none of their own.
    #[serde(skip_serializing_if = "is_default")]
    pub hostname: Option<Name>,
    #[serde(skip_serializing_if = "is_default")]
    pub dns: Dns,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum NetworkMode {
    #[default]
    Host,
    /// A namespace of the alloc's own, to which the host forwards its ports.
    Bridge,
    /// A namespace of the alloc's own, with only loopback.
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

/// What tasks find in `/etc/resolv.conf`. An empty list leaves the host's in force.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Dns {
    pub servers: Vec<String>,
    pub searches: Vec<String>,
    pub options: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Port {
    pub label: Name,
    /// The host port asked for. Without one, the scheduler picks a free one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub fixed: Option<u16>,
    /// The port that the task listens on, where that differs from the host's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub to: Option<u16>,
    /// The task whose own, older `network` block holds it. Each task has labels of its own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub task: Option<Name>,
    /// Without one, it is on the node's own address.
    #[serde(default, skip_serializing_if = "is_default")]
    pub host_network: Option<Name>,
    /// `ignore_collision`: a static port that its alloc neither waits for nor keeps from others.
    #[serde(default, skip_serializing_if = "is_default")]
    pub shared: bool,
}

impl Port {
    /// The static port that no other alloc on its node may hold.
    pub fn exclusive(&self) -> Option<u16> {
        self.fixed.filter(|_| !self.shared)
    }
}
