//! HCL's numbers. Integers are exact, so that a long id written without quotes keeps its digits.

use std::cmp::Ordering;
use std::fmt;

/// Each number has one representation: `Real` holds only what `Whole` cannot, and never NaN.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Number {
    Whole(i128),
    Real(f64),
}

impl Number {
    pub fn from_float(number: f64) -> Result<Self, String> {
        match number {
            _ if number.is_nan() => Err("the result is not a number".into()),
            _ if number.fract() == 0.0 && number.abs() < i128::MAX as f64 => Ok(Self::Whole(number as i128)),
            _ => Ok(Self::Real(number)),
        }
    }

    /// Rounds the result of float arithmetic to 15 significant digits. Nomad computes with far more precision than an
    /// `f64` has, so there `0.1 + 0.2` is `0.3`. Rounding gives the same result.
    pub fn rounded(number: f64) -> Result<Self, String> {
        Self::from_float(if number.fract() == 0.0 {
            number
        } else {
            format!("{number:.14e}").parse().unwrap_or(number)
        })
    }

    pub fn parse(text: &str) -> Option<Self> {
        let real = || Self::from_float(text.parse().ok().filter(|number: &f64| number.is_finite())?).ok();
        text.parse().ok().map(Self::Whole).or_else(real)
    }

    pub fn to_float(self) -> f64 {
        match self {
            Self::Whole(number) => number as f64,
            Self::Real(number) => number,
        }
    }

    /// Applies an operator: `exact` if both numbers are integers and it does not overflow, and otherwise `real`.
    pub fn combine(
        self,
        other: Self,
        exact: fn(i128, i128) -> Option<i128>,
        real: fn(f64, f64) -> f64,
    ) -> Result<Self, String> {
        if let (Self::Whole(a), Self::Whole(b)) = (self, other)
            && let Some(result) = exact(a, b)
        {
            return Ok(Self::Whole(result));
        }
        Self::rounded(real(self.to_float(), other.to_float()))
    }

    pub fn to_json(self) -> Option<serde_json::Number> {
        let exact = if let Self::Whole(number) = self { serde_json::Number::from_i128(number) } else { None };
        exact.or_else(|| serde_json::Number::from_f64(self.to_float()))
    }
}

impl Eq for Number {}

impl Ord for Number {
    fn cmp(&self, other: &Self) -> Ordering {
        // Different numbers can convert to the same float: large integers, and the reals just beyond the integers'
        // range.
        let tie_break = |number: &Self| match *number {
            Self::Whole(whole) => (0, whole),
            Self::Real(real) => (real.signum() as i8, 0),
        };
        self.to_float().total_cmp(&other.to_float()).then_with(|| tie_break(self).cmp(&tie_break(other)))
    }
}

impl PartialOrd for Number {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Whole(number) => number.fmt(f),
            Self::Real(f64::INFINITY) => f.write_str("+Inf"),
            Self::Real(f64::NEG_INFINITY) => f.write_str("-Inf"),
            Self::Real(number) => number.fmt(f),
        }
    }
}
