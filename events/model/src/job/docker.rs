//! The `docker` driver's `config`. Fields have the names that job files give them.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Labels, Password};
use crate::is_default;

/// Declares structs whose fields are all optional, and take no room in a record while they are unset.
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
        /// Without one, [`Docker::PULL_TIMEOUT`].
        image_pull_timeout: Option<Duration>,
        force_pull: bool,
        auth: Option<RegistryAuth>,
        /// Whether a pull that fails with `auth` is tried once more without.
        auth_soft_fail: bool,
        /// An archive in the task's `local` directory, to load the image from.
        load: String,

        /// An empty one clears the image's.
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
        /// With one, a relative source in `volumes` is a volume's name.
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
        /// In lower case and without `cap_`, as in [`CAPABILITIES`](super::CAPABILITIES); or `all`.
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
    pub const PULL_TIMEOUT: Duration = Duration::from_secs(300);
}
