//! Functions on numbers.

use super::{Args, CallResult, Function, UNLIMITED, function};
use crate::file::number::Number;
use crate::file::source::quoted;
use crate::file::value::Value;

pub(super) const FUNCTIONS: &[Function] = &[
    function("abs", 1..=1, |args| Value::number(args.float(0)?.abs())),
    function("ceil", 1..=1, |args| Value::number(args.float(0)?.ceil())),
    function("floor", 1..=1, |args| Value::number(args.float(0)?.floor())),
    function("log", 2..=2, |args| Value::number(args.float(0)?.ln() / args.float(1)?.ln())),
    function("max", 1..=UNLIMITED, |args| {
        Value::number(args.convert_rest(0, Value::to_float)?.into_iter().fold(f64::NAN, f64::max))
    }),
    function("min", 1..=UNLIMITED, |args| {
        Value::number(args.convert_rest(0, Value::to_float)?.into_iter().fold(f64::NAN, f64::min))
    }),
    function("parseint", 2..=2, parseint),
    function("pow", 2..=2, |args| Value::number(args.float(0)?.powf(args.float(1)?))),
    function("signum", 1..=1, |args| {
        Value::number(args.float(0).map(|number| if number == 0.0 { number } else { number.signum() })?)
    }),
];

fn parseint(args: &Args) -> CallResult {
    let text = args.text(0)?;
    let base = args.unsigned(1)?;
    if !(2..=62).contains(&base) {
        return Err("the base must be from 2 to 62".into());
    }
    let (sign, digits) = match text.strip_prefix('-') {
        Some(digits) => (-1, digits),
        None => (1, text.strip_prefix('+').unwrap_or(&text)),
    };
    // Above base 36, capital letters are the digits from 36 on.
    let digit = |c: char| Some(c.to_digit(36)? as usize + if base > 36 && c.is_ascii_uppercase() { 26 } else { 0 });
    let append = |number: i128, c| {
        number.checked_mul(base as i128)?.checked_add(digit(c).filter(|&value| value < base)? as i128)
    };
    let number = digits.chars().try_fold(0, append).filter(|_| !digits.is_empty());
    let number =
        number.ok_or_else(|| format!("{} is not a whole number in base {base}, or is too large", quoted(&text)))?;
    Ok(Value::Number(Number::Whole(sign * number)))
}
