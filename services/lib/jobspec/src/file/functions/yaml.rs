//! `yamldecode` and `yamlencode`.
//!
//! A task's `template` blocks have their own YAML reader and writer, because Nomad uses a different Go library for
//! them, with other rules for numbers, tags, merges and quoting.

use std::collections::BTreeMap;

use yaml_rust2::parser::{Event, Parser};
use yaml_rust2::scanner::TScalarStyle;

use super::{Args, CallResult, Function, function, time};
use crate::file::limits::{Budget, MAX_DEPTH, VALUE_WORK, too_deep};
use crate::file::number::Number;
use crate::file::value::{Map, Value};

pub(super) const FUNCTIONS: &[Function] =
    &[function("yamldecode", 1..=1, decode), function("yamlencode", 1..=1, encode)];

fn decode(args: &Args) -> CallResult {
    let text = args.text(0)?;
    // In the worst case the parser buffers one token for every byte, so that much is charged up front.
    args.charge_budget(text.len(), VALUE_WORK)?;
    let mut reader = Reader { parser: Parser::new_from_str(&text), anchors: BTreeMap::new(), budget: args.budget };
    let mut document = None;
    loop {
        match reader.next()? {
            Event::StreamStart | Event::DocumentStart | Event::DocumentEnd => {}
            Event::StreamEnd => return Ok(document.unwrap_or(Value::Null)),
            _ if document.is_some() => return Err("the text holds more than one YAML document".into()),
            event => document = Some(reader.node(event, 0)?),
        }
    }
}

/// Builds values from the parser's events. The crate's own loader would limit neither the depth nor the expansion of
/// aliases.
struct Reader<'a> {
    parser: Parser<std::str::Chars<'a>>,
    anchors: BTreeMap<usize, Value>,
    budget: &'a Budget,
}

impl Reader<'_> {
    fn next(&mut self) -> Result<Event, String> {
        self.parser.next_token().map(|(event, _)| event).map_err(|error| format!("invalid YAML: {error}"))
    }

    /// The next node, or `None` at the end of the collection.
    fn next_item(&mut self, depth: usize) -> Result<Option<Value>, String> {
        match self.next()? {
            Event::SequenceEnd | Event::MappingEnd => Ok(None),
            event => self.node(event, depth + 1).map(Some),
        }
    }

    fn node(&mut self, event: Event, depth: usize) -> CallResult {
        if depth > MAX_DEPTH {
            return Err(too_deep());
        }
        // The parser numbers anchors from 1, so 0 means that the node has none.
        let (value, anchor) = match event {
            Event::Alias(anchor) => (self.anchors.get(&anchor).ok_or("an alias refers to itself")?.clone(), 0),
            Event::Scalar(text, TScalarStyle::Plain, anchor, tag)
                if tag.as_ref().is_none_or(|tag| tag.suffix != "str") =>
            {
                (resolve_plain_scalar(&text), anchor)
            }
            Event::Scalar(text, _, anchor, _) => (text.into(), anchor),
            Event::SequenceStart(anchor, _) => {
                (std::iter::from_fn(|| self.next_item(depth).transpose()).collect::<CallResult>()?, anchor)
            }
            Event::MappingStart(anchor, _) => (self.mapping(depth)?, anchor),
            _ => return Err("invalid YAML".into()),
        };
        self.budget.spend_on_value(&value)?;
        if anchor != 0 {
            self.anchors.insert(anchor, value.clone());
        }
        Ok(value)
    }

    fn mapping(&mut self, depth: usize) -> CallResult {
        let mut map = Map::new();
        while let Some(key) = self.next_item(depth)? {
            let key = key.to_text().map_err(|error| format!("in a key: {error}"))?;
            match self.next_item(depth)?.ok_or("invalid YAML")? {
                Value::Map(merged) if key == "<<" => map.extend(merged),
                value => drop(map.insert(key, value)),
            }
        }
        Ok(Value::Map(map))
    }
}

/// The value of a scalar without quotes.
fn resolve_plain_scalar(text: &str) -> Value {
    let number = match text {
        "" | "~" | "null" | "Null" | "NULL" => return Value::Null,
        "true" | "True" | "TRUE" | "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" => return true.into(),
        "false" | "False" | "FALSE" | "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" => return false.into(),
        ".inf" | ".Inf" | ".INF" | "+.inf" => Some(Number::Real(f64::INFINITY)),
        "-.inf" | "-.Inf" | "-.INF" => Some(Number::Real(f64::NEG_INFINITY)),
        _ => match text.split_at_checked(2) {
            Some(("0x", digits)) => i128::from_str_radix(digits, 16).ok().map(Number::Whole),
            Some(("0o", digits)) => i128::from_str_radix(digits, 8).ok().map(Number::Whole),
            _ => Number::parse(text),
        },
    };
    number.map(Value::Number).or_else(|| time::from_yaml(text).map(Value::String)).unwrap_or_else(|| text.into())
}

fn encode(args: &Args) -> CallResult {
    let mut writer = Writer { out: String::new(), budget: args.budget };
    writer.node(&args.values[0], 0)?;
    if !writer.out.ends_with('\n') {
        writer.out.push('\n');
    }
    // A document that is one unquoted scalar gets an end marker.
    if matches!(args.values[0], Value::Null | Value::Bool(_) | Value::Number(_)) {
        writer.out.push_str("...\n");
    }
    Ok(writer.out.into())
}

/// Writes block style with quoted strings and keys. The layout matches Nomad's, because the text becomes part of the
/// job, and a file must give the same job as in Nomad.
struct Writer<'a> {
    out: String,
    budget: &'a Budget,
}

impl Writer<'_> {
    /// A quoted string is folded at its first space after this column.
    const WIDTH: usize = 80;

    fn new_line(&mut self, indent: usize) -> Result<(), String> {
        self.budget.spend(indent)?;
        if !self.out.ends_with('\n') {
            self.out.push('\n');
        }
        self.out.push_str(&" ".repeat(indent));
        Ok(())
    }

    /// Writes `value` from the current position in the line. Any further lines are indented by `indent`.
    fn node(&mut self, value: &Value, indent: usize) -> Result<(), String> {
        match value {
            Value::Null => self.out.push_str("null"),
            Value::Bool(_) | Value::Number(_) => self.out.push_str(&value.to_text()?.replace("Inf", ".Inf")),
            Value::String(text) if fits_literal_style(text) => self.literal(text, indent.max(2))?,
            Value::String(text) => self.quoted(text, Some(indent.max(2)))?,
            Value::List(items) | Value::Set(items) if items.is_empty() => self.out.push_str("[]"),
            Value::Map(items) if items.is_empty() => self.out.push_str("{}"),
            Value::List(items) | Value::Set(items) => {
                for (index, item) in items.iter().enumerate() {
                    if index > 0 {
                        self.new_line(indent)?;
                    }
                    self.out.push_str("- ");
                    self.node(item, indent + 2)?;
                }
            }
            Value::Map(items) => {
                for (index, (key, item)) in items.iter().enumerate() {
                    if index > 0 {
                        self.new_line(indent)?;
                    }
                    self.entry(key, item, indent)?;
                }
            }
        }
        Ok(())
    }

    fn entry(&mut self, key: &str, value: &Value, indent: usize) -> Result<(), String> {
        self.quoted(key, None)?;
        self.out.push(':');
        let inner = match value {
            Value::List(items) | Value::Set(items) if !items.is_empty() => indent,
            Value::Map(items) if !items.is_empty() => indent + 2,
            _ => {
                self.out.push(' ');
                return self.node(value, indent + 2);
            }
        };
        self.new_line(inner)?;
        self.node(value, inner)
    }

    fn literal(&mut self, text: &str, indent: usize) -> Result<(), String> {
        let explicit_indent = if text.starts_with([' ', '\n']) { "2" } else { "" };
        let chomping = match text.strip_suffix('\n') {
            None => "-",
            Some(body) if body.is_empty() || body.ends_with('\n') => "+",
            Some(_) => "",
        };
        self.out.push_str(&format!("|{explicit_indent}{chomping}\n"));
        for line in text.split_inclusive('\n') {
            self.new_line(if line == "\n" { 0 } else { indent })?;
            self.out.push_str(line);
        }
        Ok(())
    }

    /// Writes a double-quoted string. With `fold_to`, long lines are folded and continue at that indent.
    fn quoted(&mut self, text: &str, fold_to: Option<usize>) -> Result<(), String> {
        self.out.push('"');
        let mut column = self.out.chars().rev().take_while(|c| *c != '\n').count();
        for (offset, c) in text.char_indices() {
            let before = &text[..offset];
            let after = &text[offset + c.len_utf8()..];
            let can_fold =
                c == ' ' && column > Self::WIDTH && !before.is_empty() && !before.ends_with(' ') && !after.is_empty();
            let spelling = match fold_to.filter(|_| can_fold) {
                Some(indent) => {
                    self.new_line(indent)?;
                    column = indent;
                    if after.starts_with(' ') { "\\" } else { "" }.to_owned()
                }
                None => escape(c),
            };
            column += spelling.chars().count();
            self.out.push_str(&spelling);
        }
        self.out.push('"');
        Ok(())
    }
}

fn is_printable(c: char) -> bool {
    !c.is_control() && c <= '\u{fffd}' && !matches!(c, '\u{feff}' | '\u{2028}' | '\u{2029}')
}

fn fits_literal_style(text: &str) -> bool {
    text.contains('\n')
        && !text.contains(" \n")
        && !text.ends_with(' ')
        && text.chars().all(|c| c == '\n' || is_printable(c))
}

fn escape(c: char) -> String {
    match (c, u32::from(c)) {
        ('"' | '\\' | '\n' | '\r' | '\t', _) => c.escape_default().to_string(),
        _ if is_printable(c) => c.to_string(),
        (_, code @ ..=0xff) => format!("\\x{code:02X}"),
        (_, code @ ..=0xffff) => format!("\\u{code:04X}"),
        (_, code) => format!("\\U{code:08X}"),
    }
}
