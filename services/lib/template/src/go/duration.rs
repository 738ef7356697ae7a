//! Go's durations, which are nanoseconds.

pub const SECOND: i64 = 1_000_000_000;
pub const MINUTE: i64 = 60 * SECOND;
pub const HOUR: i64 = 60 * MINUTE;

const UNITS: [(&str, i64); 8] =
    [("h", HOUR), ("m", MINUTE), ("s", SECOND), ("ms", 1_000_000), ("µs", 1000), ("μs", 1000), ("us", 1000), ("ns", 1)];

/// Formats a duration as Go does, such as `1h2m0.5s`.
pub fn format(nanos: i64) -> String {
    let sign = if nanos < 0 { "-" } else { "" };
    let magnitude = nanos.unsigned_abs();
    let decimal = |magnitude: u64, digits: u32| {
        let written =
            format!("{}.{:02$}", magnitude / 10u64.pow(digits), magnitude % 10u64.pow(digits), digits as usize);
        written.trim_end_matches('0').trim_end_matches('.').to_owned()
    };
    let hours = magnitude / HOUR as u64;
    let minutes = magnitude / MINUTE as u64 % 60;
    let rest = magnitude % MINUTE as u64;
    match magnitude {
        0 => "0s".into(),
        1..1000 => format!("{sign}{magnitude}ns"),
        1000..1_000_000 => format!("{sign}{}µs", decimal(magnitude, 3)),
        1_000_000..1_000_000_000 => format!("{sign}{}ms", decimal(magnitude, 6)),
        _ if hours > 0 => format!("{sign}{hours}h{minutes}m{}s", decimal(rest, 9)),
        _ if minutes > 0 => format!("{sign}{minutes}m{}s", decimal(rest, 9)),
        _ => format!("{sign}{}s", decimal(rest, 9)),
    }
}

pub fn parse(text: &str) -> Option<i64> {
    let mut rest = Some(text.strip_prefix(['+', '-']).unwrap_or(text)).filter(|rest| !rest.is_empty())?;
    if rest == "0" {
        return Some(0);
    }
    let mut total = 0i64;
    let is_numeric = |ch: char| ch.is_ascii_digit() || ch == '.';
    while !rest.is_empty() {
        let (number, after) = rest.split_at(rest.find(|ch| !is_numeric(ch))?);
        let (unit, after) = after.split_at(after.find(is_numeric).unwrap_or(after.len()));
        let unit = UNITS.iter().find(|(name, _)| *name == unit)?.1;
        number.parse::<f64>().ok()?;
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let whole = format!("0{whole}").parse::<i64>().ok()?;
        let fraction = format!("0.{fraction}").parse::<f64>().ok()?;
        total = total.checked_add(whole.checked_mul(unit)?.checked_add((fraction * unit as f64).round() as i64)?)?;
        rest = after;
    }
    Some(if text.starts_with('-') { -total } else { total })
}

/// Rounds to the nearest multiple of `unit`. A half is rounded away from zero.
pub fn round(nanos: i128, unit: i64) -> i128 {
    if unit > 0 { truncate(nanos + nanos.signum() * i128::from(unit / 2), unit) } else { nanos }
}

pub fn truncate(nanos: i128, unit: i64) -> i128 {
    if unit > 0 { nanos - nanos % i128::from(unit) } else { nanos }
}
