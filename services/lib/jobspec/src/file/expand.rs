//! Evaluates the job block's attributes and unrolls its `dynamic` blocks, leaving a tree of plain values.

use super::eval::Scope;
use super::limits::{BLOCK_WORK, VALUE_WORK};
use super::source::{At, SourceError, Span, quoted};
use super::syntax::{Content, Item};
use super::value::Value;

/// An attribute or a block, evaluated.
#[derive(Debug)]
pub(super) struct Entry {
    pub name: String,
    /// The span of the name.
    pub span: Span,
    pub setting: Setting,
}

#[derive(Debug)]
pub(super) enum Setting {
    Value {
        value: Value,
        span: Span,
        /// Whether the value was written out as `{ ... }`.
        in_braces: bool,
    },
    Block(Block),
}

#[derive(Debug)]
pub(super) struct Block {
    pub span: Span,
    pub labels: Vec<String>,
    pub entries: Vec<Entry>,
}

pub(super) fn job(file: &[Item], scope: &mut Scope) -> Result<Block, SourceError> {
    let mut jobs = file.iter().filter(|item| item.name == "job");
    let missing =
        || SourceError::new(Span::default(), "the file holds no job").help("a job starts with `job \"NAME\" {`");
    let job = jobs.next().ok_or_else(missing)?;
    if let Some(second) = jobs.next() {
        return Err(
            SourceError::new(second.span, "a file can hold only one job").help("move this one to a file of its own")
        );
    }
    let (labels, body) = job.block::<1>()?;
    expand_block(job.span, labels.to_vec(), body, scope)
}

fn expand_block(span: Span, labels: Vec<String>, body: &[Item], scope: &mut Scope) -> Result<Block, SourceError> {
    scope.budget.spend(BLOCK_WORK + labels.iter().map(|label| BLOCK_WORK / 4 + label.len()).sum::<usize>()).at(span)?;
    let mut entries = Vec::new();
    for item in body {
        scope.budget.spend(VALUE_WORK + item.name.len()).at(item.span)?;
        let setting = match &item.content {
            Content::Attribute(expr) => {
                Setting::Value { value: scope.evaluate(expr)?, span: expr.span, in_braces: expr.tree.is_object() }
            }
            Content::Block { .. } if item.name == "dynamic" => {
                expand_dynamic(item, scope, &mut entries)?;
                continue;
            }
            Content::Block { labels, body } => Setting::Block(expand_block(item.span, labels.clone(), body, scope)?),
        };
        entries.push(Entry { name: item.name.clone(), span: item.span, setting });
    }
    Ok(Block { span, labels, entries })
}

/// Appends one block to `entries` for each item of a `dynamic` block's `for_each`.
fn expand_dynamic(item: &Item, scope: &mut Scope, entries: &mut Vec<Entry>) -> Result<(), SourceError> {
    let ([name], settings) = item.block()?;
    let mut for_each = None;
    let mut labels = None;
    let mut content = None;
    let mut iterator = name.as_str();
    for setting in settings {
        match setting.name.as_str() {
            "for_each" => for_each = Some(setting.attribute()?),
            "labels" => labels = Some(setting.attribute()?),
            "content" if content.is_some() => {
                return Err(SourceError::new(setting.span, "`dynamic` takes only one `content`"));
            }
            "content" => content = Some(setting.block::<0>()?.1),
            "iterator" => {
                let expr = setting.attribute()?;
                let bare = expr.tree.as_variable().map(|name| name.as_str());
                iterator =
                    bare.ok_or_else(|| SourceError::new(expr.span, "`iterator` must be a name without quotes"))?;
            }
            other => {
                let error = SourceError::new(setting.span, format!("{} is not known in `dynamic`", quoted(other)));
                return Err(error.suggest(other, ["content", "for_each", "iterator", "labels"]));
            }
        }
    }
    let (Some(for_each), Some(content)) = (for_each, content) else {
        return Err(SourceError::new(item.span, "`dynamic` needs both `for_each` and a `content` block"));
    };

    for (key, value) in scope.evaluate(for_each)?.into_entries().at(for_each.span)? {
        scope.budget.spend(name.len()).at(item.span)?;
        let current = Value::map(vec![("key".to_owned(), key), ("value".to_owned(), value)]);
        scope.bindings.push((iterator.to_owned(), current));
        let labels = labels.map(|labels| scope.evaluate_as(labels, Value::to_texts)).transpose()?;
        let block = expand_block(item.span, labels.unwrap_or_default(), content, scope)?;
        scope.bindings.pop();
        entries.push(Entry { name: name.clone(), span: item.span, setting: Setting::Block(block) });
    }
    Ok(())
}
