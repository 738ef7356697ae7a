//! `toTOML`.

use gotmpl::Value;

use super::formats::to_json;
use super::{Call, Outcome, text};
use crate::context::{Context, Map};

pub fn write(call: &mut Call) -> Outcome {
    let (root, mut lines) = (call.map(0)?, Vec::new());
    table(call.context, root, &[], &mut lines)?;
    Ok(text(lines.join("\n").trim()))
}

/// A table's plain values have to come before its tables.
fn table(context: &mut Context, fields: &Map, path: &[String], lines: &mut Vec<String>) -> Result<(), String> {
    let margin = "  ".repeat(path.len());
    let (nested, plain): (Vec<_>, Vec<_>) = fields.iter().partition(|(_, value)| !tables(value).is_empty());
    let given = plain.into_iter().filter(|(_, value)| !matches!(value, Value::Nil));
    lines.extend(given.map(|(name, value)| format!("{margin}{} = {}", key(name), inline(value))));
    for (name, value) in nested {
        let (inner, is_list) = ([path, &[key(name)]].concat(), matches!(value, Value::List(_)));
        let title = if is_list { format!("[{}]", inner.join(".")) } else { inner.join(".") };
        for fields in tables(value) {
            context.spend(2, title.len())?;
            lines.extend((path.is_empty() || is_list).then(String::new));
            lines.push(format!("{margin}[{title}]"));
            table(context, fields, &inner, lines)?;
        }
    }
    Ok(())
}

/// A map, or the members of a list that holds only maps.
fn tables(value: &Value) -> Vec<&Map> {
    let members = if let Value::List(items) = value { items } else { std::slice::from_ref(value) };
    let maps = members.iter().map(|item| if let Value::Map(fields) = item { Some(&**fields) } else { None });
    maps.collect::<Option<_>>().unwrap_or_default()
}

fn inline(value: &Value) -> String {
    match value {
        Value::List(items) => format!("[{}]", items.iter().map(inline).collect::<Vec<_>>().join(", ")),
        Value::Map(fields) => {
            let entries = fields.iter().map(|(name, value)| format!("{} = {}", key(name), inline(value)));
            format!("{{{}}}", entries.collect::<Vec<_>>().join(", "))
        }
        Value::Float(number) => format!("{number:?}"),
        other => to_json(other).to_string(),
    }
}

fn key(name: &str) -> String {
    let is_bare = !name.is_empty() && name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_' || it == '-');
    if is_bare { name.to_owned() } else { serde_json::Value::from(name).to_string() }
}
