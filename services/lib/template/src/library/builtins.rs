//! The functions that are built into Go's templates, except `and` and `or`, which are part of the syntax.

use std::cmp::Ordering;
use std::io::Write;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};

use super::Library;
use super::function::Prediction;
use super::signature::{Argument, Rest, mismatch};
use crate::context::{Context, STEP_COST};
use crate::error::Result;
use crate::go::fmt::{self, Spec};
use crate::go::printf::printf;
use crate::go::text::{is_printable, runes};
use crate::value::compare::{equal, order};
use crate::value::{IntType, Key, Text, Value};

/// The bytes that may need escaping in a URL: all but the unreserved ones.
pub const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

pub fn register(library: &mut Library) {
    library.add("not", |value: Value| !value.is_true()).without_value_charge();
    library.add("len", length).without_value_charge();
    library.add("index", index).without_value_charge().predicted_by(Prediction::Element);
    library.add("slice", slice);

    library.add("eq", equals_any).predicted_by(Prediction::Comparison);
    library
        .add("ne", |left: Value, right: Value| equal(&left, &right).map(|is_equal| !is_equal))
        .predicted_by(Prediction::Comparison);
    // Go defines `gt` as the opposite of `le`, which matters only for NaN.
    let orders: [(_, fn(_) -> bool); 4] = [
        ("lt", |order| order == Some(Ordering::Less)),
        ("le", |order| matches!(order, Some(Ordering::Less | Ordering::Equal))),
        ("gt", |order| matches!(order, Some(Ordering::Greater) | None)),
        ("ge", |order| order != Some(Ordering::Less)),
    ];
    for (name, holds) in orders {
        library
            .add(name, move |left: Value, right: Value| order(&left, &right).map(holds))
            .predicted_by(Prediction::Comparison);
    }

    library.add("print", |Rest(values): Rest<Value>| fmt::print(&values));
    library.add("println", |Rest(values): Rest<Value>| {
        [bstr::join(" ", values.iter().map(fmt::default_format)), vec![b'\n']].concat()
    });
    library.add("printf", |context: &mut Context, format: Text, Rest(values): Rest<Value>| {
        printf(context, &format, &values, Spec::print)
    });
    library.add("html", |context: &mut Context, values: Rest<Value>| escape(context, values, for_html));
    library.add("js", |context: &mut Context, values: Rest<Value>| escape(context, values, for_script));
    library.add("urlquery", |context: &mut Context, values: Rest<Value>| escape(context, values, for_query));
}

fn length(value: Value) -> Result<usize> {
    match (&value, value.as_text(), value.as_map()) {
        (Value::List(list), ..) => Ok(list.items.len()),
        (_, Some(text), _) => Ok(text.len()),
        (_, _, Some(map)) => Ok(map.entries().len()),
        _ => Err(mismatch("text, a list or a map", &value)),
    }
}

fn index(context: &mut Context, collection: Value, Rest(keys): Rest<Value>) -> Result<Value> {
    keys.iter().try_fold(collection, |collection, key| {
        context.charge_for_value(key)?;
        let found = match (&collection, collection.as_text(), collection.as_map()) {
            (Value::List(list), ..) => list.items.get(usize::read(key, context)?).cloned(),
            (_, Some(text), _) => {
                text.get(usize::read(key, context)?).map(|&byte| Value::Int(byte.into(), IntType::Byte))
            }
            (_, _, Some(map)) => map.get(Key::of(key)).or_else(|| map.get(key.to_text())).or(Some(map.zero.clone())),
            _ => return Err(mismatch("text, a list or a map", &collection)),
        };
        found.ok_or_else(|| "the index is out of range".into())
    })
}

/// Go's `slice`. In Go `max` limits the result's capacity, which a template cannot observe, so here it is only
/// validated.
fn slice(collection: Value, start: Option<usize>, end: Option<usize>, max: Option<usize>) -> Result<Value> {
    let size = length(collection.clone())?;
    let start = start.unwrap_or(0);
    let end = end.unwrap_or(size);
    if ![start, end, max.unwrap_or(size), size].is_sorted() {
        return Err("the bounds are out of range".into());
    }
    match (&collection, collection.as_text()) {
        (Value::List(list), _) => Ok(Value::list_of(list.type_name, list.items[start..end].iter().cloned())),
        (_, Some(text)) if max.is_none() => Ok(text[start..end].to_vec().into()),
        _ => Err(mismatch("a list, or text with at most two bounds", &collection)),
    }
}

fn equals_any(left: Value, first: Value, Rest(others): Rest<Value>) -> Result<bool> {
    let mut results = [first].into_iter().chain(others).map(|right| equal(&left, &right));
    results.find(|result| *result != Ok(false)).unwrap_or(Ok(false))
}

fn escape(context: &mut Context, Rest(values): Rest<Value>, write: fn(char, &[u8], &mut Vec<u8>)) -> Result<Vec<u8>> {
    let printable = |value| if let Value::Nil = value { fmt::action_output(&value).into() } else { value };
    let text = fmt::print(&values.into_iter().map(printable).collect::<Vec<_>>());
    let mut out = Vec::new();
    context.charge_work(text.len(), STEP_COST / 16)?;
    for (ch, bytes) in runes(&text) {
        write(ch, bytes, &mut out);
    }
    Ok(out)
}

fn for_html(ch: char, bytes: &[u8], out: &mut Vec<u8>) {
    let entities = ["&#34;", "&#39;", "&amp;", "&lt;", "&gt;", "\u{fffd}"];
    out.extend("\"'&<>\0".find(ch).map_or(bytes, |index| entities[index].as_bytes()));
}

fn for_script(ch: char, bytes: &[u8], out: &mut Vec<u8>) {
    let _ = match ch {
        '\\' | '\'' | '"' => write!(out, "\\{ch}"),
        _ if "<>&=".contains(ch) || !(is_printable(ch) || ch == '\x7f') => {
            write!(out, "\\u{:04X}", u32::from(ch))
        }
        _ => out.write_all(bytes),
    };
}

fn for_query(ch: char, bytes: &[u8], out: &mut Vec<u8>) {
    if ch == ' ' { out.push(b'+') } else { out.extend(percent_encode(bytes, RESERVED).flat_map(str::bytes)) }
}
