//! Reads an HCL file that is not a job, such as an ACL policy, into equivalent JSON.

use std::collections::BTreeMap;

use serde_json::{Map, Value as Json, json};

use super::eval::Scope;
use super::source::{At, Source, SourceError, Span};
use super::syntax::{self, Content, Item, Strings};
use super::{Diagnostic, Diagnostics, json, limits, on_large_stack};

/// A file that was read without a schema: its top-level attributes and blocks as JSON, and the position of each.
pub struct SchemalessFile {
    pub members: Map<String, Json>,
    source: Source,
    spans: Spans,
}

impl SchemalessFile {
    /// Makes an error that points at the member `key`.
    pub fn error(&self, key: &str, message: impl Into<String>) -> Diagnostic {
        self.source.error(SourceError::new(self.spans.get(key).copied().unwrap_or_default(), message))
    }
}

/// Reads HCL or JSON. Blocks of the same name become a list, and a label becomes an object around its block. The file
/// cannot use variables or read other files. This blocks, as [`read`](super::read) does.
pub fn read_without_schema(name: &str, text: &[u8], strings: Strings) -> Result<SchemalessFile, Diagnostics> {
    on_large_stack(name, || {
        let source = Source::decode(name, text)?;
        let (members, spans) = members(&source.text, strings).map_err(|error| source.error(error))?;
        Ok(SchemalessFile { members, source, spans })
    })
}

/// The span of each member's name.
type Spans = BTreeMap<String, Span>;

fn members(text: &str, strings: Strings) -> Result<(Map<String, Json>, Spans), SourceError> {
    if json::is_json(text) {
        let members = json::members(text)?.into_iter();
        return Ok(members.map(|(name, (value, span))| ((name.clone(), value), (name, span))).unzip());
    }
    let body = syntax::parse_body_with(text, strings)?.0;
    let budget = limits::Budget::default();
    let spans = body.iter().map(|item| (item.name.clone(), item.span)).collect();
    Ok((object(&body, &mut Scope::new(text, None, &budget))?, spans))
}

fn object(body: &[Item], scope: &mut Scope) -> Result<Map<String, Json>, SourceError> {
    let mut members = Map::new();
    for item in body {
        let repeated = || SourceError::new(item.span, format!("`{}` is set twice", item.name.escape_debug()));
        match &item.content {
            Content::Attribute(expr) => {
                let value = scope.evaluate(expr)?.to_json().at(expr.span)?;
                if members.insert(item.name.clone(), value).is_some() {
                    return Err(repeated());
                }
            }
            Content::Block { labels, .. } if labels.len() > 1 => {
                return Err(SourceError::new(item.span, "a block here takes one name at most"));
            }
            Content::Block { labels, body } => {
                let block =
                    labels.iter().fold(Json::from(object(body, scope)?), |inner, label| json!({ label: inner }));
                members.entry(&item.name).or_insert(json!([])).as_array_mut().ok_or_else(repeated)?.push(block);
            }
        }
    }
    Ok(members)
}
