//! Calls a template function. It also predicts a call's result and errors for the check that runs when a job is
//! submitted, where not all arguments are known.

use std::ops::RangeInclusive;
use std::sync::Arc;

use super::signature::Arguments;
use crate::check::StaticValue;
use crate::context::Context;
use crate::error::{Error, Result};
use crate::value::Value;

pub type Run = Arc<dyn Fn(&mut Context, &mut Arguments) -> Result<Value> + Send + Sync>;
/// Checks whether a value is valid as one argument.
pub type ArgumentCheck = fn(&Value, &mut Context) -> Result<()>;

#[derive(Clone)]
pub struct Function {
    pub(super) name: &'static str,
    pub(super) run: Run,
    pub(super) arity: RangeInclusive<usize>,
    /// One for each parameter. The last also applies to any further arguments.
    pub(super) argument_checks: Vec<ArgumentCheck>,
    /// How many leading arguments the template does not write: 1 for a method, and otherwise 0.
    pub(super) receivers: usize,
    pub(super) prediction: Prediction,
    /// Whether calls skip the charge for the arguments and the result. See [`Self::without_value_charge`].
    pub(super) skips_value_charge: bool,
}

/// What can be predicted about a call whose arguments are not all known.
#[derive(Clone, Copy)]
pub enum Prediction {
    /// The result has the same type as this example.
    SameTypeAs(fn() -> Value),
    /// Whether the call fails depends only on the types of its two arguments.
    Comparison,
    /// Each further argument selects an element of the first.
    Element,
}

impl Function {
    /// Declares the type of the result by an example, for a function whose Rust type is just `Value`.
    pub(super) fn with_example_result(&mut self, example: fn() -> Value) -> &mut Self {
        self.predicted_by(Prediction::SameTypeAs(example))
    }

    pub(super) fn predicted_by(&mut self, prediction: Prediction) -> &mut Self {
        self.prediction = prediction;
        self
    }

    /// Normally each call is charged work for the whole size of its arguments and its result. This turns that off, so
    /// that a look-up in a large map is cheap. The function itself must then charge for any list or map that it
    /// traverses.
    pub(super) fn without_value_charge(&mut self) -> &mut Self {
        self.skips_value_charge = true;
        self
    }

    pub fn call(&self, context: &mut Context, args: &[Value]) -> Result<Value> {
        self.check_arity(args.len())?;
        context.check_time()?;
        let mut run = || {
            if !self.skips_value_charge {
                args.iter().try_for_each(|arg| context.charge_for_value(arg).map(drop))?;
            }
            let mut numbered = args.iter().enumerate().map(|(index, arg)| (index.saturating_sub(self.receivers), arg));
            let result = (self.run)(context, &mut numbered)?;
            if !self.skips_value_charge {
                context.charge_for_value(&result)?;
            }
            Ok(result)
        };
        run().map_err(|error: Error| error.within(self.name))
    }

    /// Checks a call at submit time. If all arguments are known, it runs the function.
    pub fn predict(&self, context: &mut Context, args: &[StaticValue]) -> Result<StaticValue> {
        self.check_arity(args.len())?;
        let exact = |arg: &StaticValue| if let StaticValue::Exactly(value) = arg { Some(value.clone()) } else { None };
        if let Some(args) = args.iter().map(exact).collect::<Option<Vec<_>>>() {
            // `StaticValue::constant` traverses the result, so it must be charged for first.
            match self.call(context, &args).and_then(|result| context.charge_for_value(&result).map(|_| result)) {
                Ok(result) => return Ok(StaticValue::constant(result)),
                Err(Error::Limit(_) | Error::UnknownAtSubmit) => {}
                Err(error) => return Err(error),
            }
        }
        let argument_checks = self.argument_checks.iter().chain(self.argument_checks.last().into_iter().cycle());
        for (position, (arg, check_argument)) in args.iter().zip(argument_checks).enumerate() {
            let position = position.saturating_sub(self.receivers);
            try_argument(context, arg, *check_argument)
                .map_err(|error| in_argument(error, position).within(self.name))?;
        }
        self.predict_result(context, args)
    }

    fn predict_result(&self, context: &mut Context, args: &[StaticValue]) -> Result<StaticValue> {
        Ok(match self.prediction {
            Prediction::SameTypeAs(example) => StaticValue::like(example()),
            Prediction::Element => args[1..].iter().fold(args[0].clone(), |collection, _| collection.element()),
            Prediction::Comparison => {
                if let [left, right] = args
                    && let (Some(left), Some(right)) = (left.example(), right.example())
                    && let Err(error @ Error::Type(_)) = self.call(context, &[left.clone(), right.clone()])
                {
                    return Err(error);
                }
                StaticValue::SameTypeAs(false.into())
            }
        })
    }

    fn check_arity(&self, given: usize) -> Result<()> {
        if self.arity.contains(&given) {
            return Ok(());
        }
        let [min, max, given] = [*self.arity.start(), *self.arity.end(), given].map(|count| count - self.receivers);
        let wanted = match max - min {
            0 => min.to_string(),
            1 => format!("{min} or {max}"),
            _ => format!("at least {min}"),
        };
        let noun = if min == 1 && max != 2 { "argument" } else { "arguments" };
        Err(Error::Type(format!("{} takes {wanted} {noun}, and is given {given}", self.name)))
    }
}

/// Checks one argument as far as it is known. If only its type is known, the check runs on an example value, so only a
/// type error counts.
fn try_argument(context: &mut Context, arg: &StaticValue, check_argument: ArgumentCheck) -> Result<()> {
    let tried = match arg {
        StaticValue::Exactly(value) => context.charge_for_value(value).and_then(|_| check_argument(value, context)),
        StaticValue::SameTypeAs(example) => check_argument(example, context),
        StaticValue::Unknown => Ok(()),
    };
    match (tried, arg) {
        (Err(error @ Error::Type(_)), _) | (Err(error @ Error::Value(_)), StaticValue::Exactly(_)) => Err(error),
        _ => Ok(()),
    }
}

/// Prefixes an error with the argument's number. `position` counts from 0.
pub fn in_argument(error: Error, position: usize) -> Error {
    error.within(format_args!("argument {}", position + 1))
}
