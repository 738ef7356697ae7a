//! `parseYAML` and `toYAML`.

use std::collections::BTreeMap;

use gotmpl::Value;
use yaml_rust2::Yaml;
use yaml_rust2::parser::{Event, Parser};
use yaml_rust2::scanner::TScalarStyle;

use super::formats::to_json;
use super::{Call, Outcome, list, map, text};
use crate::context::{MAX_DEPTH, too_deep};

/// Words that some reader of YAML takes for something other than text.
const KEYWORDS: [&str; 9] = ["y", "n", "yes", "no", "on", "off", "true", "false", "null"];

/// Reads the first document.
pub fn parse(source: &str) -> Outcome {
    let mut reader = Reader { parser: Parser::new_from_str(source), anchors: BTreeMap::new() };
    Ok(reader.node(0)?.unwrap_or(Value::Nil))
}

/// An alias shares its anchor's value, where the crate's loader would copy it without bound.
struct Reader<'a> {
    parser: Parser<std::str::Chars<'a>>,
    anchors: BTreeMap<usize, Value>,
}

impl Reader<'_> {
    /// `None` at the end of a collection.
    fn node(&mut self, depth: usize) -> Result<Option<Value>, String> {
        if depth > MAX_DEPTH {
            return Err(too_deep());
        }
        let token = self.parser.next_token().map_err(|error| format!("invalid YAML at line {}", error.marker().line()));
        let (value, anchor) = match token?.0 {
            Event::StreamStart | Event::DocumentStart => return self.node(depth),
            Event::Alias(anchor) => (self.anchors.get(&anchor).ok_or("an alias refers to itself")?.clone(), 0),
            Event::Scalar(word, TScalarStyle::Plain, anchor, None) => (plain(&word), anchor),
            Event::Scalar(word, _, anchor, _) => (text(word), anchor),
            Event::SequenceStart(anchor, _) => (list(self.members(depth)?), anchor),
            Event::MappingStart(anchor, _) => {
                let members = self.members(depth)?;
                if members.iter().step_by(2).any(|key| matches!(key, Value::List(_) | Value::Map(_))) {
                    return Err("a key is a list or a map".into());
                }
                (map(members.chunks_exact(2).map(|pair| (pair[0].to_string(), pair[1].clone()))), anchor)
            }
            _ => return Ok(None),
        };
        self.anchors.insert(anchor, value.clone());
        Ok(Some(value))
    }

    fn members(&mut self, depth: usize) -> Result<Vec<Value>, String> {
        std::iter::from_fn(|| self.node(depth + 1).transpose()).collect()
    }
}

fn plain(word: &str) -> Value {
    match Yaml::from_str(word) {
        Yaml::Null => Value::Nil,
        Yaml::Boolean(flag) => Value::Bool(flag),
        Yaml::Integer(number) => Value::Int(number),
        other => other.as_f64().map_or_else(|| text(word), Value::Float),
    }
}

/// Each line is copied once for each level that it is indented by.
pub fn write(call: &mut Call) -> Outcome {
    let value = &call.args[0];
    let weight = call.context.weigh(value)?;
    call.context.spend(depth(value), weight / 8)?;
    Ok(text(lines(value).join("\n")))
}

fn depth(value: &Value) -> usize {
    match value {
        Value::List(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Map(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

fn lines(value: &Value) -> Vec<String> {
    let under = |first: &str, rest: &str, value: &Value| -> Vec<String> {
        let margins = [first].into_iter().chain(std::iter::repeat(rest));
        margins.zip(lines(value)).map(|(margin, line)| format!("{margin}{line}")).collect()
    };
    match value {
        Value::List(items) if !items.is_empty() => items.iter().flat_map(|item| under("- ", "  ", item)).collect(),
        Value::Map(fields) if !fields.is_empty() => {
            let entry = |(key, value): (&std::sync::Arc<str>, &Value)| match value {
                Value::List(items) if !items.is_empty() => [vec![format!("{}:", scalar(key))], lines(value)].concat(),
                Value::Map(inner) if !inner.is_empty() => {
                    [vec![format!("{}:", scalar(key))], under("  ", "  ", value)].concat()
                }
                _ => under(&format!("{}: ", scalar(key)), "", value),
            };
            fields.iter().flat_map(entry).collect()
        }
        Value::String(word) => vec![scalar(word)],
        other => vec![to_json(other).to_string()],
    }
}

/// Quoted unless it can only be read as that text.
fn scalar(word: &str) -> String {
    let is_bare = word.starts_with(|first: char| first.is_alphabetic() || first == '/')
        && !word.ends_with([' ', ':'])
        && !word.contains(": ")
        && word.chars().all(|letter| letter.is_alphanumeric() || " _-./:@=+".contains(letter))
        && !KEYWORDS.contains(&word.to_lowercase().as_str());
    if is_bare { word.to_owned() } else { serde_json::Value::from(word).to_string() }
}
