//! Functions on text.

use gotmpl::{Template, Value};

use super::{ANY, Call, Function, Outcome, function, list, map, text};
use crate::context::STEP;

/// The widest that the engine pads a value.
const MAX_WIDTH: usize = u16::MAX as usize;

pub const FUNCTIONS: &[Function] = &[
    function("printf", 1..=ANY, printf),
    function("toLower", 1..=1, lower),
    function("toUpper", 1..=1, upper),
    function("toTitle", 1..=1, title),
    function("trim", 2..=2, trim),
    function("trimSpace", 1..=1, trim_space),
    function("trimPrefix", 2..=2, trim_prefix),
    function("trimSuffix", 2..=2, trim_suffix),
    function("replaceAll", 3..=3, replace),
    function("regexMatch", 2..=2, matches_pattern),
    function("regexReplaceAll", 3..=3, replace_pattern),
    function("indent", 2..=2, |call| indent(call, |line| line != "\n").map(text)),
    function("join", 2..=2, join),
    function("split", 2..=2, |call| match call.text(1)?.trim() {
        "" => Ok(list([])),
        whole => split(call, whole),
    }),
    function("splitToMap", 3..=3, split_to_map),
    function("sprig_lower", 1..=1, lower),
    function("sprig_upper", 1..=1, upper),
    function("sprig_title", 1..=1, title),
    function("sprig_trim", 1..=1, trim_space),
    function("sprig_trimAll", 2..=2, trim),
    function("sprig_trimPrefix", 2..=2, trim_prefix),
    function("sprig_trimSuffix", 2..=2, trim_suffix),
    function("sprig_replace", 3..=3, replace),
    function("sprig_join", 2..=2, join),
    function("sprig_splitList", 2..=2, |call| split(call, call.text(1)?)),
    function("sprig_indent", 2..=2, |call| indent(call, |_| true).map(text)),
    function("sprig_nindent", 2..=2, |call| Ok(text(format!("\n{}", indent(call, |_| true)?)))),
    function("sprig_contains", 2..=2, |call| Ok(Value::Bool(call.text(1)?.contains(call.text(0)?)))),
    function("sprig_hasPrefix", 2..=2, |call| Ok(Value::Bool(call.text(1)?.starts_with(call.text(0)?)))),
    function("sprig_hasSuffix", 2..=2, |call| Ok(Value::Bool(call.text(1)?.ends_with(call.text(0)?)))),
    function("sprig_toString", 1..=1, |call| Ok(text(call.args[0].to_string()))),
    function("sprig_quote", 0..=ANY, |call| Ok(quote(call, |it| serde_json::Value::from(it).to_string()))),
    function("sprig_squote", 0..=ANY, |call| Ok(quote(call, |it| format!("'{it}'")))),
    function("sprig_repeat", 2..=2, |call| {
        let (count, piece) = (call.count(0)?, call.text(1)?);
        call.context.spend(count, piece.len())?;
        Ok(text(piece.repeat(count)))
    }),
];

/// The engine's own, which is reached through a template, once its longest output has been paid for.
fn printf(call: &mut Call) -> Outcome {
    let format = call.text(0)?;
    let weights = call.args[1..].iter().map(|arg| call.context.weigh(arg)).collect::<Result<Vec<_>, _>>()?;
    let widths = format.split(|letter: char| !letter.is_ascii_digit()).filter(|digits| !digits.is_empty());
    let widths =
        widths.map(|digits| digits.parse().unwrap_or(MAX_WIDTH)).chain(format.contains('*').then_some(MAX_WIDTH));
    let (widest, heaviest) = (widths.max().unwrap_or(0).min(MAX_WIDTH), weights.into_iter().max().unwrap_or(0));
    // Each member of a list is padded by itself.
    let padded =
        if call.args.iter().any(|arg| matches!(arg, Value::List(_) | Value::Map(_))) { heaviest / STEP } else { 1 };
    call.context.spend(format.matches('%').count(), heaviest.saturating_add(widest.saturating_mul(padded)))?;

    let args: String = (0..call.args.len()).map(|at| format!(" (index . {at})")).collect();
    let inner = Template::new("").parse(&format!("{{{{printf{args}}}}}"));
    let printed = inner.and_then(|inner| inner.execute_to_string(&list(call.args.iter().cloned())));
    printed.map(text).map_err(|_| "the format does not fit the arguments".into())
}

fn lower(call: &mut Call) -> Outcome {
    Ok(text(call.text(0)?.to_lowercase()))
}

fn upper(call: &mut Call) -> Outcome {
    Ok(text(call.text(0)?.to_uppercase()))
}

fn title(call: &mut Call) -> Outcome {
    let mut titled = String::new();
    for word in call.text(0)?.split_inclusive(|letter: char| !letter.is_alphanumeric() && letter != '_') {
        let mut letters = word.chars();
        titled.extend(letters.next().into_iter().flat_map(char::to_uppercase).chain(letters));
    }
    Ok(text(titled))
}

fn trim(call: &mut Call) -> Outcome {
    let (unwanted, whole) = (call.text(0)?, call.text(1)?);
    call.context.spend(unwanted.len(), whole.len())?;
    Ok(text(whole.trim_matches(|letter| unwanted.contains(letter))))
}

fn trim_space(call: &mut Call) -> Outcome {
    Ok(text(call.text(0)?.trim()))
}

fn trim_prefix(call: &mut Call) -> Outcome {
    Ok(text(call.text(1)?.strip_prefix(call.text(0)?).unwrap_or(call.text(1)?)))
}

fn trim_suffix(call: &mut Call) -> Outcome {
    Ok(text(call.text(1)?.strip_suffix(call.text(0)?).unwrap_or(call.text(1)?)))
}

fn replace(call: &mut Call) -> Outcome {
    let (old, new, whole) = (call.text(0)?, call.text(1)?, call.text(2)?);
    call.context.spend(whole.matches(old).count(), new.len())?;
    Ok(text(whole.replace(old, new)))
}

fn matches_pattern(call: &mut Call) -> Outcome {
    let (pattern, whole) = (call.context.pattern(call.text(0)?)?, call.text(1)?);
    Ok(Value::Bool(call.context.for_search(&pattern, whole)?.is_match(whole)))
}

fn replace_pattern(call: &mut Call) -> Outcome {
    let (pattern, new, whole) = (call.context.pattern(call.text(0)?)?, call.text(1)?, call.text(2)?);
    let references = new.matches('$').count();
    let (mut replaced, mut copied) = (String::new(), 0);
    for captures in call.context.for_search(&pattern, whole)?.captures_iter(whole) {
        // Each match is a search of its own, which may have read all the rest.
        call.context.check_time()?;
        let found = captures.get_match();
        let read_ahead = (whole.len() - found.end()) / STEP;
        call.context.spend(1, STEP + new.len() + read_ahead + references.saturating_mul(found.len()))?;
        replaced.push_str(&whole[copied..found.start()]);
        captures.expand(new, &mut replaced);
        copied = found.end();
    }
    Ok(text(replaced + &whole[copied..]))
}

fn indent(call: &mut Call, applies: fn(&str) -> bool) -> Result<String, String> {
    let (width, whole) = (call.count(0)?, call.text(1)?);
    call.context.spend(whole.lines().count() + 1, width)?;
    let margin = " ".repeat(width);
    Ok(whole.split_inclusive('\n').flat_map(|line| [if applies(line) { margin.as_str() } else { "" }, line]).collect())
}

fn join(call: &mut Call) -> Outcome {
    let (separator, items) = (call.text(0)?, call.list(1)?);
    call.context.spend(items.len(), separator.len())?;
    Ok(text(items.iter().map(Value::to_string).collect::<Vec<_>>().join(separator)))
}

fn split(call: &mut Call, whole: &str) -> Outcome {
    let separator = call.text(0)?;
    call.context.spend(whole.matches(separator).count(), STEP)?;
    Ok(list(whole.split(separator).filter(|piece| !(separator.is_empty() && piece.is_empty())).map(text)))
}

fn split_to_map(call: &mut Call) -> Outcome {
    let (between, within, whole) = (call.text(0)?, call.text(1)?, call.text(2)?.trim());
    call.context.spend(whole.matches(between).count(), 2 * STEP)?;
    let pairs = whole.split(between).filter(|pair| !pair.is_empty());
    Ok(map(pairs.map(|pair| pair.split_once(within).unwrap_or((pair, ""))).map(|(key, value)| (key, text(value)))))
}

fn quote(call: &Call, quoted: fn(String) -> String) -> Value {
    let given = call.args.iter().filter(|arg| !matches!(arg, Value::Nil));
    text(given.map(|arg| quoted(arg.to_string())).collect::<Vec<_>>().join(" "))
}
