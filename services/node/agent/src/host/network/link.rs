//! The pair of links that joins an alloc's namespace to the host.
//!
//! Each pair is routed, and shares nothing with any other. So the kernel's routing table is the only list of the
//! addresses in use, for all the nodes on a host, and of two that want the same address it refuses the second.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::path::Path;
use std::{fs, io};

use orch_model::AllocId;
use orch_node_core::INTERFACE;

use super::{Subnet, inside, tool};

/// How the name of the host's end begins.
pub const PREFIX: &str = "orch";
/// The longest name that Linux gives a link.
const MAX_NAME_BYTES: usize = 15;

/// The host's end.
pub struct Link {
    pub name: String,
    /// Its alias, which alone proves whose it is.
    pub label: String,
    seed: u32,
}

impl Link {
    pub fn new(alloc: AllocId, label: String) -> Self {
        let digits = alloc.to_string().replace('-', "");
        let name = PREFIX.chars().chain(digits.chars()).take(MAX_NAME_BYTES).collect();
        Self { name, label, seed: u32::from_str_radix(&alloc.short(), 16).unwrap_or(0) }
    }

    pub fn is_present(&self) -> io::Result<bool> {
        Ok(tool::listed("link")?.iter().any(|link| link["ifname"] == *self.name && link["ifalias"] == *self.label))
    }

    /// Replaces whatever an earlier try has left. The address is `preferred` if that is still free.
    pub fn create(&self, namespace: &Path, subnet: Subnet, preferred: Option<Ipv4Addr>) -> io::Result<Ipv4Addr> {
        let (Self { name, label, .. }, gateway) = (self, subnet.gateway());
        // Either end takes the other with it, and this one is in a namespace that is provably the alloc's.
        inside(namespace, || {
            let is_left = tool::listed("link")?.iter().any(|link| link["ifname"] == INTERFACE);
            if is_left { tool::ip(&format!("link delete {INTERFACE}")) } else { Ok(()) }
        })?;
        let routes = tool::listed("route")?;
        let taken: BTreeSet<Ipv4Addr> = routes.iter().filter_map(|route| route["dst"].as_str()?.parse().ok()).collect();
        let address = preferred.into_iter().chain(subnet.addresses(self.seed)).find(|it| !taken.contains(it));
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
        inside(namespace, || tool::ip(&commands)).map(|()| address)
    }

    /// Has the host forward packets, and those from its own loopback addresses too if a port is on one.
    pub fn let_pass(&self, from_loopback: bool) -> io::Result<()> {
        switch_on("ip_forward")?;
        if from_loopback { switch_on(&format!("conf/{}/route_localnet", self.name)) } else { Ok(()) }
    }

    pub fn remove(&self) -> io::Result<()> {
        if self.is_present()? { tool::ip(&format!("link delete {}", self.name)) } else { Ok(()) }
    }
}

/// One that is on already need not be writable.
fn switch_on(setting: &str) -> io::Result<()> {
    let path = format!("/proc/sys/net/ipv4/{setting}");
    let set = fs::read(&path).and_then(|value| if value.starts_with(b"1") { Ok(()) } else { fs::write(&path, "1") });
    set.map_err(|error| io::Error::new(error.kind(), format!("could not set {path}: {error}")))
}
