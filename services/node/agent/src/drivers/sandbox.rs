//! Describes a task's sandbox to its keeper, which builds it.

use std::path::PathBuf;

use orch_keeper::{Bind, Sandbox};
use orch_model::job::{CAPABILITIES, Propagation, SandboxOptions, effective_capabilities};
use orch_model::node::ISOLATED_CGROUP;
use orch_node_core::environment::{Environment, Variables};
use orch_node_core::{AttemptSpec, StartFailure, TaskDirs};

use super::TaskHost;
use super::process::ProcessSpec;

/// The directories of the host that every sandbox sees read-only, if the host has them.
const SYSTEM_DIRECTORIES: [&str; 9] =
    ["/bin", "/etc", "/lib", "/lib32", "/lib64", "/sbin", "/usr", "/run/resolvconf", "/run/systemd/resolve"];
pub const SANDBOX_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// The base environment of a sandboxed task. The caller adds `HOME` and `USER`, which completes
/// [`SandboxOptions::VARIABLES`].
pub fn base_variables() -> Variables {
    [("PATH".into(), SANDBOX_PATH.into()), ("TMPDIR".into(), "/tmp".into())].into()
}

/// Returns the sandbox's mounts, namespaces and capabilities. `directories` has the paths of the task's directories on
/// the host.
pub fn describe(
    host: &TaskHost,
    attempt_spec: &AttemptSpec,
    spec: &ProcessSpec,
    directories: &TaskDirs,
    environment: &Environment,
) -> Result<Sandbox, StartFailure> {
    let mut system = SYSTEM_DIRECTORIES.map(PathBuf::from).to_vec();
    for directory in &spec.host_directories {
        if !system.iter().any(|shown| directory.starts_with(shown)) {
            system.push(directory.clone());
        }
    }
    system.retain(|directory| directory.exists());

    let mut binds = vec![Bind {
        source: directories.shared.clone(),
        target: TaskDirs::as_mounted().shared,
        read_only: false,
        follows_host: false,
    }];
    for mount in host.volume_mounts(attempt_spec, environment)? {
        binds.push(Bind {
            source: mount.source.into(),
            target: mount.target,
            read_only: mount.read_only,
            follows_host: mount.spec.propagation != Propagation::Private,
        });
    }

    let SandboxOptions { host_pid, host_ipc, cap_add, cap_drop } = &spec.sandbox;
    let bounding = effective_capabilities(cap_add, cap_drop);
    let is_added = |name: &str| cap_add.iter().any(|added| added == name || added == "all");
    Ok(Sandbox {
        system,
        binds,
        cgroup: ISOLATED_CGROUP.into(),
        host_pid: *host_pid,
        host_ipc: *host_ipc,
        bounding_capabilities: capability_bits(|name| bounding.contains(name)),
        // These are what a task keeps if it does not run as root.
        capabilities: capability_bits(|name| is_added(name) || name == SandboxOptions::IMPLICIT_CAPABILITY),
    })
}

/// The kernel's bit mask of the capabilities for which `is_included` is true.
fn capability_bits(is_included: impl Fn(&str) -> bool) -> u64 {
    CAPABILITIES.split(' ').enumerate().filter(|(_, name)| is_included(name)).map(|(number, _)| 1 << number).sum()
}
