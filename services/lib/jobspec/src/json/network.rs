//! Reads and writes `network` blocks and their ports.
//!
//! An error or a warning whose key is `""` is about the whole block or setting, not about one key in it.

use std::collections::BTreeSet;
use std::net::IpAddr;

use orch_model::Name;
use orch_model::job::{Dns, Group, Network, NetworkMode, Port};
use serde_json::{Value, json};

use super::job::check_identifier;
use super::object::object;
use super::object_reader::{ObjectReader, quote};
use super::write::{non_empty_list, without_zeros};
use super::{limits, unsupported};

const MAX_NETWORKS: usize = 16;
const PORT_LISTS: [&str; 2] = ["ReservedPorts", "DynamicPorts"];
const MODES: [NetworkMode; 3] = [NetworkMode::Host, NetworkMode::Bridge, NetworkMode::None];
/// The longest host name that Linux takes.
const HOSTNAME_BYTES: usize = 64;

/// Collects the ports of one group and of its tasks, to detect duplicates.
#[derive(Default)]
pub struct Ports {
    declared: Vec<Port>,
    /// The labels so far, each with the task that declares it, or `None` if the group does.
    labels: BTreeSet<(Option<Name>, String)>,
    /// The static ports so far that lack `ignore_collision`, each with its host network.
    numbers: BTreeSet<(Option<Name>, u16)>,
}

/// Reads a group's `network` blocks as one. `ports` holds the ports of its tasks. In the result, the group's ports come
/// before the tasks', and static ports before dynamic ones.
pub fn read(group: &mut ObjectReader, mut ports: Ports) -> (Network, Vec<Port>) {
    let mut network = Network::default();
    group.blocks("Networks", MAX_NETWORKS, |block| {
        let own_settings = settings(block);
        if own_settings != Network::default() {
            if network != Network::default() {
                block.error("", "only one of a group's network blocks may set mode, hostname or dns");
            }
            network = own_settings;
        }
        ports.read_lists(block, None);
    });
    let mut ports = ports.declared;
    if ports.len() > limits::PORTS {
        group.error("Networks", format!("the group has {} ports, and the limit is {}", ports.len(), limits::PORTS));
    }
    ports.sort_by_key(|port| (port.task.clone(), port.fixed.is_none()));
    (network, ports)
}

/// Reads the deprecated `network` block in a task's `resources`. Only its ports have an effect.
pub fn read_task_network(resources: &mut ObjectReader, task: &Name, ports: &mut Ports) {
    resources.blocks("Networks", MAX_NETWORKS, |block| {
        if settings(block) != Network::default() {
            block.warn("", "mode, hostname and dns have no effect in a task's resources; set them in the group");
        }
        ports.read_lists(block, Some(task));
    });
}

fn settings(block: &mut ObjectReader) -> Network {
    for (key, name) in [("MBits", "mbits"), ("Device", "device"), ("CIDR", "cidr"), ("IP", "ip")] {
        unsupported::warn_if_obsolete(block, key, name);
    }
    unsupported::refuse(block, unsupported::NETWORK);
    let mode = match block.peek("Mode").and_then(Value::as_str).filter(|mode| mode.starts_with("cni/")) {
        Some(mode) => {
            block.take("Mode");
            unsupported::refuse_one(block, "Mode", &format!("the network mode {}", quote(mode)));
            Some(NetworkMode::Bridge)
        }
        None => block.choice("Mode", &MODES.map(|mode| (mode.as_str(), mode))),
    };
    let hostname = block.text("Hostname");
    let is_valid = |name: &str| {
        name.len() <= HOSTNAME_BYTES && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    if let Some(name) = hostname.filter(|name| !name.contains("${") && !is_valid(name)) {
        let help = format!("use up to {HOSTNAME_BYTES} letters, digits, dots, dashes and underscores");
        block.error_with_help("Hostname", format!("{} is not a valid hostname", quote(name)), help);
    }
    Network { mode: mode.unwrap_or_default(), hostname: hostname.map(Name::from), dns: block.block("DNS", dns) }
}

fn dns(block: &mut ObjectReader) -> Dns {
    let mut words = |key, wanted: &str, is_valid: fn(&str) -> bool| {
        let words = block.texts(key);
        for word in words.iter().filter(|word| !word.contains("${") && !is_valid(word)) {
            block.error(key, format!("{} in dns is not {wanted}", quote(word)));
        }
        words
    };
    let is_word = |word: &str| !word.is_empty() && !word.contains(char::is_whitespace);
    Dns {
        servers: words("Servers", "an IP address", |word| word.parse::<IpAddr>().is_ok()),
        searches: words("Searches", "one word", is_word),
        options: words("Options", "one word", is_word),
    }
}

impl Ports {
    fn read_lists(&mut self, network: &mut ObjectReader, task: Option<&Name>) {
        for key in PORT_LISTS {
            let ports = network.blocks(key, limits::PORTS, |block| self.port(block, task));
            self.declared.extend(ports);
        }
    }

    fn port(&mut self, block: &mut ObjectReader, task: Option<&Name>) -> Port {
        let label = block.required_text("Label", "a port");
        block.prefix_messages("port", label);
        check_identifier(block, "Label", "port label", label);
        // Labels that differ only in `-`, `.` and `_` would give the same environment variable.
        if !self.labels.insert((task.cloned(), label.replace(['-', '.'], "_"))) {
            block.error("Label", "another port has the same label");
        }
        let host_network = block.text("HostNetwork").filter(|name| *name != "default").map(Name::from);
        if let Some(name) = host_network.as_ref().filter(|name| !(name.starts_with("${") && name.ends_with('}'))) {
            check_identifier(block, "HostNetwork", "host_network", name);
        }
        let fixed = block.number("Value", 0..=u16::MAX).filter(|&number| number != 0);
        let shared = block.flag("IgnoreCollision").unwrap_or(false);
        if shared && fixed.is_none() {
            block.error("IgnoreCollision", "ignore_collision is only for a static port");
        }
        if let Some(number) = fixed.filter(|&number| !shared && !self.numbers.insert((host_network.clone(), number))) {
            block.error("Value", format!("another port in the group is {number} too"));
        }
        // -1 means the same port as on the host, which is also the default.
        let to = block.number("To", -1..=i32::from(u16::MAX)).and_then(|to| u16::try_from(to).ok());
        Port { label: label.into(), fixed, to: to.filter(|&to| to != 0), task: task.cloned(), host_network, shared }
    }
}

/// Checks what the group's mode means for its ports and tasks.
pub fn check(block: &ObjectReader, group: &Group) {
    let Network { mode, hostname, .. } = &group.network;
    if *mode != NetworkMode::Host && group.ports.iter().any(|port| port.shared) {
        block.error("Networks", "ignore_collision is only for the network mode \"host\"");
    }
    if *mode == NetworkMode::None && !group.ports.is_empty() {
        block.warn("Networks", "in the network mode \"none\", only the group's own tasks can reach its ports");
    }
    for task in &group.tasks {
        let name = quote(&task.name);
        match task.driver.config().container_network() {
            Some(container) if *mode != NetworkMode::Host && container.has_own_network => {
                block.warn("Networks", format!("task {name} has a network_mode, and so is not on the group's network"));
            }
            None if hostname.is_some() => {
                block.warn("Networks", format!("hostname has no effect on task {name}, as it is not a container"));
            }
            _ => {}
        }
    }
}

/// Writes the group's own `Networks` if `task` is `None`, and otherwise the `Networks` in that task's resources.
pub fn write(group: &Group, task: Option<&Name>) -> Option<[Value; 1]> {
    let unset = Network::default();
    let network = if task.is_some() { &unset } else { &group.network };
    let own_ports = || group.ports.iter().filter(|port| port.task.as_ref() == task);
    let ports =
        |is_static: bool| non_empty_list(own_ports().filter(|port| port.fixed.is_some() == is_static).map(write_port));
    let Dns { servers, searches, options } = &network.dns;
    let texts = |texts: &[String]| non_empty_list(texts.iter().map(|text| json!(text)));
    let dns = object!({"Servers": texts(servers), "Searches": texts(searches), "Options": texts(options)});
    (*network != unset || own_ports().next().is_some()).then(|| {
        [without_zeros(object!({
            "Mode": network.mode.as_str(),
            "Hostname": network.hostname.as_deref().unwrap_or_default(),
            "DNS": (network.dns != unset.dns).then_some(dns),
            "ReservedPorts": ports(true),
            "DynamicPorts": ports(false),
        }))]
    })
}

fn write_port(port: &Port) -> Value {
    without_zeros(object!({
        "Label": port.label,
        "Value": port.fixed.unwrap_or(0),
        "To": port.to.unwrap_or(0),
        "HostNetwork": port.host_network.as_deref().unwrap_or("default"),
        "IgnoreCollision": port.shared,
    }))
}
