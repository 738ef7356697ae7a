//! consul-template's arithmetic, and its reading of numbers. The piped value is the left side: `7 | subtract 2` is 5.

use std::cmp::Ordering;
use std::str::FromStr;

use super::Library;
use super::signature::{Argument, mismatch};
use crate::context::Context;
use crate::error::Result;
use crate::go::number::parse_float;
use crate::value::Value;
use crate::value::compare::order;

const NO_NUMBER: &str = "the text is no such number";

/// An `int64`, a `uint64` or a `float64`.
struct Number(Value);

impl Argument for Number {
    fn read(value: &Value, _: &mut Context) -> Result<Self> {
        match value {
            Value::Int(number, _) => Ok(Self((*number).into())),
            Value::Uint(_) | Value::Float(_) => Ok(Self(value.clone())),
            _ => Err(mismatch("a number, such as `parseInt` gives", value)),
        }
    }
}

type OnWholes = fn(i128, i128) -> Option<i128>;
type OnFloats = fn(f64, f64) -> f64;

pub fn register(library: &mut Library) {
    let operations: [(_, OnWholes, OnFloats); 5] = [
        ("add", i128::checked_add, |left, right| left + right),
        ("subtract", i128::checked_sub, |left, right| left - right),
        ("multiply", |left, right| Some(left.wrapping_mul(right)), |left, right| left * right),
        ("divide", i128::checked_div, |left, right| left / right),
        ("modulo", i128::checked_rem, |left, right| left % right),
    ];
    for (name, on_wholes, on_floats) in operations {
        library.add(name, move |right: Number, left: Number| reckon(left, right, on_wholes, on_floats));
    }
    for (name, wanted) in [("minimum", Ordering::Less), ("maximum", Ordering::Greater)] {
        library.add(name, move |Number(right): Number, Number(left): Number| {
            order(&left, &right).map(|found| if found == Some(wanted) { left.clone() } else { right.clone() })
        });
    }
    library.add("parseInt", parse_whole::<i64>);
    library.add("parseUint", parse_whole::<u64>);
    library.add("parseFloat", |text: String| -> Result<f64> {
        if text.is_empty() { Ok(0.0) } else { Ok(parse_float(&text).ok_or(NO_NUMBER)?) }
    });
    library.add("parseBool", |text: String| -> Result<bool> {
        match text.as_str() {
            "1" | "t" | "T" | "true" | "True" | "TRUE" => Ok(true),
            "" | "0" | "f" | "F" | "false" | "False" | "FALSE" => Ok(false),
            _ => Err("the text is neither true nor false".into()),
        }
    });
}

/// One float makes the result a float. Whole numbers wrap around at 64 bits, as in Go.
fn reckon(Number(left): Number, Number(right): Number, on_wholes: OnWholes, on_floats: OnFloats) -> Result<Value> {
    let Some((one, other)) = left.as_whole().zip(right.as_whole()) else {
        return Ok(on_floats(left.as_float().unwrap_or_default(), right.as_float().unwrap_or_default()).into());
    };
    let result = on_wholes(one, other).ok_or("it divides by zero")?;
    Ok(if let (Value::Uint(_), Value::Uint(_)) = (left, right) {
        (result as u64).into()
    } else {
        (result as i64).into()
    })
}

/// Empty text is zero.
fn parse_whole<T: FromStr + Default>(text: String) -> Result<T> {
    if text.is_empty() { Ok(T::default()) } else { text.parse().map_err(|_| NO_NUMBER.into()) }
}
