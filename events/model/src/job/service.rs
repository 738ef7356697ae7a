//! The `service` block: what an alloc offers to others, and the checks that tell whether it works.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Labels;
use crate::service::CheckStatus;
use crate::{Name, is_default};

/// The `service` block. The node interpolates any `${...}` in its strings.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Service {
    pub name: Name,
    pub provider: Provider,
    /// A port's label. It can also be a number if the address is not the node's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub port: Option<Name>,
    /// The address to advertise. If absent, `address_mode` chooses it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub address: Option<Name>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub address_mode: AddressMode,
    /// For a group's service, the task that its checks run in and restart, unless they name their own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub task: Option<Name>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub listing: Listing,
    /// Stored only so that it can be read back. It has no effect, because nothing outside a job can change a service's
    /// tags.
    #[serde(default, skip_serializing_if = "is_default")]
    pub enable_tag_override: bool,
    /// The default for the service's checks. Each check holds its own effective value.
    #[serde(default, skip_serializing_if = "is_default")]
    pub on_update: OnUpdate,
    #[serde(default, skip_serializing_if = "is_default")]
    pub checks: Vec<Check>,
}

/// The catalog that a service was written for. orch runs the checks of both in the same way.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Provider {
    #[default]
    Consul,
    Nomad,
}

/// Which address a service advertises, or a check connects to.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum AddressMode {
    /// The service's `address` if it has one, and otherwise the node's.
    #[default]
    Auto,
    /// The node's address, and the host's port.
    Host,
    /// The alloc's address on its own network, and the port that the task listens on.
    Alloc,
    /// As `alloc`, or the fixed address of a container on one of the container engine's networks.
    Driver,
}

/// The tags and metadata that the catalog shows with a service's address.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Listing {
    #[serde(skip_serializing_if = "is_default")]
    pub tags: Vec<String>,
    /// Used instead of `tags`, unless empty, while the alloc is a canary that has not been promoted.
    #[serde(skip_serializing_if = "is_default")]
    pub canary_tags: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub meta: Labels,
    /// Used instead of `meta` in the same way.
    #[serde(skip_serializing_if = "is_default")]
    pub canary_meta: Labels,
    /// Further addresses, by name.
    #[serde(skip_serializing_if = "is_default")]
    pub tagged_addresses: Labels,
    #[serde(skip_serializing_if = "is_default")]
    pub weights: Option<Weights>,
}

/// A service's weights for load balancing, by the status of its checks.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Weights {
    pub passing: u16,
    pub warning: u16,
}

/// The status that a check must have for its alloc to be judged healthy.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum OnUpdate {
    /// Passing.
    #[default]
    RequireHealthy,
    /// Passing or warning.
    IgnoreWarnings,
    /// Any status.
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

/// The `check` block.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Check {
    pub name: Name,
    pub probe: Probe,
    /// A port's label or number. If absent, the service's port is used.
    #[serde(default, skip_serializing_if = "is_default")]
    pub port: Option<Name>,
    /// With `auto`, the check connects to its service's address.
    #[serde(default, skip_serializing_if = "is_default")]
    pub address_mode: AddressMode,
    /// The task that a script check runs in, and that `restart` restarts.
    #[serde(default, skip_serializing_if = "is_default")]
    pub task: Option<Name>,
    /// The time between runs.
    pub interval: Duration,
    /// How long one run may take.
    pub timeout: Duration,
    /// The status until there have been enough results.
    #[serde(default, skip_serializing_if = "is_default")]
    pub initial_status: CheckStatus,
    #[serde(default, skip_serializing_if = "is_default")]
    pub thresholds: Thresholds,
    #[serde(default, skip_serializing_if = "is_default")]
    pub on_update: OnUpdate,
    /// The `check_restart` block, merged with the service's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub restart: Option<CheckRestart>,
    /// Text for people to read.
    #[serde(default, skip_serializing_if = "is_default")]
    pub notes: String,
}

/// How many consecutive results it takes to change a check's status. Zero means 1, except that a `warning` of zero
/// means the same as `critical`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Thresholds {
    /// The `success_before_passing` setting.
    pub passing: u32,
    /// The `failures_before_warning` setting.
    pub warning: u32,
    /// The `failures_before_critical` setting.
    pub critical: u32,
}

/// What a check does.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Probe {
    /// It opens a TCP connection.
    #[default]
    Tcp,
    /// It sends an HTTP request.
    Http(Box<HttpProbe>),
    /// It calls `grpc.health.v1.Health/Check`.
    Grpc {
        /// The gRPC service's name. It is empty for the server as a whole.
        service: String,
        /// Null for a connection without TLS.
        tls: Option<Tls>,
    },
    /// It runs a command inside a task. Exit code 0 is passing, 1 is warning, and any other is critical.
    Script { command: String, args: Vec<String> },
}

/// The request that an HTTP check sends.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct HttpProbe {
    pub method: Name,
    pub path: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub headers: BTreeMap<Name, Vec<String>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub body: String,
    /// Absent for plain HTTP.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tls: Option<Tls>,
}

/// A check's TLS settings.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Tls {
    /// The name to send and verify, if it is not the address.
    pub server_name: Option<Name>,
    /// Whether the server's certificate is left unverified.
    pub skip_verify: bool,
}

/// The `check_restart` block.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct CheckRestart {
    /// How many consecutive failing results restart the task. It is at least 1.
    pub limit: u32,
    /// How long after the task's start results are not counted.
    pub grace: Duration,
    /// Whether a warning counts as passing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ignore_warnings: bool,
}
