//! The functions that Go's templates have by themselves, except `and` and `or`, which are part of the syntax.

use std::cmp::Ordering;
use std::io::Write;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};

use super::Library;
use super::function::Forecast;
use super::signature::{Argument, Rest, mismatch};
use crate::context::{Context, STEP};
use crate::error::Result;
use crate::go::fmt::{self, Spec};
use crate::go::printf::printf;
use crate::go::text::{is_printable, runes};
use crate::value::compare::{equal, order};
use crate::value::{Key, Text, Value, Whole};

/// All but what a URL never has to escape.
pub const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

pub fn register(library: &mut Library) {
    library.add("not", |value: Value| !value.is_true()).shallow();
    library.add("len", length).shallow();
    library.add("index", index).shallow().foreseen(Forecast::Element);
    library.add("slice", slice);

    library.add("eq", equals_any).foreseen(Forecast::Comparison);
    library.add("ne", |left: Value, right: Value| equal(&left, &right).map(|it| !it)).foreseen(Forecast::Comparison);
    // Go takes `gt` for the opposite of `le`, which matters only to NaN.
    let orders: [(_, fn(_) -> bool); 4] = [
        ("lt", |it| it == Some(Ordering::Less)),
        ("le", |it| matches!(it, Some(Ordering::Less | Ordering::Equal))),
        ("gt", |it| matches!(it, Some(Ordering::Greater) | None)),
        ("ge", |it| it != Some(Ordering::Less)),
    ];
    for (name, holds) in orders {
        library
            .add(name, move |left: Value, right: Value| order(&left, &right).map(holds))
            .foreseen(Forecast::Comparison);
    }

    library.add("print", |Rest(values): Rest<Value>| fmt::print(&values));
    library.add("println", |Rest(values): Rest<Value>| {
        [bstr::join(" ", values.iter().map(fmt::plain)), vec![b'\n']].concat()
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

fn index(context: &mut Context, whole: Value, Rest(keys): Rest<Value>) -> Result<Value> {
    keys.iter().try_fold(whole, |whole, key| {
        context.weigh(key)?;
        let found = match (&whole, whole.as_text(), whole.as_map()) {
            (Value::List(list), ..) => list.items.get(usize::read(key, context)?).cloned(),
            (_, Some(text), _) => text.get(usize::read(key, context)?).map(|&it| Value::Int(it.into(), Whole::Byte)),
            (_, _, Some(map)) => map.get(Key::of(key)).or_else(|| map.get(key.to_text())).or(Some(map.zero.clone())),
            _ => return Err(mismatch("text, a list or a map", &whole)),
        };
        found.ok_or_else(|| "the index is out of range".into())
    })
}

/// A third bound would limit the capacity, which a template cannot see.
fn slice(whole: Value, start: Option<usize>, end: Option<usize>, most: Option<usize>) -> Result<Value> {
    let size = length(whole.clone())?;
    let (start, end) = (start.unwrap_or(0), end.unwrap_or(size));
    if ![start, end, most.unwrap_or(size), size].is_sorted() {
        return Err("the bounds are out of range".into());
    }
    match (&whole, whole.as_text()) {
        (Value::List(list), _) => Ok(Value::list_of(list.type_name, list.items[start..end].iter().cloned())),
        (_, Some(text)) if most.is_none() => Ok(text[start..end].to_vec().into()),
        _ => Err(mismatch("a list, or text with at most two bounds", &whole)),
    }
}

fn equals_any(left: Value, first: Value, Rest(others): Rest<Value>) -> Result<bool> {
    let mut results = [first].into_iter().chain(others).map(|right| equal(&left, &right));
    results.find(|result| *result != Ok(false)).unwrap_or(Ok(false))
}

fn escape(context: &mut Context, Rest(values): Rest<Value>, write: fn(char, &[u8], &mut Vec<u8>)) -> Result<Vec<u8>> {
    let printable = |value| if let Value::Nil = value { fmt::printable(&value).into() } else { value };
    let (text, mut out) = (fmt::print(&values.into_iter().map(printable).collect::<Vec<_>>()), Vec::new());
    context.spend(text.len(), STEP / 16)?;
    runes(&text).for_each(|(letter, bytes)| write(letter, bytes, &mut out));
    Ok(out)
}

fn for_html(letter: char, bytes: &[u8], out: &mut Vec<u8>) {
    let entities = ["&#34;", "&#39;", "&amp;", "&lt;", "&gt;", "\u{fffd}"];
    out.extend("\"'&<>\0".find(letter).map_or(bytes, |at| entities[at].as_bytes()));
}

fn for_script(letter: char, bytes: &[u8], out: &mut Vec<u8>) {
    let _ = match letter {
        '\\' | '\'' | '"' => write!(out, "\\{letter}"),
        _ if "<>&=".contains(letter) || !(is_printable(letter) || letter == '\x7f') => {
            write!(out, "\\u{:04X}", u32::from(letter))
        }
        _ => out.write_all(bytes),
    };
}

fn for_query(letter: char, bytes: &[u8], out: &mut Vec<u8>) {
    if letter == ' ' { out.push(b'+') } else { out.extend(percent_encode(bytes, RESERVED).flat_map(str::bytes)) }
}
