//! consul-template's functions for arithmetic and for parsing numbers. The last argument, which is the piped value, is
//! the left operand: `7 | subtract 2` is 5.

use std::cmp::Ordering;
use std::str::FromStr;

use super::Library;
use super::signature::{Argument, mismatch};
use crate::context::Context;
use crate::error::Result;
use crate::go::number::parse_float;
use crate::value::Value;
use crate::value::compare::order;

const NOT_A_NUMBER: &str = "the text is no such number";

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

type IntegerOp = fn(i128, i128) -> Option<i128>;
type FloatOp = fn(f64, f64) -> f64;

pub fn register(library: &mut Library) {
    let operations: [(_, IntegerOp, FloatOp); 5] = [
        ("add", i128::checked_add, |left, right| left + right),
        ("subtract", i128::checked_sub, |left, right| left - right),
        ("multiply", |left, right| Some(left.wrapping_mul(right)), |left, right| left * right),
        ("divide", i128::checked_div, |left, right| left / right),
        ("modulo", i128::checked_rem, |left, right| left % right),
    ];
    for (name, integer_op, float_op) in operations {
        library.add(name, move |right: Number, left: Number| compute(left, right, integer_op, float_op));
    }
    for (name, wanted) in [("minimum", Ordering::Less), ("maximum", Ordering::Greater)] {
        library.add(name, move |Number(right): Number, Number(left): Number| {
            order(&left, &right).map(|found| if found == Some(wanted) { left.clone() } else { right.clone() })
        });
    }
    library.add("parseInt", parse_integer::<i64>);
    library.add("parseUint", parse_integer::<u64>);
    library.add("parseFloat", |text: String| -> Result<f64> {
        if text.is_empty() { Ok(0.0) } else { Ok(parse_float(&text).ok_or(NOT_A_NUMBER)?) }
    });
    library.add("parseBool", |text: String| -> Result<bool> {
        match text.as_str() {
            "1" | "t" | "T" | "true" | "True" | "TRUE" => Ok(true),
            "" | "0" | "f" | "F" | "false" | "False" | "FALSE" => Ok(false),
            _ => Err("the text is neither true nor false".into()),
        }
    });
}

/// If either operand is a float, so is the result. Integers wrap around at 64 bits, as in Go.
fn compute(Number(left): Number, Number(right): Number, integer_op: IntegerOp, float_op: FloatOp) -> Result<Value> {
    let Some((one, other)) = left.as_integer().zip(right.as_integer()) else {
        return Ok(float_op(left.as_float().unwrap_or_default(), right.as_float().unwrap_or_default()).into());
    };
    let result = integer_op(one, other).ok_or("it divides by zero")?;
    Ok(if let (Value::Uint(_), Value::Uint(_)) = (left, right) {
        (result as u64).into()
    } else {
        (result as i64).into()
    })
}

/// Empty text is zero.
fn parse_integer<T: FromStr + Default>(text: String) -> Result<T> {
    if text.is_empty() { Ok(T::default()) } else { text.parse().map_err(|_| NOT_A_NUMBER.into()) }
}
