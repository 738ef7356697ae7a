//! The `service` block: what an alloc offers to others, and the checks that tell whether it works.
//!
//! Its texts can hold `${...}`, which the node fills in.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Labels;
use crate::service::CheckStatus;
use crate::{Name, is_default};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Service {
    pub name: Name,
    pub provider: Provider,
    /// A port's label, or also a number where the address is not the node's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub port: Option<Name>,
    /// Without one, the node's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub address: Option<Name>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub address_mode: AddressMode,
    /// For a group's service: the task that its checks run in and restart, unless they name their own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub task: Option<Name>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub listing: Listing,
    /// Kept only to be shown again. It lets others change the tags in the catalog, which takes no writes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub enable_tag_override: bool,
    /// What its checks inherited. Each holds the one in force.
    #[serde(default, skip_serializing_if = "is_default")]
    pub on_update: OnUpdate,
    #[serde(default, skip_serializing_if = "is_default")]
    pub checks: Vec<Check>,
}

/// Whose catalog the job was written for. orch runs the checks of both alike.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Provider {
    #[default]
    Consul,
    Nomad,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum AddressMode {
    #[default]
    Auto,
    Host,
    /// The alloc's address on its own network, and the port that the task listens on.
    Alloc,
    /// As `Alloc`, or the fixed address of a container on a network of the engine's.
    Driver,
}

/// What a catalog shows beside a service's address.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Listing {
    #[serde(skip_serializing_if = "is_default")]
    pub tags: Vec<String>,
    /// If there are any, they stand in for `tags` while the alloc is a canary that has not been promoted.
    #[serde(skip_serializing_if = "is_default")]
    pub canary_tags: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub meta: Labels,
    #[serde(skip_serializing_if = "is_default")]
    pub canary_meta: Labels,
    #[serde(skip_serializing_if = "is_default")]
    pub tagged_addresses: Labels,
    #[serde(skip_serializing_if = "is_default")]
    pub weights: Option<Weights>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Weights {
    pub passing: u16,
    pub warning: u16,
}

/// What a check has to say for its alloc to be judged healthy.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum OnUpdate {
    #[default]
    RequireHealthy,
    IgnoreWarnings,
    Ignore,
}

impl OnUpdate {
    pub fn accepts(self, status: CheckStatus) -> bool {
        match self {
            Self::RequireHealthy => status == CheckStatus::Passing,
            Self::IgnoreWarnings => matches!(status, CheckStatus::Passing | CheckStatus::Warning),
            Self::Ignore => true,
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Check {
    pub name: Name,
    pub probe: Probe,
    /// Without one, its service's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub port: Option<Name>,
    /// With `Auto` it goes to its service's address.
    #[serde(default, skip_serializing_if = "is_default")]
    pub address_mode: AddressMode,
    #[serde(default, skip_serializing_if = "is_default")]
    pub task: Option<Name>,
    pub interval: Duration,
    pub timeout: Duration,
    #[serde(default, skip_serializing_if = "is_default")]
    pub initial_status: CheckStatus,
    #[serde(default, skip_serializing_if = "is_default")]
    pub thresholds: Thresholds,
    #[serde(default, skip_serializing_if = "is_default")]
    pub on_update: OnUpdate,
    /// Merged with its service's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub restart: Option<CheckRestart>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub notes: String,
}

/// How many results in a row it takes to change a check's status. Zero is as one; for `warning`, as `critical`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Thresholds {
    pub passing: u32,
    pub warning: u32,
    pub critical: u32,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Probe {
    #[default]
    Tcp,
    Http(Box<HttpProbe>),
    /// It calls `grpc.health.v1.Health/Check`.
    Grpc {
        /// Empty for the server as a whole.
        service: String,
        tls: Option<Tls>,
    },
    /// It runs inside a task. Exit code 0 passes, 1 warns, and any other is critical.
    Script {
        command: String,
        args: Vec<String>,
    },
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct HttpProbe {
    pub method: Name,
    pub path: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub headers: BTreeMap<Name, Vec<String>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub body: String,
    /// `None` is plain HTTP.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tls: Option<Tls>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Tls {
    pub server_name: Option<Name>,
    pub skip_verify: bool,
}

/// The `check_restart` block.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct CheckRestart {
    /// How many results in a row must leave the check unwell. At least 1.
    pub limit: u32,
    /// How long after a task's start none is counted.
    pub grace: Duration,
    #[serde(default, skip_serializing_if = "is_default")]
    pub ignore_warnings: bool,
}
