//! JSON, YAML and TOML, byte for byte as the Go libraries in Nomad write them. A value has to be weighed first.

pub mod json;
pub mod spew;
pub mod toml;
pub mod yaml;

use crate::context::Context;
use crate::error::Result;
use crate::value::Value;

/// Pays for what escapes and indentation add: each line is indented once for each level that it lies in.
fn pay_for_writing(context: &mut Context, value: &Value) -> Result<()> {
    let weight = context.weigh(value)?;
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
