//! Go's `spew` package, which prints values with their types for debugging. Where Go would print an address, this
//! prints none.

use crate::context::Context;
use crate::error::Result;
use crate::go::fmt::Spec;
use crate::go::text::quote;
use crate::value::Value;

pub fn dump(context: &mut Context, values: &[Value]) -> Result<String> {
    let mut out = String::new();
    for value in values {
        super::charge_for_writing(context, value)?;
        dump_one(value, 0, &mut out);
        out.push('\n');
    }
    Ok(out)
}

fn type_of(value: &Value) -> &'static str {
    if matches!(value, Value::Nil) { "interface {}" } else { value.type_name() }
}

fn dump_one(value: &Value, depth: usize, out: &mut String) {
    *out += &format!("({}) ", type_of(value));
    let length = |count: usize, more: String| if count == 0 { String::new() } else { format!("(len={count}{more}) ") };
    let members: Vec<(String, Value)> = match value {
        Value::Text(text) => return *out += &(length(text.len(), String::new()) + &quote(text, '"', false)),
        Value::List(list) if list.is_nil => return *out += "<nil>",
        Value::List(list) => {
            *out += &length(list.items.len(), format!(" cap={}", list.items.len()));
            list.items.iter().map(|item| (String::new(), item.clone())).collect()
        }
        Value::Map(map) => {
            *out += &length(map.entries().len(), String::new());
            let label = |key: Value| {
                let mut label = String::new();
                dump_one(&key, 0, &mut label);
                label + ": "
            };
            map.pairs().into_iter().map(|(key, item)| (label(key.value()), item)).collect()
        }
        Value::Record(record) if record.display.is_none() => {
            record.fields.iter().map(|(name, field)| (format!("{name}: "), field.clone())).collect()
        }
        _ => return *out += &value.to_text().lossy(),
    };
    *out += "{\n";
    for (index, (label, member)) in members.iter().enumerate() {
        *out += &(" ".repeat(depth + 1) + label);
        dump_one(member, depth + 1, out);
        *out += if index + 1 < members.len() { ",\n" } else { "\n" };
    }
    *out += &(" ".repeat(depth) + "}");
}

/// Prints one value as `printf` does, except for `%#v`. That prints the value's type in parentheses first, and does the
/// same for each member of a list or map of `interface {}`.
pub fn print(spec: Spec, value: &Value, out: &mut Vec<u8>) {
    if spec.verb != 'v' || !spec.sharp {
        return spec.print(value, out);
    }
    out.extend(format!("({})", type_of(value)).bytes());
    let (open, members): (_, Vec<_>) = match value {
        _ if !value.type_name().ends_with("interface {}") => return out.extend(value.to_text().iter()),
        Value::Map(map) => ("map[", map.pairs().into_iter().map(|(key, item)| (Some(key), item)).collect()),
        Value::List(list) => ("[", list.items.iter().map(|item| (None, item.clone())).collect()),
        _ => return,
    };
    out.extend(open.bytes());
    for (index, (key, member)) in members.iter().enumerate() {
        if index > 0 {
            out.push(b' ');
        }
        if let Some(key) = key {
            out.extend_from_slice(&key.to_text());
            out.push(b':');
        }
        print(spec, member, out);
    }
    out.push(b']');
}
