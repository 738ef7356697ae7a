//! The language of the `filter` parameter, which selects the rows of a list by their JSON.

mod parse;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Instant;

use orch_model::job::pattern::{LIGHT_SEARCH_STEPS, MAX_SEARCH_STEPS, Pattern};
use serde::Serialize;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use crate::lanes::Cost;
use crate::limits;

/// The most evaluation steps for one row. Only nested `any` and `all` come close to it.
const STEPS_PER_ROW: u32 = 100_000;
/// The largest size of one compiled regular expression.
const PATTERN_BYTES: usize = 512 * 1024;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum FilterError {
    #[error("the filter cannot be read: at character {at}, expected {expected}")]
    Syntax { at: usize, expected: &'static str },
    #[error("the filter is too large: it may have {0}")]
    TooLarge(&'static str),
    #[error("the filter's regular expression cannot be used: {0}")]
    Pattern(String),
    #[error("the filter names {0:?}, and this list's rows have no such field; names are case-sensitive")]
    UnknownField(String),
    #[error("the filter does not fit {selector}, which is {found}: {problem}")]
    TypeMismatch { selector: String, found: &'static str, problem: String },
    #[error("the filter takes too much work; simplify it, or narrow the list with `prefix`")]
    TooSlow,
}

type Result<T, E = FilterError> = std::result::Result<T, E>;

/// A parsed filter, with the source text of its regular expressions. Those are compiled only while the filter is
/// applied, so a blocking query holds none in memory while it waits, and no async worker thread compiles them.
#[derive(Debug, Clone)]
pub struct ParsedFilter(Arc<(Expression, Vec<String>)>);

/// A filter whose regular expressions are compiled, ready to be applied.
pub struct Filter<'a> {
    expression: &'a Expression,
    patterns: Vec<Pattern>,
    bounds: Bounds,
}

/// The limits on one application of a filter. Exceeding any of them gives [`FilterError::TooSlow`].
pub struct Bounds {
    deadline: Instant,
    /// The most steps that one search with a regular expression may take.
    search_steps: usize,
    cancelled: CancellationToken,
}

impl Bounds {
    pub fn from_now(cost: Cost, cancelled: CancellationToken) -> Self {
        let (time, search_steps) = match cost {
            Cost::Light => (limits::LIGHT_FILTER_TIME, LIGHT_SEARCH_STEPS),
            Cost::Heavy => (limits::FILTER_TIME, MAX_SEARCH_STEPS),
        };
        Self { deadline: Instant::now() + time, search_steps, cancelled }
    }

    fn check(&self) -> Result<()> {
        if self.cancelled.is_cancelled() || Instant::now() > self.deadline { Err(FilterError::TooSlow) } else { Ok(()) }
    }
}

#[derive(Debug)]
enum Expression {
    Or(Vec<Self>),
    And(Vec<Self>),
    Not(Box<Self>),
    Test(Selector, Test),
    /// `all` or `any` over the members of the list or map `of`.
    Quantifier {
        of: Selector,
        all: bool,
        bindings: Bindings,
        body: Box<Self>,
    },
}

/// A path into a row, such as `Meta.team`. `root` is a top-level field, or a variable that `any` or `all` binds.
#[derive(Debug)]
struct Selector {
    root: String,
    path: Vec<String>,
}

#[derive(Debug)]
enum Test {
    Equals(String),
    Contains(String),
    /// Holds the position of the regular expression in [`Filter::patterns`].
    Matches(usize),
    IsEmpty,
    IsNil,
}

/// The variables that `any` and `all` bind for each member.
#[derive(Debug)]
enum Bindings {
    /// Bound to a list's element, or to a map's key.
    One(String),
    KeyAndValue(String, String),
}

impl ParsedFilter {
    pub fn new(text: &str) -> Result<Self> {
        parse::expression(text).map(|parsed| Self(Arc::new(parsed)))
    }

    pub fn compile_within(&self, bounds: Bounds) -> Result<Filter<'_>> {
        let (expression, patterns) = &*self.0;
        let compile = |text: &String| {
            bounds.check()?;
            Pattern::new(text, PATTERN_BYTES).map_err(|error| FilterError::Pattern(error.to_string()))
        };
        Ok(Filter { expression, patterns: patterns.iter().map(compile).collect::<Result<_>>()?, bounds })
    }
}

impl Filter<'_> {
    pub fn accepts(&self, row: &impl Serialize) -> Result<bool> {
        self.evaluate_for(&json(row))
    }

    /// Applies the filter to an object that a list shows as a stub. `whole` builds the full object, which is slow, so
    /// it is called only if the filter reads a field that is not a string or a number in the stub. Where both have a
    /// field, the full object's is used.
    pub fn accepts_stub<W: Serialize>(&self, stub: &impl Serialize, whole: impl FnOnce() -> W) -> Result<bool> {
        let mut row = json(stub);
        let is_string_or_number = |field: &str| row[field].is_string() || row[field].is_number();
        if !self.expression.reads_only(&is_string_or_number)
            && let (Some(row), Value::Object(whole)) = (row.as_object_mut(), json(&whole()))
        {
            row.extend(whole);
        }
        self.evaluate_for(&row)
    }

    fn evaluate_for(&self, row: &Value) -> Result<bool> {
        self.expression.evaluate(self, &Scope::Row(row), &mut { STEPS_PER_ROW })
    }
}

/// A row that cannot be serialised is treated as null here. The error is reported when the row is sent.
fn json(row: &impl Serialize) -> Value {
    serde_json::to_value(row).unwrap_or_default()
}

/// What a selector can refer to: the row, and the variables of the enclosing `any` and `all`.
enum Scope<'a> {
    Row(&'a Value),
    Bound { name: &'a str, value: &'a Value, outer: &'a Self },
}

impl<'a> Scope<'a> {
    /// Resolves a selector. An unknown top-level field is an error, and anything missing below that is null.
    fn find(&self, selector: &Selector) -> Result<&'a Value> {
        let root = match *self {
            Self::Bound { name, value, .. } if name == selector.root => value,
            Self::Bound { outer, .. } => return outer.find(selector),
            Self::Row(row) => {
                row.get(&selector.root).ok_or_else(|| FilterError::UnknownField(selector.root.clone()))?
            }
        };
        selector.path.iter().try_fold(root, |value, part| match (value, part.parse::<usize>()) {
            (Value::Object(_) | Value::Null, _) => Ok(&value[part]),
            (Value::Array(_), Ok(position)) => Ok(&value[position]),
            _ => Err(selector.type_mismatch(value, format!("it has no field {part:?}"))),
        })
    }
}

impl Selector {
    fn type_mismatch(&self, value: &Value, problem: impl Into<String>) -> FilterError {
        let found = match value {
            Value::Null => "null",
            Value::Bool(_) => "true or false",
            Value::Number(_) => "a number",
            Value::String(_) => "a text",
            Value::Array(_) => "a list",
            Value::Object(_) => "a map",
        };
        let selector = self.path.iter().fold(self.root.clone(), |text, part| format!("{text}.{part}"));
        FilterError::TypeMismatch { selector, found, problem: problem.into() }
    }
}

impl Expression {
    /// Whether the expression reads only the top-level fields for which `allowed` is true.
    fn reads_only(&self, allowed: &impl Fn(&str) -> bool) -> bool {
        match self {
            Self::Or(parts) | Self::And(parts) => parts.iter().all(|part| part.reads_only(allowed)),
            Self::Not(inner) => inner.reads_only(allowed),
            Self::Test(selector, _) => allowed(&selector.root),
            Self::Quantifier { .. } => false,
        }
    }

    fn evaluate(&self, filter: &Filter, scope: &Scope<'_>, steps: &mut u32) -> Result<bool> {
        *steps = steps.checked_sub(1).ok_or(FilterError::TooSlow)?;
        filter.bounds.check()?;
        match self {
            Self::Or(parts) => quantify(false, parts.iter().map(|part| part.evaluate(filter, scope, steps))),
            Self::And(parts) => quantify(true, parts.iter().map(|part| part.evaluate(filter, scope, steps))),
            Self::Not(inner) => inner.evaluate(filter, scope, steps).map(|is_true| !is_true),
            Self::Test(selector, test) => match (test, scope.find(selector)?) {
                (&Test::Matches(number), Value::String(text)) => {
                    let regex = filter.patterns[number].for_search(text, filter.bounds.search_steps);
                    Ok(regex.map_err(|_| FilterError::TooSlow)?.is_match(text))
                }
                (_, value) => test.passes(value).map_err(|problem| selector.type_mismatch(value, problem)),
            },
            Self::Quantifier { of, all, bindings, body } => {
                let collection = scope.find(of)?;
                let members: Vec<(Value, _)> = match collection {
                    Value::Null => Vec::new(),
                    Value::Array(list) => list.iter().enumerate().map(|(at, element)| (at.into(), element)).collect(),
                    Value::Object(map) => map.iter().map(|(key, value)| (key.as_str().into(), value)).collect(),
                    _ => return Err(of.type_mismatch(collection, "`any` and `all` take a list or a map")),
                };
                let evaluate_for = |(key, value): &(Value, &Value)| match bindings {
                    Bindings::One(name) => {
                        let value = if collection.is_array() { *value } else { key };
                        body.evaluate(filter, &Scope::Bound { name, value, outer: scope }, steps)
                    }
                    Bindings::KeyAndValue(key_name, name) => {
                        let outer = &Scope::Bound { name: key_name, value: key, outer: scope };
                        body.evaluate(filter, &Scope::Bound { name, value, outer }, steps)
                    }
                };
                quantify(*all, members.iter().map(evaluate_for))
            }
        }
    }
}

/// With `all`, whether every result is true. Without it, whether any is. It stops as soon as the outcome is known.
fn quantify(all: bool, mut results: impl Iterator<Item = Result<bool>>) -> Result<bool> {
    results.find(|result| *result != Ok(all)).unwrap_or(Ok(all))
}

impl Test {
    fn passes(&self, value: &Value) -> Result<bool, String> {
        Ok(match (self, value) {
            (Self::IsNil, _) => value.is_null(),
            (Self::IsEmpty, Value::Null) => true,
            (_, Value::Null) => false,
            (Self::IsEmpty, Value::String(text)) => text.is_empty(),
            (Self::IsEmpty, Value::Array(list)) => list.is_empty(),
            (Self::IsEmpty, Value::Object(map)) => map.is_empty(),
            (Self::Equals(wanted), _) => {
                equals(value, wanted).ok_or_else(|| format!("it cannot be compared with {wanted:?}"))?
            }
            (Self::Contains(wanted), Value::String(text)) => text.contains(wanted),
            (Self::Contains(wanted), Value::Array(list)) => {
                list.iter().any(|element| equals(element, wanted) == Some(true))
            }
            (Self::Contains(wanted), Value::Object(map)) => map.contains_key(wanted),
            (Self::Matches(_), _) => return Err("`matches` takes a text".into()),
            (Self::IsEmpty | Self::Contains(_), _) => return Err("this takes a text, a list or a map".into()),
        })
    }
}

/// Compares a value with a literal, which is parsed as the value's type. Returns `None` if it cannot be.
fn equals(value: &Value, literal: &str) -> Option<bool> {
    match value {
        Value::String(text) => Some(text == literal),
        Value::Bool(boolean_value) => crate::http::boolean(literal).map(|wanted| wanted == *boolean_value),
        Value::Number(number) => match (number.as_i128(), literal.parse::<i128>()) {
            (Some(whole), Ok(wanted)) => Some(whole == wanted),
            _ => Some(number.as_f64()? == literal.parse::<f64>().ok()?),
        },
        _ => None,
    }
}
