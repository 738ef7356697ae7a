//! What [`instrument`](crate::instrument) weaves into a template. A template cannot call them itself.

use gotmpl::Value;

use super::{ANY, Call, Function, Outcome, function, list, text};
use crate::context::{self, Context, Shape};

/// Takes a line, and a number of steps to pay for.
pub const STEP: &str = "#step";
/// Pays for a value, and passes it on.
pub const WEIGH: &str = "#weigh";
/// Turns a value into what is printed for it.
pub const SHOW: &str = "#show";
/// Takes a value, and the names in `.A.B`.
pub const FIELD: &str = "#field";

pub const FUNCTIONS: &[Function] = &[
    function(STEP, 2..=2, step),
    function(WEIGH, 1..=1, weigh),
    function(SHOW, 1..=1, show),
    function(FIELD, 2..=ANY, |call| {
        (1..call.args.len()).try_fold(call.args[0].clone(), |value, at| {
            let name = call.text(at)?;
            field(call.context, &value, name)
        })
    }),
];

pub fn is_hook(name: &str) -> bool {
    name.starts_with('#')
}

fn step(call: &mut Call) -> Outcome {
    call.context.line = call.count(0)?;
    let steps = call.count(1)?;
    call.context.spend(steps, context::STEP)?;
    call.context.check_time()?;
    Ok(text(""))
}

fn weigh(call: &mut Call) -> Outcome {
    call.context.weigh(&call.args[0])?;
    Ok(call.args[0].clone())
}

fn show(call: &mut Call) -> Outcome {
    if let Value::Map(map) = &call.args[0]
        && let Some(Shape::Record { shown_as: Some(shown) }) = call.context.shape(map)
    {
        return Ok(text(shown));
    }
    weigh(call)
}

fn field(context: &mut Context, value: &Value, name: &str) -> Outcome {
    let is_strict = context.around.error_on_missing_key;
    let map = match value {
        Value::Map(map) => map,
        // A variable's item is its text.
        Value::String(_) if name == "Value" => return Ok(value.clone()),
        Value::Nil if !is_strict => return Ok(Value::Nil),
        _ => return Err(format!("a value of type {} has no field {name}", value.type_name())),
    };
    if let Some(found) = map.get(name) {
        return Ok(found.clone());
    }
    match (context.shape(map).cloned(), name) {
        (Some(Shape::Record { .. }), _) => Err(format!("there is no field {name}")),
        (Some(Shape::Items { metadata }), "Metadata" | "Parent") => Ok(metadata),
        (Some(Shape::Items { .. }), "Keys" | "Values" | "Tuples") => {
            context.spend(map.len(), 4 * context::STEP)?;
            Ok(list(map.iter().map(|(key, item)| match name {
                "Keys" => text(key),
                "Values" => item.clone(),
                _ => context.record(None, [("K", text(key)), ("V", item.clone())]),
            })))
        }
        _ if is_strict => Err(format!("there is no key {name:?}, and error_on_missing_key is set")),
        (Some(Shape::Items { .. }), _) => Ok(text("")),
        (None, _) => Ok(Value::Nil),
    }
}
