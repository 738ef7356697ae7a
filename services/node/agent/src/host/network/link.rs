//! The veth pair that connects an alloc's namespace to the host.
//!
//! There is no bridge device: each pair has a route of its own. So the kernel's routing table is the only list of the
//! addresses in use, for all the nodes on a host, and if two want the same address the kernel refuses the second.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::path::Path;
use std::{fs, io};

use orch_model::AllocId;
use orch_node_core::INTERFACE;

use super::{Subnet, in_namespace, tool};

/// The prefix of the name of the host's end.
pub const PREFIX: &str = "orch";
/// The longest name that Linux gives a link.
const MAX_NAME_BYTES: usize = 15;

/// The host's end of a veth pair.
pub struct Link {
    pub name: String,
    /// The interface's alias, which has the full ids of the node and the alloc. `name` is too short to be unique, so
    /// only the alias proves that the interface is this alloc's.
    pub label: String,
    /// Picks the first address to try.
    seed: u32,
}

impl Link {
    pub fn new(alloc: AllocId, label: String) -> Self {
        let digits = alloc.to_string().replace('-', "");
        let name = PREFIX.chars().chain(digits.chars()).take(MAX_NAME_BYTES).collect();
        Self { name, label, seed: u32::from_str_radix(&alloc.short(), 16).unwrap_or(0) }
    }

    pub fn is_present(&self) -> io::Result<bool> {
        Ok(tool::ip_show("link")?.iter().any(|link| link["ifname"] == *self.name && link["ifalias"] == *self.label))
    }

    /// Creates the pair in place of whatever an earlier try has left, and returns the alloc's address. That is
    /// `preferred` if it is still free.
    pub fn create(&self, namespace: &Path, subnet: Subnet, preferred: Option<Ipv4Addr>) -> io::Result<Ipv4Addr> {
        let Self { name, label, .. } = self;
        let gateway = subnet.gateway();
        // Deleting either end of a leftover pair deletes both. The end inside the alloc's namespace is certainly the
        // alloc's, so that is the one to delete.
        in_namespace(namespace, || {
            let is_left_over = tool::ip_show("link")?.iter().any(|link| link["ifname"] == INTERFACE);
            if is_left_over { tool::ip(&format!("link delete {INTERFACE}")) } else { Ok(()) }
        })?;
        let routes = tool::ip_show("route")?;
        let taken: BTreeSet<Ipv4Addr> = routes.iter().filter_map(|route| route["dst"].as_str()?.parse().ok()).collect();
        let address = preferred.into_iter().chain(subnet.addresses(self.seed)).find(|address| !taken.contains(address));
        let address = address.ok_or_else(|| io::Error::other(format!("no address is free in {subnet}")))?;

        let add = ["link", "add", name, "type", "veth", "peer", "name", INTERFACE, "netns"].map(Path::new);
        tool::run("ip", &[&add[..], &[namespace]].concat(), "")?;
        tool::ip(&format!(
            "link set {name} alias {label} up
             address add {gateway}/32 dev {name}
             route add {address}/32 dev {name} src {gateway}"
        ))?;
        let commands = format!(
            "link set {INTERFACE} up
             address add {address}/32 dev {INTERFACE}
             route add {gateway}/32 dev {INTERFACE}
             route add default via {gateway}"
        );
        in_namespace(namespace, || tool::ip(&commands)).map(|()| address)
    }

    /// Enables IP forwarding on the host. `from_loopback` also routes packets from loopback addresses, for a port that
    /// is published on one.
    pub fn enable_forwarding(&self, from_loopback: bool) -> io::Result<()> {
        enable_sysctl("ip_forward")?;
        if from_loopback { enable_sysctl(&format!("conf/{}/route_localnet", self.name)) } else { Ok(()) }
    }

    pub fn remove(&self) -> io::Result<()> {
        if self.is_present()? { tool::ip(&format!("link delete {}", self.name)) } else { Ok(()) }
    }
}

/// Enables a sysctl. It is written only if it is off, because `/proc/sys` may be read-only.
fn enable_sysctl(setting: &str) -> io::Result<()> {
    let path = format!("/proc/sys/net/ipv4/{setting}");
    let set = fs::read(&path).and_then(|value| if value.starts_with(b"1") { Ok(()) } else { fs::write(&path, "1") });
    set.map_err(|error| io::Error::new(error.kind(), format!("could not set {path}: {error}")))
}
