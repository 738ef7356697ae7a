//! An IP address with its network's prefix length, and the special ranges that it can be in.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// The ranges that each RFC reserves.
const RFCS: [(&str, &str); 12] = [
    ("1112", "240.0.0.0/4"),
    ("1122", "0.0.0.0/8 127.0.0.0/8"),
    ("1918", "10.0.0.0/8 172.16.0.0/12 192.168.0.0/16"),
    ("2544", "198.18.0.0/15"),
    ("3056", "2002::/16"),
    ("3171", "224.0.0.0/4"),
    ("3849", "2001:db8::/32"),
    ("3927", "169.254.0.0/16"),
    ("4193", "fc00::/7"),
    ("5737", "192.0.2.0/24 198.51.100.0/24 203.0.113.0/24"),
    ("6598", "100.64.0.0/10"),
    ("6890", SPECIAL),
];
/// The special-purpose ranges of RFC 6890, which go-sockaddr treats as private.
const SPECIAL: &str = "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24 \
    192.0.2.0/24 192.88.99.0/24 192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 240.0.0.0/4 \
    ::/127 64:ff9b::/96 ::ffff:0:0/96 100::/64 2001::/23 2001:db8::/32 2002::/16 fc00::/7 fe80::/10";
/// The ranges that routers do not forward.
const NOT_FORWARDABLE: &str = "0.0.0.0/8 127.0.0.0/8 169.254.0.0/16 192.0.0.0/24 192.0.2.0/24 198.51.100.0/24 \
    203.0.113.0/24 240.0.0.0/4 ::/127 ::ffff:0:0/96 2001:10::/28 2001:db8::/32 fe80::/10";

#[derive(Clone, Copy)]
pub struct Network {
    pub ip: IpAddr,
    pub prefix: u32,
}

pub fn ranges_of_rfc(number: &str) -> Option<&'static str> {
    RFCS.iter().find(|(rfc, _)| *rfc == number).map(|(_, ranges)| *ranges)
}

impl Network {
    pub fn parse(text: &str) -> Option<Self> {
        let (ip, prefix) = text.split_once('/').map_or((text, None), |(ip, prefix)| (ip, Some(prefix)));
        let host = Self { ip: ip.parse().ok()?, prefix: 0 }.host();
        let prefix = prefix.map_or(Ok(host.prefix), str::parse).ok().filter(|prefix| *prefix <= host.prefix)?;
        Some(Self { prefix, ..host })
    }

    /// The number of bits in the address.
    pub fn width(self) -> u32 {
        if self.ip.is_ipv4() { 32 } else { 128 }
    }

    pub fn bits(self) -> u128 {
        match self.ip {
            IpAddr::V4(ip) => ip.to_bits().into(),
            IpAddr::V6(ip) => ip.to_bits(),
        }
    }

    /// Replaces the address. Bits beyond its width are dropped.
    pub fn with_bits(self, bits: u128) -> Self {
        let ip =
            if self.ip.is_ipv4() { Ipv4Addr::from_bits(bits as u32).into() } else { Ipv6Addr::from_bits(bits).into() };
        Self { ip, ..self }
    }

    /// The mask of the bits that distinguish the network's hosts.
    pub fn host_mask(self) -> u128 {
        u128::MAX.checked_shr(128 - self.width().saturating_sub(self.prefix)).unwrap_or(0)
    }

    /// The address at `offset` within the network. The offset wraps around.
    pub fn nth(self, offset: u128) -> Self {
        self.with_bits(self.bits() & !self.host_mask() | offset & self.host_mask())
    }

    /// The same address as a network of one host: a /32 or a /128.
    pub fn host(self) -> Self {
        Self { prefix: self.width(), ..self }
    }

    pub fn is_within(self, outer: Self) -> bool {
        self.prefix >= outer.prefix && Self { prefix: outer.prefix, ..self }.nth(0).ip == outer.nth(0).ip
    }

    /// `ranges` are separated by spaces.
    pub fn is_within_any(self, ranges: &str) -> bool {
        ranges.split(' ').filter_map(Self::parse).any(|range| self.is_within(range))
    }

    pub fn is_special(self) -> bool {
        self.host().is_within_any(SPECIAL)
    }

    pub fn is_forwardable(self) -> bool {
        !self.host().is_within_any(NOT_FORWARDABLE)
    }
}

impl fmt::Display for Network {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.prefix == self.width() { write!(f, "{}", self.ip) } else { write!(f, "{}/{}", self.ip, self.prefix) }
    }
}
