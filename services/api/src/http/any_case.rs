//! Deserialises JSON as Go does: struct fields match in any case, and a null counts as a missing field.

use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{DeserializeOwned, IntoDeserializer, Visitor};
use serde::{Deserializer, forward_to_deserialize_any};
use serde_json::{Error, Map, Value};

/// The keys of a map are user data, and keep their case. An error names the line or the field.
pub fn from_slice<T: DeserializeOwned>(text: &[u8]) -> Result<T, String> {
    let value = serde_json::from_slice(text).map_err(|error| error.to_string())?;
    serde_path_to_error::deserialize(AnyCase(value)).map_err(|error| error.to_string())
}

/// Renames an object's keys to the case of `fields`, for an object that is not deserialised into a struct. If a key is
/// present in two spellings, only one is used for the field.
pub fn normalize_key_case<'a>(object: &mut Map<String, Value>, fields: impl IntoIterator<Item = &'a str>) {
    for field in fields {
        if !object.contains_key(field)
            && let Some(key) = object.keys().find(|key| key.eq_ignore_ascii_case(field)).cloned()
            && let Some(value) = object.remove(&key)
        {
            object.insert(field.into(), value);
        }
    }
}

struct AnyCase(Value);

impl<'de> Deserializer<'de> for AnyCase {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.0 {
            Value::Array(items) => SeqDeserializer::new(items.into_iter().map(Self)).deserialize_any(visitor),
            Value::Object(members) => MapDeserializer::new(members.into_iter().map(|(key, value)| (key, Self(value))))
                .deserialize_any(visitor),
            scalar => scalar.deserialize_any(visitor),
        }
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let Value::Object(members) = self.0 else { return self.0.deserialize_map(visitor) };
        let known = members.into_iter().filter(|(_, value)| !value.is_null()).filter_map(|(key, value)| {
            fields.iter().find(|field| field.eq_ignore_ascii_case(&key)).map(|&field| (field, Self(value)))
        });
        MapDeserializer::new(known).deserialize_any(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.0.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &'static str, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.0.deserialize_enum(name, variants, visitor)
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf unit unit_struct seq tuple
        tuple_struct map identifier ignored_any
    }
}

impl IntoDeserializer<'_, Error> for AnyCase {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[derive(Debug, Default, PartialEq, serde::Deserialize)]
    #[serde(default, rename_all = "PascalCase")]
    struct Body {
        #[serde(alias = "TaskName")]
        task: String,
        meta: BTreeMap<String, u8>,
        inner: Option<Vec<Body>>,
    }

    #[test]
    fn fields_are_read_in_any_case_and_the_keys_of_maps_are_kept() {
        let read =
            from_slice(br#"{"TASKNAME": "t", "meta": {"a": 1, "A": 2}, "iNNer": [{"task": "u", "Meta": null}]}"#);
        let meta = [("a".into(), 1), ("A".into(), 2)].into();
        let inner = Body { task: "u".into(), ..Body::default() };
        assert_eq!(read, Ok(Body { task: "t".into(), meta, inner: Some(vec![inner]) }));
    }

    #[test]
    fn an_error_names_its_field() {
        let error = |text: &str| from_slice::<Body>(text.as_bytes()).unwrap_err();
        assert!(error(r#"{"inner": [{"task": 1}]}"#).starts_with("Inner[0].Task: invalid type"));
        assert!(error(r#"{"task": "a", "Task": "b"}"#).contains("duplicate field `Task`"));
    }
}
