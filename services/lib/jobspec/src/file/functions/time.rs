//! Functions on RFC 3339 timestamps. None reads the clock.

use chrono::{DateTime, FixedOffset, SecondsFormat, TimeDelta};

use super::{Args, CallResult, Function, function};
use crate::file::duration;
use crate::file::limits::VALUE_WORK;
use crate::file::source::quoted;

pub(super) const FUNCTIONS: &[Function] =
    &[function("formatdate", 2..=2, formatdate), function("timeadd", 2..=2, timeadd)];

type Time = DateTime<FixedOffset>;

fn parse(text: &str) -> Result<Time, String> {
    Time::parse_from_rfc3339(text).map_err(|_| format!("{} is not a time like \"2024-01-31T09:30:00Z\"", quoted(text)))
}

fn to_rfc3339(time: Time) -> String {
    time.to_rfc3339_opts(SecondsFormat::Secs, true)
}

/// The timestamp that a YAML scalar stands for, if it is one.
pub(super) fn from_yaml(text: &str) -> Option<String> {
    text.split_once('-').filter(|(year, _)| year.len() == 4)?;
    ["", "Z", "T00:00:00Z"]
        .iter()
        .find_map(|suffix| Time::parse_from_rfc3339(&format!("{text}{suffix}")).ok())
        .map(to_rfc3339)
}

fn timeadd(args: &Args) -> CallResult {
    let later = parse(&args.text(0)?)?.checked_add_signed(TimeDelta::nanoseconds(duration::parse(&args.text(1)?)?));
    Ok(to_rfc3339(later.ok_or("the result is out of range")?).into())
}

fn formatdate(args: &Args) -> CallResult {
    let spec = args.text(0)?;
    let time = parse(&args.text(1)?)?;
    args.charge_budget(spec.len(), VALUE_WORK)?;
    let mut result = String::new();
    let mut rest = spec.as_str();
    let mut in_quotes = false;
    while let Some(c) = rest.chars().next() {
        let mut length = c.len_utf8();
        if rest.starts_with("''") {
            result.push('\'');
            length = 2;
        } else if c == '\'' {
            in_quotes = !in_quotes;
        } else if c.is_ascii_alphabetic() && !in_quotes {
            length = rest.len() - rest.trim_start_matches(c).len();
            result.push_str(&format_field(&rest[..length], time)?);
        } else {
            result.push(c);
        }
        rest = &rest[length..];
    }
    if in_quotes { Err("a `'` in the format is never closed".into()) } else { Ok(result.into()) }
}

fn format_field(letters: &str, time: Time) -> Result<String, String> {
    let is_utc = time.offset().local_minus_utc() == 0;
    let pattern = match letters {
        "YYYY" => "%Y",
        "YY" => "%y",
        "MMMM" => "%B",
        "MMM" => "%b",
        "MM" => "%m",
        "M" => "%-m",
        "DD" => "%d",
        "D" => "%-d",
        "EEEE" => "%A",
        "EEE" => "%a",
        "hh" => "%H",
        "h" => "%-H",
        "HH" => "%I",
        "H" => "%-I",
        "AA" => "%p",
        "aa" => "%P",
        "mm" => "%M",
        "m" => "%-M",
        "ss" => "%S",
        "s" => "%-S",
        "Z" if is_utc => "Z",
        "ZZZ" if is_utc => "UTC",
        "Z" | "ZZZZZ" => "%:z",
        "ZZZ" | "ZZZZ" => "%z",
        _ => return Err(format!("{} is not a date field; put plain text in single quotes", quoted(letters))),
    };
    Ok(time.format(pattern).to_string())
}
