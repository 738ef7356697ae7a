//! Reads `network` blocks and their ports.

use std::collections::BTreeSet;

use orch_events::job::Port;

use super::cursor::{Cursor, quote, suggest};
use super::job::check_word;
use super::{limits, unsupported};

const NETWORKS: usize = 16;
const PORT_LISTS: [&str; 2] = ["ReservedPorts", "DynamicPorts"];

/// The ports of all of a group's networks, the static ones first.
pub fn group_ports(group: &mut Cursor) -> Vec<Port> {
    let mut taken = Taken::default();
    let lists = group.blocks("Networks", NETWORKS, |network| {
        settings(network);
        PORT_LISTS.map(|key| network.blocks(key, limits::PORTS, |block| port(block, &mut taken)))
    });
    let mut ports: Vec<Port> = lists.into_iter().flatten().flatten().collect();
    if ports.len() > limits::PORTS {
        group.error("Networks", format!("the group has {} ports, and the limit is {}", ports.len(), limits::PORTS));
    }
    ports.sort_by_key(|port| port.fixed.is_none());
    ports
}

/// The older `network` block in a task's `resources`, which is accepted as long as it asks for no port.
pub fn task_networks(resources: &mut Cursor) {
    resources.blocks("Networks", NETWORKS, |network| {
        settings(network);
        if PORT_LISTS.map(|key| network.take_is_set(key)).contains(&true) {
            let message = "orch does not support ports in a task's resources yet";
            network.error_with_help("", message, "move the network block to the group");
        }
    });
}

fn settings(network: &mut Cursor) {
    match network.text("Mode") {
        None | Some("host") => {}
        Some(mode) if matches!(mode, "bridge" | "none") || mode.starts_with("cni/") => {
            unsupported::refuse_one(network, "Mode", &format!("the network mode {}", quote(mode)));
        }
        Some(mode) => {
            network.error_with_help("Mode", format!("unknown network mode {}", quote(mode)), suggest(mode, &["host"]));
        }
    }
    for (key, name) in [("MBits", "mbits"), ("Device", "device"), ("CIDR", "cidr"), ("IP", "ip")] {
        unsupported::obsolete(network, key, name);
    }
    unsupported::refuse(network, unsupported::NETWORK);
}

#[derive(Default)]
struct Taken {
    labels: BTreeSet<String>,
    numbers: BTreeSet<u16>,
}

fn port(block: &mut Cursor, taken: &mut Taken) -> Port {
    let label = block.required_text("Label", "a port");
    block.name_place("port", label);
    check_word(block, "Label", "port label", label);
    // Labels that differ only in these ways would name the same variable.
    if !taken.labels.insert(label.replace(['-', '.'], "_")) {
        block.error("Label", "another port in the group has the same label");
    }
    let fixed = block.number("Value", 0..=u16::MAX).filter(|&number| number != 0);
    if let Some(number) = fixed.filter(|&number| !taken.numbers.insert(number)) {
        block.error("Value", format!("another port in the group is {number} too"));
    }
    // -1 says "the same as the host's port", which is also what no value says.
    let to = block.number("To", -1..=i32::from(u16::MAX)).and_then(|to| u16::try_from(to).ok()).filter(|&to| to != 0);
    if block.text("HostNetwork").is_some_and(|name| name != "default") {
        unsupported::refuse_one(block, "HostNetwork", "host_network");
    }
    unsupported::refuse(block, unsupported::PORT);
    Port { label: label.into(), fixed, to, ..Port::default() }
}
