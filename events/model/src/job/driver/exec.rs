//! The `exec` driver's config and declaration.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{ContainerNetwork, DriverConfig, DriverDeclaration, Isolation, MountSupport, SandboxOptions, Workload};
use crate::job::{Credential, Password, Privilege};
use crate::{FormatLevel, is_default};

/// A process in a sandbox, with a root directory and namespaces of its own.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Exec {
    pub command: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub args: Vec<String>,
    /// An absolute path inside the sandbox. The default is its root.
    #[serde(default, skip_serializing_if = "is_default")]
    pub work_dir: Option<String>,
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

impl Exec {
    pub const NAME: &str = "exec";
    pub const DECLARATION: DriverDeclaration = DriverDeclaration {
        name: Self::NAME,
        introduced_in: FormatLevel::ONE,
        isolation: Isolation::Sandbox,
        volume_mounts: MountSupport::Basic,
    };

    /// Copies out the sandbox's settings. `Exec` cannot simply contain a [`SandboxOptions`], because stored jobs have
    /// these fields at the same level as `command`.
    pub fn sandbox(&self) -> SandboxOptions {
        SandboxOptions {
            host_pid: self.host_pid,
            host_ipc: self.host_ipc,
            cap_add: self.cap_add.clone(),
            cap_drop: self.cap_drop.clone(),
        }
    }
}

impl DriverConfig for Exec {
    fn workload(&self) -> Workload<'_> {
        Workload::Command(&self.command)
    }

    fn privileges(&self, user: Option<&str>) -> BTreeSet<Privilege> {
        self.sandbox().privileges(user)
    }

    fn credential<'a>(&'a self, _namespace: &'a str) -> Option<Credential<'a>> {
        None
    }

    fn credential_mut(&mut self) -> Option<&mut Password> {
        None
    }

    fn container_network(&self) -> Option<ContainerNetwork<'_>> {
        None
    }
}
