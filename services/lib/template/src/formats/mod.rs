//! JSON, YAML and TOML, byte for byte as the Go libraries in Nomad write them.
//!
//! The writers recurse without a depth limit of their own. So a value must first pass through
//! [`Context::charge_for_value`], which refuses cycles and deep nesting.

pub mod json;
pub mod spew;
pub mod toml;
pub mod yaml;

use crate::context::Context;
use crate::error::Result;
use crate::value::Value;

/// Charges the rendering's work limit for writing `value`. Escapes and indentation make the text larger than the value,
/// and more so the deeper it nests.
fn charge_for_writing(context: &mut Context, value: &Value) -> Result<()> {
    let cost = context.charge_for_value(value)?;
    context.charge_work(depth(value), cost / 8)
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
