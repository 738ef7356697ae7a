//! Reads and writes the `config` of the `docker` driver.

use std::time::Duration;

use orch_model::job::{
    BindOptions, Device, Docker, Healthchecks, Logging, Mount, MountKind, RegistryAuth, TmpfsOptions, VolumeDriver,
    VolumeOptions,
};
use serde_json::{Value, json};

use super::values::{block, blocks, boolean, capabilities, map, number, required_text, text};
use crate::file::duration;
use crate::json::limits;
use crate::json::object_reader::{ObjectReader, quote};
use crate::json::unsupported::{self, Unsupported, refused_if_set};

const UNSUPPORTED: &[Unsupported] = &[
    refused_if_set("advertise_ipv6_address", "advertise_ipv6_address"),
    refused_if_set("isolation", "Windows isolation"),
];
const MOUNT_KINDS: [(&str, MountKind); 3] =
    [("volume", MountKind::Volume), ("bind", MountKind::Bind), ("tmpfs", MountKind::Tmpfs)];
const MAX_PULL_TIMEOUT: Duration = Duration::from_hours(24);
const MAX_SIZE_BYTES: u64 = 1 << 50;

pub fn read(config: &mut ObjectReader) -> Docker {
    unsupported::refuse(config, UNSUPPORTED);
    if config.take_is_set("container_exists_attempts") {
        let message = "container_exists_attempts has no effect, as each attempt's container has a name of its own";
        config.warn("container_exists_attempts", message);
    }
    let docker = Docker {
        image: required_text(config, "image", "config"),
        image_pull_timeout: pull_timeout(config),
        force_pull: boolean(config, "force_pull"),
        auth: Some(block(config, "auth", auth)).filter(|auth| *auth != RegistryAuth::default()),
        auth_soft_fail: boolean(config, "auth_soft_fail"),
        load: text(config, "load"),
        entrypoint: entrypoint(config),
        command: text(config, "command"),
        args: config.texts("args"),
        work_dir: text(config, "work_dir"),
        hostname: text(config, "hostname"),
        labels: map(config, "labels"),
        init: boolean(config, "init"),
        interactive: boolean(config, "interactive"),
        tty: boolean(config, "tty"),
        healthchecks: block(config, "healthchecks", |config| Healthchecks { disable: boolean(config, "disable") }),
        logging: Some(block(config, "logging", logging)).filter(|logging| *logging != Logging::default()),
        network_mode: text(config, "network_mode"),
        network_aliases: config.texts("network_aliases"),
        ipv4_address: text(config, "ipv4_address"),
        ipv6_address: text(config, "ipv6_address"),
        mac_address: text(config, "mac_address"),
        dns_servers: config.texts("dns_servers"),
        dns_search_domains: config.texts("dns_search_domains"),
        dns_options: config.texts("dns_options"),
        extra_hosts: config.texts("extra_hosts"),
        ports: config.texts("ports"),
        port_map: map(config, "port_map"),
        volumes: config.texts("volumes"),
        volume_driver: text(config, "volume_driver"),
        mount: ["mount", "mounts"].into_iter().flat_map(|key| blocks(config, key, limits::MOUNTS, mount)).collect(),
        readonly_rootfs: boolean(config, "readonly_rootfs"),
        storage_opt: map(config, "storage_opt"),
        memory_hard_limit: number(config, "memory_hard_limit", limits::RESOURCE),
        cpu_hard_limit: boolean(config, "cpu_hard_limit"),
        cpu_cfs_period: number(config, "cpu_cfs_period", 1_000_000),
        cpuset_cpus: text(config, "cpuset_cpus"),
        pids_limit: number(config, "pids_limit", limits::RESOURCE),
        shm_size: number(config, "shm_size", MAX_SIZE_BYTES),
        oom_score_adj: number(config, "oom_score_adj", limits::OOM_SCORE),
        ulimit: map(config, "ulimit"),
        sysctl: map(config, "sysctl"),
        privileged: boolean(config, "privileged"),
        cap_add: capabilities(config, "cap_add"),
        cap_drop: capabilities(config, "cap_drop"),
        group_add: config.texts("group_add"),
        security_opt: config.texts("security_opt"),
        devices: blocks(config, "devices", limits::MOUNTS, device),
        runtime: text(config, "runtime"),
        pid_mode: text(config, "pid_mode"),
        ipc_mode: text(config, "ipc_mode"),
        uts_mode: text(config, "uts_mode"),
        userns_mode: text(config, "userns_mode"),
        cgroupns: text(config, "cgroupns"),
    };
    check(config, &docker);
    docker
}

/// Checks the syntax of the values that the node will parse. A value with a `${...}` in it is checked only on the node.
fn check(config: &ObjectReader, docker: &Docker) {
    let is_literal = |text: &&String| !text.contains("${");
    for volume in docker.volumes.iter().filter(is_literal) {
        let parts: Vec<_> = volume.split(':').collect();
        if !matches!(parts[..], [source, target] | [source, target, _] if !source.is_empty() && !target.is_empty()) {
            config.error("volumes", format!("the volume {} is not SOURCE:TARGET or SOURCE:TARGET:MODE", quote(volume)));
        }
    }
    let of_volumes = docker.volumes.iter().filter_map(|volume| Some(("volumes", volume.split(':').nth(1)?)));
    for (key, target) in of_volumes.chain(docker.mount.iter().map(|mount| ("mount", mount.target.as_str()))) {
        if ["/alloc", "/local", "/secrets"].contains(&target.trim_end_matches('/')) {
            config.error_with_help(key, format!("every container has {} already", quote(target)), "mount it elsewhere");
        }
    }
    if !docker.work_dir.is_empty() && !docker.work_dir.starts_with(['/', '$']) {
        config.error("work_dir", "work_dir must be an absolute path");
    }
    for limit in docker.ulimit.values().filter(is_literal) {
        if limit.splitn(2, ':').any(|bound| bound.parse::<i64>().is_err()) {
            config.error("ulimit", format!("the ulimit {} is not a number, or SOFT:HARD", quote(limit)));
        }
    }
    for port in docker.port_map.values().filter(is_literal).filter(|port| !matches!(port.parse::<u16>(), Ok(1..))) {
        config.error("port_map", format!("{} in port_map is not a port's number", quote(port)));
    }
}

/// An empty list clears the image's entrypoint, so unlike other lists it differs from one that is left out.
fn entrypoint(config: &mut ObjectReader) -> Option<Vec<String>> {
    let is_given = config.peek("entrypoint").is_some_and(Value::is_array);
    Some(config.texts("entrypoint")).filter(|words| is_given || !words.is_empty())
}

fn pull_timeout(config: &mut ObjectReader) -> Option<Duration> {
    const KEY: &str = "image_pull_timeout";
    let nanos = duration::parse(config.text(KEY)?).map_err(|message| config.error(KEY, message)).ok()?;
    let timeout = u64::try_from(nanos)
        .ok()
        .map(Duration::from_nanos)
        .filter(|timeout| !timeout.is_zero() && *timeout <= MAX_PULL_TIMEOUT);
    if timeout.is_none() {
        config.error(KEY, "image_pull_timeout must be above zero, and at most 24h");
    }
    timeout
}

fn auth(config: &mut ObjectReader) -> RegistryAuth {
    RegistryAuth {
        username: text(config, "username"),
        password: Some(text(config, "password")).filter(|text| !text.is_empty()).map(Into::into),
        email: text(config, "email"),
        server_address: text(config, "server_address"),
    }
}

fn logging(config: &mut ObjectReader) -> Logging {
    let kind = text(config, "type");
    let driver = text(config, "driver");
    if !kind.is_empty() && !driver.is_empty() && kind != driver {
        config.error("driver", "type and driver mean the same in logging; give one of them");
    }
    Logging { driver: if kind.is_empty() { driver } else { kind }, config: map(config, "config") }
}

fn mount(config: &mut ObjectReader) -> Mount {
    let driver =
        |config: &mut ObjectReader| VolumeDriver { name: text(config, "name"), options: map(config, "options") };
    let mount = Mount {
        r#type: config.choice("type", &MOUNT_KINDS).unwrap_or_default(),
        source: text(config, "source"),
        target: required_text(config, "target", "a mount"),
        readonly: boolean(config, "readonly"),
        bind_options: block(config, "bind_options", |config| BindOptions { propagation: text(config, "propagation") }),
        volume_options: block(config, "volume_options", |config| VolumeOptions {
            no_copy: boolean(config, "no_copy"),
            labels: map(config, "labels"),
            driver_config: block(config, "driver_config", driver),
        }),
        tmpfs_options: block(config, "tmpfs_options", |config| TmpfsOptions {
            size: number(config, "size", MAX_SIZE_BYTES),
            mode: number(config, "mode", 0o7777),
        }),
    };
    for (key, kind, given) in [
        ("bind_options", MountKind::Bind, mount.bind_options != BindOptions::default()),
        ("volume_options", MountKind::Volume, mount.volume_options != VolumeOptions::default()),
        ("tmpfs_options", MountKind::Tmpfs, mount.tmpfs_options != TmpfsOptions::default()),
    ] {
        if given && kind != mount.r#type {
            config.error(key, format!("{key} does not suit this type of mount"));
        }
    }
    match (mount.r#type, mount.source.is_empty()) {
        (MountKind::Bind, true) => config.error("source", "a bind mount needs a source"),
        (MountKind::Tmpfs, false) => config.error("source", "a tmpfs mount has no source"),
        _ => {}
    }
    mount
}

fn device(config: &mut ObjectReader) -> Device {
    let device = Device {
        host_path: required_text(config, "host_path", "a device"),
        container_path: text(config, "container_path"),
        cgroup_permissions: text(config, "cgroup_permissions"),
    };
    if !device.cgroup_permissions.chars().all(|letter| "rwm".contains(letter)) {
        config.error("cgroup_permissions", "cgroup_permissions may hold only r, w and m");
    }
    device
}

/// Writes the config. The fields of `Docker` are named like the config's keys, so serialising it does most of the work.
pub fn write(docker: &Docker) -> Value {
    let mut config = json!(docker);
    if let Some(timeout) = docker.image_pull_timeout {
        let seconds = (timeout.subsec_nanos() == 0).then(|| format!("{}s", timeout.as_secs()));
        config["image_pull_timeout"] = seconds.unwrap_or_else(|| format!("{}ns", timeout.as_nanos())).into();
    }
    wrap_blocks(&mut config);
    config
}

/// Wraps each nested object in a list of one item, which is how Nomad's JSON represents a block in a config.
fn wrap_blocks(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(wrap_blocks),
        Value::Object(fields) => {
            for field in fields.values_mut() {
                wrap_blocks(field);
                if field.is_object() {
                    *field = Value::Array(vec![field.take()]);
                }
            }
        }
        _ => {}
    }
}
