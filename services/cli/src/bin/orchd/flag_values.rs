//! Parsers for the values of flags. Each error says how to write the value.

use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use humantime::parse_duration;
use orch_model::Name;
use orch_node::{HostNetwork, HostVolume};

use crate::flags::Retention;

pub fn socket(text: &str) -> Result<PathBuf, &'static str> {
    let path = text.strip_prefix("unix://").unwrap_or(text);
    path.starts_with('/')
        .then(|| path.into())
        .ok_or("the engine must be on this host; give unix:// and an absolute path")
}

pub fn host_volume(text: &str) -> Result<(Name, HostVolume), &'static str> {
    let (key, rest) = text.split_once('=').ok_or("give NAME=PATH, or NAME=PATH:ro")?;
    let (path, mode) = rest.split_once(':').unwrap_or((rest, "rw"));
    if path.is_empty() || !matches!(mode, "ro" | "rw") {
        return Err("give NAME=PATH, or NAME=PATH:ro; the path may hold no colon");
    }
    Ok((name(key)?, HostVolume { path: path.into(), read_only: mode == "ro" }))
}

pub fn host_network(text: &str) -> Result<(Name, HostNetwork), &'static str> {
    match text.split_once('=').ok_or("give NAME=IP, NAME=CIDR or NAME=INTERFACE")? {
        ("default", _) => Err("the network \"default\" is the node's own address; set that with --advertise"),
        (key, network) => Ok((name(key)?, network.parse()?)),
    }
}

pub fn name(text: &str) -> Result<Name, &'static str> {
    let is_valid = (1..=128).contains(&text.len()) && !text.chars().any(char::is_control);
    is_valid.then(|| text.into()).ok_or("a name has 1 to 128 bytes, and no control characters")
}

pub fn label(text: &str) -> Result<(Name, String), &'static str> {
    const MAX_VALUE_BYTES: usize = 4_096;
    match text.split_once('=') {
        Some((_, value)) if value.len() > MAX_VALUE_BYTES => Err("a value has at most 4096 bytes"),
        Some((key, value)) => Ok((name(key)?, value.to_owned())),
        None => Err("write it as KEY=VALUE"),
    }
}

pub fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let text = text.strip_prefix("localhost:").map_or_else(|| text.to_owned(), |port| format!("127.0.0.1:{port}"));
    text.parse().map_err(|_| "write it as IP:PORT, such as 127.0.0.1:4646")
}

pub fn ports(text: &str) -> Result<RangeInclusive<u16>, &'static str> {
    let range = text.split_once('-').and_then(|(first, last)| Some(first.parse().ok()?..=last.parse().ok()?));
    range.filter(|range| !range.is_empty() && !range.contains(&0)).ok_or("write it as FIRST-LAST, such as 20000-32000")
}

pub fn grace_period(text: &str) -> Result<Duration, String> {
    match parse_duration(text).map_err(|error| error.to_string())? {
        grace if (Duration::from_secs(1)..=Duration::from_hours(24 * 365)).contains(&grace) => Ok(grace),
        _ => Err("it must be between a second and a year".into()),
    }
}

pub fn size(text: &str) -> Result<u64, &'static str> {
    let units = [("KiB", 1 << 10), ("MiB", 1 << 20), ("GiB", 1 << 30), ("", 1)];
    let read = |(unit, bytes): (&str, u64)| text.strip_suffix(unit)?.parse::<u64>().ok()?.checked_mul(bytes);
    units.into_iter().find_map(read).ok_or("write it as a number of bytes, or such as 64KiB, 8MiB or 1GiB")
}

/// Zero is refused, because it could be meant as "no limit" but would delete all history.
pub fn retention(text: &str) -> Result<Retention, &'static str> {
    match parse_duration(text) {
        _ if text == "forever" => Ok(Retention(None)),
        Ok(duration) if duration >= Duration::from_secs(1) => Ok(Retention(Some(duration))),
        _ => Err("write it as `forever`, or as a duration of at least a second, such as 90d"),
    }
}
