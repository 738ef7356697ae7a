//! Functions on strings. Lengths and positions count grapheme clusters.

use std::time::Instant;

use orch_model::job::pattern::{Pattern, Piece};
use unicode_segmentation::UnicodeSegmentation;

use super::{Args, CallResult, Function, UNLIMITED, function};
use crate::file::limits::VALUE_WORK;
use crate::file::value::Value;

pub(super) const FUNCTIONS: &[Function] = &[
    function("chomp", 1..=1, |args| Ok(args.text(0)?.trim_end_matches(['\n', '\r']).into())),
    function("indent", 2..=2, indent),
    function("join", 2..=UNLIMITED, join),
    function("lower", 1..=1, |args| Ok(map_case(&args.text(0)?, char::to_lowercase).into())),
    function("regex_replace", 3..=3, regex_replace),
    function("replace", 3..=3, replace),
    function("split", 2..=2, split),
    function("strlen", 1..=1, |args| Ok(args.text(0)?.graphemes(true).count().into())),
    function("strrev", 1..=1, |args| Ok(args.text(0)?.graphemes(true).rev().collect::<String>().into())),
    function("substr", 3..=3, substr),
    function("title", 1..=1, title),
    function("trim", 2..=2, trim),
    function("trimprefix", 2..=2, |args| strip_affix(args, |text, prefix| text.strip_prefix(prefix))),
    function("trimspace", 1..=1, |args| Ok(args.text(0)?.trim().into())),
    function("trimsuffix", 2..=2, |args| strip_affix(args, |text, suffix| text.strip_suffix(suffix))),
    function("upper", 1..=1, |args| Ok(map_case(&args.text(0)?, char::to_uppercase).into())),
];

/// As in Nomad, a letter whose other case is several letters, such as `ß`, stays as it is.
fn map_case<I: ExactSizeIterator<Item = char>>(text: &str, case: fn(char) -> I) -> String {
    let map_char = |c| {
        let mut mapped = case(c);
        if mapped.len() == 1 { mapped.next().unwrap_or(c) } else { c }
    };
    text.chars().map(map_char).collect()
}

fn indent(args: &Args) -> CallResult {
    let spaces = args.unsigned(0)?;
    let text = args.text(1)?;
    args.charge_budget(text.matches('\n').count() + 1, spaces)?;
    Ok(text.replace('\n', &format!("\n{}", " ".repeat(spaces))).into())
}

fn join(args: &Args) -> CallResult {
    let separator = args.text(0)?;
    let items = args.convert_rest(1, Value::to_texts)?.concat();
    args.charge_budget(items.len(), separator.len())?;
    Ok(items.join(&separator).into())
}

fn regex_replace(args: &Args) -> CallResult {
    const COMPILED_BYTES: usize = 1 << 20;
    const COMPILE_WORK: usize = 16 << 10;
    let text = args.text(0)?;
    let pattern = args.text(1)?;
    let replacement = args.text(2)?;
    args.charge_budget(pattern.len() + COMPILE_WORK / VALUE_WORK, VALUE_WORK)?;
    let mut since = Instant::now();
    let pattern = Pattern::new(&pattern, COMPILED_BYTES);
    args.budget.spend_time(&mut since)?;
    let pattern = pattern.map_err(|error| format!("the pattern is not valid: {error}"))?;
    let regex = pattern.for_search(&text, args.budget.search_steps).map_err(|error| args.budget.exhaust(error))?;
    let groups = replacement.matches('$').count();
    let mut result = String::new();
    let mut copied_up_to = 0;
    for captures in regex.captures_iter(&text) {
        let found = captures.get_match();
        // Finding one match can take a pass over all the remaining text.
        args.budget.spend_time(&mut since)?;
        args.budget.spend(VALUE_WORK + replacement.len() + (text.len() - copied_up_to) / VALUE_WORK)?;
        args.charge_budget(groups, found.len())?;
        result.push_str(&text[copied_up_to..found.start()]);
        pattern.expand(replacement.as_bytes(), &captures, |piece| match piece {
            Piece::Literal(bytes) => result.push_str(&String::from_utf8_lossy(bytes)),
            Piece::Matched(range) => result.push_str(&text[range]),
        });
        copied_up_to = found.end();
    }
    args.budget.spend_time(&mut since)?;
    Ok((result + &text[copied_up_to..]).into())
}

fn replace(args: &Args) -> CallResult {
    let text = args.text(0)?;
    let old = args.text(1)?;
    let new = args.text(2)?;
    args.charge_budget(text.matches(&old).count(), new.len())?;
    Ok(text.replace(&old, &new).into())
}

fn split(args: &Args) -> CallResult {
    let separator = args.text(0)?;
    let text = args.text(1)?;
    args.charge_budget(text.matches(&separator).count(), VALUE_WORK)?;
    Ok(text.split(&separator).filter(|part| !separator.is_empty() || !part.is_empty()).collect())
}

fn substr(args: &Args) -> CallResult {
    let text = args.text(0)?;
    let offset = args.integer(1)?;
    let length = args.integer(2)?;
    let start = if offset < 0 { (text.graphemes(true).count() as i64 + offset).max(0) } else { offset };
    let length = usize::try_from(length).unwrap_or(usize::MAX);
    Ok(text.graphemes(true).skip(start as usize).take(length).collect::<String>().into())
}

fn title(args: &Args) -> CallResult {
    let is_separator = |c: char| c.is_whitespace() || c.is_ascii() && !c.is_ascii_alphanumeric() && c != '_';
    let text = args.text(0)?;
    let words = text.split_inclusive(is_separator).map(|word| {
        let (first, rest) = word.split_at(word.ceil_char_boundary(1));
        map_case(first, char::to_uppercase) + rest
    });
    Ok(words.collect::<String>().into())
}

fn trim(args: &Args) -> CallResult {
    let unwanted: std::collections::BTreeSet<char> = args.text(1)?.chars().collect();
    Ok(args.text(0)?.trim_matches(|c| unwanted.contains(&c)).into())
}

fn strip_affix(args: &Args, strip: for<'t> fn(&'t str, &str) -> Option<&'t str>) -> CallResult {
    let text = args.text(0)?;
    Ok(strip(&text, &args.text(1)?).unwrap_or(&text).into())
}
