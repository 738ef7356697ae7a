//! Makes a [`Function`] of a Rust function, by the types of its parameters and of its result.
//!
//! Parameters are less strict than Go's. A variable's item counts as text, text that holds a whole number counts
//! as that number, and any list or map will do for one of a certain type.

use std::rc::Rc;

use super::function::{Forecast, Function, Trial, in_argument};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::go::time::Time;
use crate::value::{ANY_MAP, Key, Map, Text, Value, Whole};

/// A type that one argument can be read as.
pub trait Argument: Sized {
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

/// Its length is paid for here too, as a shallow function weighs nothing.
impl Argument for Text {
    fn read(value: &Value, context: &mut Context) -> Result<Self> {
        let text = if let Value::Int(_, Whole::NanoTime) = value { value.shown() } else { value.as_text().cloned() };
        let text = text.ok_or_else(|| mismatch("text", value))?;
        context.spend(1, text.len() / 16).map(|()| text)
    }
}

/// For a function that works on letters, and not on bytes.
impl Argument for String {
    fn read(value: &Value, context: &mut Context) -> Result<Self> {
        Ok(Text::read(value, context)?.lossy().into())
    }
}

impl Argument for i64 {
    fn read(value: &Value, context: &mut Context) -> Result<Self> {
        let whole = match value {
            Value::Float(number) => (number.fract() == 0.0).then_some(*number as i64),
            Value::Int(..) | Value::Uint(_) => value.as_whole().and_then(|number| number.try_into().ok()),
            _ if value.as_text().is_some() => String::read(value, context)?.parse().ok(),
            _ => return Err(mismatch("a whole number", value)),
        };
        whole.ok_or_else(|| "it must be a whole number".into())
    }
}

impl Argument for usize {
    fn read(value: &Value, context: &mut Context) -> Result<Self> {
        i64::read(value, context)?.try_into().map_err(|_| "it may not be negative".into())
    }
}

/// All further arguments.
pub struct Rest<T>(pub Vec<T>);

/// The arguments that have not been read, each with its place.
pub type Arguments<'a> = dyn Iterator<Item = (usize, &'a Value)> + 'a;

/// It takes one argument, at most one, or all that are left.
pub trait Parameter: Sized {
    const LEAST: usize;
    const MOST: usize;
    type Each: Argument;

    fn take(args: &mut Arguments, context: &mut Context) -> Result<Self>;
}

fn next<T: Argument>(args: &mut Arguments, context: &mut Context) -> Option<Result<T>> {
    let (place, value) = args.next()?;
    Some(T::read(value, context).map_err(|error| in_argument(error, place)))
}

impl<T: Argument> Parameter for T {
    const LEAST: usize = 1;
    const MOST: usize = 1;
    type Each = T;

    fn take(args: &mut Arguments, context: &mut Context) -> Result<Self> {
        next(args, context).unwrap_or_else(|| Err("an argument is missing".into()))
    }
}

impl<T: Argument> Parameter for Option<T> {
    const LEAST: usize = 0;
    const MOST: usize = 1;
    type Each = T;

    fn take(args: &mut Arguments, context: &mut Context) -> Result<Self> {
        next(args, context).transpose()
    }
}

impl<T: Argument> Parameter for Rest<T> {
    const LEAST: usize = 0;
    const MOST: usize = u32::MAX as usize;
    type Each = T;

    fn take(args: &mut Arguments, context: &mut Context) -> Result<Self> {
        std::iter::from_fn(|| next(args, context)).collect::<Result<_>>().map(Self)
    }
}

/// What a function can return.
pub trait Output {
    fn into_value(self) -> Result<Value>;
    /// A value of its type, or nil if that can be any.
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

/// A Rust function whose parameters are [`Parameter`]s, after a context if it needs one. `Shape` tells those apart.
pub trait Body<Shape> {
    fn into_function(self, name: &'static str) -> Function;
}

fn trial<T: Argument>(value: &Value, context: &mut Context) -> Result<()> {
    T::read(value, context).map(drop)
}

macro_rules! body {
    ($($parameter:ident $name:ident),*) => {
        impl<F, R: Output, $($parameter: Parameter),*> Body<(Context, fn($($parameter),*) -> R)> for F
        where
            F: Fn(&mut Context, $($parameter),*) -> R + Send + Sync + 'static,
        {
            fn into_function(self, name: &'static str) -> Function {
                Function {
                    name,
                    run: Box::new(move |context, _args| {
                        $(let $name = $parameter::take(_args, context)?;)*
                        self(context, $($name),*).into_value()
                    }),
                    arity: 0 $(+ $parameter::LEAST)*..=0 $(+ $parameter::MOST)*,
                    trials: vec![$(trial::<$parameter::Each> as Trial),*],
                    receivers: 0,
                    forecast: Forecast::Like(R::example),
                    is_shallow: false,
                }
            }
        }

        impl<F, R: Output, $($parameter: Parameter),*> Body<((), fn($($parameter),*) -> R)> for F
        where
            F: Fn($($parameter),*) -> R + Send + Sync + 'static,
        {
            fn into_function(self, name: &'static str) -> Function {
                let with_context = move |_: &mut Context, $($name: $parameter),*| self($($name),*);
                Body::<(Context, fn($($parameter),*) -> R)>::into_function(with_context, name)
            }
        }
    };
}

body!();
body!(A a);
body!(A a, B b);
body!(A a, B b, C c);
body!(A a, B b, C c, D d);
body!(A a, B b, C c, D d, E e);
