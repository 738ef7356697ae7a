//! Go's slices, maps and structs.

use std::cell::{Ref, RefCell};
use std::collections::BTreeMap;

use super::{Text, Value};

pub struct List {
    pub type_name: &'static str,
    pub items: Vec<Value>,
    /// Whether this is Go's nil slice, which is empty but is written as `null` in JSON.
    pub is_nil: bool,
}

/// A map is shared and mutable, as in Go. Insert into one only with
/// [`Context::insert`](crate::context::Context::insert), which lets reference cycles be freed.
pub struct Map {
    pub type_name: &'static str,
    /// The value of a key that the map lacks.
    pub zero: Value,
    pub entries: RefCell<BTreeMap<Key, Value>>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key {
    Text(Text),
    Int(i64),
    Bool(bool),
}

/// A Go struct.
#[derive(Default)]
pub struct Record {
    /// Starts with `*` where Go has a pointer.
    pub type_name: &'static str,
    pub fields: Vec<(&'static str, Value)>,
    /// The result of its `String` method, if it has one.
    pub display: Option<Text>,
    /// Whether its JSON is `display`, instead of an object.
    pub is_text_in_json: bool,
    /// Data for its methods. A template cannot reach it, and it does not count against the work limit.
    pub private: Value,
}

impl Map {
    pub fn new<K: Into<Key>>(type_name: &'static str, zero: Value, all: impl IntoIterator<Item = (K, Value)>) -> Self {
        Self::from_entries(type_name, zero, all.into_iter().map(|(key, value)| (key.into(), value)).collect())
    }

    /// Kept apart from the generic [`Self::new`], because collecting into a `BTreeMap` instantiates a whole sort for
    /// each type of iterator, which is slow to compile.
    fn from_entries(type_name: &'static str, zero: Value, entries: Vec<(Key, Value)>) -> Self {
        Self { type_name, zero, entries: RefCell::new(BTreeMap::from_iter(entries)) }
    }

    pub fn entries(&self) -> Ref<'_, BTreeMap<Key, Value>> {
        self.entries.borrow()
    }

    /// A copy of the entries, to iterate over while the map may change.
    pub fn pairs(&self) -> Vec<(Key, Value)> {
        self.entries().iter().map(|(key, value)| (key.clone(), value.clone())).collect()
    }

    pub fn get(&self, key: impl Into<Key>) -> Option<Value> {
        self.entries().get(&key.into()).cloned()
    }
}

impl Key {
    /// A value that is not an integer or a boolean is converted to its text.
    pub fn of(value: &Value) -> Self {
        match value {
            Value::Int(number, _) => Self::Int(*number),
            Value::Bool(flag) => Self::Bool(*flag),
            other => Self::Text(other.to_text()),
        }
    }

    pub fn value(&self) -> Value {
        match self {
            Self::Text(text) => text.clone().into(),
            Self::Int(number) => Value::int(*number),
            Self::Bool(flag) => Value::Bool(*flag),
        }
    }

    pub fn to_text(&self) -> Text {
        self.value().to_text()
    }
}

impl<T: Into<Text>> From<T> for Key {
    fn from(text: T) -> Self {
        Self::Text(text.into())
    }
}

impl Record {
    pub fn new(type_name: &'static str, fields: impl Into<Vec<(&'static str, Value)>>) -> Self {
        Self { type_name, fields: fields.into(), ..Self::default() }
    }
}
