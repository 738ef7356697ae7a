//! The stages of a `sockaddr` pipeline, and the attributes that they select and sort by.

use std::cmp::Ordering;

use orch_model::job::pattern::Pattern;

use super::network::{Network, ranges_of_rfc};
use crate::Address;
use crate::error::Result;

pub const MAX_PATTERN_BYTES: usize = 64 << 10;

/// One of the host's addresses as it passes through the pipeline. A `math` stage changes `network`, and `original`
/// stays as the host reported it.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub network: Network,
    pub original: &'a Address,
}

pub type Stage = Box<dyn Fn(&mut Vec<Entry>)>;
pub type Attribute = fn(&Entry) -> String;
type Filter = Box<dyn Fn(&Entry) -> bool>;
type Order = fn(&Entry, &Entry) -> Ordering;

pub fn attribute(name: &str) -> Result<Attribute> {
    /// 1 if the network reserves its first and last address, as an IPv4 network of more than two does. Otherwise 0.
    fn reserved(entry: &Entry) -> u128 {
        (entry.network.ip.is_ipv4() && entry.network.prefix < 31).into()
    }
    Ok(match name.to_ascii_lowercase().as_str() {
        "name" => |entry| entry.original.interface.clone(),
        "flags" => |entry| entry.original.flags.join("|"),
        "type" => |entry| if entry.network.ip.is_ipv4() { "IPv4" } else { "IPv6" }.into(),
        "string" => |entry| entry.network.to_string(),
        "address" | "host" => |entry| entry.network.ip.to_string(),
        "port" => |_| "0".into(),
        "mask_bits" => |entry| entry.network.prefix.to_string(),
        "netmask" => |entry| entry.network.with_bits(!entry.network.host_mask()).ip.to_string(),
        "network" => |entry| entry.network.nth(0).ip.to_string(),
        "broadcast" => |entry| entry.network.nth(u128::MAX).ip.to_string(),
        "first_usable" => |entry| entry.network.nth(reserved(entry)).ip.to_string(),
        "last_usable" => |entry| entry.network.nth(u128::MAX - reserved(entry)).ip.to_string(),
        "size" => |entry| entry.network.host_mask().saturating_add(1).to_string(),
        "uint32" | "uint128" => |entry| entry.network.bits().to_string(),
        "binary" => |entry| format!("{:01$b}", entry.network.bits(), entry.network.width() as usize),
        "hex" => |entry| format!("{:01$x}", entry.network.bits(), entry.network.width() as usize / 4),
        "octets" => |entry| {
            let bytes = entry.network.bits().to_be_bytes().map(|byte| byte.to_string());
            bytes[16 - entry.network.width() as usize / 8..].join(" ")
        },
        _ => return Err("there is no such attribute; try address, name, network or mask_bits".into()),
    })
}

pub fn stage(command: &[&str]) -> Result<Stage> {
    const NOT_A_NUMBER: &str = "limit and offset take a whole number";
    Ok(match *command {
        [verb @ ("include" | "exclude"), selector, wanted] => {
            let filter = filter(selector, wanted)?;
            let keeps = verb == "include";
            Box::new(move |all| all.retain(|entry| filter(entry) == keeps))
        }
        ["limit", max] => {
            let max = max.parse().map_err(|_| NOT_A_NUMBER)?;
            Box::new(move |all| all.truncate(max))
        }
        ["offset", count] => {
            let count: isize = count.parse().map_err(|_| NOT_A_NUMBER)?;
            Box::new(move |all| {
                let skipped = if count < 0 { all.len().saturating_add_signed(count) } else { count as usize };
                all.drain(..skipped.min(all.len()));
            })
        }
        ["unique", name] => {
            let attribute = attribute(name)?;
            Box::new(move |all| all.dedup_by_key(|entry| attribute(entry)))
        }
        ["sort", clauses] => sort(clauses)?,
        ["math", operation, amount] => math(operation, amount)?,
        _ => return Err("the stages are include, exclude, sort, unique, limit, offset and math".into()),
    })
}

fn filter(selector: &str, wanted: &str) -> Result<Filter> {
    let alternatives = || wanted.split('|').map(|word| word.trim().to_ascii_lowercase());
    Ok(match selector.to_ascii_lowercase().as_str() {
        name @ ("name" | "address" | "port") => {
            let attribute = attribute(if name == "address" { "string" } else { name })?;
            let pattern = Pattern::stored(wanted, MAX_PATTERN_BYTES);
            let pattern = pattern.map_err(|_| "a name or an address is selected by a short regular expression")?;
            // An address matches both with its prefix length and without it.
            Box::new(move |entry| {
                let text = attribute(entry);
                let finds = |text| pattern.for_search(text, usize::MAX).is_ok_and(|regex| regex.is_match(text));
                finds(&text) || text.split_once('/').is_some_and(|(ip, _)| finds(ip))
            })
        }
        "network" => {
            let all: Vec<_> = alternatives()
                .map(|word| Network::parse(&word))
                .collect::<Option<_>>()
                .ok_or("a network is written like 10.0.0.0/8")?;
            Box::new(move |entry| all.iter().any(|outer| entry.network.is_within(*outer)))
        }
        "rfc" => {
            let all: Vec<_> = alternatives()
                .map(|word| ranges_of_rfc(&word))
                .collect::<Option<_>>()
                .ok_or("orch does not know this RFC; use network")?;
            Box::new(move |entry| all.iter().any(|ranges| entry.network.is_within_any(ranges)))
        }
        "size" => {
            let all: Vec<u32> = alternatives()
                .map(|word| word.parse().ok())
                .collect::<Option<_>>()
                .ok_or("a size is a prefix's length")?;
            Box::new(move |entry| all.contains(&entry.network.prefix))
        }
        "type" if alternatives().all(|word| ["ip", "ipv4", "ipv6", "unix"].contains(&word.as_str())) => {
            let [four, six] = ["ipv4", "ipv6"].map(|family| alternatives().any(|word| word == "ip" || word == family));
            Box::new(move |entry| if entry.network.ip.is_ipv4() { four } else { six })
        }
        "flag" | "flags" => {
            let all = alternatives().map(|word| flag(&word)).collect::<Result<Vec<_>>>()?;
            Box::new(move |entry| all.iter().all(|filter| filter(entry)))
        }
        _ => return Err("it selects by name, address, network, rfc, size, port, flag, or the type IPv4 or IPv6".into()),
    })
}

fn flag(name: &str) -> Result<Filter> {
    let within = |ranges: &'static str| -> Filter { Box::new(move |entry| entry.network.host().is_within_any(ranges)) };
    Ok(match name {
        "up" | "broadcast" | "loopback" | "multicast" | "point-to-point" => {
            let name = name.replace('-', "");
            Box::new(move |entry| entry.original.flags.contains(&name.as_str()))
        }
        "down" => Box::new(|entry| !entry.original.flags.contains(&"up")),
        "forwardable" => Box::new(|entry| entry.network.is_forwardable()),
        "unspecified" => within("0.0.0.0 ::"),
        "link-local unicast" => within("169.254.0.0/16 fe80::/10"),
        "link-local multicast" => within("224.0.0.0/24 ff02::/16"),
        "interface-local multicast" => within("ff01::/16"),
        "global unicast" => {
            let is_other =
                within("0.0.0.0 127.0.0.0/8 169.254.0.0/16 224.0.0.0/4 255.255.255.255 ::/127 fe80::/10 ff00::/8");
            Box::new(move |entry| !is_other(entry))
        }
        _ => return Err("there is no such flag; try up, loopback or forwardable".into()),
    })
}

fn sort(clauses: &str) -> Result<Stage> {
    fn in_one_family(one: &Entry, other: &Entry, order: Ordering) -> Ordering {
        if one.network.width() == other.network.width() { order } else { Ordering::Equal }
    }
    let clause = |clause: &str| {
        let order: Order = match clause.trim_start_matches(['+', '-']) {
            "address" => |one, other| in_one_family(one, other, one.network.ip.cmp(&other.network.ip)),
            "size" => |one, other| in_one_family(one, other, one.network.prefix.cmp(&other.network.prefix)),
            "type" => |one, other| one.network.width().cmp(&other.network.width()),
            "name" => |one, other| one.original.interface.cmp(&other.original.interface),
            "default" => |one, other| other.original.is_default.cmp(&one.original.is_default),
            "private" => |one, other| other.network.is_special().cmp(&one.network.is_special()),
            "port" => |_, _| Ordering::Equal,
            _ => return Err("it sorts by address, default, name, port, private, size and type".into()),
        };
        Ok((order, clause.starts_with('-')))
    };
    let clauses = clauses.to_ascii_lowercase().split(',').map(str::trim).map(clause).collect::<Result<Vec<_>>>()?;
    Ok(Box::new(move |all| {
        let comes_before = |one: &Entry, other: &Entry| {
            let mut orders = clauses
                .iter()
                .map(|(order, is_descending)| if *is_descending { order(other, one) } else { order(one, other) });
            orders.find(|order| order.is_ne()) == Some(Ordering::Less)
        };
        // Addresses of different families are not ordered. That is not a total order, which the standard sorts require,
        // so this is an insertion sort.
        for next in 1..all.len() {
            let position =
                all[..next].iter().rposition(|entry| !comes_before(&all[next], entry)).map_or(0, |before| before + 1);
            all[position..=next].rotate_right(1);
        }
    }))
}

fn math(operation: &str, amount: &str) -> Result<Stage> {
    let is_signed = amount.starts_with(['+', '-']);
    let change: fn(Network, i64) -> Network = match operation.to_ascii_lowercase().as_str() {
        "address" if is_signed => {
            |network, amount| network.with_bits(network.bits().wrapping_add_signed(amount.into()))
        }
        "network" if is_signed => |network, amount| network.nth(i128::from(amount) as u128),
        "mask" if !is_signed => |network, length| {
            let masked = Network { prefix: length.min(network.width().into()) as u32, ..network }.nth(0);
            Network { prefix: masked.prefix.min(network.prefix), ..masked }
        },
        _ => return Err("math takes address or network and a number with a sign, or mask and one without".into()),
    };
    let amount = amount.parse().map_err(|_| "math takes a whole number")?;
    Ok(Box::new(move |all| {
        for entry in all {
            entry.network = change(entry.network, amount);
        }
    }))
}
