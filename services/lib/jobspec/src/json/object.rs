//! Builds JSON objects with less generated code than `serde_json::json!`, which expands each field in place.

use serde::Serialize;
use serde_json::{Map, Value};

/// Like `json!` for an object. Each value is a Rust expression, so a nested object needs its own `object!`.
macro_rules! object {
    ({ $($key:literal: $value:expr),* $(,)? }) => {{
        let mut fields = serde_json::Map::new();
        $($crate::json::object::insert(&mut fields, $key, &$value);)*
        serde_json::Value::Object(fields)
    }};
}
pub(super) use object;

/// Not inlined, so that it is compiled once for each type instead of once for each field.
#[inline(never)]
pub fn insert(fields: &mut Map<String, Value>, key: &str, value: &impl Serialize) {
    fields.insert(key.to_owned(), serde_json::to_value(value).expect("the job model has only string keys"));
}
