//! What a task may do only where a node's operator has agreed to it.
//!
//! The scheduler asks before it places a task. The node asks again once it has filled in every `${...}`.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::{Docker, Driver, Exec, MountKind, Propagation, Task};
use crate::Name;

/// Linux's capabilities, in the order of their numbers.
pub const CAPABILITIES: &str = "chown dac_override dac_read_search fowner fsetid kill setgid setuid setpcap \
    linux_immutable net_bind_service net_broadcast net_admin net_raw ipc_lock ipc_owner sys_module sys_rawio \
    sys_chroot sys_ptrace sys_pacct sys_admin sys_boot sys_nice sys_resource sys_time sys_tty_config mknod lease \
    audit_write audit_control setfcap mac_override mac_admin syslog wake_alarm block_suspend audit_read perfmon bpf \
    checkpoint_restore";

/// What root has in a container unless its job says otherwise: the engine's own default, less `net_raw`.
pub const DEFAULT_CAPABILITIES: &str =
    "audit_write chown dac_override fowner fsetid kill mknod net_bind_service setfcap setgid setpcap setuid sys_chroot";

/// The name of a capability as orch spells it, from any of `CAP_NET_RAW`, `NET_RAW` and `net_raw`; or `all`.
pub fn capability(text: &str) -> Option<&'static str> {
    let lower = text.to_ascii_lowercase();
    let name = lower.strip_prefix("cap_").unwrap_or(&lower);
    CAPABILITIES.split(' ').chain(["all"]).find(|known| *known == name)
}

/// The defaults, less `dropped`, with `added`.
pub fn effective_capabilities(added: &[String], dropped: &[String]) -> BTreeSet<&'static str> {
    let has = |list: &[String], name: &str| list.iter().any(|listed| listed == name);
    let kept = |name: &str| is_default_capability(name) && !has(dropped, name) && !has(dropped, "all");
    CAPABILITIES
        .split(' ')
        .filter(|name| kept(name) || has(added, name) || has(added, "all") && !has(dropped, name))
        .collect()
}

fn is_default_capability(name: &str) -> bool {
    DEFAULT_CAPABILITIES.split(' ').any(|default| default == name)
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Privilege {
    /// A privileged container, an `exec` task as root, or mounts that reach back to the host.
    Privileged,
    /// The PID, IPC, UTS, user, cgroup or network namespace of the host, or any namespace of another container.
    HostNamespaces,
    /// Paths outside the alloc's directory, and the engine's named volumes, which can stand for any path.
    HostPaths,
    Devices,
    /// A `security_opt` that can loosen the container's confinement.
    Unconfined,
    /// A capability's name, or `all`.
    Capability(Name),
    Runtime(Name),
}

const WORDS: [(&str, Privilege); 5] = [
    ("privileged", Privilege::Privileged),
    ("host-namespaces", Privilege::HostNamespaces),
    ("host-paths", Privilege::HostPaths),
    ("devices", Privilege::Devices),
    ("unconfined", Privilege::Unconfined),
];

/// As `orchd node --allow` spells it.
impl fmt::Display for Privilege {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Capability(name) => write!(f, "cap.{name}"),
            Self::Runtime(name) => write!(f, "runtime.{name}"),
            plain => WORDS.iter().filter(|(_, known)| known == plain).try_for_each(|(word, _)| f.write_str(word)),
        }
    }
}

impl FromStr for Privilege {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let consent = match text.split_once('.') {
            Some(("cap", name)) => capability(name).map(|name| Self::Capability(name.into())),
            Some(("runtime", name)) if !name.is_empty() => Some(Self::Runtime(name.into())),
            _ => WORDS.into_iter().find(|(word, _)| *word == text).map(|(_, consent)| consent),
        };
        let words = WORDS.map(|(word, _)| word).join(", ");
        consent.ok_or_else(|| format!("use one of {words}, runtime.NAME, cap.all, or cap.NAME as in cap.net_raw"))
    }
}

impl Task {
    /// All that its node must agree to.
    pub fn privileges(&self) -> BTreeSet<Privilege> {
        let mut needed = match &self.driver {
            Driver::RawExec(_) => BTreeSet::new(),
            Driver::Exec(exec) => exec.privileges(matches!(self.user.as_deref(), Some("root" | "0"))),
            Driver::Docker(docker) => docker.privileges(),
        };
        let reaches_back = self.volume_mounts.iter().any(|mount| mount.propagation == Propagation::Bidirectional);
        needed.extend(reaches_back.then_some(Privilege::Privileged));
        needed
    }
}

impl Exec {
    /// An unprivileged user holds the capabilities that its job adds, and most of those would lead it to root.
    pub fn privileges(&self, as_root: bool) -> BTreeSet<Privilege> {
        let added = self.cap_add.iter().filter(|name| *name != "net_bind_service");
        let mut needed: BTreeSet<_> = added.map(|name| Privilege::Capability(name.into())).collect();
        needed.extend(as_root.then_some(Privilege::Privileged));
        needed.extend((self.host_pid || self.host_ipc).then_some(Privilege::HostNamespaces));
        needed
    }
}

impl Docker {
    /// Text that is still to be filled in is taken to be harmless.
    pub fn privileges(&self) -> BTreeSet<Privilege> {
        let modes =
            [&self.pid_mode, &self.ipc_mode, &self.uts_mode, &self.userns_mode, &self.cgroupns, &self.network_mode];
        let shares = modes.into_iter().any(|mode| mode == "host" || mode.starts_with("container:"));
        let binds_outside = self.volumes.iter().filter_map(|volume| volume.split(':').next()).any(leaves_alloc);
        let mounts_outside = self.mount.iter().any(|mount| match mount.r#type {
            MountKind::Bind => leaves_alloc(&mount.source),
            MountKind::Volume => !mount.source.is_empty() || mount.volume_options.driver_config != Default::default(),
            MountKind::Tmpfs => false,
        });
        let loosens = |option: &String| !option.starts_with("no-new-privileges") && !option.starts_with("${");
        let plain = [
            (self.privileged, Privilege::Privileged),
            (shares, Privilege::HostNamespaces),
            (binds_outside || mounts_outside || !self.volume_driver.is_empty(), Privilege::HostPaths),
            (!self.devices.is_empty(), Privilege::Devices),
            (self.security_opt.iter().any(loosens), Privilege::Unconfined),
            (
                !matches!(&*self.runtime, "" | "runc") && !self.runtime.contains("${"),
                Privilege::Runtime((&self.runtime).into()),
            ),
        ];
        let added = self.cap_add.iter().filter(|name| !is_default_capability(name));
        let plain = plain.into_iter().filter_map(|(needed, consent)| needed.then_some(consent));
        plain.chain(added.map(|name| Privilege::Capability(name.into()))).collect()
    }
}

/// Whether a path, taken from a task's directory, is outside the alloc's directory above it by its spelling alone.
fn leaves_alloc(path: &str) -> bool {
    let step = |depth: usize, part| match part {
        ".." => depth.checked_sub(1),
        "" | "." => Some(depth),
        _ => Some(depth + 1),
    };
    path.starts_with('/') || path.split('/').try_fold(1, step).is_none()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn texts(texts: &[&str]) -> Vec<String> {
        texts.iter().map(|&text| text.to_owned()).collect()
    }

    #[test]
    fn a_consent_reads_back_from_its_flag() {
        for word in ["privileged", "host-paths", "cap.net_raw", "cap.all", "runtime.io.containerd.kata.v2"] {
            assert_eq!(word.parse::<Privilege>().unwrap().to_string(), word);
        }
        assert!("cap.flying".parse::<Privilege>().is_err() && "root".parse::<Privilege>().is_err());
    }

    #[test]
    fn only_what_reaches_beyond_the_container_needs_consent() {
        let needs = |docker: Docker| docker.privileges().iter().map(Privilege::to_string).collect::<Vec<_>>();
        let inside = texts(&["local/a:/a", "../alloc/data:/data:ro"]);
        let (cap_add, security_opt) = (texts(&["chown"]), texts(&["no-new-privileges"]));
        let network_mode = "bridge".to_owned();
        assert!(needs(Docker { volumes: inside, cap_add, security_opt, network_mode, ..Docker::default() }).is_empty());
        assert_eq!(
            Docker { network_mode: "host".into(), ..Docker::default() }.privileges(),
            [Privilege::HostNamespaces].into()
        );
        for outside in ["/etc:/a", "../../other:/a", "a/../../..:/a"] {
            assert_eq!(needs(Docker { volumes: texts(&[outside]), ..Docker::default() }), ["host-paths"]);
        }
        let (cap_add, security_opt) = (texts(&["net_raw"]), texts(&["seccomp=unconfined"]));
        let bold = Docker { cap_add, security_opt, pid_mode: "host".into(), privileged: true, ..Docker::default() };
        assert_eq!(needs(bold), ["privileged", "host-namespaces", "unconfined", "cap.net_raw"]);
    }

    #[test]
    fn capabilities_are_dropped_and_then_added() {
        assert_eq!(effective_capabilities(&texts(&["net_raw"]), &texts(&["all"])), ["net_raw"].into());
        assert_eq!(effective_capabilities(&[], &texts(&["mknod"])).len(), 12);
        assert_eq!(effective_capabilities(&texts(&["all"]), &texts(&["bpf"])).len(), 40);
    }
}
