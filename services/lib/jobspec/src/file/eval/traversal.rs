//! Evaluates names and paths into values, such as `var.ports[0]` and `local.disks[*].size`. A name that only a client
//! node knows, such as `${attr.os}`, is kept for run time.

use hcl_edit::Decorated;
use hcl_edit::expr::{Expression, TraversalOperator};

use super::Evaluator;
use crate::file::limits::{MAX_DEPTH, VALUE_WORK, too_deep};
use crate::file::setting::Lookup;
use crate::file::source::{At, SourceError, Span, quoted};
use crate::file::value::Value;

enum Step {
    /// `.name`. Unlike an index, it is applied to each item of a preceding `.*`.
    Field(Value),
    Index(Value),
    /// `[*]` applies all later steps to each item, and `.*` only the fields that follow it.
    Splat {
        fields_only: bool,
    },
}

impl Evaluator<'_, '_> {
    pub(super) fn traversal(
        &mut self,
        root: &Expression,
        operators: &[Decorated<TraversalOperator>],
        span: Span,
    ) -> Result<Value, SourceError> {
        if operators.len() > MAX_DEPTH {
            return Err(SourceError::new(span, too_deep()));
        }
        let name = root.as_variable().map(|name| name.as_str());
        if let Some(name) = name
            && self.scope.lookup(name).is_none()
        {
            return match self.scope.node_lookup {
                Some(lookup) => self.look_up_on_node(lookup, name, operators, span),
                None => self.keep_for_node(name, operators, span),
            };
        }
        let steps = operators.iter().map(|operator| self.step(operator)).collect::<Result<Vec<_>, _>>()?;
        // A named value is walked in place: only the part that is asked for gets copied.
        match name.and_then(|name| self.scope.lookup(name)) {
            Some(value) => self.walk(value, &steps, name, span),
            None => {
                let value = self.value(root)?;
                self.walk(&value, &steps, None, span)
            }
        }
    }

    fn step(&mut self, operator: &TraversalOperator) -> Result<Step, SourceError> {
        Ok(match operator {
            TraversalOperator::GetAttr(name) => Step::Field(name.as_str().into()),
            TraversalOperator::LegacyIndex(index) => Step::Field(index.value().to_string().into()),
            TraversalOperator::Index(key) => Step::Index(self.value(key)?),
            TraversalOperator::AttrSplat(_) => Step::Splat { fields_only: true },
            TraversalOperator::FullSplat(_) => Step::Splat { fields_only: false },
        })
    }

    fn walk(&self, value: &Value, steps: &[Step], root: Option<&str>, span: Span) -> Result<Value, SourceError> {
        self.scope.budget.spend(VALUE_WORK).at(span)?;
        match steps {
            [] => Ok(value.clone()),
            [Step::Field(key) | Step::Index(key), rest @ ..] => {
                self.walk(child(value, key, root, span)?, rest, None, span)
            }
            [Step::Splat { fields_only }, rest @ ..] => {
                let per_item_steps =
                    rest.iter().take_while(|step| !fields_only || matches!(step, Step::Field(_))).count();
                let items = match value {
                    Value::Null => &[],
                    Value::List(items) | Value::Set(items) => items.as_slice(),
                    single => std::slice::from_ref(single),
                };
                let list = items
                    .iter()
                    .map(|item| self.walk(item, &rest[..per_item_steps], None, span))
                    .collect::<Result<_, _>>()?;
                self.scope.budget.spend_on_value(&list).at(span)?;
                self.walk(&list, &rest[per_item_steps..], None, span)
            }
        }
    }

    /// Resolves a path on the client node. It is joined into one dotted name, so that `attr.cpu.arch` and
    /// `attr["cpu.arch"]` are the same.
    fn look_up_on_node(
        &mut self,
        lookup: Lookup,
        root: &str,
        operators: &[Decorated<TraversalOperator>],
        span: Span,
    ) -> Result<Value, SourceError> {
        let mut name = root.to_owned();
        for operator in operators {
            let (Step::Field(key) | Step::Index(key)) = self.step(operator)? else {
                return Err(SourceError::new(span, "a node has no lists"));
            };
            name = format!("{name}.{}", key.to_text().at(span)?);
        }
        lookup(&name).map(Value::String).ok_or_else(|| SourceError::new(span, "the node does not know this name"))
    }

    /// Keeps a name that only the node can know as `${...}`, spelled as in the file.
    fn keep_for_node(
        &self,
        name: &str,
        operators: &[Decorated<TraversalOperator>],
        span: Span,
    ) -> Result<Value, SourceError> {
        const MAX_SPACES: usize = 64;
        let is_fixed = |operator: &Decorated<TraversalOperator>| match operator.value() {
            TraversalOperator::GetAttr(_) | TraversalOperator::LegacyIndex(_) => true,
            TraversalOperator::Index(key) => matches!(key, Expression::String(_) | Expression::Number(_)),
            TraversalOperator::AttrSplat(_) | TraversalOperator::FullSplat(_) => false,
        };
        if !self.scope.keeps_unknown_names {
            let error = SourceError::new(span, format!("`{name}` cannot be used here"));
            return Err(error.help("a variable's value cannot refer to anything else; text goes in double quotes"));
        }
        if !operators.iter().all(is_fixed) {
            let error = SourceError::new(span, format!("`{name}` is not known while the file is read"));
            return Err(error.suggest(name, self.scope.bindings.iter().map(|(bound, _)| bound.as_str())));
        }
        // If the name is all that its `${...}` holds, the spaces around it are kept too, as Nomad keeps them.
        let text = self.scope.text;
        let start =
            span.start - text[..span.start].bytes().rev().take(MAX_SPACES).take_while(|byte| *byte == b' ').count();
        let end = span.end + text[span.end..].bytes().take(MAX_SPACES).take_while(|byte| *byte == b' ').count();
        let is_alone = text[..start].ends_with("${") && text[end..].starts_with('}');
        let inner = if is_alone { &text[start..end] } else { &text[span.start..span.end] };
        Ok(format!("${{{inner}}}").into())
    }
}

/// The item of `value` at `key`. `root` is the name of `value` if it has one, such as `var`, and only affects the error
/// message.
fn child<'v>(value: &'v Value, key: &Value, root: Option<&str>, span: Span) -> Result<&'v Value, SourceError> {
    match value {
        Value::Map(items) => {
            let key = key.to_text().at(span)?;
            items.get(&key).ok_or_else(|| {
                let message = match root {
                    Some("var") => format!("there is no variable {}", quoted(&key)),
                    Some("local") => format!("there is no local value {}", quoted(&key)),
                    _ => format!("the map has no key {}", quoted(&key)),
                };
                SourceError::new(span, message).suggest(&key, items.keys().map(String::as_str))
            })
        }
        Value::List(items) => {
            let index = key.to_integer().map_err(|error| format!("in a list's index: {error}")).at(span)?;
            let item = usize::try_from(index).ok().and_then(|index| items.get(index));
            item.ok_or_else(|| SourceError::new(span, format!("there is no item {index} in a list of {}", items.len())))
        }
        _ => Err(SourceError::new(span, value.mismatch("a list or map to look into"))),
    }
}
