//! Writes TOML.

use std::fmt::Write;

use crate::context::Context;
use crate::error::Result;
use crate::go::time::RFC_3339_NANO;
use crate::value::Value;

type Table = Vec<(String, Value)>;

pub fn write(context: &mut Context, value: &Value) -> Result<String> {
    super::charge_for_writing(context, value)?;
    let mut lines = Vec::new();
    match table(value) {
        Some(root) => write_table(context, root, &[], &mut lines)?,
        None if tables(value).is_empty() => lines.push(inline(value)?),
        None => return Err("TOML cannot have a list of maps at its top".into()),
    }
    Ok(lines.join("\n").trim().into())
}

/// The fields of a map or a struct that are not nil, with their keys quoted as needed. Returns `None` for any other
/// value.
fn table(value: &Value) -> Option<Table> {
    let fields: Table = match value {
        Value::Map(map) => map.pairs().into_iter().map(|(name, field)| (key(&name.to_text().lossy()), field)).collect(),
        Value::Record(record) if !record.fields.is_empty() => {
            record.fields.iter().map(|(name, field)| (key(name), field.clone())).collect()
        }
        _ => return None,
    };
    let is_nil = |value: &Value| matches!(value, Value::Nil) || matches!(value, Value::List(list) if list.is_nil);
    Some(fields.into_iter().filter(|(_, value)| !is_nil(value)).collect())
}

/// The value as one table, or as several if it is a list that holds only tables. The result is empty otherwise.
fn tables(value: &Value) -> Vec<Table> {
    let members = if let Value::List(list) = value { &list.items } else { std::slice::from_ref(value) };
    members.iter().map(table).collect::<Option<_>>().unwrap_or_default()
}

/// Writes the table at `path`. TOML requires its plain values to come before its nested tables.
fn write_table(context: &mut Context, fields: Table, path: &[String], lines: &mut Vec<String>) -> Result<()> {
    let margin = "  ".repeat(path.len());
    let (plain, nested): (Table, Table) = fields.into_iter().partition(|(_, value)| tables(value).is_empty());
    for (name, value) in plain {
        lines.push(format!("{margin}{name} = {}", inline(&value)?));
    }
    for (name, value) in nested {
        let inner = [path, &[name]].concat();
        let is_list = matches!(value, Value::List(_));
        let title = if is_list { format!("[{}]", inner.join(".")) } else { inner.join(".") };
        for fields in tables(&value) {
            context.charge_work(2, title.len())?;
            if path.is_empty() || is_list {
                lines.push(String::new());
            }
            lines.push(format!("{margin}[{title}]"));
            write_table(context, fields, &inner, lines)?;
        }
    }
    Ok(())
}

fn inline(value: &Value) -> Result<String> {
    if let Some(mut fields) = table(value) {
        fields.sort_by_cached_key(|(_, value)| !tables(value).is_empty());
        let entries = fields.iter().map(|(name, value)| Ok(format!("{name} = {}", inline(value)?)));
        return Ok(format!("{{{}}}", entries.collect::<Result<Vec<_>>>()?.join(", ")));
    }
    Ok(match value {
        Value::Nil => return Err("TOML has no nil".into()),
        Value::List(list) => format!("[{}]", list.items.iter().map(inline).collect::<Result<Vec<_>>>()?.join(", ")),
        Value::Float(number) if number.fract() == 0.0 => format!("{number}.0"),
        Value::Float(number) => number.to_string().to_lowercase(),
        Value::Bool(flag) => flag.to_string(),
        Value::Int(number, _) => number.to_string(),
        Value::Uint(number) => number.to_string(),
        Value::Time(time) => time.format(RFC_3339_NANO),
        _ => quoted(&value.to_text().lossy()),
    })
}

fn quoted(text: &str) -> String {
    let mut out = String::from('"');
    for ch in text.chars() {
        let _ = match "\"\\\x08\x0c\n\r\t".find(ch) {
            Some(index) => write!(out, "\\{}", &"\"\\bfnrt"[index..=index]),
            None if ch.is_ascii_control() => write!(out, "\\u{:04x}", u32::from(ch)),
            None => write!(out, "{ch}"),
        };
    }
    out + "\""
}

fn key(name: &str) -> String {
    let is_bare = !name.is_empty() && name.chars().all(|ch| ch.is_ascii_alphanumeric() || ch == '_' || ch == '-');
    if is_bare { name.to_owned() } else { quoted(name) }
}
