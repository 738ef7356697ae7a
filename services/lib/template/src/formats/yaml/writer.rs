//! Writes YAML's lists and maps.

use std::cmp::Ordering;

use bstr::ByteSlice;

use super::scalar::{Lines, is_one_line};
use crate::context::Context;
use crate::error::Result;
use crate::go::number::format_float;
use crate::go::time::RFC_3339_NANO;
use crate::value::{IntType, Key, Value};

/// A longer key is written after a `?`.
const MAX_SIMPLE_KEY_BYTES: usize = 128;

/// What precedes a node on its line.
#[derive(Clone, Copy, PartialEq)]
enum After {
    Nothing,
    Key,
    /// A `-`, or the `?` or `:` of a long key. A list or a map can start on the same line.
    Indicator,
}

pub fn write(context: &mut Context, value: &Value) -> Result<String> {
    super::super::charge_for_writing(context, value)?;
    let mut lines = Lines::new(context);
    node(&mut lines, value, 0, After::Nothing)?;
    Ok(lines.out.trim().into())
}

/// Writes a value. `indent` is the indent of its own lines.
fn node(lines: &mut Lines, value: &Value, indent: usize, after: After) -> Result<()> {
    let start = |lines: &mut Lines, index: usize, indent| match (index, after) {
        (0, After::Nothing) => Ok(()),
        (0, After::Indicator) => lines.push(" "),
        _ => lines.start_line(indent),
    };
    let entries: Vec<(Value, Value)> = match value {
        Value::List(list) if !list.items.is_empty() => {
            // A list under a key is not indented further than that key.
            let indent = if after == After::Key { indent - 2 } else { indent };
            return list.items.iter().enumerate().try_for_each(|(index, item)| {
                start(lines, index, indent)?;
                lines.push("-")?;
                node(lines, item, indent + 2, After::Indicator)
            });
        }
        // A map is true if it is not empty.
        Value::Map(map) if value.is_true() => sorted(map.pairs()),
        Value::Record(record) if !record.fields.is_empty() => {
            record.fields.iter().map(|(name, field)| (name.to_lowercase().into(), field.clone())).collect()
        }
        _ => {
            lines.push(if after == After::Nothing { "" } else { " " })?;
            return scalar(lines, value, Some(indent.max(2)));
        }
    };
    for (index, (key, value)) in entries.iter().enumerate() {
        start(lines, index, indent)?;
        if key.as_text().is_none_or(|key| key.len() <= MAX_SIMPLE_KEY_BYTES && is_one_line(&key.lossy())) {
            scalar(lines, key, None)?;
            lines.push(":")?;
            node(lines, value, indent + 2, After::Key)?;
        } else {
            lines.push("?")?;
            node(lines, key, indent + 2, After::Indicator)?;
            lines.start_line(indent)?;
            lines.push(":")?;
            node(lines, value, indent + 2, After::Indicator)?;
        }
    }
    Ok(())
}

/// Writes a scalar or an empty collection. Without `indent`, it stays on one line.
fn scalar(lines: &mut Lines, value: &Value, indent: Option<usize>) -> Result<()> {
    lines.push(&match value {
        Value::Nil => "null".into(),
        Value::List(_) => "[]".into(),
        Value::Map(_) => "{}".into(),
        Value::Float(number) => match format_float(*number, 'g', None).as_str() {
            "+Inf" => ".inf".into(),
            "-Inf" => "-.inf".into(),
            "NaN" => ".nan".into(),
            digits => digits.into(),
        },
        Value::Int(number, kind) if *kind != IntType::Duration => number.to_string(),
        Value::Time(time) => time.format(RFC_3339_NANO),
        Value::Text(_) | Value::Record(_) => return lines.text(&value.to_text(), indent),
        _ => value.to_text().lossy().into_owned(),
    })
}

/// Sorts a map's entries as Go's library does: numbers first, and then strings in natural order.
fn sorted(mut pairs: Vec<(Key, Value)>) -> Vec<(Value, Value)> {
    pairs.sort_by(|(one, _), (other, _)| match (one, other) {
        (Key::Text(one), Key::Text(other)) => sort_key(one).cmp(sort_key(other)),
        (Key::Text(_), _) => Ordering::Greater,
        (_, Key::Text(_)) => Ordering::Less,
        _ => one.cmp(other),
    });
    pairs.into_iter().map(|(key, value)| (key.value(), value)).collect()
}

/// A part of a key, for sorting in natural order, in which `a2` comes before `a10`.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum SortPiece<'a> {
    Other(u8),
    /// A run of digits: its length without leading zeros, those digits, and its full length.
    Digits(usize, &'a [u8], usize),
    Letter(u8),
}

fn sort_key(key: &[u8]) -> impl Iterator<Item = SortPiece<'_>> {
    key.chunk_by(|one, next| one.is_ascii_digit() && next.is_ascii_digit()).map(|run| match run[0] {
        b'0'..=b'9' => {
            let digits = run.trim_start_with(|digit| digit == '0');
            SortPiece::Digits(digits.len(), digits, run.len())
        }
        byte if byte.is_ascii_alphabetic() || !byte.is_ascii() => SortPiece::Letter(byte),
        byte => SortPiece::Other(byte),
    })
}
