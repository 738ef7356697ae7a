//! Reads and writes YAML 1.1, as the Go library in consul-template does: `yes` is true, and `010` is 8.
//!
//! The `yamldecode` function of job files has a separate reader, because Nomad uses a different library for it, with
//! other rules.

mod scalar;
mod writer;

use std::collections::BTreeMap;

use data_encoding::BASE64;
use yaml_rust2::parser::{Event, Parser};
use yaml_rust2::scanner::TScalarStyle;

pub use self::writer::write;
use crate::context::{Context, MAP_COST, STEP_COST, check_depth};
use crate::error::Result;
use crate::go::number::{parse_float, parse_prefixed};
use crate::value::{Key, Map, Value};

/// Reads the first document.
pub fn parse(context: &mut Context, source: &str) -> Result<Value> {
    context.charge_work(source.matches(['{', ':', '?']).count(), MAP_COST / 2)?;
    context.charge_work(source.len(), STEP_COST / 2)?;
    let mut reader = Reader { context, parser: Parser::new_from_str(source), anchors: BTreeMap::new() };
    Ok(reader.node(0)?.unwrap_or_default())
}

/// Builds values from the parser's events. An alias shares its anchor's value, whereas the crate's own loader would
/// copy it without limit.
struct Reader<'a> {
    context: &'a mut Context,
    parser: Parser<std::str::Chars<'a>>,
    anchors: BTreeMap<usize, Value>,
}

impl Reader<'_> {
    /// Reads the next node. Returns `None` at the end of a collection.
    fn node(&mut self, depth: usize) -> Result<Option<Value>> {
        check_depth(depth)?;
        let token = self.parser.next_token().map_err(|error| format!("invalid YAML at line {}", error.marker().line()));
        let (value, anchor) = match token?.0 {
            Event::StreamStart | Event::DocumentStart => return self.node(depth),
            Event::Alias(anchor) => {
                // Through aliases, a value can be deeper and larger than its text. So each use of one is charged in
                // full, which also checks its depth.
                let value = self.anchors.get(&anchor).ok_or("an alias refers to itself")?;
                (self.context.charge_for_value(value).map(|_| value.clone())?, 0)
            }
            Event::Scalar(word, _, anchor, Some(tag)) => (tagged(&word, &tag.suffix)?, anchor),
            Event::Scalar(word, TScalarStyle::Plain, anchor, None) => (resolve(&word), anchor),
            Event::Scalar(word, _, anchor, None) => (word.into(), anchor),
            Event::SequenceStart(anchor, _) => (Value::list(self.members(depth)?), anchor),
            Event::MappingStart(anchor, _) => (mapping(&self.members(depth)?)?, anchor),
            _ => return Ok(None),
        };
        self.anchors.insert(anchor, value.clone());
        Ok(Some(value))
    }

    fn members(&mut self, depth: usize) -> Result<Vec<Value>> {
        std::iter::from_fn(|| self.node(depth + 1).transpose()).collect()
    }
}

/// Builds a map from alternating keys and values. The key `<<` merges in the entries of other maps.
fn mapping(members: &[Value]) -> Result<Value> {
    let mut entries = Vec::new();
    for pair in members.chunks_exact(2) {
        match &pair[0] {
            Value::List(_) | Value::Map(_) => return Err("a key is a list or a map".into()),
            Value::Text(key) if **key == *b"<<" => {
                let merged = if let Value::List(list) = &pair[1] { &list.items } else { &pair[1..] };
                for other in merged.iter().rev() {
                    let Value::Map(other) = other else { return Err("only maps can follow <<".into()) };
                    entries.extend(other.pairs());
                }
            }
            key => entries.push((Key::of(key), pair[1].clone())),
        }
    }
    Ok(Map::new("map[interface {}]interface {}", Value::Nil, entries).into())
}

fn tagged(word: &str, tag: &str) -> Result<Value> {
    Ok(match (tag, resolve(word)) {
        ("binary", _) => {
            let digits: String = word.split_whitespace().collect();
            BASE64.decode(digits.as_bytes()).map_err(|_| "what follows !!binary is not Base64")?.into()
        }
        ("float", value) => value.as_float().ok_or("what follows !!float is not a number")?.into(),
        ("int" | "bool" | "null", Value::Text(_)) => return Err("a value does not fit its tag".into()),
        ("int" | "bool" | "null", value) => value,
        _ => word.into(),
    })
}

/// The value of a scalar without quotes.
fn resolve(word: &str) -> Value {
    let number = || {
        let digits = word.replace('_', "");
        let whole = parse_prefixed(&digits)
            .and_then(|integer| integer.try_into().map(Value::int).or(integer.try_into().map(Value::Uint)).ok());
        let is_decimal = digits.bytes().all(|byte| byte.is_ascii_digit() || b"+-.eE".contains(&byte));
        whole.or_else(|| parse_float(&digits).filter(|_| is_decimal).map(Value::Float))
    };
    match word {
        "" | "~" | "null" | "Null" | "NULL" => Value::Nil,
        "y" | "Y" | "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => true.into(),
        "n" | "N" | "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => false.into(),
        ".inf" | ".Inf" | ".INF" | "+.inf" | "+.Inf" | "+.INF" => f64::INFINITY.into(),
        "-.inf" | "-.Inf" | "-.INF" => f64::NEG_INFINITY.into(),
        ".nan" | ".NaN" | ".NAN" => f64::NAN.into(),
        _ if word.starts_with(|first: char| first.is_ascii_digit() || "+-.".contains(first)) => {
            number().unwrap_or_else(|| word.into())
        }
        _ => word.into(),
    }
}
