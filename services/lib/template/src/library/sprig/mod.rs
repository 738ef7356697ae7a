//! Sprig's functions, whose names begin with `sprig_`. Those for encodings, regular expressions and times, and those
//! that consul-template has too, are in `library`'s modules `encodings`, `patterns`, `times` and `strings`.
//!
//! Many have a second version with `must` in its name. In Go the plain version panics where the `must` version returns
//! an error. Here both return an error.

mod crypto;
mod dicts;
mod lists;
mod numbers;
mod paths;
mod strings;
mod versions;
mod words;

use super::Library;
use super::signature::Rest;
use crate::context::Context;
use crate::error::Result;
use crate::value::compare::identical;
use crate::value::{IntType, Value};

pub fn register(library: &mut Library) {
    library.add("sprig_hello", || "Hello!");
    // The template's message can hold a secret, so the error leaves it out. `environment()` fails first during the
    // submit-time check, so a job is not refused for calling `sprig_fail`.
    library.add("sprig_fail", |context: &mut Context, _: String| -> Result<Value> {
        context.environment().and(Err("the template gives up, for the reason on this line".into()))
    });

    library.add("sprig_empty", |value: Value| !value.is_true()).without_value_charge();
    library.add("sprig_all", |Rest(values): Rest<Value>| values.iter().all(Value::is_true)).without_value_charge();
    library.add("sprig_any", |Rest(values): Rest<Value>| values.iter().any(Value::is_true)).without_value_charge();
    library
        .add("sprig_coalesce", |Rest(values): Rest<Value>| values.into_iter().find(Value::is_true).unwrap_or_default())
        .without_value_charge();
    library
        .add("sprig_default", |default: Value, Rest(given): Rest<Value>| {
            given.into_iter().next().filter(Value::is_true).unwrap_or(default)
        })
        .without_value_charge();
    library
        .add("sprig_ternary", |yes: Value, no: Value, test: Value| if test.is_true() { yes } else { no })
        .without_value_charge();

    library.add("sprig_typeOf", |value: Value| value.type_name()).without_value_charge();
    library.add("sprig_typeIs", |name: String, value: Value| value.type_name() == name).without_value_charge();
    library
        .add("sprig_typeIsLike", |name: String, value: Value| {
            value.type_name() == name || value.type_name().strip_prefix('*') == Some(&name)
        })
        .without_value_charge();
    library.add("sprig_kindOf", |value: Value| kind(&value)).without_value_charge();
    library.add("sprig_kindIs", |name: String, value: Value| kind(&value) == name).without_value_charge();
    library.add("sprig_deepEqual", |left: Value, right: Value| identical(&left, &right));

    crypto::register(library);
    dicts::register(library);
    lists::register(library);
    numbers::register(library);
    paths::register(library);
    strings::register(library);
    versions::register(library);
    words::register(library);
}

fn kind(value: &Value) -> &'static str {
    match value {
        _ if value.type_name().starts_with('*') => "ptr",
        _ if value.type_name().starts_with("<-") => "chan",
        Value::Nil => "invalid",
        Value::Int(_, IntType::Month | IntType::Weekday) => "int",
        Value::Int(_, IntType::Duration | IntType::NanoTime) => "int64",
        Value::List(_) => "slice",
        Value::Map(_) => "map",
        Value::Record(_) | Value::Time(_) => "struct",
        _ => value.type_name(),
    }
}
