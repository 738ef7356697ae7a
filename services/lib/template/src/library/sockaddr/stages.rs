//! The stages of a `sockaddr` pipeline, and the attributes that they go by.

use std::cmp::Ordering;

use orch_model::job::pattern::Pattern;

use super::network::{Network, ranges_of_rfc};
use crate::Address;
use crate::error::Result;

pub const MAX_PATTERN_BYTES: usize = 64 << 10;

/// One of the host's addresses, which `math` may have changed.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub network: Network,
    pub origin: &'a Address,
}

pub type Stage = Box<dyn Fn(&mut Vec<Entry>)>;
pub type Attribute = fn(&Entry) -> String;
type Test = Box<dyn Fn(&Entry) -> bool>;
type Order = fn(&Entry, &Entry) -> Ordering;

pub fn attribute(name: &str) -> Result<Attribute> {
    /// IPv4 keeps the first and the last address of a network for itself.
    fn reserved(entry: &Entry) -> u128 {
        (entry.network.ip.is_ipv4() && entry.network.prefix < 31).into()
    }
    Ok(match name.to_ascii_lowercase().as_str() {
        "name" => |it| it.origin.interface.clone(),
        "flags" => |it| it.origin.flags.join("|"),
        "type" => |it| if it.network.ip.is_ipv4() { "IPv4" } else { "IPv6" }.into(),
        "string" => |it| it.network.to_string(),
        "address" | "host" => |it| it.network.ip.to_string(),
        "port" => |_| "0".into(),
        "mask_bits" => |it| it.network.prefix.to_string(),
        "netmask" => |it| it.network.with_bits(!it.network.host_mask()).ip.to_string(),
        "network" => |it| it.network.nth(0).ip.to_string(),
        "broadcast" => |it| it.network.nth(u128::MAX).ip.to_string(),
        "first_usable" => |it| it.network.nth(reserved(it)).ip.to_string(),
        "last_usable" => |it| it.network.nth(u128::MAX - reserved(it)).ip.to_string(),
        "size" => |it| it.network.host_mask().saturating_add(1).to_string(),
        "uint32" | "uint128" => |it| it.network.bits().to_string(),
        "binary" => |it| format!("{:01$b}", it.network.bits(), it.network.width() as usize),
        "hex" => |it| format!("{:01$x}", it.network.bits(), it.network.width() as usize / 4),
        "octets" => |it| {
            let bytes = it.network.bits().to_be_bytes().map(|byte| byte.to_string());
            bytes[16 - it.network.width() as usize / 8..].join(" ")
        },
        _ => return Err("there is no such attribute; try address, name, network or mask_bits".into()),
    })
}

pub fn stage(command: &[&str]) -> Result<Stage> {
    const NO_NUMBER: &str = "limit and offset take a whole number";
    Ok(match *command {
        [verb @ ("include" | "exclude"), selector, wanted] => {
            let (test, keeps) = (test(selector, wanted)?, verb == "include");
            Box::new(move |all| all.retain(|entry| test(entry) == keeps))
        }
        ["limit", most] => {
            let most = most.parse().map_err(|_| NO_NUMBER)?;
            Box::new(move |all| all.truncate(most))
        }
        ["offset", count] => {
            let count: isize = count.parse().map_err(|_| NO_NUMBER)?;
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

fn test(selector: &str, wanted: &str) -> Result<Test> {
    let each = || wanted.split('|').map(|it| it.trim().to_ascii_lowercase());
    Ok(match selector.to_ascii_lowercase().as_str() {
        name @ ("name" | "address" | "port") => {
            let attribute = attribute(if name == "address" { "string" } else { name })?;
            let pattern = Pattern::stored(wanted, MAX_PATTERN_BYTES);
            let pattern = pattern.map_err(|_| "a name or an address is selected by a short regular expression")?;
            // An address is found with its prefix and without.
            Box::new(move |it| {
                let text = attribute(it);
                let finds = |text| pattern.for_search(text, usize::MAX).is_ok_and(|regex| regex.is_match(text));
                finds(&text) || text.split_once('/').is_some_and(|(ip, _)| finds(ip))
            })
        }
        "network" => {
            let all: Vec<_> = each()
                .map(|it| Network::parse(&it))
                .collect::<Option<_>>()
                .ok_or("a network is written like 10.0.0.0/8")?;
            Box::new(move |it| all.iter().any(|outer| it.network.lies_in(*outer)))
        }
        "rfc" => {
            let all: Vec<_> = each()
                .map(|it| ranges_of_rfc(&it))
                .collect::<Option<_>>()
                .ok_or("orch does not know this RFC; use network")?;
            Box::new(move |it| all.iter().any(|ranges| it.network.lies_in_any(ranges)))
        }
        "size" => {
            let all: Vec<u32> =
                each().map(|it| it.parse().ok()).collect::<Option<_>>().ok_or("a size is a prefix's length")?;
            Box::new(move |it| all.contains(&it.network.prefix))
        }
        "type" if each().all(|it| ["ip", "ipv4", "ipv6", "unix"].contains(&it.as_str())) => {
            let [four, six] = ["ipv4", "ipv6"].map(|family| each().any(|it| it == "ip" || it == family));
            Box::new(move |it| if it.network.ip.is_ipv4() { four } else { six })
        }
        "flag" | "flags" => {
            let all = each().map(|it| flag(&it)).collect::<Result<Vec<_>>>()?;
            Box::new(move |it| all.iter().all(|test| test(it)))
        }
        _ => return Err("it selects by name, address, network, rfc, size, port, flag, or the type IPv4 or IPv6".into()),
    })
}

fn flag(name: &str) -> Result<Test> {
    let within = |ranges: &'static str| -> Test { Box::new(move |it| it.network.host().lies_in_any(ranges)) };
    Ok(match name {
        "up" | "broadcast" | "loopback" | "multicast" | "point-to-point" => {
            let name = name.replace('-', "");
            Box::new(move |it| it.origin.flags.contains(&name.as_str()))
        }
        "down" => Box::new(|it| !it.origin.flags.contains(&"up")),
        "forwardable" => Box::new(|it| it.network.is_forwardable()),
        "unspecified" => within("0.0.0.0 ::"),
        "link-local unicast" => within("169.254.0.0/16 fe80::/10"),
        "link-local multicast" => within("224.0.0.0/24 ff02::/16"),
        "interface-local multicast" => within("ff01::/16"),
        "global unicast" => {
            let is_other =
                within("0.0.0.0 127.0.0.0/8 169.254.0.0/16 224.0.0.0/4 255.255.255.255 ::/127 fe80::/10 ff00::/8");
            Box::new(move |it| !is_other(it))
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
            "name" => |one, other| one.origin.interface.cmp(&other.origin.interface),
            "default" => |one, other| other.origin.is_default.cmp(&one.origin.is_default),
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
                .map(|(order, is_falling)| if *is_falling { order(other, one) } else { order(one, other) });
            orders.find(|order| order.is_ne()) == Some(Ordering::Less)
        };
        // Addresses of two families have no order, which only a sort by insertion puts up with.
        for next in 1..all.len() {
            let place = all[..next].iter().rposition(|it| !comes_before(&all[next], it)).map_or(0, |before| before + 1);
            all[place..=next].rotate_right(1);
        }
    }))
}

fn math(operation: &str, amount: &str) -> Result<Stage> {
    let is_signed = amount.starts_with(['+', '-']);
    let change: fn(Network, i64) -> Network = match operation.to_ascii_lowercase().as_str() {
        "address" if is_signed => |it, amount| it.with_bits(it.bits().wrapping_add_signed(amount.into())),
        "network" if is_signed => |it, amount| it.nth(i128::from(amount) as u128),
        "mask" if !is_signed => |it, length| {
            let masked = Network { prefix: length.min(it.width().into()) as u32, ..it }.nth(0);
            Network { prefix: masked.prefix.min(it.prefix), ..masked }
        },
        _ => return Err("math takes address or network and a number with a sign, or mask and one without".into()),
    };
    let amount = amount.parse().map_err(|_| "math takes a whole number")?;
    Ok(Box::new(move |all| all.iter_mut().for_each(|entry| entry.network = change(entry.network, amount))))
}
