//! Translates a task's interpolated config into the body of the engine's request to create a container.

use std::collections::BTreeMap;
use std::path::Path;

use orch_model::job::{Docker, Mount, MountKind, Propagation, effective_capabilities};
use orch_model::node::ISOLATED_CGROUP;
use orch_node_core::environment::{self, Environment};
use orch_node_core::{AttemptSpec, StartFailure, TaskDirs};
use serde_json::{Map, Value, json};

use super::binds::{Binds, IfMissing};
use super::containers::labels;
use super::pause;
use crate::drivers::task_host::{MIB, ResolvedMount, TaskHost};

const CFS_PERIOD_MICROS: u64 = 100_000;
/// The smallest quota that the kernel accepts.
const MIN_QUOTA_MICROS: u64 = 1_000;

/// The engine's host settings for DNS and for `hosts`.
pub fn name_resolution(config: &Docker) -> Value {
    json!({
        "Dns": config.dns_servers,
        "DnsSearch": config.dns_search_domains,
        "DnsOptions": config.dns_options,
        "ExtraHosts": config.extra_hosts,
    })
}

/// The permanent failure "the container cannot be made with `what`", for a setting that is unusable.
pub fn invalid(what: String) -> StartFailure {
    StartFailure::permanent(&format!("the container cannot be made with {what}"))
}

/// Removes the empty fields of an object. For those, the engine uses the image's value or its own default.
fn omit_empty(mut object: Value) -> Value {
    let is_empty = |value: &Value| {
        value.is_null()
            || value == ""
            || value.as_array().is_some_and(Vec::is_empty)
            || value.as_object().is_some_and(Map::is_empty)
    };
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, value| !is_empty(value));
    }
    object
}

pub struct SpecBuilder<'a> {
    pub task_host: &'a TaskHost,
    pub attempt_spec: &'a AttemptSpec,
    pub config: &'a Docker,
    pub directories: &'a TaskDirs,
    pub environment: &'a Environment<'a>,
    pub binds: &'a Binds<'a>,
}

impl SpecBuilder<'_> {
    pub fn container(&self, image: &str) -> Result<Value, StartFailure> {
        let Self { config, attempt_spec, .. } = *self;
        let mut all_labels = config.labels.clone();
        let own = labels(attempt_spec.placement().node, attempt_spec.epoch(), &attempt_spec.attempt);
        all_labels.extend(own.map(|(name, value)| (name.into(), value)));
        let command = Some(&config.command).filter(|command| !command.is_empty());
        let env: Vec<_> = self.environment.variables.iter().map(|(name, value)| format!("{name}={value}")).collect();
        let addresses = omit_empty(json!({"IPv4Address": config.ipv4_address, "IPv6Address": config.ipv6_address}));
        let endpoint = omit_empty(json!({"Aliases": config.network_aliases, "IPAMConfig": addresses}));
        let endpoints = (endpoint != json!({})).then(|| json!({"EndpointsConfig": {self.network_mode(): endpoint}}));
        let ports = self.ports()?;
        let mut container = omit_empty(json!({
            "Image": image,
            "Cmd": command.into_iter().chain(&config.args).collect::<Vec<_>>(),
            "Env": env,
            "User": attempt_spec.task().user,
            "WorkingDir": config.work_dir,
            "Hostname": config.hostname,
            "MacAddress": config.mac_address,
            "Labels": all_labels,
            "Tty": config.tty,
            "OpenStdin": config.interactive,
            "Healthcheck": config.healthchecks.disable.then(|| json!({"Test": ["NONE"]})),
            "ExposedPorts": ports.keys().map(|port| (port, json!({}))).collect::<BTreeMap<_, _>>(),
            "NetworkingConfig": endpoints,
            "HostConfig": merge([self.network(ports), self.limits()?, self.storage()?, self.security()?]),
        }));
        container["Entrypoint"] = json!(config.entrypoint);
        Ok(container)
    }

    /// Which network namespace the container gets.
    fn network_mode(&self) -> &str {
        if self.config.network_mode.is_empty() { "default" } else { &self.config.network_mode }
    }

    /// The container's published ports, for TCP and for UDP, each with the host's addresses and ports.
    fn ports(&self) -> Result<BTreeMap<String, Vec<Value>>, StartFailure> {
        let mut ports = BTreeMap::<_, Vec<_>>::new();
        if self.network_mode() == "host" || self.network_mode().starts_with("container:") {
            return Ok(ports);
        }
        let mut labels: BTreeMap<_, _> = self.config.ports.iter().map(|label| (label.as_str(), None)).collect();
        // Ports from the task's own, deprecated `network` block are published without being listed.
        let placement = self.attempt_spec.placement();
        let task = Some(&self.attempt_spec.task().name);
        let own = placement.ports.iter().filter(|grant| grant.task.as_ref() == task);
        labels.extend(own.map(|grant| (grant.label.as_str(), None)));
        labels.extend(self.config.port_map.iter().map(|(label, port)| (label.as_str(), Some(port))));
        for (label, mapped) in labels {
            let grant = placement.port(task, label);
            let grant = grant.ok_or_else(|| invalid(format!("the port {label:?}, which its group lacks")))?;
            let inner = mapped.cloned().unwrap_or_else(|| grant.inner().to_string());
            let host = json!({"HostIp": self.attempt_spec.host_address(grant), "HostPort": grant.port.to_string()});
            for protocol in ["tcp", "udp"] {
                ports.entry(format!("{inner}/{protocol}")).or_default().push(host.clone());
            }
        }
        Ok(ports)
    }

    fn network(&self, ports: BTreeMap<String, Vec<Value>>) -> Value {
        // An api service limits what tasks on the host's network may do, and recognises their sockets by
        // `ISOLATED_CGROUP`. Only the modes listed here are sure to have a network of their own, so a container in any
        // other mode goes into that cgroup.
        let mode = self.network_mode();
        let is_off_host_network =
            ["default", "bridge", "none", &pause::network_mode(&self.attempt_spec.attempt)].contains(&mode);
        let parent = (!is_off_host_network).then_some(ISOLATED_CGROUP);
        merge([
            json!({"NetworkMode": mode, "PortBindings": ports, "CgroupParent": parent}),
            name_resolution(self.config),
        ])
    }

    fn limits(&self) -> Result<Value, StartFailure> {
        let config = self.config;
        let task = self.attempt_spec.task();
        let info = &self.task_host.info;
        let hard_mb = task.memory_mb.max(task.memory_max_mb.unwrap_or(0)).max(config.memory_hard_limit);
        let mhz = self.attempt_spec.cpu_mhz();
        let period = if config.cpu_cfs_period == 0 { CFS_PERIOD_MICROS } else { config.cpu_cfs_period };
        let host_cores = info.attributes.get("cpu.numcores").and_then(|count| count.parse().ok()).unwrap_or(1);
        let quota = (period.saturating_mul(mhz).saturating_mul(host_cores) / info.capacity.cpu_mhz.max(1))
            .max(MIN_QUOTA_MICROS);
        let own_cores = Some(config.cpuset_cpus.clone()).filter(|own_cores| task.cores == 0 && !own_cores.is_empty());
        let ulimit = |(name, limit): (_, &String)| {
            let (soft, hard) = limit.split_once(':').unwrap_or((limit, limit));
            let numbers = soft.parse::<i64>().ok().zip(hard.parse::<i64>().ok());
            let (soft, hard) = numbers.ok_or_else(|| invalid(format!("the ulimit {limit:?}")))?;
            Ok(json!({"Name": name, "Soft": soft, "Hard": hard}))
        };
        Ok(json!({
            "Memory": hard_mb.saturating_mul(MIB),
            "MemorySwap": hard_mb.saturating_mul(MIB),
            "MemoryReservation": (hard_mb > task.memory_mb).then_some(task.memory_mb.saturating_mul(MIB)),
            "CpuShares": mhz.clamp(2, 262_144),
            "CpuPeriod": config.cpu_hard_limit.then_some(period),
            "CpuQuota": config.cpu_hard_limit.then_some(quota),
            "CpusetCpus": own_cores.unwrap_or_else(|| environment::cpu_list(self.attempt_spec.allowed_cores())),
            "PidsLimit": (config.pids_limit > 0).then_some(config.pids_limit),
            "ShmSize": config.shm_size,
            "OomScoreAdj": config.oom_score_adj,
            "Ulimits": config.ulimit.iter().map(ulimit).collect::<Result<Vec<_>, StartFailure>>()?,
            "Sysctls": config.sysctl,
        }))
    }

    fn storage(&self) -> Result<Value, StartFailure> {
        let Self { config, directories: own, .. } = *self;
        let inside = TaskDirs::as_mounted();
        let standard = [(&own.shared, inside.shared), (&own.local, inside.local), (&own.secrets, inside.secrets)];
        let mut mounts = Vec::new();
        for (source, target) in standard {
            let source = self.binds.task_directory(source)?;
            mounts.push(json!({"Type": "bind", "Source": source, "Target": target}));
        }
        mounts.extend(config.mount.iter().map(|mount| self.mount(mount)).collect::<Result<Vec<_>, _>>()?);
        let mut binds = config.volumes.iter().map(|volume| self.volume(volume)).collect::<Result<Vec<_>, _>>()?;
        binds.extend(self.task_host.volume_mounts(self.attempt_spec, self.environment)?.iter().map(host_volume));
        let default_logging = || json!({"Type": "json-file", "Config": {"max-file": "2", "max-size": "2m"}});
        let logging = config.logging.as_ref().map(|logging| json!({"Type": logging.driver, "Config": logging.config}));
        Ok(json!({
            "Mounts": mounts,
            "Binds": binds,
            "VolumeDriver": config.volume_driver,
            "ReadonlyRootfs": config.readonly_rootfs,
            "StorageOpt": config.storage_opt,
            "LogConfig": logging.unwrap_or_else(default_logging),
        }))
    }

    fn volume(&self, volume: &str) -> Result<String, StartFailure> {
        let (source, rest) = volume.split_once(':').ok_or_else(|| invalid(format!("the volume {volume:?}")))?;
        if !self.config.volume_driver.is_empty() {
            return Ok(volume.to_owned());
        }
        Ok(format!("{}:{rest}", self.binds.source(source, IfMissing::Create)?.display()))
    }

    fn mount(&self, mount: &Mount) -> Result<Value, StartFailure> {
        let Mount { volume_options: volume, tmpfs_options: tmpfs, .. } = mount;
        let driver = omit_empty(json!({"Name": volume.driver_config.name, "Options": volume.driver_config.options}));
        let by_kind = match mount.r#type {
            MountKind::Bind => json!({
                "Source": self.binds.source(&mount.source, IfMissing::Fail)?,
                "BindOptions": omit_empty(json!({"Propagation": mount.bind_options.propagation})),
            }),
            MountKind::Volume => json!({
                "Source": mount.source,
                "VolumeOptions": omit_empty(json!({
                    "NoCopy": volume.no_copy, "Labels": volume.labels, "DriverConfig": driver,
                })),
            }),
            MountKind::Tmpfs => json!({"TmpfsOptions": {"SizeBytes": tmpfs.size, "Mode": tmpfs.mode}}),
        };
        Ok(merge([json!({"Type": mount.r#type, "Target": mount.target, "ReadOnly": mount.readonly}), by_kind]))
    }

    fn security(&self) -> Result<Value, StartFailure> {
        let config = self.config;
        let capabilities = effective_capabilities(&config.cap_add, &config.cap_drop).into_iter().map(str::to_uppercase);
        let or_default = |text: &str, default: &str| if text.is_empty() { default.to_owned() } else { text.to_owned() };
        let devices = config.devices.iter().map(|device| {
            json!({
                "PathOnHost": device.host_path,
                "PathInContainer": or_default(&device.container_path, &device.host_path),
                "CgroupPermissions": or_default(&device.cgroup_permissions, "rwm"),
            })
        });
        let options = config.security_opt.iter().map(|option| self.security_option(option));
        Ok(json!({
            "Privileged": config.privileged,
            "CapDrop": ["ALL"],
            "CapAdd": capabilities.collect::<Vec<_>>(),
            "GroupAdd": config.group_add,
            "SecurityOpt": options.collect::<Result<Vec<_>, _>>()?,
            "Devices": devices.collect::<Vec<_>>(),
            "Runtime": config.runtime,
            "Init": config.init.then_some(true),
            "PidMode": config.pid_mode,
            "IpcMode": config.ipc_mode,
            "UTSMode": config.uts_mode,
            "UsernsMode": config.userns_mode,
            "CgroupnsMode": config.cgroupns,
        }))
    }

    /// A job names a seccomp profile by its path, and the engine wants the file's content.
    fn security_option(&self, option: &str) -> Result<String, StartFailure> {
        const MAX_PROFILE_BYTES: u64 = MIB;
        let Some(("seccomp", file)) = option.split_once(['=', ':']).filter(|(_, file)| *file != "unconfined") else {
            return Ok(option.to_owned());
        };
        let path = self.binds.readable_path(Path::new(file))?;
        let fits = path.metadata().is_ok_and(|file| file.is_file() && file.len() <= MAX_PROFILE_BYTES);
        let profile = fits.then(|| std::fs::read_to_string(&path).ok()).flatten();
        profile
            .map(|profile| format!("seccomp={profile}"))
            .ok_or_else(|| invalid(format!("the seccomp profile {path:?}")))
    }
}

/// A volume mount in the engine's `SOURCE:TARGET:MODES` form.
fn host_volume(ResolvedMount { source, target, read_only, spec }: &ResolvedMount) -> String {
    let propagation = match spec.propagation {
        Propagation::Private => "",
        Propagation::HostToTask => "rslave",
        Propagation::Bidirectional => "rshared",
    };
    let modes = [if *read_only { "ro" } else { "rw" }, propagation, &spec.selinux_label];
    let modes: Vec<_> = modes.into_iter().filter(|mode| !mode.is_empty()).collect();
    format!("{}:{}:{}", source.display(), target.display(), modes.join(","))
}

/// Merges JSON objects, and removes the empty fields.
pub fn merge<const N: usize>(objects: [Value; N]) -> Value {
    omit_empty(objects.into_iter().filter_map(|object| object.as_object().cloned()).flatten().collect())
}
