//! Base64, CSV, JSON and URL encoding.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::{Args, CallResult, Function, function};
use crate::file::limits::VALUE_WORK;
use crate::file::source::quoted;
use crate::file::value::Value;

pub(super) const FUNCTIONS: &[Function] = &[
    function("base64decode", 1..=1, |args| utf8(from_base64(&args.text(0)?)?)),
    function("base64encode", 1..=1, |args| Ok(STANDARD.encode(args.text(0)?).into())),
    function("csvdecode", 1..=1, csvdecode),
    function("jsondecode", 1..=1, jsondecode),
    function("jsonencode", 1..=1, |args| json_text(&args.values[0]).map(Value::String)),
    function("urlencode", 1..=1, urlencode),
];

pub(super) fn from_base64(text: &str) -> Result<Vec<u8>, String> {
    STANDARD.decode(text.replace(['\n', '\r'], "")).map_err(|error| format!("this is not Base64: {error}"))
}

pub(super) fn utf8(bytes: Vec<u8>) -> CallResult {
    String::from_utf8(bytes).map(Value::String).map_err(|_| "the result is not UTF-8 text".into())
}

/// JSON as Nomad writes it, which escapes the characters that are special in HTML.
pub(super) fn json_text(value: &Value) -> Result<String, String> {
    let mut text = String::new();
    for c in value.to_json()?.to_string().chars() {
        match c {
            '<' | '>' | '&' | '\u{2028}' | '\u{2029}' => text.push_str(&format!("\\u{:04x}", u32::from(c))),
            _ => text.push(c),
        }
    }
    Ok(text)
}

fn jsondecode(args: &Args) -> CallResult {
    let text = args.text(0)?;
    args.charge_budget(text.matches([',', '[', '{', ':']).count(), 6 * VALUE_WORK)?;
    serde_json::from_str::<serde_json::Value>(&text).map(Value::from).map_err(|error| format!("invalid JSON: {error}"))
}

fn urlencode(args: &Args) -> CallResult {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~').remove(b' ');
    Ok(utf8_percent_encode(&args.text(0)?, RESERVED).to_string().replace(' ', "+").into())
}

fn csvdecode(args: &Args) -> CallResult {
    let text = args.text(0)?;
    let invalid = |error: csv::Error| format!("invalid CSV: {error}");
    args.charge_budget(text.matches(',').count(), VALUE_WORK)?;
    let mut reader = csv::Reader::from_reader(text.as_bytes());
    let header = reader.headers().map_err(invalid)?.clone();
    let mut seen = std::collections::BTreeSet::new();
    if let Some(name) = header.iter().find(|name| !seen.insert(*name)) {
        return Err(format!("two columns are named {}", quoted(name)));
    }
    if header.is_empty() {
        return Err("the header line is missing".into());
    }
    let rows = reader.records().map(|record| {
        let record = record.map_err(invalid)?;
        let row = Value::map(header.iter().map(str::to_owned).zip(record.iter().map(Value::from)).collect());
        args.budget.spend_on_value(&row).map(|()| row)
    });
    rows.collect()
}
