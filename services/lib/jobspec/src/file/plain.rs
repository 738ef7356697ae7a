//! Reads an HCL file that is no job, such as a policy, into the JSON that says the same.

use std::collections::BTreeMap;

use serde_json::{Map, Value as Json, json};

use super::eval::Scope;
use super::source::{At, Fault, Source, Span};
use super::syntax::{self, Content, Item, Strings};
use super::{Diagnostic, Diagnostics, json, limits, on_own_stack};

/// A file that was read, and where its members are.
pub struct Plain {
    pub members: Map<String, Json>,
    source: Source,
    spans: Spans,
}

impl Plain {
    /// Places a finding at the member `key`.
    pub fn error(&self, key: &str, message: impl Into<String>) -> Diagnostic {
        self.source.error(Fault::new(self.spans.get(key).copied().unwrap_or_default(), message))
    }
}

/// Blocks of one name become a list, and each label an object around its block. JSON is taken as it is. The file gets
/// no variables and no other files. This blocks, as [`read`](super::read) does.
pub fn read_plain(name: &str, text: &[u8], strings: Strings) -> Result<Plain, Diagnostics> {
    on_own_stack(name, || {
        let source = Source::decode(name, text)?;
        let (members, spans) = members(&source.text, strings).map_err(|fault| source.error(fault))?;
        Ok(Plain { members, source, spans })
    })
}

/// Where each member's name stands.
type Spans = BTreeMap<String, Span>;

fn members(text: &str, strings: Strings) -> Result<(Map<String, Json>, Spans), Fault> {
    if json::is_json(text) {
        let members = json::members(text)?.into_iter();
        return Ok(members.map(|(name, (value, span))| ((name.clone(), value), (name, span))).unzip());
    }
    let (body, budget) = (syntax::parse_body_with(text, strings)?.0, limits::Budget::default());
    let spans = body.iter().map(|item| (item.name.clone(), item.span)).collect();
    Ok((object(&body, &mut Scope::new(text, None, &budget))?, spans))
}

fn object(body: &[Item], scope: &mut Scope) -> Result<Map<String, Json>, Fault> {
    let mut members = Map::new();
    for item in body {
        let repeated = || Fault::new(item.span, format!("`{}` is set twice", item.name.escape_debug()));
        match &item.content {
            Content::Attribute(expr) => {
                let value = scope.evaluate(expr)?.to_json().at(expr.span)?;
                members.insert(item.name.clone(), value).map_or(Ok(()), |_| Err(repeated()))?;
            }
            Content::Block { labels, .. } if labels.len() > 1 => {
                return Err(Fault::new(item.span, "a block here takes one name at most"));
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
