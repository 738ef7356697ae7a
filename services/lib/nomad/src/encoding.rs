//! How Nomad encodes values that are not set: as an empty string, as null, or by leaving the key out.
//!
//! Go's decoder treats these alike, but clients in other languages tell them apart, so orch follows Nomad key by key.

use std::ops::{Deref, DerefMut};

use orch_model::Name;
use serde::de::IntoDeserializer;
use serde::ser::SerializeMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

/// An optional ID or word, which is the empty string when it is not set.
#[derive(Clone, Copy)]
pub struct OrEmpty<T>(pub Option<T>);

impl<T: Serialize> Serialize for OrEmpty<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.0 {
            Some(value) => value.serialize(serializer),
            None => serializer.serialize_str(""),
        }
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for OrEmpty<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Option::<Name>::deserialize(deserializer)?.as_deref() {
            None | Some("") => Ok(Self(None)),
            Some(text) => T::deserialize(text.into_deserializer()).map(|value| Self(Some(value))),
        }
    }
}

/// A list or a map, which is null when it is empty.
#[derive(Clone, Default)]
pub struct NullIfEmpty<T>(pub T);

impl<T> Deref for NullIfEmpty<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> DerefMut for NullIfEmpty<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}

impl<T: FromIterator<Item>, Item> FromIterator<Item> for NullIfEmpty<T> {
    fn from_iter<I: IntoIterator<Item = Item>>(items: I) -> Self {
        Self(T::from_iter(items))
    }
}

impl<T: Serialize> Serialize for NullIfEmpty<T>
where
    for<'a> &'a T: IntoIterator,
{
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0.into_iter().next() {
            Some(_) => self.0.serialize(serializer),
            None => serializer.serialize_none(),
        }
    }
}

impl<'de, T: Deserialize<'de> + Default> Deserialize<'de> for NullIfEmpty<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(Option::deserialize(deserializer)?.unwrap_or_default()))
    }
}

/// Removes the empty fields of an object, as Nomad does for a whole alloc or an eval. The keys in `keep` stay.
pub fn without_empty_fields(mut object: Value, keep: &[&str]) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|key, value| !is_empty(value) || keep.contains(&key.as_str()));
    }
    object
}

fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(flag) => !flag,
        Value::Number(number) => number.as_u64() == Some(0),
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.values().all(Value::is_null),
    }
}

/// The value that an unused field always has.
#[derive(Clone, Copy)]
pub(crate) enum Unused {
    Null,
    EmptyString,
    Zero,
    False,
    EmptyObject,
}

/// Keys, grouped by the value that they have.
pub(crate) type UnusedKeys = &'static [(Unused, &'static [&'static str])];

impl Serialize for Unused {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Null => serializer.serialize_unit(),
            Self::EmptyString => serializer.serialize_str(""),
            Self::Zero => serializer.serialize_u64(0),
            Self::False => serializer.serialize_bool(false),
            Self::EmptyObject => serializer.serialize_map(Some(0))?.end(),
        }
    }
}

pub(crate) fn serialize_unused<S: Serializer>(groups: UnusedKeys, serializer: S) -> Result<S::Ok, S::Error> {
    let mut object = serializer.serialize_map(None)?;
    for (value, keys) in groups {
        for key in *keys {
            object.serialize_entry(key, value)?;
        }
    }
    object.end()
}

/// Declares a unit struct that serialises as keys which Nomad always sends and orch has no value for.
macro_rules! unused_fields {
    ($(#[$doc:meta])* $name:ident { $($value:ident: [$($key:literal),+ $(,)?]),+ $(,)? }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Default)]
        pub struct $name;

        impl $name {
            const KEYS: $crate::encoding::UnusedKeys = &[$(($crate::encoding::Unused::$value, &[$($key),+])),+];
        }

        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                $crate::encoding::serialize_unused(Self::KEYS, serializer)
            }
        }

        #[cfg(feature = "schema")]
        impl schemars::JsonSchema for $name {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                $crate::encoding::schema::of_unused(Self::KEYS)
            }
        }
    };
}
pub(crate) use unused_fields;

#[cfg(feature = "schema")]
pub(crate) mod schema {
    use std::borrow::Cow;

    use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
    use serde_json::{Map, json};

    use super::{NullIfEmpty, OrEmpty, UnusedKeys};

    impl<T: JsonSchema> JsonSchema for OrEmpty<T> {
        fn inline_schema() -> bool {
            true
        }

        fn schema_name() -> Cow<'static, str> {
            format!("{}OrEmpty", T::schema_name()).into()
        }

        fn json_schema(generator: &mut SchemaGenerator) -> Schema {
            json_schema!({"anyOf": [generator.subschema_for::<T>(), {"const": ""}]})
        }
    }

    impl<T: JsonSchema> JsonSchema for NullIfEmpty<T> {
        fn inline_schema() -> bool {
            true
        }

        fn schema_name() -> Cow<'static, str> {
            Option::<T>::schema_name()
        }

        fn json_schema(generator: &mut SchemaGenerator) -> Schema {
            Option::<T>::json_schema(generator)
        }
    }

    pub(crate) fn of_unused(groups: UnusedKeys) -> Schema {
        let mut properties = Map::new();
        for (value, keys) in groups {
            properties.extend(keys.iter().map(|&key| (key.to_owned(), json!({"const": value}))));
        }
        json_schema!({"type": "object", "properties": properties})
    }

    /// For an object that is sent through [`without_empty_fields`](super::without_empty_fields).
    pub(crate) fn require_only_id(schema: &mut Schema) {
        schema.insert("required".to_owned(), json!(["ID"]));
    }
}

#[cfg(test)]
mod tests {
    use orch_model::EvalId;
    use serde_json::json;

    use super::*;

    #[test]
    fn what_is_not_set_is_written_as_in_nomad_and_reads_back() {
        type Fields = (OrEmpty<EvalId>, NullIfEmpty<Vec<u8>>);
        for written in [json!(["", null]), json!([EvalId::from_u128(7), [1]])] {
            let read: Fields = serde_json::from_value(written.clone()).unwrap();
            assert_eq!(json!(read), written);
        }
        assert!(serde_json::from_value::<Fields>(json!(["no ID", null])).is_err());
    }

    #[test]
    fn empty_fields_are_removed_unless_they_are_kept() {
        let object = json!({"A": 0, "B": "", "C": [], "D": {"E": null}, "Kept": 0, "Set": {"F": 0}});
        assert_eq!(without_empty_fields(object, &["Kept"]), json!({"Kept": 0, "Set": {"F": 0}}));
    }
}
