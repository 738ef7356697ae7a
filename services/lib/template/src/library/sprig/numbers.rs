//! Sprig's arithmetic. It accepts any value, and one that is not a number counts as zero.

use dashu_int::IBig;
use dashu_int::ops::Abs;

use super::{Library, Rest};
use crate::context::{Context, STEP_COST};
use crate::error::Result;
use crate::go::number::{parse_float, parse_prefixed};
use crate::library::signature::Argument;
use crate::value::Value;

/// How many decimals a quotient has.
const QUOTIENT_DECIMALS: i32 = 16;
const BY_ZERO: &str = "it divides by zero";

/// Argument types that accept any value, and read one that is not a number as zero.
struct LenientInt(i64);
struct LenientFloat(f64);

impl Argument for LenientInt {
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

impl Argument for LenientFloat {
    fn read(value: &Value, _: &mut Context) -> Result<Self> {
        Ok(Self(match value {
            Value::Bool(flag) => u8::from(*flag).into(),
            _ => value.as_float().or_else(|| parse_float(&value.as_text()?.lossy())).unwrap_or(0.0),
        }))
    }
}

type Fold = fn(i64, i64) -> i64;

pub fn register(library: &mut Library) {
    library.add("sprig_int", |LenientInt(number): LenientInt| Value::int(number)).with_example_result(|| Value::int(0));
    library.add("sprig_int64", |LenientInt(number): LenientInt| number);
    library.add("sprig_float64", |LenientFloat(number): LenientFloat| number);
    library
        .add("sprig_atoi", |text: String| Value::int(text.parse().unwrap_or(0)))
        .with_example_result(|| Value::int(0));
    library.add("sprig_toDecimal", |octal: Value| i64::from_str_radix(&octal.to_text().lossy(), 8).unwrap_or(0));

    let fold = |first: i64, Rest(others): Rest<LenientInt>, step: fn(i64, i64) -> i64| {
        others.iter().map(|number| number.0).fold(first, step)
    };
    library.add("sprig_add", move |all: Rest<LenientInt>| fold(0, all, i64::wrapping_add));
    let folds: [(_, Fold); 3] =
        [("sprig_mul", i64::wrapping_mul), ("sprig_max sprig_biggest", i64::max), ("sprig_min", i64::min)];
    for (names, step) in folds {
        library.add_aliases(names, move |LenientInt(first): LenientInt, others: Rest<LenientInt>| {
            fold(first, others, step)
        });
    }
    library.add("sprig_add1", |LenientInt(number): LenientInt| number.wrapping_add(1));
    library.add("sprig_sub", |LenientInt(left): LenientInt, LenientInt(right): LenientInt| left.wrapping_sub(right));
    for (name, step) in [("sprig_div", i64::wrapping_div as fn(_, _) -> _), ("sprig_mod", i64::wrapping_rem)] {
        library.add(name, move |LenientInt(left): LenientInt, LenientInt(right): LenientInt| -> Result<i64> {
            if right == 0 { Err(BY_ZERO.into()) } else { Ok(step(left, right)) }
        });
    }
    library
        .add("sprig_randInt", |context: &mut Context, min: i64, end: i64| -> Result<Value> {
            let count =
                end.checked_sub(min).filter(|count| *count > 0).ok_or("the second number must be above the first")?;
            Ok(Value::int(min + context.random_below(count as u64)? as i64))
        })
        .with_example_result(|| Value::int(0));
    register_floats(library);
}

fn register_floats(library: &mut Library) {
    library.add("sprig_floor", |LenientFloat(number): LenientFloat| number.floor());
    library.add("sprig_ceil", |LenientFloat(number): LenientFloat| number.ceil());
    library.add("sprig_round", |LenientFloat(number): LenientFloat, decimals: i64, Rest(threshold): Rest<f64>| {
        let scale = 10f64.powf(decimals as f64);
        let scaled = number * scale;
        (if scaled.fract() >= threshold.first().copied().unwrap_or(0.5) { scaled.ceil() } else { scaled.floor() })
            / scale
    });
    for (name, pick) in [("sprig_maxf", f64::max as fn(_, _) -> _), ("sprig_minf", f64::min)] {
        library.add(name, move |LenientFloat(first): LenientFloat, Rest(others): Rest<LenientFloat>| {
            others.iter().map(|number| number.0).fold(first, pick)
        });
    }
    library.add("sprig_addf", |context: &mut Context, all: Rest<LenientFloat>| {
        compute(context, LenientFloat(0.0), all, Decimal::add)
    });
    library.add("sprig_add1f", |context: &mut Context, number: LenientFloat| {
        compute(context, number, Rest(vec![LenientFloat(1.0)]), Decimal::add)
    });
    let operations: [(_, Operation); 3] =
        [("sprig_subf", Decimal::subtract), ("sprig_mulf", Decimal::multiply), ("sprig_divf", Decimal::divide)];
    for (name, step) in operations {
        library.add(name, move |context: &mut Context, first: LenientFloat, others: Rest<LenientFloat>| {
            compute(context, first, others, step)
        });
    }
}

/// The number `digits` × 10^`exponent`. Sprig computes in decimals, so that 0.1 + 0.2 is 0.3.
struct Decimal {
    digits: IBig,
    exponent: i32,
}

type Operation = fn(Decimal, Decimal) -> Result<Decimal>;

fn compute(
    context: &mut Context,
    first: LenientFloat,
    Rest(others): Rest<LenientFloat>,
    step: Operation,
) -> Result<f64> {
    // Each step can add hundreds of digits, which all later steps work on.
    context.charge_work(others.len().saturating_pow(2), 8 * STEP_COST)?;
    let result = others.into_iter().try_fold(Decimal::new(first)?, |result, next| step(result, Decimal::new(next)?))?;
    Ok(format!("{}e{}", result.digits, result.exponent).parse().unwrap_or_default())
}

impl Decimal {
    fn new(LenientFloat(number): LenientFloat) -> Result<Self> {
        let written = number.to_string();
        let (whole, fraction) = written.split_once('.').unwrap_or((&written, ""));
        let digits = format!("{whole}{fraction}").parse().map_err(|_| "a number is not finite")?;
        Ok(Self { digits, exponent: -(fraction.len() as i32) })
    }

    /// The digits that represent this number with `exponent`, which must not be higher than its own.
    fn digits_at(self, exponent: i32) -> IBig {
        self.digits * IBig::from(10).pow((self.exponent - exponent) as usize)
    }

    fn add(self, other: Self) -> Result<Self> {
        let exponent = self.exponent.min(other.exponent);
        Ok(Self { digits: self.digits_at(exponent) + other.digits_at(exponent), exponent })
    }

    fn subtract(self, other: Self) -> Result<Self> {
        self.add(Self { digits: -other.digits, ..other })
    }

    fn multiply(self, other: Self) -> Result<Self> {
        Ok(Self { digits: self.digits * other.digits, exponent: self.exponent + other.exponent })
    }

    /// Rounds the quotient to `QUOTIENT_DECIMALS` decimals. A half is rounded away from zero.
    fn divide(self, other: Self) -> Result<Self> {
        let exponent = self.exponent.min(other.exponent);
        let dividend = self.digits_at(exponent - QUOTIENT_DECIMALS);
        let divisor = other.digits_at(exponent);
        if divisor.is_zero() {
            return Err(BY_ZERO.into());
        }
        let sign = dividend.signum() * divisor.signum();
        let dividend = dividend.abs();
        let divisor = divisor.abs();
        Ok(Self { digits: sign * ((dividend * 2 + &divisor) / (divisor * 2)), exponent: -QUOTIENT_DECIMALS })
    }
}
