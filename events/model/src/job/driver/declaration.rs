//! What every driver must say about itself and about a task's `config`.

use std::collections::BTreeSet;

use crate::FormatLevel;
use crate::job::{Credential, Labels, Password, Privilege};

/// What holds for every task of a driver. Each config type has one, as its constant `DECLARATION`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct DriverDeclaration {
    /// The name in job files, and in the node attribute `driver.NAME`.
    pub name: &'static str,
    /// A job that uses the driver is refused while the cluster's format level is below this one, and is never placed on
    /// a node that supports only a lower level.
    pub introduced_in: FormatLevel,
    pub isolation: Isolation,
    pub volume_mounts: MountSupport,
}

/// Which file system a task sees. Its user and the environment variables that it starts with follow from that.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Isolation {
    /// The task sees the host's file system, and inherits the agent's environment. To run a command in such a task is
    /// to run one on the node, so that takes the ACL capability `alloc-node-exec`.
    None,
    /// The task's directory is its root, with the host's system directories mounted read-only. Nomad calls it `chroot`.
    Sandbox,
    /// A container image is the task's root, and only the image knows its users.
    Image,
}

impl Isolation {
    /// Whether the task sees its directories at `/alloc`, `/local` and `/secrets`, and not at their paths on the host.
    pub fn has_own_root(self) -> bool {
        match self {
            Self::None => false,
            Self::Sandbox | Self::Image => true,
        }
    }
}

/// Which `volume_mount` blocks a driver's tasks may have.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum MountSupport {
    None,
    /// All but those with bidirectional propagation or a `selinux_label`.
    Basic,
    Full,
}

/// The properties of a task that depend on its `config`. The methods that matter for security have no default
/// implementation, so that a new driver has to consider each one.
pub trait DriverConfig {
    fn workload(&self) -> Workload<'_>;

    /// The privileges that a node must allow to run the task as `user`, which is the task's own `user` field.
    fn privileges(&self, user: Option<&str>) -> BTreeSet<Privilege>;

    /// The secret among the settings, if there is one. An api service seals it before the job reaches the log.
    fn credential<'a>(&'a self, namespace: &'a str) -> Option<Credential<'a>>;

    /// The field that holds the [credential](Self::credential). It is `Some` exactly when the credential is.
    fn credential_mut(&mut self) -> Option<&mut Password>;

    /// `None` for a task that is a plain process: it is in its alloc's network, and binds the alloc's ports itself.
    fn container_network(&self) -> Option<ContainerNetwork<'_>>;

    /// Override this when a setting is added after the driver itself, and return the format level of that setting. Jobs
    /// that use it are then kept away from older processes.
    fn level_of_settings(&self) -> FormatLevel {
        FormatLevel::ONE
    }
}

/// What a task runs, as the fuzzy search lists it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Workload<'a> {
    Command(&'a str),
    Image(&'a str),
}

/// How a container gets its network and its ports.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ContainerNetwork<'a> {
    /// Whether its config names a network, which it joins in place of its alloc's.
    pub has_own_network: bool,
    /// A fixed address, which services with `address_mode = "driver"` advertise.
    pub address: Option<&'a str>,
    /// The labels of the group's ports that it publishes.
    pub ports: &'a [String],
    /// More labels that it publishes, each with the port's number inside the container.
    pub port_map: &'a Labels,
}
