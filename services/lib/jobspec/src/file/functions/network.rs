//! Functions on IPv4 and IPv6 prefixes.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::{Args, CallResult, Function, UNLIMITED, function};
use crate::file::source::quoted;

pub(super) const FUNCTIONS: &[Function] = &[
    function("cidrhost", 2..=2, cidrhost),
    function("cidrnetmask", 1..=1, cidrnetmask),
    function("cidrsubnet", 3..=3, cidrsubnet),
    function("cidrsubnets", 1..=UNLIMITED, cidrsubnets),
];

#[derive(Clone, Copy)]
struct Prefix {
    /// The network's first address.
    first: u128,
    /// The number of bits in an address: 32 or 128.
    width: u32,
    host_bits: u32,
}

/// A number with the lowest `count` bits set.
fn ones(count: u32) -> u128 {
    u128::MAX.checked_shr(128 - count).unwrap_or(0)
}

impl Prefix {
    fn parse(text: &str) -> Result<Self, String> {
        let parsed = text.split_once('/').and_then(|(address, length)| {
            let (bits, width) = match address.parse().ok()? {
                IpAddr::V4(address) => (address.to_bits().into(), 32_u32),
                IpAddr::V6(address) => (address.to_bits(), 128),
            };
            let host_bits = width.checked_sub(length.parse().ok()?)?;
            Some(Self { first: bits & !ones(host_bits), width, host_bits })
        });
        parsed.ok_or_else(|| format!("{} is not a prefix like \"10.0.0.0/16\"", quoted(text)))
    }

    fn address(self, bits: u128) -> String {
        if self.width == 32 {
            Ipv4Addr::from_bits(bits as u32).to_string()
        } else {
            Ipv6Addr::from_bits(bits).to_string()
        }
    }

    /// The number of host bits in a subnet whose prefix is `new_bits` longer.
    fn subnet_host_bits(self, new_bits: usize) -> Result<u32, String> {
        let left = u32::try_from(new_bits).ok().and_then(|new_bits| self.host_bits.checked_sub(new_bits));
        left.ok_or_else(|| format!("the prefix can grow by only {} bits", self.host_bits))
    }

    fn subnet(self, offset: u128, host_bits: u32) -> String {
        format!("{}/{}", self.address(self.first | offset), self.width - host_bits)
    }
}

fn cidrhost(args: &Args) -> CallResult {
    let prefix = Prefix::parse(&args.text(0)?)?;
    let host = args.integer(1)?;
    let last = ones(prefix.host_bits);
    let magnitude = u128::from(host.unsigned_abs());
    // A negative number counts back from the end.
    let offset =
        if host < 0 { last.checked_sub(magnitude - 1) } else { Some(magnitude).filter(|magnitude| *magnitude <= last) };
    Ok(prefix.address(prefix.first | offset.ok_or_else(|| format!("the prefix has no host number {host}"))?).into())
}

fn cidrnetmask(args: &Args) -> CallResult {
    let prefix = Prefix::parse(&args.text(0)?)?;
    Ok(prefix.address(!ones(prefix.host_bits)).into())
}

fn cidrsubnet(args: &Args) -> CallResult {
    let prefix = Prefix::parse(&args.text(0)?)?;
    let number = args.unsigned(2)? as u128;
    let host_bits = prefix.subnet_host_bits(args.unsigned(1)?)?;
    if number > ones(prefix.host_bits - host_bits) {
        return Err(format!("there is no subnet number {number} with so few new bits"));
    }
    Ok(prefix.subnet(number.checked_shl(host_bits).unwrap_or(0), host_bits).into())
}

fn cidrsubnets(args: &Args) -> CallResult {
    let prefix = Prefix::parse(&args.text(0)?)?;
    let mut next_free = Some(0_u128);
    let subnets = (1..args.values.len()).map(|index| {
        let host_bits = prefix.subnet_host_bits(args.unsigned(index)?)?;
        let aligned =
            next_free.and_then(|next_free| next_free.checked_add(ones(host_bits))).map(|end| end & !ones(host_bits));
        let offset = aligned.filter(|offset| *offset <= ones(prefix.host_bits));
        let offset = offset.ok_or_else(|| format!("no addresses are left for subnet {index}"))?;
        next_free = (offset | ones(host_bits)).checked_add(1);
        Ok(prefix.subnet(offset, host_bits))
    });
    subnets.collect()
}
