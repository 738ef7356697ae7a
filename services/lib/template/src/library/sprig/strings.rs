//! Sprig's functions that cut, join and quote text. Lengths count bytes.

use bstr::ByteSlice;

use super::{Library, Rest};
use crate::context::{Context, STEP_COST};
use crate::error::Result;
use crate::go::text::quote;
use crate::library::strings::{indent, join, split};
use crate::value::{Text, Value};

const ELLIPSIS: &[u8] = b"...";

pub fn register(library: &mut Library) {
    library.add("sprig_contains", |part: Text, text: Text| text.contains_str(part));
    library.add("sprig_hasPrefix", |prefix: Text, text: Text| text.starts_with(&prefix));
    library.add("sprig_hasSuffix", |suffix: Text, text: Text| text.ends_with(&suffix));
    library.add("sprig_plural", |one: Text, many: Text, count: i64| if count == 1 { one } else { many });
    library.add("sprig_repeat", |context: &mut Context, count: usize, text: Text| {
        context.charge_work(count, text.len()).map(|()| text.repeat(count))
    });
    library.add("sprig_indent", |context: &mut Context, width: usize, text: Text| indent(context, width, &text, true));
    library.add("sprig_nindent", |context: &mut Context, width: usize, text: Text| {
        indent(context, width, &text, true).map(|lines| [b"\n", &lines[..]].concat())
    });

    library.add("sprig_substr", substring);
    library.add("sprig_trunc", |count: i64, text: Text| {
        let kept = text.len().min(count.unsigned_abs() as usize);
        Text::from(if count < 0 { &text[text.len() - kept..] } else { &text[..kept] })
    });
    library.add("sprig_abbrev", |width: i64, text: Text| abbreviate(0, width, &text));
    library.add("sprig_abbrevboth", |start: i64, width: i64, text: Text| abbreviate(start, width, &text));
    library
        .add("sprig_wrap", |context: &mut Context, width: i64, text: Text| wrap(context, width, b"\n", &text, false));
    library.add("sprig_wrapWith", |context: &mut Context, width: i64, line_ending: Text, text: Text| {
        wrap(context, width, if line_ending.is_empty() { b"\n" } else { &line_ending }, &text, true)
    });

    library.add("sprig_toString", |value: Value| value.to_text());
    library.add("sprig_toStrings", |value: Value| Value::texts(members(value).iter().map(Value::to_text)));
    library.add("sprig_sortAlpha", |value: Value| {
        let mut texts: Vec<_> = members(value).iter().map(Value::to_text).collect();
        texts.sort();
        Value::texts(texts)
    });
    library.add("sprig_join", |context: &mut Context, separator: Text, value: Value| {
        join(context, &separator, &members(value))
    });
    library.add("sprig_cat", |values: Rest<Value>| join_with_spaces(values, <[u8]>::to_vec));
    library.add("sprig_squote", |values: Rest<Value>| join_with_spaces(values, |text| [b"'", text, b"'"].concat()));
    library.add("sprig_quote", |context: &mut Context, values: Rest<Value>| -> Result<Vec<u8>> {
        let cost = context.charge_for_value(&Value::list(values.0.clone()))?;
        context.charge_work(3, cost).map(|()| join_with_spaces(values, |text| quote(text, '"', false).into()))
    });

    library
        .add("sprig_splitList", |context: &mut Context, separator: Text, text: Text| {
            split(context, &text, &separator, usize::MAX).map(Value::texts)
        })
        .with_example_result(|| Value::texts([""]));
    library.add("sprig_split", |context: &mut Context, separator: Text, text: Text| {
        split_to_numbered_map(context, separator, -1, text)
    });
    library.add("sprig_splitn", split_to_numbered_map);
}

/// A list's items that are not nil. Any other value is treated as a list of that one value.
fn members(value: Value) -> Vec<Value> {
    let all = if let Value::List(list) = &value { &list.items[..] } else { std::slice::from_ref(&value) };
    all.iter().filter(|item| !matches!(item, Value::Nil)).cloned().collect()
}

fn join_with_spaces(Rest(values): Rest<Value>, write: fn(&[u8]) -> Vec<u8>) -> Vec<u8> {
    bstr::join(" ", members(Value::list(values)).iter().map(|value| write(&value.to_text())))
}

/// Splits into a map with the keys `_0`, `_1` and so on. A negative `max` means no limit.
fn split_to_numbered_map(context: &mut Context, separator: Text, max: i64, text: Text) -> Result<Value> {
    let pieces = split(context, &text, &separator, max.try_into().unwrap_or(usize::MAX))?;
    context.charge_work(pieces.len(), STEP_COST)?;
    Ok(Value::text_map(pieces.into_iter().enumerate().map(|(index, piece)| (format!("_{index}"), piece))))
}

fn substring(start: i64, end: i64, text: Text) -> Result<Text> {
    let part = match (usize::try_from(start), usize::try_from(end)) {
        (Err(_), end) => end.ok().and_then(|end| text.get(..end)),
        (Ok(start), end) => text.get(start..end.unwrap_or(usize::MAX).min(text.len())),
    };
    Ok(part.ok_or("the bounds are out of range")?.into())
}

/// At most `width` bytes around `start`, with an ellipsis for each end that is cut off.
fn abbreviate(start: i64, width: i64, text: &[u8]) -> Vec<u8> {
    if width < if start > 0 { 7 } else { 4 } || text.len() <= width as usize {
        return text.into();
    }
    let kept = width as usize - ELLIPSIS.len();
    match (start.max(0) as usize).min(text.len() - kept) {
        ..=4 => [&text[..kept], ELLIPSIS].concat(),
        start => [ELLIPSIS, &abbreviate(0, kept as i64, &text[start..])].concat(),
    }
}

fn wrap(context: &mut Context, width: i64, line_ending: &[u8], mut text: &[u8], breaks_words: bool) -> Result<Vec<u8>> {
    let width = width.max(1) as usize;
    let mut wrapped = Vec::new();
    while text.len() > width {
        if text[0] == b' ' {
            text = &text[1..];
            continue;
        }
        let after_long_word = || text.find_byte(b' ').filter(|_| !breaks_words);
        let (line, rest) = match text[..=width].rfind_byte(b' ').or_else(after_long_word) {
            Some(space) => (&text[..space], &text[space + 1..]),
            None if breaks_words => text.split_at(width),
            None => break,
        };
        context.charge_work(1, line_ending.len() + width)?;
        wrapped.extend(line.iter().chain(line_ending));
        text = rest;
    }
    Ok([&wrapped, text].concat())
}
