//! Reads an HCL file that is no job, such as a policy, into the JSON that says the same.

use serde_json::{Map, Value as Json, json};

use super::eval::Scope;
use super::source::{At, Fault, Source};
use super::syntax::{self, Content, Item};
use super::{Diagnostics, json, limits, on_own_stack};

/// Blocks of one name become a list, and each label an object around its block. JSON is taken as it is. The file gets
/// no variables and no other files. This blocks, as [`read`](super::read) does.
pub fn read_plain(name: &str, text: &[u8]) -> Result<Json, Diagnostics> {
    on_own_stack(name, || {
        let source = Source::decode(name, text)?;
        let read = || {
            if json::is_json(&source.text) {
                return Ok(json::members(&source.text)?.into_iter().map(|(name, (value, _))| (name, value)).collect());
            }
            let budget = limits::Budget::default();
            object(&syntax::parse_body(&source.text)?.0, &mut Scope::new(&source.text, None, &budget))
        };
        read().map_err(|fault| source.error(fault).into())
    })
}

fn object(body: &[Item], scope: &mut Scope) -> Result<Json, Fault> {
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
                let block = labels.iter().fold(object(body, scope)?, |inner, label| json!({ label: inner }));
                members.entry(&item.name).or_insert(json!([])).as_array_mut().ok_or_else(repeated)?.push(block);
            }
        }
    }
    Ok(members.into())
}
