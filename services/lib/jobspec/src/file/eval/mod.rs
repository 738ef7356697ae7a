//! Evaluates expressions. Every value that is produced is charged to the [`Budget`], which limits the time and memory
//! that one file may take.

mod operators;
mod template;
mod traversal;

use std::path::Path;

use hcl_edit::expr::{Expression, ForExpr, FuncCall, Object, ObjectKey};
use hcl_edit::{Decorated, Ident};

use super::functions;
use super::limits::{BLOCK_WORK, Budget, VALUE_WORK};
use super::number::Number;
use super::source::{At, SourceError, Span, quoted};
use super::syntax::Expr;
use super::types::Type;
use super::value::{Map, Value};

/// What expressions are evaluated against: the names in scope, file access and the budget.
pub(super) struct Scope<'a> {
    /// The file that the expressions come from.
    text: &'a str,
    /// Where relative paths start. `None` turns file access off.
    pub base_dir: Option<&'a Path>,
    pub budget: &'a Budget,
    /// `var`, `local` and the variables of the enclosing loops, innermost last.
    pub bindings: Vec<(String, Value)>,
    /// Whether an unknown name is kept as `${...}` for the node to interpolate. Otherwise it is an error.
    pub keeps_unknown_names: bool,
    /// `None` while a job file is read. A node sets it when it interpolates a value of a task's `config`, to resolve
    /// the task's variables and the node's properties. Only the few functions that Nomad's clients have can then be
    /// called.
    pub node_lookup: Option<super::setting::Lookup<'a>>,
}

impl<'a> Scope<'a> {
    pub fn new(text: &'a str, base_dir: Option<&'a Path>, budget: &'a Budget) -> Self {
        Self { text, base_dir, budget, bindings: Vec::new(), keeps_unknown_names: false, node_lookup: None }
    }

    pub fn evaluate(&mut self, expr: &Expr) -> Result<Value, SourceError> {
        Evaluator { scope: self, expr }.value(&expr.tree)
    }

    /// Evaluates an expression and converts its value with `convert`.
    pub fn evaluate_as<T>(&mut self, expr: &Expr, convert: fn(&Value) -> Result<T, String>) -> Result<T, SourceError> {
        convert(&self.evaluate(expr)?).at(expr.span)
    }

    fn lookup(&self, name: &str) -> Option<&Value> {
        self.bindings.iter().rev().find(|(bound, _)| bound == name).map(|(_, value)| value)
    }
}

struct Evaluator<'s, 'a> {
    scope: &'s mut Scope<'a>,
    /// The whole expression. Below, `node` means a node of its syntax tree.
    expr: &'s Expr,
}

/// The head of a `for`, in an expression or a template.
struct Loop<'e> {
    key: Option<&'e Decorated<Ident>>,
    value: &'e Decorated<Ident>,
    collection: &'e Expression,
}

impl Evaluator<'_, '_> {
    fn value(&mut self, node: &Expression) -> Result<Value, SourceError> {
        let span = self.expr.locate(node);
        let value = match node {
            Expression::Null(_) => Value::Null,
            Expression::Bool(value) => Value::Bool(*value.value()),
            Expression::Number(number) => {
                let exact = number.as_repr().and_then(|digits| Number::parse(digits));
                Value::Number(
                    exact.map_or_else(|| Number::from_float(number.as_f64().unwrap_or(f64::NAN)), Ok).at(span)?,
                )
            }
            Expression::String(text) => text.value().as_str().into(),
            Expression::Array(items) => items.iter().map(|item| self.value(item)).collect::<Result<_, _>>()?,
            Expression::Object(items) => self.object(items)?,
            Expression::StringTemplate(template) => self.template(template)?,
            Expression::HeredocTemplate(heredoc) => self.template(&heredoc.template)?,
            Expression::Parenthesis(inner) => return self.value(inner.inner()),
            Expression::Variable(_) => self.traversal(node, &[], span)?,
            Expression::Traversal(path) => self.traversal(&path.expr, &path.operators, span)?,
            Expression::Conditional(conditional) => self.conditional(conditional)?,
            Expression::UnaryOp(operation) => self.unary(operation)?,
            Expression::BinaryOp(operation) => self.binary(operation, span)?,
            Expression::FuncCall(call) => self.call(call, span)?,
            Expression::ForExpr(for_expression) => self.for_expression(for_expression)?,
        };
        self.scope.budget.spend_on_value(&value).at(span)?;
        Ok(value)
    }

    fn value_as<T>(&mut self, node: &Expression, convert: fn(&Value) -> Result<T, String>) -> Result<T, SourceError> {
        convert(&self.value(node)?).at(self.expr.locate(node))
    }

    /// Evaluates a subexpression whose failure is tolerated, as in `try` and `can`. The inner result is the
    /// subexpression's. The outer one is an error only if the budget is exhausted.
    fn try_value(&mut self, node: &Expression) -> Result<Result<Value, SourceError>, SourceError> {
        let result = self.value(node);
        if let Err(error) = &result {
            // A failure is charged too, because searching for a name to suggest takes time.
            self.scope.budget.spend(BLOCK_WORK + error.message.len()).at(error.span)?;
        }
        Ok(result)
    }

    fn object(&mut self, items: &Object) -> Result<Value, SourceError> {
        let mut map = Map::new();
        for (key, item) in items {
            let key = match key {
                ObjectKey::Ident(name) => name.as_str().to_owned(),
                ObjectKey::Expression(key) => self.value_as(key, Value::to_text)?,
            };
            map.insert(key, self.value(item.expr())?);
        }
        Ok(Value::Map(map))
    }

    /// Runs `body` once for each item of the loop's collection, with the loop's variables bound.
    fn for_each_item(
        &mut self,
        head: Loop,
        mut body: impl FnMut(&mut Self) -> Result<(), SourceError>,
    ) -> Result<(), SourceError> {
        let span = self.expr.locate(head.collection);
        let outer = self.scope.bindings.len();
        for (key, value) in self.value(head.collection)?.into_entries().at(span)? {
            if let Some(name) = head.key {
                self.scope.bindings.push((name.as_str().to_owned(), key));
            }
            self.scope.bindings.push((head.value.as_str().to_owned(), value));
            let result = body(self);
            self.scope.bindings.truncate(outer);
            result?;
        }
        Ok(())
    }

    fn for_expression(&mut self, node: &ForExpr) -> Result<Value, SourceError> {
        let intro = &node.intro;
        let head = Loop { key: intro.key_var.as_ref(), value: &intro.value_var, collection: &intro.collection_expr };
        let mut list = Vec::new();
        let mut map = Map::new();
        self.for_each_item(head, |evaluator| {
            if let Some(condition) = &node.cond
                && !evaluator.value_as(&condition.expr, Value::to_bool)?
            {
                return Ok(());
            }
            let value = evaluator.value(&node.value_expr)?;
            let Some(key_node) = &node.key_expr else {
                list.push(value);
                return Ok(());
            };
            let key = evaluator.value_as(key_node, Value::to_text)?;
            match map.get_mut(&key) {
                None => drop(map.insert(key, if node.grouping { Value::List(vec![value]) } else { value })),
                Some(Value::List(group)) if node.grouping => group.push(value),
                Some(_) => {
                    let error = SourceError::new(
                        evaluator.expr.locate(key_node),
                        format!("the key {} occurs twice", quoted(&key)),
                    );
                    return Err(error.help("put `...` after the value to group the values of each key"));
                }
            }
            Ok(())
        })?;
        Ok(if node.key_expr.is_some() { Value::Map(map) } else { Value::List(list) })
    }

    fn call(&mut self, call: &FuncCall, span: Span) -> Result<Value, SourceError> {
        let name = call.name.name.as_str();
        let nodes: Vec<&Expression> = call.args.iter().collect();
        match (name, nodes.as_slice()) {
            _ if call.name.is_namespaced() => return Err(SourceError::new(span, "no function has `::` in its name")),
            ("can", [node]) => return Ok(self.try_value(node)?.is_ok().into()),
            ("try", [earlier @ .., last]) => {
                for node in earlier {
                    if let Ok(value) = self.try_value(node)? {
                        return Ok(value);
                    }
                }
                return self.value(last);
            }
            ("convert", [node, wanted]) => {
                let extent = self.expr.locate(*wanted);
                self.scope.budget.spend(VALUE_WORK * extent.end.saturating_sub(extent.start)).at(span)?;
                return Type::parse(self.expr, wanted)?.convert(&self.value(node)?).at(span);
            }
            ("can", _) => return Err(SourceError::new(span, "`can` takes 1 argument")),
            ("try", _) => return Err(SourceError::new(span, "`try` takes at least 1 argument")),
            ("convert", _) => return Err(SourceError::new(span, "`convert` takes a value and a type")),
            _ => {}
        }

        let find = if self.scope.node_lookup.is_some() { functions::find_node_function } else { functions::find };
        let function = find(name).ok_or_else(|| {
            let known = functions::names().chain(["can", "convert", "try"]);
            SourceError::new(Span::new(span.start, span.start + name.len()), format!("there is no function `{name}`"))
                .suggest(name, known)
        })?;
        let mut values = nodes.iter().map(|node| self.value(node)).collect::<Result<Vec<_>, _>>()?;
        if call.args.expand_final()
            && let Some(last) = values.pop()
        {
            values.extend_from_slice(last.as_list().at(span)?);
        }
        function.call(&values, self.scope.base_dir, self.scope.budget).at(span)
    }
}
