//! The subnet that an operator sets aside for allocs, and the host's own networks.

use std::net::{IpAddr, Ipv4Addr};
use std::str::FromStr;
use std::{fmt, io};

use orch_template::Address;
use serde_json::Value;

use super::tool;

/// A range of IPv4 addresses. In the bridge subnet, the first usable address is the gateway, and the others are for
/// allocs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Subnet {
    base: u32,
    prefix: u32,
}

/// The default is the same as Nomad's, because job files hard-code its gateway's address to reach the host.
impl Default for Subnet {
    fn default() -> Self {
        Self { base: Ipv4Addr::new(172, 26, 64, 0).to_bits(), prefix: 20 }
    }
}

impl Subnet {
    fn parse(text: &str) -> Option<Self> {
        let (address, prefix) = text.split_once('/')?;
        let prefix = prefix.parse().ok().filter(|prefix| (1..=32).contains(prefix))?;
        Some(Self { base: address.parse::<Ipv4Addr>().ok()?.to_bits() >> (32 - prefix) << (32 - prefix), prefix })
    }

    fn size(self) -> u32 {
        1 << (32 - self.prefix)
    }

    fn contains(self, address: Ipv4Addr) -> bool {
        address.to_bits().wrapping_sub(self.base) < self.size()
    }

    pub(super) fn gateway(self) -> Ipv4Addr {
        Ipv4Addr::from_bits(self.base + 1)
    }

    /// Every address that an alloc can have, starting at one that `seed` picks. So an address that was just released is
    /// seldom reused at once.
    pub(super) fn addresses(self, seed: u32) -> impl Iterator<Item = Ipv4Addr> {
        let count = self.size() - 3;
        (0..count).map(move |step| Ipv4Addr::from_bits(self.base + 2 + (seed % count + step) % count))
    }
}

impl FromStr for Subnet {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let subnet = Self::parse(text).filter(|subnet| (8..=30).contains(&subnet.prefix));
        subnet.ok_or("give an IPv4 subnet with a prefix from 8 to 30, such as 172.26.64.0/20")
    }
}

impl fmt::Display for Subnet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", Ipv4Addr::from_bits(self.base), self.prefix)
    }
}

/// How an operator says which of the host's addresses a `host_network` stands for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum HostNetwork {
    Address(IpAddr),
    Subnet(Subnet),
    Interface(String),
}

impl FromStr for HostNetwork {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let interface = || (!text.is_empty() && !text.contains('/')).then(|| Self::Interface(text.into()));
        let found = text.parse().ok().map(Self::Address).or(Subnet::parse(text).map(Self::Subnet)).or_else(interface);
        found.ok_or("give an address, an IPv4 subnet or the name of an interface")
    }
}

impl HostNetwork {
    pub(super) fn own_address(&self) -> io::Result<IpAddr> {
        let links = if matches!(self, Self::Address(_)) { Vec::new() } else { tool::ip_show("address")? };
        self.pick(&links)
            .ok_or_else(|| io::Error::other("this host has no IPv4 address in that subnet or on that interface"))
    }

    fn pick(&self, links: &[Value]) -> Option<IpAddr> {
        let mut own = links.iter().flat_map(|link| {
            let addresses = link["addr_info"].as_array().into_iter().flatten();
            addresses
                .filter_map(move |entry| Some((&link["ifname"], entry["local"].as_str()?.parse::<Ipv4Addr>().ok()?)))
        });
        let found = match self {
            Self::Address(address) => return Some(*address),
            Self::Subnet(subnet) => own.find(|&(_, address)| subnet.contains(address)),
            Self::Interface(name) => own.find(|(link, _)| *link == name.as_str()),
        };
        found.map(|(_, address)| address.into())
    }
}

/// Every address of every interface, for templates.
pub fn host_addresses() -> io::Result<Vec<Address>> {
    let (links, routes) = (tool::ip_show("address")?, tool::ip_show("route")?);
    let default = routes.iter().find(|route| route["dst"] == "default").map(|route| &route["dev"]);
    let read = |link: &Value, address: &Value| {
        Some(Address {
            interface: link["ifname"].as_str()?.to_owned(),
            ip: address["local"].as_str()?.parse().ok()?,
            prefix: address["prefixlen"].as_u64()?.try_into().ok()?,
            flags: flags(link["flags"].as_array()?),
            is_default: default == Some(&link["ifname"]),
        })
    };
    let of_link = |link: &Value| -> Vec<Address> {
        link["addr_info"].as_array().into_iter().flatten().filter_map(|address| read(link, address)).collect()
    };
    Ok(links.iter().flat_map(of_link).collect())
}

/// Translates iproute2's interface flags to the names that Go's `net` package uses, in Go's order.
fn flags(listed: &[Value]) -> Vec<&'static str> {
    let names = ["UP", "BROADCAST", "LOOPBACK", "POINTOPOINT", "MULTICAST", "LOWER_UP"];
    let named = names.into_iter().zip(["up", "broadcast", "loopback", "pointtopoint", "multicast", "running"]);
    named.filter(|(own, _)| listed.iter().any(|flag| flag == own)).map(|(_, name)| name).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn allocs_get_every_address_except_network_gateway_and_broadcast() {
        let subnet: Subnet = "10.0.0.13/29".parse().unwrap();
        assert_eq!((subnet.to_string(), subnet.gateway()), ("10.0.0.8/29".into(), [10, 0, 0, 9].into()));
        let last: Vec<_> = subnet.addresses(u32::MAX - 2).map(|address| address.octets()[3]).collect();
        assert_eq!(last, [13, 14, 10, 11, 12]);
        assert!(["10.0.0.0/31", "10.0.0.0/0", "10.0.0.0", "::/64"].iter().all(|text| text.parse::<Subnet>().is_err()));
    }

    #[test]
    fn a_host_network_is_named_by_address_subnet_or_interface() {
        let links = [
            json!({"ifname": "lo", "addr_info": [{"local": "127.0.0.1"}]}),
            json!({"ifname": "wg0", "addr_info": [{"local": "fd00::1"}, {"local": "10.1.2.3"}]}),
        ];
        let pick = |text: &str| text.parse::<HostNetwork>().unwrap().pick(&links);
        assert_eq!(["wg0", "10.1.0.0/16", "10.1.2.3/32", "10.1.2.3"].map(pick), [Some([10, 1, 2, 3].into()); 4]);
        assert_eq!(["eth0", "10.2.0.0/16"].map(pick), [None; 2]);
    }
}
