//! The functions that templates can call, in families.
//!
//! A call pays for its arguments and its result. One whose result can be far larger than its arguments pays beforehand.
//! Time is measured, and looked at before each call and each step.

mod cluster;
mod collections;
mod formats;
pub mod hooks;
mod numbers;
pub mod sockaddr;
mod strings;
mod time;
mod toml;
mod yaml;

use std::ops::RangeInclusive;
use std::sync::Arc;

use gotmpl::Value;

use crate::context::{Context, Map};

type Outcome = Result<Value, String>;

/// As many arguments as there are.
const ANY: usize = usize::MAX;

/// consul-template's functions that orch lacks, by the reason.
const LEFT_OUT: [(&str, &str); 4] = [
    ("secret secrets pkiCert", "it needs Vault"),
    ("connect caRoots caLeaf peerings partitions exportedServices importedServices", "it needs Consul Connect"),
    ("plugin writeToFile", "it would reach outside the alloc"),
    ("spew_dump spew_sdump spew_printf spew_sprintf", "use toJSONPretty"),
];

pub struct Function {
    pub name: &'static str,
    arity: RangeInclusive<usize>,
    body: fn(&mut Call) -> Outcome,
}

const fn function(name: &'static str, arity: RangeInclusive<usize>, body: fn(&mut Call) -> Outcome) -> Function {
    Function { name, arity, body }
}

pub fn public() -> impl Iterator<Item = &'static Function> {
    let families = [
        cluster::FUNCTIONS,
        collections::FUNCTIONS,
        formats::FUNCTIONS,
        numbers::FUNCTIONS,
        sockaddr::FUNCTIONS,
        strings::FUNCTIONS,
        time::FUNCTIONS,
    ];
    families.into_iter().flatten()
}

pub fn why_not(name: &str) -> String {
    match LEFT_OUT.iter().find(|(names, _)| names.split(' ').any(|known| known == name)) {
        Some((_, reason)) => format!("orch does not support the function {name:?}: {reason}"),
        None if name.starts_with("sprig_") => format!("orch does not support the function {name:?} yet"),
        None => format!("unknown function {name:?}"),
    }
}

impl Function {
    pub fn call(&self, context: &mut Context, args: &[Value]) -> Outcome {
        let mut call = Call { context, args };
        if hooks::is_hook(self.name) {
            return (self.body)(&mut call);
        }
        if !self.arity.contains(&args.len()) {
            return Err(format!("{} cannot take {} arguments", self.name, args.len()));
        }
        call.context.check_time()?;
        args.iter().try_for_each(|arg| call.context.weigh(arg).map(drop))?;
        let result = (self.body)(&mut call).map_err(|message| format!("{}: {message}", self.name))?;
        call.context.weigh(&result)?;
        Ok(result)
    }
}

/// A piped value is the last argument.
struct Call<'a> {
    context: &'a mut Context,
    args: &'a [Value],
}

impl<'a> Call<'a> {
    fn typed<T>(&self, at: usize, wanted: &str, cast: impl FnOnce(&'a Value) -> Option<T>) -> Result<T, String> {
        let value = self.args.get(at).unwrap_or(&Value::Nil);
        cast(value).ok_or_else(|| format!("argument {} must be {wanted}, and is of type {}", at + 1, value.type_name()))
    }

    fn text(&self, at: usize) -> Result<&'a str, String> {
        self.typed(at, "text", Value::as_str)
    }

    fn text_or(&self, at: usize, absent: &'a str) -> Result<&'a str, String> {
        if at < self.args.len() { self.text(at) } else { Ok(absent) }
    }

    fn integer(&self, at: usize) -> Result<i64, String> {
        self.typed(at, "a whole number", |value| value.as_int().or_else(|| value.as_str()?.parse().ok()))
    }

    fn count(&self, at: usize) -> Result<usize, String> {
        self.integer(at)?.try_into().map_err(|_| format!("argument {} may not be negative", at + 1))
    }

    fn list(&self, at: usize) -> Result<&'a [Value], String> {
        self.typed(at, "a list", |value| match value {
            Value::List(items) => Some(&**items),
            Value::Nil => Some(&[]),
            _ => None,
        })
    }

    fn map(&self, at: usize) -> Result<&'a Map, String> {
        self.typed(at, "a map", |value| if let Value::Map(map) = value { Some(&**map) } else { None })
    }
}

pub fn text(text: impl AsRef<str>) -> Value {
    Value::String(text.as_ref().into())
}

fn list(items: impl IntoIterator<Item = Value>) -> Value {
    Value::List(items.into_iter().collect())
}

fn map<K: AsRef<str>>(entries: impl IntoIterator<Item = (K, Value)>) -> Value {
    Value::Map(Arc::new(entries.into_iter().map(|(key, value)| (key.as_ref().into(), value)).collect()))
}
