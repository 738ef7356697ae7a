//! consul-template's functions on text, some of which Sprig has too.

use bstr::ByteSlice;

use super::Library;
use crate::context::{Context, STEP_COST};
use crate::error::Result;
use crate::go::text::{self, lower, runes, trim_space, upper};
use crate::value::{Text, Value};

pub fn register(library: &mut Library) {
    library.add_aliases("toLower sprig_lower", |text: String| text.chars().map(lower).collect::<String>());
    library.add_aliases("toUpper sprig_upper", |text: String| text.chars().map(upper).collect::<String>());
    library.add("toTitle", title);
    library.add_aliases("trim sprig_trimAll sprig_trimall", trim);
    library.add_aliases("trimSpace sprig_trim", |text: Text| Text::from(trim_space(&text)));
    library.add_aliases("trimPrefix sprig_trimPrefix", |prefix: Text, text: Text| {
        Text::from(text.strip_prefix(&*prefix).unwrap_or(&text))
    });
    library.add_aliases("trimSuffix sprig_trimSuffix", |suffix: Text, text: Text| {
        Text::from(text.strip_suffix(&*suffix).unwrap_or(&text))
    });
    library.add_aliases("replaceAll sprig_replace", replace);
    library.add("indent", |context: &mut Context, width: usize, text: Text| indent(context, width, &text, false));
    library.add("join", |context: &mut Context, separator: Text, items: Vec<Value>| join(context, &separator, &items));
    library
        .add("split", |context: &mut Context, separator: Text, text: Text| match trim_space(&text) {
            b"" => Ok(Value::texts::<Text>([])),
            text => split(context, text, &separator, usize::MAX).map(Value::texts),
        })
        .with_example_result(|| Value::texts([""]));
    library.add("splitToMap", split_to_map).with_example_result(|| Value::text_map([("", "")]));
}

/// Capitalises the first cased letter of each word. A word continues through digits, `_`, and a single `.`, `:` or `'`.
fn title(text: String) -> String {
    let is_joiner = |ch| ".:'’·".contains(ch);
    let mut titled = String::new();
    let mut is_in_word = false;
    for ch in text.chars() {
        let has_case = ch.is_lowercase() || ch.is_uppercase();
        let continues_word = ch.is_alphanumeric() || ch == '_' || is_joiner(ch) && !titled.ends_with(is_joiner);
        titled.push(if is_in_word { ch } else { upper(ch) });
        is_in_word = has_case || is_in_word && continues_word;
    }
    titled
}

fn trim(context: &mut Context, unwanted: String, text: Text) -> Result<Text> {
    context.charge_work(unwanted.len(), text.len())?;
    Ok(text.trim_with(|ch| unwanted.contains(ch)).into())
}

fn replace(context: &mut Context, old: Text, new: Text, text: Text) -> Result<Vec<u8>> {
    context.charge_work(text.find_iter(&old).count(), new.len())?;
    if !old.is_empty() {
        return Ok(text.replace(old, new));
    }
    Ok(runes(&text).flat_map(|(_, ch)| [&*new, ch]).chain([&*new]).flatten().copied().collect())
}

pub fn indent(context: &mut Context, width: usize, text: &[u8], indents_empty_lines: bool) -> Result<Vec<u8>> {
    context.charge_work(1 + text.find_iter("\n").count(), width)?;
    let margin = vec![b' '; width];
    let indented =
        |line: &[u8]| if indents_empty_lines || !line.is_empty() { [&margin, line].concat() } else { Vec::new() };
    Ok(bstr::join("\n", text.split_str("\n").map(indented)))
}

pub fn join(context: &mut Context, separator: &[u8], items: &[Value]) -> Result<Vec<u8>> {
    context.charge_work(items.len(), separator.len())?;
    Ok(bstr::join(separator, items.iter().map(Value::to_text)))
}

pub fn split<'a>(context: &mut Context, text: &'a [u8], separator: &[u8], max: usize) -> Result<Vec<&'a [u8]>> {
    context.charge_work(text.find_iter(separator).take(max).count(), STEP_COST)?;
    Ok(text::split(text, separator, max))
}

/// Splits at `between` into pairs, and each pair at `within`. A piece without `within` is left out.
fn split_to_map(context: &mut Context, between: Text, within: Text, text: Text) -> Result<Value> {
    let pairs = split(context, trim_space(&text), &between, usize::MAX)?.into_iter();
    Ok(Value::text_map(pairs.filter_map(|pair| match text::split(pair, &within, 2)[..] {
        [key, value] => Some((key, value)),
        _ => None,
    })))
}
