//! The `java` driver's config and declaration.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{ContainerNetwork, DriverConfig, DriverDeclaration, Isolation, MountSupport, SandboxOptions, Workload};
use crate::job::{Credential, Password, Privilege};
use crate::{FormatLevel, is_default};

/// A program that the node's Java runtime runs in a sandbox. It has a `jar_path`, a `class` or both.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Java {
    /// A path inside the sandbox. A relative one starts at its root.
    #[serde(default, skip_serializing_if = "is_default")]
    pub jar_path: Option<String>,
    /// The class to run. The default is the main class in the jar's manifest.
    #[serde(default, skip_serializing_if = "is_default")]
    pub class: Option<String>,
    /// Where Java looks for classes, after the jar. It is set only together with `class`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub class_path: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub jvm_options: Vec<String>,
    /// The arguments of the program's `main` method.
    #[serde(default, skip_serializing_if = "is_default")]
    pub args: Vec<String>,
    /// An absolute path inside the sandbox. The default is its root.
    #[serde(default, skip_serializing_if = "is_default")]
    pub work_dir: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub sandbox: SandboxOptions,
}

impl Java {
    pub const NAME: &str = "java";
    pub const DECLARATION: DriverDeclaration = DriverDeclaration {
        name: Self::NAME,
        introduced_in: FormatLevel::TWO,
        isolation: Isolation::Sandbox,
        volume_mounts: MountSupport::Basic,
    };
}

impl DriverConfig for Java {
    fn workload(&self) -> Workload<'_> {
        Workload::Command(self.class.as_deref().or(self.jar_path.as_deref()).unwrap_or_default())
    }

    fn privileges(&self, user: Option<&str>) -> BTreeSet<Privilege> {
        self.sandbox.privileges(user)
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
