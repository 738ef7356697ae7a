//! The `docker` driver's config and declaration. Fields have the names that job files give them.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{ContainerNetwork, DriverConfig, DriverDeclaration, Isolation, MountSupport, Workload};
use crate::job::privilege::is_default_capability;
use crate::job::{Credential, Labels, Password, Privilege};
use crate::{FormatLevel, is_default};

/// Declares structs whose fields are all optional, and are left out of a record while they are unset.
macro_rules! options {
    ($($(#[$about:meta])* pub struct $name:ident { $($(#[$note:meta])* $field:ident: $type:ty,)* })*) => {$(
        $(#[$about])*
        #[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
        #[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
        #[serde(default)]
        pub struct $name {
            $($(#[$note])* #[serde(skip_serializing_if = "is_default")] pub $field: $type,)*
        }
    )*};
}

options! {
    /// A container. Empty text and zero mean the engine's or the image's default.
    pub struct Docker {
        image: String,
        /// The default is five minutes.
        image_pull_timeout: Option<Duration>,
        force_pull: bool,
        auth: Option<RegistryAuth>,
        /// Whether a pull that fails with `auth` is tried once more without.
        auth_soft_fail: bool,
        /// An archive in the task's `local` directory, to load the image from.
        load: String,

        /// An empty list clears the image's entrypoint.
        entrypoint: Option<Vec<String>>,
        command: String,
        args: Vec<String>,
        work_dir: String,
        hostname: String,
        labels: Labels,
        init: bool,
        interactive: bool,
        tty: bool,
        healthchecks: Healthchecks,
        logging: Option<Logging>,

        network_mode: String,
        network_aliases: Vec<String>,
        ipv4_address: String,
        ipv6_address: String,
        mac_address: String,
        dns_servers: Vec<String>,
        dns_search_domains: Vec<String>,
        dns_options: Vec<String>,
        extra_hosts: Vec<String>,
        /// Labels of the group's ports, to publish.
        ports: Vec<String>,
        /// Labels of ports to publish, each with its number inside the container.
        port_map: Labels,

        /// Each is `SOURCE:TARGET` or `SOURCE:TARGET:MODE`.
        volumes: Vec<String>,
        /// If this is set, a relative source in `volumes` is a volume's name.
        volume_driver: String,
        mount: Vec<Mount>,
        readonly_rootfs: bool,
        storage_opt: Labels,

        /// In MB.
        memory_hard_limit: u64,
        cpu_hard_limit: bool,
        /// In microseconds.
        cpu_cfs_period: u64,
        cpuset_cpus: String,
        pids_limit: u64,
        /// In bytes.
        shm_size: u64,
        oom_score_adj: u16,
        /// Each is `SOFT` or `SOFT:HARD`.
        ulimit: Labels,
        sysctl: Labels,

        privileged: bool,
        /// Linux capabilities, in lower case and without `cap_`; or `all`.
        cap_add: Vec<String>,
        cap_drop: Vec<String>,
        group_add: Vec<String>,
        security_opt: Vec<String>,
        devices: Vec<Device>,
        runtime: String,
        pid_mode: String,
        ipc_mode: String,
        uts_mode: String,
        userns_mode: String,
        cgroupns: String,
    }

    pub struct RegistryAuth {
        username: String,
        password: Option<Password>,
        email: String,
        server_address: String,
    }

    pub struct Healthchecks {
        /// Turns off the image's own `HEALTHCHECK`.
        disable: bool,
    }

    /// The engine's own log of the container. orch's log files do not depend on it.
    pub struct Logging {
        driver: String,
        config: Labels,
    }

    pub struct Mount {
        r#type: MountKind,
        source: String,
        target: String,
        readonly: bool,
        bind_options: BindOptions,
        volume_options: VolumeOptions,
        tmpfs_options: TmpfsOptions,
    }

    pub struct BindOptions {
        propagation: String,
    }

    pub struct VolumeOptions {
        no_copy: bool,
        labels: Labels,
        driver_config: VolumeDriver,
    }

    pub struct VolumeDriver {
        name: String,
        options: Labels,
    }

    pub struct TmpfsOptions {
        /// In bytes.
        size: u64,
        mode: u32,
    }

    pub struct Device {
        host_path: String,
        container_path: String,
        cgroup_permissions: String,
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum MountKind {
    #[default]
    Volume,
    Bind,
    Tmpfs,
}

impl Docker {
    pub const NAME: &str = "docker";
    pub const DECLARATION: DriverDeclaration = DriverDeclaration {
        name: Self::NAME,
        introduced_in: FormatLevel::ONE,
        isolation: Isolation::Image,
        volume_mounts: MountSupport::Full,
    };
    /// The default of `image_pull_timeout`.
    pub const PULL_TIMEOUT: Duration = Duration::from_secs(300);

    fn shares_a_linux_namespace(&self) -> bool {
        let modes =
            [&self.pid_mode, &self.ipc_mode, &self.uts_mode, &self.userns_mode, &self.cgroupns, &self.network_mode];
        modes.into_iter().any(|mode| mode == "host" || mode.starts_with("container:"))
    }

    /// Whether the container mounts anything from outside its alloc's directory. A named volume counts too, since a
    /// volume driver can map it to any path.
    fn mounts_outside_alloc(&self) -> bool {
        let by_volume = self.volumes.iter().filter_map(|volume| volume.split(':').next()).any(leaves_alloc);
        let by_mount = self.mount.iter().any(|mount| match mount.r#type {
            MountKind::Bind => leaves_alloc(&mount.source),
            MountKind::Volume => !mount.source.is_empty() || mount.volume_options.driver_config != Default::default(),
            MountKind::Tmpfs => false,
        });
        by_volume || by_mount || !self.volume_driver.is_empty()
    }
}

impl DriverConfig for Docker {
    fn workload(&self) -> Workload<'_> {
        Workload::Image(&self.image)
    }

    /// A value that is still to be interpolated needs no privilege here. The node checks again after interpolating.
    fn privileges(&self, _user: Option<&str>) -> BTreeSet<Privilege> {
        let added = self.cap_add.iter().filter(|name| !is_default_capability(name));
        let mut needed: BTreeSet<_> = added.map(|name| Privilege::Capability(name.into())).collect();
        if self.privileged {
            needed.insert(Privilege::Privileged);
        }
        if self.shares_a_linux_namespace() {
            needed.insert(Privilege::HostNamespaces);
        }
        if self.mounts_outside_alloc() {
            needed.insert(Privilege::HostPaths);
        }
        if !self.devices.is_empty() {
            needed.insert(Privilege::Devices);
        }
        if self.security_opt.iter().any(|option| !option.starts_with("no-new-privileges") && !option.starts_with("${"))
        {
            needed.insert(Privilege::Unconfined);
        }
        if !matches!(self.runtime.as_str(), "" | "runc") && !self.runtime.contains("${") {
            needed.insert(Privilege::Runtime(self.runtime.as_str().into()));
        }
        needed
    }

    /// The registry's password. It is sealed for this registry and user, so no job can send it to another server.
    fn credential<'a>(&'a self, namespace: &'a str) -> Option<Credential<'a>> {
        let auth = self.auth.as_ref()?;
        let registry = self.image.split_once('/').map_or("", |(first, _)| first);
        let context = vec!["registry", namespace, registry, &auth.server_address, &auth.username];
        Some(Credential { context, value: auth.password.clone()? })
    }

    fn credential_mut(&mut self) -> Option<&mut Password> {
        self.auth.as_mut()?.password.as_mut()
    }

    fn container_network(&self) -> Option<ContainerNetwork<'_>> {
        Some(ContainerNetwork {
            has_own_network: !self.network_mode.is_empty(),
            address: (!self.ipv4_address.is_empty()).then_some(&self.ipv4_address),
            ports: &self.ports,
            port_map: &self.port_map,
        })
    }

    /// A process at format level 1 would mistake an empty `entrypoint` for an unset one.
    fn level_of_settings(&self) -> FormatLevel {
        if self.entrypoint.as_ref().is_some_and(Vec::is_empty) { FormatLevel::TWO } else { FormatLevel::ONE }
    }
}

/// Whether a path that starts at a task's directory leads out of the alloc's directory. Links are not followed.
fn leaves_alloc(path: &str) -> bool {
    // The task's directory is one level below the alloc's.
    let mut depth = 1_usize;
    for part in path.split('/') {
        match part {
            ".." if depth == 0 => return true,
            ".." => depth -= 1,
            "" | "." => {}
            _ => depth += 1,
        }
    }
    path.starts_with('/')
}

#[cfg(test)]
mod tests {
    use super::*;

    fn texts(texts: &[&str]) -> Vec<String> {
        texts.iter().map(|&text| text.to_owned()).collect()
    }

    fn privileges(docker: Docker) -> Vec<String> {
        docker.privileges(None).iter().map(Privilege::to_string).collect()
    }

    #[test]
    fn only_what_reaches_beyond_the_container_needs_a_privilege() {
        let confined = Docker {
            volumes: texts(&["local/a:/a", "../alloc/data:/data:ro"]),
            cap_add: texts(&["chown"]),
            security_opt: texts(&["no-new-privileges"]),
            network_mode: "bridge".into(),
            ..Docker::default()
        };
        assert!(privileges(confined).is_empty());
        assert_eq!(privileges(Docker { network_mode: "host".into(), ..Docker::default() }), ["host-namespaces"]);
        for outside in ["/etc:/a", "../../other:/a", "a/../../..:/a"] {
            assert_eq!(privileges(Docker { volumes: texts(&[outside]), ..Docker::default() }), ["host-paths"]);
        }
        let unconfined = Docker {
            cap_add: texts(&["net_raw"]),
            security_opt: texts(&["seccomp=unconfined"]),
            pid_mode: "host".into(),
            privileged: true,
            ..Docker::default()
        };
        assert_eq!(privileges(unconfined), ["privileged", "host-namespaces", "unconfined", "cap.net_raw"]);
    }
}
