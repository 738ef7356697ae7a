//! Arithmetic, and reading numbers. The piped value is the left side: `7 | subtract 2` is 5.

use std::str::FromStr;

use gotmpl::Value;

use super::{Call, Function, Outcome, function};

pub const FUNCTIONS: &[Function] = &[
    function("add", 2..=2, |call| reckon(call, i64::checked_add, |left, right| left + right)),
    function("subtract", 2..=2, |call| reckon(call, i64::checked_sub, |left, right| left - right)),
    function("multiply", 2..=2, |call| reckon(call, i64::checked_mul, |left, right| left * right)),
    function("divide", 2..=2, |call| reckon(call, i64::checked_div, |left, right| left / right)),
    function("modulo", 2..=2, |call| reckon(call, i64::checked_rem, |left, right| left % right)),
    function("minimum", 2..=2, |call| reckon(call, |left, right| Some(left.min(right)), f64::min)),
    function("maximum", 2..=2, |call| reckon(call, |left, right| Some(left.max(right)), f64::max)),
    function("parseInt", 1..=1, |call| parse(call).map(Value::Int)),
    function("parseUint", 1..=1, |call| parse(call).map(Value::Uint)),
    function("parseFloat", 1..=1, |call| parse(call).map(Value::Float)),
    function("parseBool", 1..=1, |call| match call.text(0)? {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Ok(Value::Bool(true)),
        "" | "0" | "f" | "F" | "false" | "False" | "FALSE" => Ok(Value::Bool(false)),
        _ => Err("the text is neither true nor false".into()),
    }),
    function("sprig_atoi", 1..=1, |call| Ok(Value::Int(call.text(0)?.parse().unwrap_or(0)))),
    function("sprig_int", 1..=1, |call| Ok(Value::Int(call.integer(0).unwrap_or(0)))),
];

fn reckon(call: &Call, whole: fn(i64, i64) -> Option<i64>, fractional: fn(f64, f64) -> f64) -> Outcome {
    let (left, right) = (call.typed(1, "a number", Value::as_float)?, call.typed(0, "a number", Value::as_float)?);
    if call.args.iter().any(|arg| matches!(arg, Value::Float(_))) {
        return Ok(Value::Float(fractional(left, right)));
    }
    whole(call.integer(1)?, call.integer(0)?).map(Value::Int).ok_or_else(|| "it divides by zero, or overflows".into())
}

/// Empty text is zero.
fn parse<T: FromStr + Default>(call: &Call) -> Result<T, String> {
    match call.text(0)? {
        "" => Ok(T::default()),
        digits => digits.parse().map_err(|_| "the text is no such number".into()),
    }
}
