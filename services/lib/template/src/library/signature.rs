//! Turns a Rust function into a [`Function`], based on the types of its parameters and its result.
//!
//! Parameters are less strict than Go's. A variable's item is accepted as a string, a string of digits is accepted as
//! an integer, and any list or map is accepted whatever its type in Go.

use std::rc::Rc;
use std::sync::Arc;

use super::function::{ArgumentCheck, Function, Prediction, in_argument};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::go::time::Time;
use crate::value::{ANY_MAP, IntType, Key, Map, Text, Value};

/// A type that one argument can be read as.
pub trait Argument: Sized + 'static {
    fn read(value: &Value, context: &mut Context) -> Result<Self>;
}

pub fn mismatch(wanted: &str, value: &Value) -> Error {
    Error::Type(format!("it must be {wanted}, and is of type {}", value.type_name()))
}

macro_rules! arguments {
    ($($kind:ty, $wanted:literal, |$value:ident| $read:expr;)*) => {$(
        impl Argument for $kind {
            fn read($value: &Value, _: &mut Context) -> Result<Self> {
                $read.ok_or_else(|| mismatch($wanted, $value))
            }
        }
    )*};
}

arguments! {
    Value, "a value", |value| Some(value.clone());
    f64, "a number", |value| value.as_float();
    bool, "true or false", |value| if let Value::Bool(flag) = value { Some(*flag) } else { None };
    Rc<Time>, "a time", |value| if let Value::Time(time) = value { Some(Rc::clone(time)) } else { None };
    Rc<Map>, "a map", |value| match value {
        Value::Nil => Some(Rc::new(Map::new::<Key>(ANY_MAP, Value::Nil, []))),
        _ => value.as_map(),
    };
    Vec<Value>, "a list", |value| match value {
        Value::List(list) => Some(list.items.clone()),
        Value::Nil => Some(Vec::new()),
        _ => None,
    };
}

/// Reading a string is charged here too, because a function that is registered `without_value_charge` is not otherwise
/// charged for its arguments.
impl Argument for Text {
    fn read(value: &Value, context: &mut Context) -> Result<Self> {
        let text =
            if let Value::Int(_, IntType::NanoTime) = value { value.display() } else { value.as_text().cloned() };
        let text = text.ok_or_else(|| mismatch("text", value))?;
        context.charge_work(1, text.len() / 16).map(|()| text)
    }
}

/// For a function that works on characters instead of bytes.
impl Argument for String {
    fn read(value: &Value, context: &mut Context) -> Result<Self> {
        Ok(Text::read(value, context)?.lossy().into())
    }
}

impl Argument for i64 {
    fn read(value: &Value, context: &mut Context) -> Result<Self> {
        let integer = match value {
            Value::Float(number) => (number.fract() == 0.0).then_some(*number as i64),
            Value::Int(..) | Value::Uint(_) => value.as_integer().and_then(|number| number.try_into().ok()),
            _ if value.as_text().is_some() => String::read(value, context)?.parse().ok(),
            _ => return Err(mismatch("a whole number", value)),
        };
        integer.ok_or_else(|| "it must be a whole number".into())
    }
}

impl Argument for usize {
    fn read(value: &Value, context: &mut Context) -> Result<Self> {
        i64::read(value, context)?.try_into().map_err(|_| "it may not be negative".into())
    }
}

/// A parameter that takes all the remaining arguments.
pub struct Rest<T>(pub Vec<T>);

/// The arguments that have not been read yet, each with its position.
pub type Arguments<'a> = dyn Iterator<Item = (usize, &'a Value)> + 'a;

/// A parameter's type. `T` takes one argument, `Option<T>` at most one, and [`Rest<T>`] all that are left.
pub trait Parameter: Sized + 'static {
    const MIN: usize;
    const MAX: usize;
    /// The type that each of its arguments is read as.
    type Each: Argument;

    fn take(args: &mut Arguments, context: &mut Context) -> Result<Self>;
}

fn next<T: Argument>(args: &mut Arguments, context: &mut Context) -> Option<Result<T>> {
    let (position, value) = args.next()?;
    Some(T::read(value, context).map_err(|error| in_argument(error, position)))
}

impl<T: Argument> Parameter for T {
    const MIN: usize = 1;
    const MAX: usize = 1;
    type Each = T;

    fn take(args: &mut Arguments, context: &mut Context) -> Result<Self> {
        next(args, context).unwrap_or_else(|| Err("an argument is missing".into()))
    }
}

impl<T: Argument> Parameter for Option<T> {
    const MIN: usize = 0;
    const MAX: usize = 1;
    type Each = T;

    fn take(args: &mut Arguments, context: &mut Context) -> Result<Self> {
        next(args, context).transpose()
    }
}

impl<T: Argument> Parameter for Rest<T> {
    const MIN: usize = 0;
    const MAX: usize = u32::MAX as usize;
    type Each = T;

    fn take(args: &mut Arguments, context: &mut Context) -> Result<Self> {
        std::iter::from_fn(|| next(args, context)).collect::<Result<_>>().map(Self)
    }
}

/// What a function can return.
pub trait Output {
    fn into_value(self) -> Result<Value>;
    /// An example of the type, or nil if the value can have any type.
    fn example() -> Value;
}

macro_rules! outputs {
    ($($kind:ty),*) => {$(
        impl Output for $kind {
            fn into_value(self) -> Result<Value> {
                Ok(self.into())
            }

            fn example() -> Value {
                Self::default().into()
            }
        }
    )*};
}

outputs!(Value, bool, usize, i64, u64, f64, Text, String, &'static str, Vec<u8>, Vec<Value>, Time);

impl<T: Output> Output for Result<T> {
    fn into_value(self) -> Result<Value> {
        self?.into_value()
    }

    fn example() -> Value {
        T::example()
    }
}

/// A Rust function whose parameters are [`Parameter`]s, optionally after a context. `Shape` only keeps the
/// implementations for different signatures from overlapping.
pub trait Body<Shape> {
    fn into_function(self, name: &'static str) -> Function;
}

fn check_argument<T: Argument>(value: &Value, context: &mut Context) -> Result<()> {
    T::read(value, context).map(drop)
}

/// Implements [`Body`] for functions with the given number of parameters.
macro_rules! body {
    ($wrap:ident: $($parameter:ident $name:ident),*) => {
        /// Takes a body that is already boxed, so it is instantiated per list of parameters, not per function.
        fn $wrap<$($parameter: Parameter),*>(
            name: &'static str,
            example: fn() -> Value,
            body: Box<dyn Fn(&mut Context, $($parameter),*) -> Result<Value> + Send + Sync>,
        ) -> Function {
            Function {
                name,
                run: Arc::new(move |context, _args| {
                    $(let $name = $parameter::take(_args, context)?;)*
                    body(context, $($name),*)
                }),
                arity: 0 $(+ $parameter::MIN)*..=0 $(+ $parameter::MAX)*,
                argument_checks: Vec::from([$(check_argument::<$parameter::Each> as ArgumentCheck),*]),
                receivers: 0,
                prediction: Prediction::SameTypeAs(example),
                skips_value_charge: false,
            }
        }

        impl<F, R: Output, $($parameter: Parameter),*> Body<(Context, fn($($parameter),*) -> R)> for F
        where
            F: Fn(&mut Context, $($parameter),*) -> R + Send + Sync + 'static,
        {
            fn into_function(self, name: &'static str) -> Function {
                $wrap(name, R::example, Box::new(move |context, $($name),*| self(context, $($name),*).into_value()))
            }
        }

        impl<F, R: Output, $($parameter: Parameter),*> Body<((), fn($($parameter),*) -> R)> for F
        where
            F: Fn($($parameter),*) -> R + Send + Sync + 'static,
        {
            fn into_function(self, name: &'static str) -> Function {
                $wrap(name, R::example, Box::new(move |_, $($name),*| self($($name),*).into_value()))
            }
        }
    };
}

body!(wrap_0:);
body!(wrap_1: A a);
body!(wrap_2: A a, B b);
body!(wrap_3: A a, B b, C c);
body!(wrap_4: A a, B b, C c, D d);
body!(wrap_5: A a, B b, C c, D d, E e);
