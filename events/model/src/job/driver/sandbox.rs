//! The settings that all drivers with [`Isolation::Sandbox`](super::Isolation::Sandbox) have in common.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::is_default;
use crate::job::Privilege;

/// How a task's sandbox differs from the default one.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct SandboxOptions {
    /// Whether the task shares the host's PID namespace.
    #[serde(default, skip_serializing_if = "is_default")]
    pub host_pid: bool,
    /// Whether the task shares the host's IPC namespace.
    #[serde(default, skip_serializing_if = "is_default")]
    pub host_ipc: bool,
    /// Linux capabilities, in lower case and without `cap_`; or `all`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cap_add: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub cap_drop: Vec<String>,
}

impl SandboxOptions {
    /// The user of a sandboxed task that names none.
    pub const DEFAULT_USER: &str = "nobody";
    /// The environment variables that a sandboxed task gets beside its own and the `NOMAD_*` ones.
    pub const VARIABLES: [&str; 4] = ["PATH", "HOME", "USER", "TMPDIR"];
    /// A sandboxed task holds this capability unless it drops it, because Nomad lets the same task listen on low ports
    /// such as 80.
    pub const IMPLICIT_CAPABILITY: &str = "net_bind_service";

    /// The privileges that a node must allow to run a task with these options as `user`.
    ///
    /// Even a task that is not root holds the capabilities that it adds, and most of them are a way to become root.
    pub fn privileges(&self, user: Option<&str>) -> BTreeSet<Privilege> {
        let added = self.cap_add.iter().filter(|name| *name != Self::IMPLICIT_CAPABILITY);
        let mut needed: BTreeSet<_> = added.map(|name| Privilege::Capability(name.into())).collect();
        if matches!(user, Some("root" | "0")) {
            needed.insert(Privilege::Privileged);
        }
        if self.host_pid || self.host_ipc {
            needed.insert(Privilege::HostNamespaces);
        }
        needed
    }
}
