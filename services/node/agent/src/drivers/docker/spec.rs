//! From a task to the engine's request for its container.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::path::Path;

use orch_keeper::Launch;
use orch_model::job::{Dns, Docker, DriverConfig, Mount, MountKind, Propagation, effective_capabilities};
use orch_model::node::ISOLATED_CGROUP;
use orch_model::secret::Secret;
use orch_node_core::environment::{self, Environment, Variables};
use orch_node_core::{Start, StartFailure, TaskDirs};
use serde_json::{Map, Value, json};

use super::binds::{Binds, Missing};
use super::containers::labels;
use super::door::{self, Door};
use super::image::Image;
use crate::drivers::launch::{self, MIB, Mounted, TaskHost};

const CFS_PERIOD_MICROS: u64 = 100_000;
/// The least quota that the kernel takes.
const LEAST_QUOTA_MICROS: u64 = 1_000;

pub struct Prepared {
    pub image: Image,
    /// All but its container.
    pub launch: Launch,
    pub spec: Value,
    /// For a container that is on its alloc's own network.
    pub door: Option<Door>,
}

/// Makes the task's directories, and works out its container. This blocks on the disk.
pub fn prepare(task_host: &TaskHost, start: &Start, config: &Docker) -> Result<Prepared, StartFailure> {
    let directories = task_host.make_directories(start, None)?;
    // An image can name any user. The task's own directory keeps the host's users away from what is in it.
    for (directory, mode) in [(&directories.task, 0o700), (&directories.local, 0o777), (&directories.secrets, 0o777)] {
        launch::set_mode(directory, mode)?;
    }
    let mut environment = task_host.environment(start, &TaskDirs::as_mounted(), Variables::new())?;
    for (label, port) in &config.port_map {
        let port = launch::fill(&environment, port)?;
        environment
            .variables
            .extend(environment::spellings(&format!("NOMAD_PORT_{label}")).map(|it| (it, port.clone())));
    }
    let mounts = config.mount.iter().flat_map(|mount| [&mount.source, &mount.target]);
    let mut paths = [&config.command, &config.work_dir, &config.load].into_iter().chain(&config.volumes).chain(mounts);
    paths.try_for_each(|path| launch::fill_path(&environment, path).map(drop))?;
    let mut config = filled(config, &environment)?;
    task_host.check_consents(config.privileges(None))?;
    inherit_names(&mut config, start, &environment)?;
    let door = task_host.networks.namespace(start).filter(|_| config.network_mode.is_empty());
    let door = door.map(|namespace| go_through_door(&mut config, start, &namespace));
    if door.is_some() {
        let marked = task_host.networks.mark_door(start.attempt.alloc, &start.attempt.task);
        marked.map_err(|error| launch::directory_failure(&error))?;
    }

    let binds = &Binds::new(task_host, start, &directories.task)?;
    let it =
        Describer { task_host, start, config: &config, directories: &directories, environment: &environment, binds };
    let mut image = Image::of(&config);
    image.archive =
        (!config.load.is_empty()).then(|| binds.checked(&Path::new("local").join(&config.load))).transpose()?;
    Ok(Prepared { spec: it.container(&image.reference)?, launch: launch::base(start, &directories), image, door })
}

/// Takes from the group's network what the container does not say itself. One that shares another's gets that one's.
fn inherit_names(config: &mut Docker, start: &Start, environment: &Environment) -> Result<(), StartFailure> {
    if config.network_mode.starts_with("container:") {
        return Ok(());
    }
    if let Some(hostname) = start.group().network.hostname.as_ref().filter(|_| config.hostname.is_empty()) {
        config.hostname = launch::fill(environment, hostname)?;
    }
    let Dns { servers, searches, options } = launch::dns(start, environment)?;
    let Docker { dns_servers, dns_search_domains, dns_options, .. } = config;
    let lists = [(dns_servers, servers), (dns_search_domains, searches), (dns_options, options)];
    lists.into_iter().filter(|(own, _)| own.is_empty()).for_each(|(own, groups)| *own = groups);
    Ok(())
}

/// Moves to the door what the engine takes only from the container whose network is joined.
fn go_through_door(config: &mut Docker, start: &Start, namespace: &Path) -> Door {
    let given = Some(std::mem::take(&mut config.hostname)).filter(|name| !name.is_empty());
    let hostname = given.unwrap_or_else(|| start.attempt.alloc.short());
    config.extra_hosts.push(format!("{hostname}:{}", start.alloc_address().unwrap_or(Ipv4Addr::LOCALHOST)));
    let door = Door::new(start.placement().node, &start.attempt, namespace, &hostname, names(config));
    let Docker { dns_servers, dns_search_domains, dns_options, extra_hosts, .. } = config;
    [dns_servers, dns_search_domains, dns_options, extra_hosts].into_iter().for_each(Vec::clear);
    config.network_mode = door::network_mode(&start.attempt);
    door
}

/// How the container finds others by name.
fn names(config: &Docker) -> Value {
    json!({
        "Dns": config.dns_servers,
        "DnsSearch": config.dns_search_domains,
        "DnsOptions": config.dns_options,
        "ExtraHosts": config.extra_hosts,
    })
}

/// A password can name a variable. One that only looks as if it did stays as it is, since an error would quote it.
pub fn filled_secret(task_host: &TaskHost, start: &Start, secret: Secret) -> Secret {
    let environment = task_host.environment(start, &TaskDirs::as_mounted(), Variables::new());
    environment.ok().and_then(|it| it.fill_setting(secret.expose()).ok()).map_or(secret, Secret::new)
}

/// The config with every `${...}` in it filled in, in the keys of its maps too.
fn filled(config: &Docker, environment: &Environment) -> Result<Docker, StartFailure> {
    fn fill(value: Value, environment: &Environment) -> Result<Value, StartFailure> {
        let entry = |(key, value): (String, Value)| Ok((launch::fill(environment, &key)?, fill(value, environment)?));
        match value {
            Value::String(text) => launch::fill(environment, &text).map(Value::String),
            Value::Array(items) => items.into_iter().map(|item| fill(item, environment)).collect(),
            Value::Object(fields) => fields.into_iter().map(entry).collect(),
            other => Ok(other),
        }
    }
    serde_json::from_value(fill(json!(config), environment)?).map_err(|error| invalid(format!("its config: {error}")))
}

fn invalid(what: String) -> StartFailure {
    StartFailure::permanent(&format!("the container cannot be made with {what}"))
}

/// Leaves out what is empty, for which the engine then takes the image's value or its own.
fn sparse(mut object: Value) -> Value {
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

struct Describer<'a> {
    task_host: &'a TaskHost,
    start: &'a Start,
    config: &'a Docker,
    directories: &'a TaskDirs,
    environment: &'a Environment<'a>,
    binds: &'a Binds<'a>,
}

impl Describer<'_> {
    fn container(&self, image: &str) -> Result<Value, StartFailure> {
        let (config, start, task) = (self.config, self.start, self.start.task());
        let mut all_labels = config.labels.clone();
        let own = labels(start.placement().node, start.epoch(), &start.attempt);
        all_labels.extend(own.map(|(name, value)| (name.into(), value)));
        let command = Some(&config.command).filter(|command| !command.is_empty());
        let env: Vec<_> = self.environment.variables.iter().map(|(name, value)| format!("{name}={value}")).collect();
        let addresses = sparse(json!({"IPv4Address": config.ipv4_address, "IPv6Address": config.ipv6_address}));
        let endpoint = sparse(json!({"Aliases": config.network_aliases, "IPAMConfig": addresses}));
        let endpoints = (endpoint != json!({})).then(|| json!({"EndpointsConfig": {self.network_mode(): endpoint}}));
        let ports = self.ports()?;
        let mut container = sparse(json!({
            "Image": image,
            "Cmd": command.into_iter().chain(&config.args).collect::<Vec<_>>(),
            "Env": env,
            "User": task.user,
            "WorkingDir": config.work_dir,
            "Hostname": config.hostname,
            "MacAddress": config.mac_address,
            "Labels": all_labels,
            "Tty": config.tty,
            "OpenStdin": config.interactive,
            "Healthcheck": config.healthchecks.disable.then(|| json!({"Test": ["NONE"]})),
            "ExposedPorts": ports.keys().map(|port| (port, json!({}))).collect::<BTreeMap<_, _>>(),
            "NetworkingConfig": endpoints,
            "HostConfig": merged([self.network(ports), self.limits()?, self.storage()?, self.security()?]),
        }));
        container["Entrypoint"] = json!(config.entrypoint);
        Ok(container)
    }

    /// Which network namespace the container gets.
    fn network_mode(&self) -> &str {
        if self.config.network_mode.is_empty() { "default" } else { &self.config.network_mode }
    }

    /// Each port of the container, for TCP and for UDP, with where the host publishes it.
    fn ports(&self) -> Result<BTreeMap<String, Vec<Value>>, StartFailure> {
        let mut ports = BTreeMap::<_, Vec<_>>::new();
        if self.network_mode() == "host" || self.network_mode().starts_with("container:") {
            return Ok(ports);
        }
        let mut labels: BTreeMap<_, _> = self.config.ports.iter().map(|label| (label.as_str(), None)).collect();
        // Those of its own older `network` block need not be listed.
        let (placement, task) = (self.start.placement(), Some(&self.start.task().name));
        let own = placement.ports.iter().filter(|grant| grant.task.as_ref() == task);
        labels.extend(own.map(|grant| (grant.label.as_str(), None)));
        labels.extend(self.config.port_map.iter().map(|(label, port)| (label.as_str(), Some(port))));
        for (label, mapped) in labels {
            let grant = placement.port(task, label);
            let grant = grant.ok_or_else(|| invalid(format!("the port {label:?}, which its group lacks")))?;
            let inner = mapped.cloned().unwrap_or_else(|| grant.inner().to_string());
            let host = json!({"HostIp": self.start.host_address(grant), "HostPort": grant.port.to_string()});
            for protocol in ["tcp", "udp"] {
                ports.entry(format!("{inner}/{protocol}")).or_default().push(host.clone());
            }
        }
        Ok(ports)
    }

    fn network(&self, ports: BTreeMap<String, Vec<Value>>) -> Value {
        // Any other mode can be the host's network under another name.
        let mode = self.network_mode();
        let is_apart = ["default", "bridge", "none", &door::network_mode(&self.start.attempt)].contains(&mode);
        let parent = (!is_apart).then_some(ISOLATED_CGROUP);
        merged([json!({"NetworkMode": mode, "PortBindings": ports, "CgroupParent": parent}), names(self.config)])
    }

    fn limits(&self) -> Result<Value, StartFailure> {
        let (config, task, info) = (self.config, self.start.task(), &self.task_host.info);
        let hard_mb = task.memory_mb.max(task.memory_max_mb.unwrap_or(0)).max(config.memory_hard_limit);
        let mhz = self.start.cpu_mhz();
        let period = if config.cpu_cfs_period == 0 { CFS_PERIOD_MICROS } else { config.cpu_cfs_period };
        let host_cores = info.attributes.get("cpu.numcores").and_then(|count| count.parse().ok()).unwrap_or(1);
        let quota = (period.saturating_mul(mhz).saturating_mul(host_cores) / info.capacity.cpu_mhz.max(1))
            .max(LEAST_QUOTA_MICROS);
        let given = Some(config.cpuset_cpus.clone()).filter(|given| task.cores == 0 && !given.is_empty());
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
            "CpusetCpus": given.unwrap_or_else(|| environment::cpu_list(self.start.allowed_cores())),
            "PidsLimit": (config.pids_limit > 0).then_some(config.pids_limit),
            "ShmSize": config.shm_size,
            "OomScoreAdj": config.oom_score_adj,
            "Ulimits": config.ulimit.iter().map(ulimit).collect::<Result<Vec<_>, StartFailure>>()?,
            "Sysctls": config.sysctl,
        }))
    }

    fn storage(&self) -> Result<Value, StartFailure> {
        let (config, own, inside) = (self.config, self.directories, TaskDirs::as_mounted());
        let standard = [(&own.shared, inside.shared), (&own.local, inside.local), (&own.secrets, inside.secrets)];
        let mut mounts = Vec::new();
        for (source, target) in standard {
            let source = self.binds.own(source)?;
            mounts.push(json!({"Type": "bind", "Source": source, "Target": target}));
        }
        mounts.extend(config.mount.iter().map(|mount| self.mount(mount)).collect::<Result<Vec<_>, _>>()?);
        let mut binds = config.volumes.iter().map(|volume| self.volume(volume)).collect::<Result<Vec<_>, _>>()?;
        binds.extend(self.task_host.mounted(self.start, self.environment)?.iter().map(host_volume));
        let rotated = || json!({"Type": "json-file", "Config": {"max-file": "2", "max-size": "2m"}});
        let logging = config.logging.as_ref().map(|logging| json!({"Type": logging.driver, "Config": logging.config}));
        Ok(json!({
            "Mounts": mounts,
            "Binds": binds,
            "VolumeDriver": config.volume_driver,
            "ReadonlyRootfs": config.readonly_rootfs,
            "StorageOpt": config.storage_opt,
            "LogConfig": logging.unwrap_or_else(rotated),
        }))
    }

    fn volume(&self, volume: &str) -> Result<String, StartFailure> {
        let (source, rest) = volume.split_once(':').ok_or_else(|| invalid(format!("the volume {volume:?}")))?;
        if !self.config.volume_driver.is_empty() {
            return Ok(volume.to_owned());
        }
        Ok(format!("{}:{rest}", self.binds.source(source, Missing::IsMade)?.display()))
    }

    fn mount(&self, mount: &Mount) -> Result<Value, StartFailure> {
        let (volume, tmpfs) = (&mount.volume_options, &mount.tmpfs_options);
        let driver = sparse(json!({"Name": volume.driver_config.name, "Options": volume.driver_config.options}));
        let particular = match mount.r#type {
            MountKind::Bind => json!({
                "Source": self.binds.source(&mount.source, Missing::IsAnError)?,
                "BindOptions": sparse(json!({"Propagation": mount.bind_options.propagation})),
            }),
            MountKind::Volume => json!({
                "Source": mount.source,
                "VolumeOptions": sparse(json!({"NoCopy": volume.no_copy, "Labels": volume.labels, "DriverConfig": driver})),
            }),
            MountKind::Tmpfs => json!({"TmpfsOptions": {"SizeBytes": tmpfs.size, "Mode": tmpfs.mode}}),
        };
        Ok(merged([json!({"Type": mount.r#type, "Target": mount.target, "ReadOnly": mount.readonly}), particular]))
    }

    fn security(&self) -> Result<Value, StartFailure> {
        let config = self.config;
        let capabilities = effective_capabilities(&config.cap_add, &config.cap_drop).into_iter().map(str::to_uppercase);
        let or = |text: &str, default: &str| if text.is_empty() { default.to_owned() } else { text.to_owned() };
        let devices = config.devices.iter().map(|device| {
            json!({
                "PathOnHost": device.host_path,
                "PathInContainer": or(&device.container_path, &device.host_path),
                "CgroupPermissions": or(&device.cgroup_permissions, "rwm"),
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

    /// A job names a seccomp profile by its file, and the engine wants what is in it.
    fn security_option(&self, option: &str) -> Result<String, StartFailure> {
        const MAX_PROFILE_BYTES: u64 = MIB;
        let Some(("seccomp", file)) = option.split_once(['=', ':']).filter(|(_, file)| *file != "unconfined") else {
            return Ok(option.to_owned());
        };
        let path = self.binds.checked(Path::new(file))?;
        let fits = path.metadata().is_ok_and(|file| file.is_file() && file.len() <= MAX_PROFILE_BYTES);
        let profile = fits.then(|| std::fs::read_to_string(&path).ok()).flatten();
        profile
            .map(|profile| format!("seccomp={profile}"))
            .ok_or_else(|| invalid(format!("the seccomp profile {path:?}")))
    }
}

fn host_volume(Mounted { source, target, read_only, asked }: &Mounted) -> String {
    let propagation = match asked.propagation {
        Propagation::Private => "",
        Propagation::HostToTask => "rslave",
        Propagation::Bidirectional => "rshared",
    };
    let modes = [if *read_only { "ro" } else { "rw" }, propagation, &asked.selinux_label];
    let modes: Vec<_> = modes.into_iter().filter(|mode| !mode.is_empty()).collect();
    format!("{}:{}:{}", source.display(), target.display(), modes.join(","))
}

pub fn merged<const N: usize>(objects: [Value; N]) -> Value {
    sparse(objects.into_iter().filter_map(|object| object.as_object().cloned()).flatten().collect())
}
