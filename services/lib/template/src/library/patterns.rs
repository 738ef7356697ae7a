//! Functions that take a regular expression.

use std::ops::Range;
use std::rc::Rc;

use orch_model::job::pattern::{Pattern, Piece};
use regex::Captures;

use super::Library;
use super::signature::Argument;
use crate::context::{Context, STEP_COST};
use crate::error::{Result, or_default};
use crate::go::text::runes;
use crate::value::{Text, Value};

impl Argument for Rc<Pattern> {
    fn read(value: &Value, context: &mut Context) -> Result<Self> {
        let source = String::read(value, context)?;
        context.pattern(&source)
    }
}

pub fn register(library: &mut Library) {
    library.add_aliases("regexMatch sprig_mustRegexMatch", is_match);
    library.add("sprig_regexMatch", |context: &mut Context, source: String, text: Text| {
        or_default(context.pattern(&source).and_then(|pattern| is_match(context, pattern, text)))
    });
    library.add("regexReplaceAll", |context: &mut Context, pattern: Rc<Pattern>, new: Text, text: Text| {
        replace(context, &pattern, &text, &new, true)
    });
    for (names, expands) in [
        ("sprig_regexReplaceAll sprig_mustRegexReplaceAll", true),
        ("sprig_regexReplaceAllLiteral sprig_mustRegexReplaceAllLiteral", false),
    ] {
        library.add_aliases(names, move |context: &mut Context, pattern: Rc<Pattern>, text: Text, new: Text| {
            replace(context, &pattern, &text, &new, expands)
        });
    }
    library.add_aliases(
        "sprig_regexFind sprig_mustRegexFind",
        |context: &mut Context, pattern: Rc<Pattern>, text: Text| {
            find(context, &pattern, &text, 1)
                .map(|found| found.first().map_or_else(Text::default, |range| text[range.clone()].into()))
        },
    );
    library.add_aliases("sprig_regexFindAll sprig_mustRegexFindAll", find_all);
    library.add_aliases("sprig_regexSplit sprig_mustRegexSplit", split);
    library.add("sprig_regexQuoteMeta", |text: Text| -> Vec<u8> {
        let mut quoted = Vec::new();
        for &byte in text.iter() {
            if br"\.+*?()|[]{}^$".contains(&byte) {
                quoted.push(b'\\');
            }
            quoted.push(byte);
        }
        quoted
    });
}

fn is_match(context: &mut Context, pattern: Rc<Pattern>, text: Text) -> Result<bool> {
    let text = text.lossy();
    Ok(context.for_search(&pattern, &text)?.is_match(&text))
}

/// Converts a range of the UTF-8 text that was searched into the range of the original bytes.
type Locate<'a> = &'a dyn Fn(Range<usize>) -> Range<usize>;

/// Calls `visit` for each of up to `max` matches. As in Go, a byte that is not UTF-8 is matched as U+FFFD, but is
/// unchanged in the output.
fn each_match(
    context: &mut Context,
    pattern: &Pattern,
    text: &Text,
    max: usize,
    mut visit: impl FnMut(&mut Context, &Captures, Locate) -> Result<()>,
) -> Result<()> {
    let searched = text.lossy();
    context.charge_work(searched.len() - text.len(), STEP_COST / 4)?;
    // The offsets in `searched` of the U+FFFDs that replace invalid bytes. Each is two bytes longer than its original.
    let mut widened = Vec::new();
    if searched.len() != text.len() {
        for ((offset, ch), (_, bytes)) in searched.char_indices().zip(runes(text)) {
            if ch.len_utf8() != bytes.len() {
                widened.push(offset);
            }
        }
    }
    let original = |index: usize| index - 2 * widened.partition_point(|&start| start < index);
    for captures in context.for_search(pattern, &searched)?.captures_iter(&searched).take(max) {
        // Each match is a separate search, which may have read all of the remaining text.
        context.check_time()?;
        context.charge_work(1, STEP_COST + (searched.len() - captures.get_match().end()) / STEP_COST)?;
        visit(context, &captures, &|range| original(range.start)..original(range.end))?;
    }
    Ok(())
}

/// The ranges of up to `max` matches. A negative `max` means all.
fn find(context: &mut Context, pattern: &Pattern, text: &Text, max: i64) -> Result<Vec<Range<usize>>> {
    let mut found = Vec::new();
    each_match(context, pattern, text, max.try_into().unwrap_or(usize::MAX), |_, captures, locate| {
        found.push(locate(captures.get_match().range()));
        Ok(())
    })?;
    Ok(found)
}

fn find_all(context: &mut Context, pattern: Rc<Pattern>, text: Text, max: i64) -> Result<Value> {
    Ok(Value::texts(find(context, &pattern, &text, max)?.into_iter().map(|range| &text[range])).nil_if_empty())
}

fn split(context: &mut Context, pattern: Rc<Pattern>, text: Text, max: i64) -> Result<Value> {
    if max == 0 {
        return Ok(Value::texts::<Text>([]).nil_if_empty());
    }
    let mut pieces = Vec::new();
    let mut rest = 0;
    let mut has_rest = !text.is_empty() || !context.for_search(&pattern, "")?.as_str().is_empty();
    for found in find(context, &pattern, &text, max)?.into_iter().filter(|found| found.end > 0) {
        if pieces.len() as i64 + 1 == max {
            break;
        }
        pieces.push(&text[rest..found.start]);
        rest = found.end;
        has_rest = found.start < text.len();
    }
    if has_rest {
        pieces.push(&text[rest..]);
    }
    Ok(Value::texts(pieces))
}

fn replace(context: &mut Context, pattern: &Pattern, text: &Text, new: &[u8], expands: bool) -> Result<Vec<u8>> {
    let references = new.iter().filter(|&&byte| byte == b'$').count();
    let mut replaced = Vec::new();
    let mut copied = 0;
    each_match(context, pattern, text, usize::MAX, |context, captures, locate| {
        let found = locate(captures.get_match().range());
        context.charge_work(1, new.len() + references.saturating_mul(STEP_COST + found.len()))?;
        replaced.extend_from_slice(&text[copied..found.start]);
        copied = found.end;
        let mut emit = |piece| match piece {
            Piece::Literal(bytes) => replaced.extend_from_slice(bytes),
            Piece::Matched(range) => replaced.extend_from_slice(&text[locate(range)]),
        };
        if expands {
            pattern.expand(new, captures, emit)
        } else {
            emit(Piece::Literal(new))
        }
        Ok(())
    })?;
    Ok([&replaced, &text[copied..]].concat())
}
