//! Privileges: what a task may do only on a node whose operator allows it, with `orchd node --allow`.
//!
//! The scheduler checks them before it places a task. The node checks again once it has interpolated every `${...}`.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::{Propagation, Task};
use crate::Name;

/// Linux's capabilities, in the order of their numbers.
pub const CAPABILITIES: &str = "chown dac_override dac_read_search fowner fsetid kill setgid setuid setpcap \
    linux_immutable net_bind_service net_broadcast net_admin net_raw ipc_lock ipc_owner sys_module sys_rawio \
    sys_chroot sys_ptrace sys_pacct sys_admin sys_boot sys_nice sys_resource sys_time sys_tty_config mknod lease \
    audit_write audit_control setfcap mac_override mac_admin syslog wake_alarm block_suspend audit_read perfmon bpf \
    checkpoint_restore";

/// The capabilities that root has in a container unless its job says otherwise: the container engine's defaults,
/// without `net_raw`.
pub const DEFAULT_CAPABILITIES: &str =
    "audit_write chown dac_override fowner fsetid kill mknod net_bind_service setfcap setgid setpcap setuid sys_chroot";

/// The name of a capability as orch spells it, from any of `CAP_NET_RAW`, `NET_RAW` and `net_raw`; or `all`.
pub fn capability(text: &str) -> Option<&'static str> {
    let lower = text.to_ascii_lowercase();
    let name = lower.strip_prefix("cap_").unwrap_or(&lower);
    CAPABILITIES.split(' ').chain(["all"]).find(|known| *known == name)
}

/// The default capabilities, without those in `dropped`, and then with those in `added`.
pub fn effective_capabilities(added: &[String], dropped: &[String]) -> BTreeSet<&'static str> {
    let has = |list: &[String], name: &str| list.iter().any(|listed| listed == name);
    let kept = |name: &str| is_default_capability(name) && !has(dropped, name) && !has(dropped, "all");
    CAPABILITIES
        .split(' ')
        .filter(|name| kept(name) || has(added, name) || has(added, "all") && !has(dropped, name))
        .collect()
}

pub(super) fn is_default_capability(name: &str) -> bool {
    DEFAULT_CAPABILITIES.split(' ').any(|default| default == name)
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Privilege {
    /// A privileged container, a sandboxed task as root, or mounts that propagate back to the host.
    Privileged,
    /// The PID, IPC, UTS, user, cgroup or network namespace of the host, or any namespace of another container.
    HostNamespaces,
    /// Paths outside the alloc's directory, and the engine's named volumes, which can stand for any path.
    HostPaths,
    /// The host's devices.
    Devices,
    /// A `security_opt` that can loosen the container's confinement.
    Unconfined,
    /// A capability's name, or `all`.
    Capability(Name),
    /// A container runtime other than `runc`.
    Runtime(Name),
}

/// The privileges that take no argument, as `--allow` spells them.
const SIMPLE_PRIVILEGES: [(&str, Privilege); 5] = [
    ("privileged", Privilege::Privileged),
    ("host-namespaces", Privilege::HostNamespaces),
    ("host-paths", Privilege::HostPaths),
    ("devices", Privilege::Devices),
    ("unconfined", Privilege::Unconfined),
];

/// Writes the privilege as `orchd node --allow` spells it.
impl fmt::Display for Privilege {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Capability(name) => write!(f, "cap.{name}"),
            Self::Runtime(name) => write!(f, "runtime.{name}"),
            plain => {
                SIMPLE_PRIVILEGES.iter().filter(|(_, known)| known == plain).try_for_each(|(word, _)| f.write_str(word))
            }
        }
    }
}

impl FromStr for Privilege {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let privilege = match text.split_once('.') {
            Some(("cap", name)) => capability(name).map(|name| Self::Capability(name.into())),
            Some(("runtime", name)) if !name.is_empty() => Some(Self::Runtime(name.into())),
            _ => SIMPLE_PRIVILEGES.into_iter().find(|(word, _)| *word == text).map(|(_, privilege)| privilege),
        };
        let words = SIMPLE_PRIVILEGES.map(|(word, _)| word).join(", ");
        privilege.ok_or_else(|| format!("use one of {words}, runtime.NAME, cap.all, or cap.NAME as in cap.net_raw"))
    }
}

impl Task {
    /// The privileges that a node must allow to run this task.
    pub fn privileges(&self) -> BTreeSet<Privilege> {
        let mut needed = self.driver.config().privileges(self.user.as_deref());
        if self.volume_mounts.iter().any(|mount| mount.propagation == Propagation::Bidirectional) {
            needed.insert(Privilege::Privileged);
        }
        needed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn texts(texts: &[&str]) -> Vec<String> {
        texts.iter().map(|&text| text.to_owned()).collect()
    }

    #[test]
    fn a_privilege_reads_back_from_its_flag() {
        for word in ["privileged", "host-paths", "cap.net_raw", "cap.all", "runtime.io.containerd.kata.v2"] {
            assert_eq!(word.parse::<Privilege>().unwrap().to_string(), word);
        }
        assert!("cap.flying".parse::<Privilege>().is_err() && "root".parse::<Privilege>().is_err());
    }

    #[test]
    fn capabilities_are_dropped_and_then_added() {
        assert_eq!(effective_capabilities(&texts(&["net_raw"]), &texts(&["all"])), ["net_raw"].into());
        assert_eq!(effective_capabilities(&[], &texts(&["mknod"])).len(), 12);
        assert_eq!(effective_capabilities(&texts(&["all"]), &texts(&["bpf"])).len(), 40);
    }
}
