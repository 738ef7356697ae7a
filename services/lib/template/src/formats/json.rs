//! Reads and writes JSON as Go's `encoding/json` does.

use std::collections::BTreeMap;
use std::fmt::Write;

use serde_json::value::RawValue;

use crate::context::{Context, MAP_COST, STEP_COST, check_depth};
use crate::error::{Error, Result};
use crate::go::text::runes;
use crate::go::time::RFC_3339_NANO;
use crate::value::{Text, Value};

/// Parses JSON. Every number becomes a float, as in Go.
pub fn parse(context: &mut Context, source: &str) -> Result<Value> {
    context.charge_work(source.matches('{').count(), MAP_COST)?;
    context.charge_work(source.len(), STEP_COST / 2)?;
    let invalid_at =
        |error: serde_json::Error| format!("invalid JSON at line {}, column {}", error.line(), error.column());
    read(context, serde_json::from_str(source).map_err(invalid_at)?, 0)
}

/// Reads one level at a time from raw text, because `serde_json`'s own parsing of a long number can be off in the last
/// digit.
fn read(context: &mut Context, raw: &RawValue, depth: usize) -> Result<Value> {
    let text = raw.get();
    let invalid = |_| Error::from("the JSON holds an escape that is not a character");
    check_depth(depth)?;
    context.charge_work(1, text.len())?;
    let mut inner = |raw| read(context, raw, depth + 1);
    Ok(match text.as_bytes() {
        [b'{', ..] => {
            let fields: BTreeMap<String, &RawValue> = serde_json::from_str(text).map_err(invalid)?;
            Value::map(fields.into_iter().map(|(key, raw)| Ok((key, inner(raw)?))).collect::<Result<Vec<_>>>()?)
        }
        [b'[', ..] => {
            let items: Vec<&RawValue> = serde_json::from_str(text).map_err(invalid)?;
            Value::list(items.into_iter().map(inner).collect::<Result<Vec<_>>>()?)
        }
        [b'"', ..] => serde_json::from_str::<String>(text).map_err(invalid)?.into(),
        b"null" => Value::Nil,
        b"true" | b"false" => Value::Bool(text == "true"),
        _ => Value::Float(text.parse().ok().filter(|number: &f64| number.is_finite()).ok_or("a number is too large")?),
    })
}

#[derive(Clone, Copy)]
pub struct Style {
    pub is_indented: bool,
    /// Whether `<`, `>` and `&` are escaped.
    pub is_html_safe: bool,
}

struct Writer {
    style: Style,
    out: String,
}

pub fn write(context: &mut Context, value: &Value, style: Style) -> Result<String> {
    if style.is_indented {
        super::charge_for_writing(context, value)?;
    }
    let mut writer = Writer { style, out: String::new() };
    writer.value(context, value, 0).map(|()| writer.out)
}

impl Writer {
    fn value(&mut self, context: &mut Context, value: &Value, depth: usize) -> Result<()> {
        match value {
            Value::Nil => self.out += "null",
            Value::List(list) if list.is_nil => self.out += "null",
            Value::Bool(flag) => self.out += &flag.to_string(),
            Value::Int(number, _) => self.out += &number.to_string(),
            Value::Uint(number) => self.out += &number.to_string(),
            Value::Float(number) => self.out += &float(*number)?,
            Value::Text(text) => self.text(context, text)?,
            Value::Time(time) => self.text(context, time.format(RFC_3339_NANO).as_bytes())?,
            Value::Record(record) if record.is_text_in_json => self.text(context, &value.to_text())?,
            Value::List(list) => {
                self.members(context, ['[', ']'], list.items.iter().map(|item| (None, item)), depth)?
            }
            Value::Map(map) => {
                let entries = map.entries();
                let mut sorted = BTreeMap::new();
                sorted.extend(entries.iter().map(|(key, item)| (Some(key.to_text()), item)));
                self.members(context, ['{', '}'], sorted.into_iter(), depth)?;
            }
            Value::Record(record) => {
                let fields = record.fields.iter().map(|(name, field)| (Some(Text::from(name)), field));
                self.members(context, ['{', '}'], fields, depth)?;
            }
        }
        Ok(())
    }

    fn members<'a>(
        &mut self,
        context: &mut Context,
        [open, close]: [char; 2],
        members: impl ExactSizeIterator<Item = (Option<Text>, &'a Value)>,
        depth: usize,
    ) -> Result<()> {
        let count = members.len();
        self.out.push(open);
        for (index, (key, member)) in members.enumerate() {
            self.break_line(depth + 1);
            if let Some(key) = key {
                self.text(context, &key)?;
                self.out += if self.style.is_indented { ": " } else { ":" };
            }
            self.value(context, member, depth + 1)?;
            if index + 1 < count { self.out.push(',') } else { self.break_line(depth) }
        }
        self.out.push(close);
        Ok(())
    }

    fn break_line(&mut self, depth: usize) {
        if self.style.is_indented {
            self.out.push('\n');
            self.out += &"  ".repeat(depth);
        }
    }

    fn text(&mut self, context: &mut Context, text: &[u8]) -> Result<()> {
        self.out.push('"');
        for (ch, bytes) in runes(text) {
            let is_escaped = match ch {
                ..' ' | '\u{2028}' | '\u{2029}' => true,
                '<' | '>' | '&' => self.style.is_html_safe,
                // The lengths differ only for a byte that is not UTF-8, which is written as `\ufffd`.
                _ => bytes.len() != ch.len_utf8(),
            };
            if let Some(index) = "\"\\\x08\x0c\n\r\t".find(ch) {
                self.out.extend(["\\", &"\"\\bfnrt"[index..=index]]);
            } else if is_escaped {
                context.charge_work(1, 6)?;
                let _ = write!(self.out, "\\u{:04x}", u32::from(ch));
            } else {
                self.out.push(ch);
            }
        }
        self.out.push('"');
        Ok(())
    }
}

/// Formats a float as Go's JSON does, which is as JavaScript does.
fn float(number: f64) -> Result<String> {
    match number.abs() {
        magnitude if !magnitude.is_finite() => Err("JSON has no infinity and no NaN".into()),
        1e21.. => Ok(format!("{number:e}").replace('e', "e+")),
        magnitude if magnitude != 0.0 && magnitude < 1e-6 => Ok(format!("{number:e}")),
        _ => Ok(number.to_string()),
    }
}
