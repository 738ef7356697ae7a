//! The part of a container's start that needs only the local disk: its directories and its interpolated config.

use std::net::Ipv4Addr;
use std::path::Path;

use orch_keeper::Launch;
use orch_model::job::{Dns, Docker, DriverConfig};
use orch_model::secret::Secret;
use orch_node_core::environment::{self, Environment, Variables};
use orch_node_core::{AttemptSpec, StartFailure, TaskDirs};
use serde_json::{Value, json};

use super::binds::Binds;
use super::image::Image;
use super::pause::{self, PauseContainer};
use super::spec::{SpecBuilder, invalid, name_resolution};
use crate::drivers::driver::FromTask;
use crate::drivers::keepers::base_launch;
use crate::drivers::task_host::{TaskHost, directory_failure, fill, fill_dns, fill_path};
use crate::host::fs_util;

pub struct Prepared {
    pub image: Image,
    /// The keeper's launch, still without its container.
    pub launch: Launch,
    /// The body of the request that creates the container.
    pub spec: Value,
    /// `Some` for a container that joins its alloc's own network namespace.
    pub pause: Option<PauseContainer>,
}

/// Creates the task's directories, and works out its container. This blocks on the disk.
pub fn prepare(task_host: &TaskHost, attempt_spec: &AttemptSpec) -> Result<Prepared, StartFailure> {
    let raw_config = Docker::from_task(attempt_spec.task());
    let directories = task_host.create_directories(attempt_spec, None)?;
    // An image can run as any user, so `local` and `secrets` are world-writable. Their parent, the task's directory,
    // has mode 0700, which keeps the host's other users out.
    for (directory, mode) in [(&directories.task, 0o700), (&directories.local, 0o777), (&directories.secrets, 0o777)] {
        fs_util::set_mode(directory, mode).map_err(|error| directory_failure(&error))?;
    }
    let environment = container_environment(task_host, attempt_spec, raw_config)?;
    let mut config = fill_config(raw_config, &environment)?;
    task_host.check_privileges(config.privileges(attempt_spec.task().user.as_deref()))?;
    inherit_hostname_and_dns(&mut config, attempt_spec, &environment)?;

    let mut pause = None;
    if let Some(namespace) = task_host.networks.namespace(attempt_spec)
        && config.network_mode.is_empty()
    {
        pause = Some(join_pause_container(&mut config, attempt_spec, &namespace));
        let marked = task_host.networks.mark_pause_container(attempt_spec.attempt.alloc, &attempt_spec.attempt.task);
        marked.map_err(|error| directory_failure(&error))?;
    }

    let binds = &Binds::new(task_host, attempt_spec, &directories.task)?;
    let mut image = Image::of(&config);
    if !config.load.is_empty() {
        image.archive = Some(binds.readable_path(&Path::new("local").join(&config.load))?);
    }
    let builder = SpecBuilder {
        task_host,
        attempt_spec,
        config: &config,
        directories: &directories,
        environment: &environment,
        binds,
    };
    Ok(Prepared {
        spec: builder.container(&image.reference)?,
        launch: base_launch(attempt_spec, &directories),
        image,
        pause,
    })
}

/// The task's environment, in which `NOMAD_PORT_label` is the port inside the container for each label in `port_map`.
fn container_environment<'a>(
    task_host: &TaskHost,
    attempt_spec: &'a AttemptSpec,
    config: &Docker,
) -> Result<Environment<'a>, StartFailure> {
    let mut environment = task_host.environment(attempt_spec, &TaskDirs::as_mounted(), Variables::new())?;
    for (label, port) in &config.port_map {
        let port = fill(&environment, port)?;
        for name in environment::spellings(&format!("NOMAD_PORT_{label}")) {
            environment.variables.insert(name, port.clone());
        }
    }
    Ok(environment)
}

/// Interpolates every `${...}` in the config, in the keys of its maps too.
fn fill_config(config: &Docker, environment: &Environment) -> Result<Docker, StartFailure> {
    // An interpolated path must not gain a `..` from a dispatch's meta. `fill_json` does not check that, so each path
    // is first passed through `fill_path`, only for its error.
    let mounts = config.mount.iter().flat_map(|mount| [&mount.source, &mount.target]);
    for path in [&config.command, &config.work_dir, &config.load].into_iter().chain(&config.volumes).chain(mounts) {
        fill_path(environment, path)?;
    }
    let filled = fill_json(json!(config), environment)?;
    serde_json::from_value(filled).map_err(|error| invalid(format!("its config: {error}")))
}

fn fill_json(value: Value, environment: &Environment) -> Result<Value, StartFailure> {
    let fill_entry = |(key, value): (String, Value)| Ok((fill(environment, &key)?, fill_json(value, environment)?));
    match value {
        Value::String(text) => fill(environment, &text).map(Value::String),
        Value::Array(items) => items.into_iter().map(|item| fill_json(item, environment)).collect(),
        Value::Object(fields) => fields.into_iter().map(fill_entry).collect(),
        other => Ok(other),
    }
}

/// Interpolates a registry's password. If that fails, the password is used as it is: it may contain `${` by chance, and
/// an error message would reveal it.
pub fn fill_password(task_host: &TaskHost, attempt_spec: &AttemptSpec, password: Secret) -> Secret {
    let Ok(environment) = task_host.environment(attempt_spec, &TaskDirs::as_mounted(), Variables::new()) else {
        return password;
    };
    environment.fill_setting(password.expose()).map_or(password, Secret::new)
}

/// Copies the host name and each DNS setting from the group's `network` block, unless the config sets its own.
fn inherit_hostname_and_dns(
    config: &mut Docker,
    attempt_spec: &AttemptSpec,
    environment: &Environment,
) -> Result<(), StartFailure> {
    // A container that shares another's network gets both from that container.
    if config.network_mode.starts_with("container:") {
        return Ok(());
    }
    if let Some(hostname) = &attempt_spec.group().network.hostname
        && config.hostname.is_empty()
    {
        config.hostname = fill(environment, hostname)?;
    }
    let Dns { servers, searches, options } = fill_dns(attempt_spec, environment)?;
    let Docker { dns_servers, dns_search_domains, dns_options, .. } = config;
    for (own, of_group) in [(dns_servers, servers), (dns_search_domains, searches), (dns_options, options)] {
        if own.is_empty() {
            *own = of_group;
        }
    }
    Ok(())
}

/// Makes the container join a pause container, and returns the pause container's description. The host name and the DNS
/// settings move to the pause container, since the engine takes them only from the container whose network is joined.
fn join_pause_container(config: &mut Docker, attempt_spec: &AttemptSpec, namespace: &Path) -> PauseContainer {
    let mut hostname = std::mem::take(&mut config.hostname);
    if hostname.is_empty() {
        hostname = attempt_spec.attempt.alloc.short();
    }
    config.extra_hosts.push(format!("{hostname}:{}", attempt_spec.alloc_address().unwrap_or(Ipv4Addr::LOCALHOST)));
    let node = attempt_spec.placement().node;
    let pause = PauseContainer::new(node, &attempt_spec.attempt, namespace, &hostname, name_resolution(config));
    config.dns_servers.clear();
    config.dns_search_domains.clear();
    config.dns_options.clear();
    config.extra_hosts.clear();
    config.network_mode = pause::network_mode(&attempt_spec.attempt);
    pause
}
