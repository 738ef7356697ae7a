//! The `raw_exec` driver's config and declaration.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{ContainerNetwork, DriverConfig, DriverDeclaration, Isolation, MountSupport, Workload};
use crate::job::{Credential, Password, Privilege};
use crate::{FormatLevel, is_default};

/// A process on the host, with no isolation.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct RawExec {
    pub command: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub args: Vec<String>,
    /// An absolute path. The default is the task's directory.
    #[serde(default, skip_serializing_if = "is_default")]
    pub work_dir: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub oom_score_adj: u16,
    /// Glob patterns for the names of environment variables that the task does not get.
    #[serde(default, skip_serializing_if = "is_default")]
    pub denied_envvars: Vec<String>,
}

impl RawExec {
    pub const NAME: &str = "raw_exec";
    pub const DECLARATION: DriverDeclaration = DriverDeclaration {
        name: Self::NAME,
        introduced_in: FormatLevel::ONE,
        isolation: Isolation::None,
        volume_mounts: MountSupport::None,
    };
}

impl DriverConfig for RawExec {
    fn workload(&self) -> Workload<'_> {
        Workload::Command(&self.command)
    }

    /// An operator who enables this driver has already allowed its tasks everything.
    fn privileges(&self, _user: Option<&str>) -> BTreeSet<Privilege> {
        BTreeSet::new()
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
