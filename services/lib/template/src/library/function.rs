//! Calls a function, or foresees at submit what a call will do.

use std::ops::RangeInclusive;

use super::signature::Arguments;
use crate::check::Known;
use crate::context::Context;
use crate::error::{Error, Result};
use crate::value::Value;

type Run = Box<dyn Fn(&mut Context, &mut Arguments) -> Result<Value> + Send + Sync>;
/// Tries whether a value would do as one argument.
pub type Trial = fn(&Value, &mut Context) -> Result<()>;

pub struct Function {
    pub(super) name: &'static str,
    pub(super) run: Run,
    pub(super) arity: RangeInclusive<usize>,
    /// One for each parameter. The last also stands for any further arguments.
    pub(super) trials: Vec<Trial>,
    /// How many of its arguments the template does not write: one for a method.
    pub(super) receivers: usize,
    pub(super) forecast: Forecast,
    pub(super) is_shallow: bool,
}

/// What can be said of a call whose arguments are not all known.
pub enum Forecast {
    /// Its result has the type of this value.
    Like(fn() -> Value),
    /// It fails or not by the types of two arguments alone.
    Comparison,
    /// Each further argument picks an element of the first.
    Element,
}

impl Function {
    /// Says which type its result has, where its Rust type does not.
    pub(super) fn gives(&mut self, example: fn() -> Value) -> &mut Self {
        self.foreseen(Forecast::Like(example))
    }

    pub(super) fn foreseen(&mut self, forecast: Forecast) -> &mut Self {
        self.forecast = forecast;
        self
    }

    /// Says that it walks through no list or map without paying for that itself. So a look-up in a large map is cheap.
    pub(super) fn shallow(&mut self) -> &mut Self {
        self.is_shallow = true;
        self
    }

    pub fn call(&self, context: &mut Context, args: &[Value]) -> Result<Value> {
        self.check_arity(args.len())?;
        context.check_time()?;
        let mut run = || {
            if !self.is_shallow {
                args.iter().try_for_each(|arg| context.weigh(arg).map(drop))?;
            }
            let mut numbered = args.iter().enumerate().map(|(at, arg)| (at.saturating_sub(self.receivers), arg));
            let result = (self.run)(context, &mut numbered)?;
            if !self.is_shallow {
                context.weigh(&result)?;
            }
            Ok(result)
        };
        run().map_err(|error: Error| error.within(self.name))
    }

    pub fn foresee(&self, context: &mut Context, args: &[Known]) -> Result<Known> {
        self.check_arity(args.len())?;
        let exact = |arg: &Known| if let Known::Exactly(value) = arg { Some(value.clone()) } else { None };
        if let Some(args) = args.iter().map(exact).collect::<Option<Vec<_>>>() {
            // Looking for maps in the result walks through it.
            match self.call(context, &args).and_then(|result| context.weigh(&result).map(|_| result)) {
                Ok(result) => return Ok(Known::constant(result)),
                Err(Error::Limit(_) | Error::Unknowable) => {}
                Err(error) => return Err(error),
            }
        }
        let trials = self.trials.iter().chain(self.trials.last().into_iter().cycle());
        for (place, (arg, trial)) in args.iter().zip(trials).enumerate() {
            let place = place.saturating_sub(self.receivers);
            try_argument(context, arg, *trial).map_err(|error| in_argument(error, place).within(self.name))?;
        }
        self.forecast(context, args)
    }

    fn forecast(&self, context: &mut Context, args: &[Known]) -> Result<Known> {
        Ok(match self.forecast {
            Forecast::Like(example) => Known::like(example()),
            Forecast::Element => args[1..].iter().fold(args[0].clone(), |whole, _| whole.element()),
            Forecast::Comparison => {
                if let [left, right] = args
                    && let (Some(left), Some(right)) = (left.example(), right.example())
                    && let Err(error @ Error::Type(_)) = self.call(context, &[left.clone(), right.clone()])
                {
                    return Err(error);
                }
                Known::Like(false.into())
            }
        })
    }

    fn check_arity(&self, given: usize) -> Result<()> {
        if self.arity.contains(&given) {
            return Ok(());
        }
        let [least, most, given] = [*self.arity.start(), *self.arity.end(), given].map(|it| it - self.receivers);
        let wanted = match most - least {
            0 => least.to_string(),
            1 => format!("{least} or {most}"),
            _ => format!("at least {least}"),
        };
        let noun = if least == 1 && most != 2 { "argument" } else { "arguments" };
        Err(Error::Type(format!("{} takes {wanted} {noun}, and is given {given}", self.name)))
    }
}

/// Of an example, only a fault in its type counts.
fn try_argument(context: &mut Context, arg: &Known, trial: Trial) -> Result<()> {
    let tried = match arg {
        Known::Exactly(value) => context.weigh(value).and_then(|_| trial(value, context)),
        Known::Like(example) => trial(example, context),
        Known::Nothing => Ok(()),
    };
    match (tried, arg) {
        (Err(error @ Error::Type(_)), _) | (Err(error @ Error::Value(_)), Known::Exactly(_)) => Err(error),
        _ => Ok(()),
    }
}

/// `place` counts from 0.
pub fn in_argument(error: Error, place: usize) -> Error {
    error.within(format_args!("argument {}", place + 1))
}
