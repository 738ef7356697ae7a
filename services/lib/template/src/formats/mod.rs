//! JSON, YAML and TOML, byte for byte as the Go libraries in Nomad write them.
//!
//! The writers recurse, so a value must have passed through [`Context::charge_for`] first.

pub mod json;
pub mod spew;
pub mod toml;
pub mod yaml;

use crate::context::Context;
use crate::error::Result;
use crate::value::Value;

/// Charges for what escapes and indentation add. Each line is indented once for each level of nesting.
fn charge_for_writing(context: &mut Context, value: &Value) -> Result<()> {
    let weight = context.charge_for(value)?;
    context.spend(depth(value), weight / 8)
}

fn depth(value: &Value) -> usize {
    let deepest = match value {
        Value::List(list) => list.items.iter().map(depth).max(),
        Value::Map(map) => map.entries().values().map(depth).max(),
        Value::Record(record) => record.fields.iter().map(|(_, field)| depth(field)).max(),
        _ => None,
    };
    1 + deepest.unwrap_or(0)
}
