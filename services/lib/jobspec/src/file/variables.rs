//! Gives `var.*` and `local.*` their values.

use std::collections::{BTreeMap, BTreeSet};

use hcl_edit::expr::{Expression, Traversal, TraversalOperator};
use hcl_edit::visit::{Visit, visit_traversal};

use super::diagnostic::{Diagnostic, Diagnostics};
use super::eval::Scope;
use super::limits::MAX_DIAGNOSTICS;
use super::source::{At, Source, SourceError, Span, quoted};
use super::syntax::{self, Expr, Item};
use super::types::Type;
use super::value::Value;
use super::{Options, json};

#[derive(Default)]
struct Variable<'a> {
    span: Span,
    /// The declared type, or else that of the default value. `None` if neither says.
    kind: Option<Type>,
    value: Option<Value>,
    validations: Vec<&'a Item>,
}

type Variables<'a> = BTreeMap<&'a str, Variable<'a>>;

/// Binds `var` and `local` in `scope`, ready for the job block.
pub(super) fn bind(source: &Source, body: &[Item], options: &Options, scope: &mut Scope) -> Result<(), Diagnostics> {
    let mut variables = declare(body, scope).map_err(|error| source.error(error))?;
    for (name, text) in &options.env_vars {
        // The environment is shared by all jobs, so it may well set variables that this one lacks.
        if let Some(variable) = name.strip_prefix("NOMAD_VAR_").and_then(|name| variables.get_mut(name)) {
            variable.set_from_text(name, text, scope)?;
        }
    }
    for (name, text) in &options.var_files {
        let file = Source::decode(name, text.as_bytes())?;
        set_from_file(&mut variables, &file.text, scope).map_err(|error| file.error(error))?;
    }
    for (name, text) in &options.vars {
        let origin = format!("-var {name}");
        let variable = find(&mut variables, name, Span::default());
        variable.map_err(|error| Source::verbatim(&origin, name).error(error))?.set_from_text(&origin, text, scope)?;
    }

    let unset = variables.iter().filter(|(_, variable)| variable.value.is_none()).take(MAX_DIAGNOSTICS);
    let unset: Diagnostics = unset.map(|(name, variable)| source.error(no_value(name, variable.span))).collect();
    if !unset.is_empty() {
        return Err(unset);
    }
    let values = variables.iter_mut().filter_map(|(name, variable)| Some((name.to_string(), variable.value.take()?)));
    scope.bindings.push(("var".into(), Value::map(values.collect())));
    for (name, variable) in &variables {
        for rule in &variable.validations {
            validate(name, rule, scope).map_err(|error| source.error(error))?;
        }
    }
    scope.keeps_unknown_names = true;
    Ok(bind_locals(body, scope).map_err(|error| source.error(error))?)
}

fn no_value(name: &str, span: Span) -> SourceError {
    let escaped = name.escape_debug();
    SourceError::new(span, format!("the variable {} has no value", quoted(name)))
        .help(format!("give it a default, or set it with `-var {escaped}=VALUE`, `-var-file` or NOMAD_VAR_{escaped}"))
}

fn declare<'a>(body: &'a [Item], scope: &mut Scope) -> Result<Variables<'a>, SourceError> {
    let mut variables = Variables::new();
    let mut add = |name: &'a str, variable: Variable<'a>| {
        let span = variable.span;
        match variables.insert(name, variable) {
            None => Ok(()),
            Some(_) => Err(SourceError::new(span, format!("the variable {} is declared twice", quoted(name)))),
        }
    };
    for item in body {
        match item.name.as_str() {
            "variable" => {
                let ([name], settings) = item.block()?;
                add(name, Variable::declare(item.span, settings, scope)?)?;
            }
            "variables" => {
                for shorthand in item.block::<0>()?.1 {
                    let value = scope.evaluate(shorthand.attribute()?)?;
                    let kind = Type::of_default(&value);
                    add(
                        &shorthand.name,
                        Variable { span: shorthand.span, kind, value: Some(value), validations: Vec::new() },
                    )?;
                }
            }
            "locals" | "job" => {}
            _ => return Err(unknown(item, "at the top of a job file", &["job", "locals", "variable", "variables"])),
        }
    }
    Ok(variables)
}

fn unknown(item: &Item, place: &str, known: &[&str]) -> SourceError {
    SourceError::new(item.span, format!("{} is not known {place}", quoted(&item.name)))
        .suggest(&item.name, known.iter().copied())
}

impl<'a> Variable<'a> {
    fn declare(span: Span, settings: &'a [Item], scope: &mut Scope) -> Result<Self, SourceError> {
        let mut variable = Self { span, ..Self::default() };
        let mut default = None;
        for item in settings {
            match item.name.as_str() {
                "type" => variable.kind = Some(item.attribute().and_then(|expr| Type::parse(expr, &expr.tree))?),
                "default" => default = Some(item.attribute()?),
                "description" => drop(scope.evaluate_as(item.attribute()?, Value::to_text)?),
                "validation" => variable.validations.push(item),
                _ => return Err(unknown(item, "in `variable`", &["default", "description", "type", "validation"])),
            }
        }
        if let Some(expr) = default {
            let value = scope.evaluate(expr)?;
            variable.kind = variable.kind.or_else(|| Type::of_default(&value));
            variable.set(&value).at(expr.span)?;
        }
        Ok(variable)
    }

    fn set(&mut self, value: &Value) -> Result<(), String> {
        let converted = self.kind.as_ref().unwrap_or(&Type::Any).convert(value);
        self.value = Some(converted.map_err(|error| format!("this does not fit the variable's type: {error}"))?);
        Ok(())
    }

    /// Sets the variable from a flag or the environment. The text is the value itself, unless the variable holds a
    /// collection, in which case it is an HCL expression.
    fn set_from_text(&mut self, origin: &str, text: &str, scope: &Scope) -> Result<(), Diagnostic> {
        if self.kind.as_ref().is_none_or(Type::is_primitive) {
            return self
                .set(&text.into())
                .at(Span::new(0, text.len()))
                .map_err(|error| Source::verbatim(origin, text).error(error));
        }
        let source = Source::decode(origin, text.as_bytes())?;
        syntax::parse_expression(&source.text)
            .and_then(|expr| self.set(&Scope::new(&source.text, None, scope.budget).evaluate(&expr)?).at(expr.span))
            .map_err(|error| source.error(error))
    }
}

fn find<'v, 'a>(variables: &'v mut Variables<'a>, name: &str, span: Span) -> Result<&'v mut Variable<'a>, SourceError> {
    let missing = SourceError::new(span, format!("the job file declares no variable {}", quoted(name)));
    let missing = if variables.contains_key(name) { missing } else { missing.suggest(name, variables.keys().copied()) };
    variables.get_mut(name).ok_or(missing)
}

fn set_from_file(variables: &mut Variables, text: &str, scope: &Scope) -> Result<(), SourceError> {
    if json::is_json(text) {
        for (name, (value, span)) in json::members(text)? {
            find(variables, &name, span)?.set(&value.into()).at(span)?;
        }
        return Ok(());
    }
    let mut scope = Scope::new(text, None, scope.budget);
    for item in syntax::parse_body(text)?.0 {
        let expr = item.attribute()?;
        find(variables, &item.name, item.span)?.set(&scope.evaluate(expr)?).at(expr.span)?;
    }
    Ok(())
}

fn validate(name: &str, rule: &Item, scope: &mut Scope) -> Result<(), SourceError> {
    let mut condition = None;
    let mut message = None;
    for item in rule.block::<0>()?.1 {
        match item.name.as_str() {
            "condition" => condition = Some(item.attribute()?),
            "error_message" => message = Some(item.attribute()?),
            _ => return Err(unknown(item, "in `validation`", &["condition", "error_message"])),
        }
    }
    let (Some(condition), Some(message)) = (condition, message) else {
        return Err(SourceError::new(rule.span, "`validation` needs both `condition` and `error_message`"));
    };
    if scope.evaluate_as(condition, Value::to_bool)? {
        return Ok(());
    }
    let message = scope.evaluate_as(message, Value::to_text)?;
    Err(SourceError::new(condition.span, format!("the variable {} is not valid: {}", quoted(name), message.trim_end())))
}

/// Evaluates each local after those that it refers to, in a depth-first search. The search keeps its own stack, because
/// a chain of locals can be very long.
fn bind_locals(body: &[Item], scope: &mut Scope) -> Result<(), SourceError> {
    let mut unvisited = BTreeMap::new();
    for block in body.iter().filter(|item| item.name == "locals") {
        for item in block.block::<0>()?.1 {
            if unvisited.insert(item.name.as_str(), item.attribute()?).is_some() {
                return Err(SourceError::new(
                    item.span,
                    format!("the local value {} is set twice", quoted(&item.name)),
                ));
            }
        }
    }
    // Every local is bound to null from the start, so that the error for a misspelt name can suggest one that has not
    // been evaluated yet.
    let names = unvisited.keys().map(|name| (name.to_string(), Value::Null)).collect();
    scope.bindings.push(("local".into(), Value::map(names)));

    // The search's stack. Each entry is a local's name, its expression, and the dependencies not yet visited.
    let mut path: Vec<(&str, &Expr, BTreeSet<String>)> = Vec::new();
    let mut on_path = BTreeSet::new();
    loop {
        let next = match path.last_mut() {
            None => match unvisited.pop_first() {
                None => return Ok(()),
                first => first,
            },
            Some((name, expr, dependencies)) => match dependencies.pop_first() {
                Some(dependency) if on_path.contains(dependency.as_str()) => {
                    let span = expr.span;
                    let cycle: Vec<_> =
                        path.iter().map(|(name, ..)| *name).skip_while(|name| *name != dependency).collect();
                    return Err(SourceError::new(
                        span,
                        format!("local values depend on themselves: {} -> {dependency}", cycle.join(" -> ")),
                    ));
                }
                Some(dependency) => unvisited.remove_entry(dependency.as_str()),
                None => {
                    let value = scope.evaluate(expr)?;
                    if let Some((_, Value::Map(locals))) = scope.bindings.last_mut() {
                        locals.insert(name.to_string(), value);
                    }
                    on_path.remove(name);
                    path.pop();
                    None
                }
            },
        };
        if let Some((name, expr)) = next {
            on_path.insert(name);
            path.push((name, expr, locals_named_in(expr)?));
        }
    }
}

/// The locals that `expr` refers to. It is an error to use `local` without a fixed name, because the order of
/// evaluation would then be unknown.
fn locals_named_in(expr: &Expr) -> Result<BTreeSet<String>, SourceError> {
    #[derive(Default)]
    struct Finder {
        names: BTreeSet<String>,
        /// How many uses of `local` are not followed by a fixed name.
        unnamed: isize,
    }

    impl Visit for Finder {
        fn visit_expr(&mut self, node: &Expression) {
            self.unnamed += isize::from(is_local(node));
            hcl_edit::visit::visit_expr(self, node);
        }

        fn visit_traversal(&mut self, node: &Traversal) {
            let name = match node.operators.first().map(|operator| operator.value()) {
                Some(TraversalOperator::GetAttr(name)) => Some(name.as_str()),
                Some(TraversalOperator::Index(Expression::String(name))) => Some(name.value().as_str()),
                _ => None,
            };
            if let Some(name) = name.filter(|_| is_local(&node.expr)) {
                self.names.insert(name.to_owned());
                self.unnamed -= 1;
            }
            visit_traversal(self, node);
        }
    }

    fn is_local(node: &Expression) -> bool {
        node.as_variable().is_some_and(|name| name.as_str() == "local")
    }

    let mut finder = Finder::default();
    finder.visit_expr(&expr.tree);
    if finder.unnamed > 0 {
        return Err(SourceError::new(expr.span, "a local value must name the others that it uses, as in `local.NAME`"));
    }
    Ok(finder.names)
}
