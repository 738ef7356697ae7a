//! Where Nomad's answers have a key and where they leave it out. Clients in other languages than Go tell the two apart.

use serde::ser::{Error, SerializeMap};
use serde::{Serialize, Serializer};
use serde_json::Value;

/// Keys that Nomad always sends, and for which orch has nothing to say. It is flattened into their object.
#[derive(Debug, Clone, Copy, Default)]
pub struct Blanks {
    pub null: &'static [&'static str],
    pub text: &'static [&'static str],
    pub zero: &'static [&'static str],
    pub off: &'static [&'static str],
    pub map: &'static [&'static str],
}

impl Serialize for Blanks {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { null, text, zero, off, map } = *self;
        let mut object = serializer.serialize_map(None)?;
        null.iter().try_for_each(|key| object.serialize_entry(key, &()))?;
        text.iter().try_for_each(|key| object.serialize_entry(key, ""))?;
        zero.iter().try_for_each(|key| object.serialize_entry(key, &0))?;
        off.iter().try_for_each(|key| object.serialize_entry(key, &false))?;
        map.iter().try_for_each(|key| object.serialize_entry(key, &serde_json::Map::new()))?;
        object.end()
    }
}

/// Writes an object without its empty fields, as Nomad does a whole alloc or eval. The keys in `own` stay.
pub fn without_empty<S: Serializer>(object: &impl Serialize, own: &[&str], serializer: S) -> Result<S::Ok, S::Error> {
    let mut object = serde_json::to_value(object).map_err(S::Error::custom)?;
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|key, value| !is_empty(value) || own.contains(&key.as_str()));
    }
    object.serialize(serializer)
}

fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(on) => !on,
        Value::Number(number) => number.as_u64() == Some(0),
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.values().all(Value::is_null),
    }
}

/// Go writes a list or a map that was never filled as null.
pub fn null_if_empty<T: Serialize, S: Serializer>(items: &T, serializer: S) -> Result<S::Ok, S::Error>
where
    for<'a> &'a T: IntoIterator,
{
    items.into_iter().next().map(|_| items).serialize(serializer)
}
