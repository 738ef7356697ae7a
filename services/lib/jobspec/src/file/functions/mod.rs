//! The functions that a job file can call. `try`, `can` and `convert` are in the evaluator, since their arguments
//! are not plain values.

mod collections;
mod crypto;
mod encoding;
mod files;
mod format;
mod network;
mod numbers;
mod strings;
mod time;
mod yaml;

use std::ops::RangeInclusive;
use std::path::Path;

use super::limits::Budget;
use super::value::{Map, Value};

type CallResult = Result<Value, String>;

/// The upper limit of the arity of a function that takes any number of arguments.
const UNLIMITED: usize = usize::MAX;

pub(super) struct Function {
    name: &'static str,
    arity: RangeInclusive<usize>,
    body: fn(&Args) -> CallResult,
}

const fn function(name: &'static str, arity: RangeInclusive<usize>, body: fn(&Args) -> CallResult) -> Function {
    Function { name, arity, body }
}

fn all() -> impl Iterator<Item = &'static Function> {
    let families = [
        collections::FUNCTIONS,
        crypto::FUNCTIONS,
        encoding::FUNCTIONS,
        files::FUNCTIONS,
        format::FUNCTIONS,
        network::FUNCTIONS,
        numbers::FUNCTIONS,
        strings::FUNCTIONS,
        time::FUNCTIONS,
        yaml::FUNCTIONS,
    ];
    families.into_iter().flatten()
}

pub(super) fn find(name: &str) -> Option<&'static Function> {
    all().find(|function| function.name == name)
}

/// Finds a function that a node can call when it interpolates a value of a task's `config`. These are the few that
/// Nomad's clients have. All of them are fast, and none reads a file.
pub(super) fn find_node_function(name: &str) -> Option<&'static Function> {
    const SHARED: &str = "abs coalesce concat jsondecode jsonencode length lower max min reverse strlen substr upper";
    const NODE_ONLY: &[Function] = &[
        function("int", 1..=1, |args| Value::number(args.float(0)?.trunc())),
        function("hasindex", 2..=2, |args| {
            Ok(Value::Bool(match &args.values[0] {
                Value::Map(items) => items.contains_key(&args.text(1)?),
                _ => args.unsigned(1).is_ok_and(|index| args.list(0).is_ok_and(|items| index < items.len())),
            }))
        }),
    ];
    let shared = find(name).filter(|_| SHARED.split(' ').any(|shared| shared == name));
    shared.or_else(|| NODE_ONLY.iter().find(|function| function.name == name))
}

pub(super) fn names<'a>() -> impl Iterator<Item = &'a str> {
    all().map(|function| function.name)
}

impl Function {
    pub fn call(&self, values: &[Value], base_dir: Option<&Path>, budget: &Budget) -> CallResult {
        if !self.arity.contains(&values.len()) {
            let min = *self.arity.start();
            let max = *self.arity.end();
            let wanted = match max {
                UNLIMITED => format!("at least {min}"),
                _ if max == min => min.to_string(),
                _ => format!("{min} to {max}"),
            };
            let plural = if min == 1 && (max == 1 || max == UNLIMITED) { "" } else { "s" };
            return Err(format!("`{}` takes {wanted} argument{plural}, not {}", self.name, values.len()));
        }
        (self.body)(&Args { values, base_dir, budget }).map_err(|error| format!("`{}`: {error}", self.name))
    }
}

/// A call's arguments. Their number has been checked, so a function may index up to its minimum arity.
struct Args<'a> {
    values: &'a [Value],
    base_dir: Option<&'a Path>,
    budget: &'a Budget,
}

impl<'a> Args<'a> {
    fn get<T>(&self, index: usize, convert: impl Fn(&'a Value) -> Result<T, String>) -> Result<T, String> {
        convert(&self.values[index]).map_err(|error| format!("argument {}: {error}", index + 1))
    }

    /// Converts the arguments from index `first` on.
    fn convert_rest<T>(
        &self,
        first: usize,
        convert: impl Fn(&'a Value) -> Result<T, String>,
    ) -> Result<Vec<T>, String> {
        (first..self.values.len()).map(|index| self.get(index, &convert)).collect()
    }

    fn text(&self, index: usize) -> Result<String, String> {
        self.get(index, Value::to_text)
    }

    fn float(&self, index: usize) -> Result<f64, String> {
        self.get(index, Value::to_float)
    }

    fn integer(&self, index: usize) -> Result<i64, String> {
        self.get(index, Value::to_integer)
    }

    /// An integer that is not negative.
    fn unsigned(&self, index: usize) -> Result<usize, String> {
        self.get(index, |value| usize::try_from(value.to_integer()?).map_err(|_| value.mismatch("zero or more")))
    }

    fn list(&self, index: usize) -> Result<&'a [Value], String> {
        self.get(index, Value::as_list)
    }

    fn map(&self, index: usize) -> Result<&'a Map, String> {
        self.get(index, Value::as_map)
    }

    /// Charges the budget for `count` things of `size` each. Call it before producing them, so that an oversized result
    /// fails before it is allocated.
    fn charge_budget(&self, count: usize, size: usize) -> Result<(), String> {
        self.budget.spend(count.saturating_mul(size))
    }
}
