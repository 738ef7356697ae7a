//! Job files and variable files that are JSON.

use std::collections::BTreeMap;

use serde_json::value::RawValue;
use serde_json::{Map, Value as Json};

use super::limits::{BLOCK_WORK, Budget, MAX_TOKENS, too_many_tokens};
use super::schema::{FieldKind, JOB, Schema};
use super::source::{At, SourceError, Span, quoted};
use crate::weight;

/// Whether a file is JSON. No HCL file starts with a brace.
pub(super) fn is_json(text: &str) -> bool {
    text.trim_start().starts_with('{')
}

/// Replaces the comments above a JSON object, such as a licence, with spaces, so that no position moves. Text that is
/// not JSON is returned unchanged.
pub(super) fn blank_leading_comments(text: String) -> String {
    let mut rest = text.trim_start();
    while let Some(after) = after_comment(rest) {
        rest = after.trim_start();
    }
    if !is_json(rest) {
        return text;
    }
    text[..text.len() - rest.len()].replace(|c| c != '\n', " ") + rest
}

/// If `text` starts with a comment, returns what follows the comment.
fn after_comment(text: &str) -> Option<&str> {
    let (start, end) =
        [("#", "\n"), ("//", "\n"), ("/*", "*/")].into_iter().find(|(start, _)| text.starts_with(start))?;
    Some(text[start.len()..].split_once(end).map_or("", |(_, after)| after))
}

fn parse(text: &str) -> Result<Map<String, Json>, SourceError> {
    // Punctuation inside strings is counted too, which only overestimates.
    if let Some((offset, _)) = text.match_indices(['{', '[', ',', ':']).nth(MAX_TOKENS) {
        return Err(SourceError::new(Span::at(offset), too_many_tokens()));
    }
    // Refuses JSON that would take too much memory once it is parsed.
    weight::of_json(text.as_bytes()).map_err(|error| SourceError::new(Span::at(0), error.to_string()))?;
    serde_json::from_str(text).map_err(|error| syntax_error(text, &error))
}

/// Returns the job, and the span of its object in `text`.
pub(super) fn read_job(text: &str, budget: &Budget) -> Result<(Json, Span), SourceError> {
    let mut job = parse(text)?;
    let mut span = span_of(text, text.trim());
    if let Some(wrapper) = job.keys().find(|key| key.eq_ignore_ascii_case("job")).cloned() {
        span = child(text, span, &wrapper).unwrap_or(span);
        let Some(Json::Object(inner)) = job.remove(&wrapper) else {
            return Err(SourceError::new(span, "\"Job\" must be an object"));
        };
        job = inner;
    }
    if !job.keys().any(|key| ["ID", "Name", "TaskGroups"].iter().any(|known| key.eq_ignore_ascii_case(known))) {
        let error = SourceError::new(
            span.start_point(),
            "this JSON is not a job: it has no \"ID\", \"Name\" or \"TaskGroups\"",
        );
        return Err(error.help("`orchctl job run --output FILE` prints a job in the expected form"));
    }
    fill_in_fields(&mut job, &JOB, budget).and_then(|()| (JOB.finish)(&mut job)).at(span.start_point())?;
    Ok((Json::Object(job), span))
}

/// Adds the fields that are left out. Nomad ignores the case of keys, so each known key is also changed to its
/// canonical spelling. Unknown keys are kept.
fn fill_in_fields(object: &mut Map<String, Json>, schema: &Schema, budget: &Budget) -> Result<(), String> {
    budget.spend(BLOCK_WORK)?;
    for field in schema.fields.iter().filter(|field| !field.kind.is_shorthand()) {
        let spellings: Vec<String> =
            object.keys().filter(|key| key.eq_ignore_ascii_case(field.json)).cloned().collect();
        if let [first, second, ..] = spellings.as_slice() {
            return Err(format!("{} and {} set the same field; remove one", quoted(first), quoted(second)));
        }
        let mut value = spellings.first().and_then(|key| object.remove(key)).unwrap_or_else(|| field.unset_value());
        if let Some(inner) = field.kind.schema() {
            let blocks: Vec<&mut Json> = match (&field.kind, &mut value) {
                (FieldKind::Keyed(_), Json::Object(blocks)) => blocks.values_mut().collect(),
                (_, Json::Array(blocks)) => blocks.iter_mut().collect(),
                (_, block) => vec![block],
            };
            for block in blocks.into_iter().filter_map(Json::as_object_mut) {
                fill_in_fields(block, inner, budget)?;
            }
        }
        object.insert(field.json.to_owned(), value);
    }
    Ok(())
}

/// The members of the object in `text`, each with the span of its value.
pub(super) fn members(text: &str) -> Result<BTreeMap<String, (Json, Span)>, SourceError> {
    let values = parse(text)?;
    let raw_values: BTreeMap<String, &RawValue> = serde_json::from_str(text).unwrap_or_default();
    let value_span = |name: &String| raw_values.get(name).map(|raw| span_of(text, raw.get())).unwrap_or_default();
    Ok(values.into_iter().map(|(name, value)| (name.clone(), (value, value_span(&name)))).collect())
}

/// Follows a JSON pointer from the value at `start`. If the text lacks part of the path, returns the span of the
/// deepest value on the path that exists.
pub(super) fn locate(text: &str, start: Span, pointer: &str) -> Span {
    let mut span = start;
    for token in pointer.split('/').skip(1) {
        match child(text, span, &token.replace("~1", "/").replace("~0", "~")) {
            Some(inner) => span = inner,
            None => break,
        }
    }
    span
}

fn child(text: &str, parent: Span, key: &str) -> Option<Span> {
    let parent = &text[parent.start..parent.end];
    let raw = if parent.starts_with('[') {
        *serde_json::from_str::<Vec<&RawValue>>(parent).ok()?.get(key.parse::<usize>().ok()?)?
    } else {
        let members: BTreeMap<String, &RawValue> = serde_json::from_str(parent).ok()?;
        let any_case = || members.iter().find(|(name, _)| name.eq_ignore_ascii_case(key)).map(|(_, raw)| raw);
        *members.get(key).or_else(any_case)?
    };
    Some(span_of(text, raw.get()))
}

/// The span of `part`, which must be a slice of `text`.
fn span_of(text: &str, part: &str) -> Span {
    let start = part.as_ptr().addr() - text.as_ptr().addr();
    Span::new(start, start + part.len())
}

fn syntax_error(text: &str, error: &serde_json::Error) -> SourceError {
    let line_start: usize = text.split_inclusive('\n').take(error.line().saturating_sub(1)).map(str::len).sum();
    let message = error.to_string();
    let reason = message.rsplit_once(" at line ").map_or(message.as_str(), |(reason, _)| reason);
    let offset = line_start + error.column().saturating_sub(1);
    let reason = if text.get(offset..).and_then(after_comment).is_some() { "it cannot hold a comment" } else { reason };
    SourceError::new(Span::at(offset), format!("invalid JSON: {reason}"))
}
