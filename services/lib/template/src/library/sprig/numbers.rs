//! Sprig's arithmetic. It takes any value, and what is no number counts as zero.

use dashu_int::IBig;
use dashu_int::ops::Abs;

use super::{Library, Rest};
use crate::context::{Context, STEP};
use crate::error::Result;
use crate::go::number::{parse_float, parse_prefixed};
use crate::library::signature::Argument;
use crate::value::Value;

/// How many decimals a quotient has.
const QUOTIENT_DECIMALS: i32 = 16;
const BY_ZERO: &str = "it divides by zero";

struct Whole(i64);
struct Float(f64);

impl Argument for Whole {
    fn read(value: &Value, _: &mut Context) -> Result<Self> {
        let parse = |text: &str| {
            let is_zeros = |fraction: &str| !fraction.is_empty() && fraction.bytes().all(|digit| digit == b'0');
            let whole =
                text.split_once('.').filter(|(_, fraction)| is_zeros(fraction)).map_or(text, |(whole, _)| whole);
            parse_prefixed(whole)?.try_into().ok()
        };
        Ok(Self(match value {
            Value::Bool(flag) => (*flag).into(),
            Value::Int(number, _) => *number,
            Value::Uint(number) => *number as i64,
            Value::Float(number) => *number as i64,
            _ => value.as_text().and_then(|text| parse(&text.lossy())).unwrap_or(0),
        }))
    }
}

impl Argument for Float {
    fn read(value: &Value, _: &mut Context) -> Result<Self> {
        Ok(Self(match value {
            Value::Bool(flag) => u8::from(*flag).into(),
            _ => value.as_float().or_else(|| parse_float(&value.as_text()?.lossy())).unwrap_or(0.0),
        }))
    }
}

type Fold = fn(i64, i64) -> i64;

pub fn register(library: &mut Library) {
    library.add("sprig_int", |Whole(number): Whole| Value::int(number)).gives(|| Value::int(0));
    library.add("sprig_int64", |Whole(number): Whole| number);
    library.add("sprig_float64", |Float(number): Float| number);
    library.add("sprig_atoi", |text: String| Value::int(text.parse().unwrap_or(0))).gives(|| Value::int(0));
    library.add("sprig_toDecimal", |octal: Value| i64::from_str_radix(&octal.to_text().lossy(), 8).unwrap_or(0));

    let fold = |first: i64, Rest(others): Rest<Whole>, step: fn(i64, i64) -> i64| {
        others.iter().map(|it| it.0).fold(first, step)
    };
    library.add("sprig_add", move |all: Rest<Whole>| fold(0, all, i64::wrapping_add));
    let folds: [(_, Fold); 3] =
        [("sprig_mul", i64::wrapping_mul), ("sprig_max sprig_biggest", i64::max), ("sprig_min", i64::min)];
    for (names, step) in folds {
        library.add_each(names, move |Whole(first): Whole, others: Rest<Whole>| fold(first, others, step));
    }
    library.add("sprig_add1", |Whole(number): Whole| number.wrapping_add(1));
    library.add("sprig_sub", |Whole(left): Whole, Whole(right): Whole| left.wrapping_sub(right));
    for (name, step) in [("sprig_div", i64::wrapping_div as fn(_, _) -> _), ("sprig_mod", i64::wrapping_rem)] {
        library.add(name, move |Whole(left): Whole, Whole(right): Whole| -> Result<i64> {
            if right == 0 { Err(BY_ZERO.into()) } else { Ok(step(left, right)) }
        });
    }
    library
        .add("sprig_randInt", |context: &mut Context, least: i64, end: i64| -> Result<Value> {
            let count =
                end.checked_sub(least).filter(|count| *count > 0).ok_or("the second number must be above the first")?;
            Ok(Value::int(least + context.random_below(count as u64)? as i64))
        })
        .gives(|| Value::int(0));
    register_floats(library);
}

fn register_floats(library: &mut Library) {
    library.add("sprig_floor", |Float(number): Float| number.floor());
    library.add("sprig_ceil", |Float(number): Float| number.ceil());
    library.add("sprig_round", |Float(number): Float, decimals: i64, Rest(threshold): Rest<f64>| {
        let scale = 10f64.powf(decimals as f64);
        let scaled = number * scale;
        (if scaled.fract() >= threshold.first().copied().unwrap_or(0.5) { scaled.ceil() } else { scaled.floor() })
            / scale
    });
    for (name, pick) in [("sprig_maxf", f64::max as fn(_, _) -> _), ("sprig_minf", f64::min)] {
        library.add(name, move |Float(first): Float, Rest(others): Rest<Float>| {
            others.iter().map(|it| it.0).fold(first, pick)
        });
    }
    library.add("sprig_addf", |context: &mut Context, all: Rest<Float>| reckon(context, Float(0.0), all, Decimal::add));
    library.add("sprig_add1f", |context: &mut Context, it: Float| {
        reckon(context, it, Rest(vec![Float(1.0)]), Decimal::add)
    });
    let operations: [(_, Operation); 3] =
        [("sprig_subf", Decimal::subtract), ("sprig_mulf", Decimal::multiply), ("sprig_divf", Decimal::divide)];
    for (name, step) in operations {
        library.add(name, move |context: &mut Context, first: Float, others: Rest<Float>| {
            reckon(context, first, others, step)
        });
    }
}

/// `digits` times ten to the `exponent`. Sprig reckons in these, so that 0.1 and 0.2 make 0.3.
struct Decimal {
    digits: IBig,
    exponent: i32,
}

type Operation = fn(Decimal, Decimal) -> Result<Decimal>;

fn reckon(context: &mut Context, first: Float, Rest(others): Rest<Float>, step: Operation) -> Result<f64> {
    // Each step can add hundreds of digits, which all later steps work on.
    context.spend(others.len().saturating_pow(2), 8 * STEP)?;
    let result = others.into_iter().try_fold(Decimal::new(first)?, |result, next| step(result, Decimal::new(next)?))?;
    Ok(format!("{}e{}", result.digits, result.exponent).parse().unwrap_or_default())
}

impl Decimal {
    fn new(Float(number): Float) -> Result<Self> {
        let written = number.to_string();
        let (whole, fraction) = written.split_once('.').unwrap_or((&written, ""));
        let digits = format!("{whole}{fraction}").parse().map_err(|_| "a number is not finite")?;
        Ok(Self { digits, exponent: -(fraction.len() as i32) })
    }

    /// Its digits for an exponent that is no higher than its own.
    fn at(self, exponent: i32) -> IBig {
        self.digits * IBig::from(10).pow((self.exponent - exponent) as usize)
    }

    fn add(self, other: Self) -> Result<Self> {
        let exponent = self.exponent.min(other.exponent);
        Ok(Self { digits: self.at(exponent) + other.at(exponent), exponent })
    }

    fn subtract(self, other: Self) -> Result<Self> {
        self.add(Self { digits: -other.digits, ..other })
    }

    fn multiply(self, other: Self) -> Result<Self> {
        Ok(Self { digits: self.digits * other.digits, exponent: self.exponent + other.exponent })
    }

    /// A half is rounded away from zero.
    fn divide(self, other: Self) -> Result<Self> {
        let exponent = self.exponent.min(other.exponent);
        let (above, below) = (self.at(exponent - QUOTIENT_DECIMALS), other.at(exponent));
        if below.is_zero() {
            return Err(BY_ZERO.into());
        }
        let sign = above.signum() * below.signum();
        let (above, below) = (above.abs(), below.abs());
        Ok(Self { digits: sign * ((above * 2 + &below) / (below * 2)), exponent: -QUOTIENT_DECIMALS })
    }
}
