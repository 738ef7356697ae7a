//! Go's slices, maps and structs.

use std::cell::{Ref, RefCell};
use std::collections::BTreeMap;

use super::{Text, Value};

pub struct List {
    pub type_name: &'static str,
    pub items: Vec<Value>,
    /// Go's nil slice is empty, and `null` in JSON.
    pub is_nil: bool,
}

/// All who hold a map see a change to it, as in Go. So change one only through the context, which undoes cycles.
pub struct Map {
    pub type_name: &'static str,
    /// What a key that it lacks gives.
    pub zero: Value,
    pub entries: RefCell<BTreeMap<Key, Value>>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key {
    Text(Text),
    Int(i64),
    Bool(bool),
}

#[derive(Default)]
pub struct Record {
    /// It starts with `*` where Go has a pointer.
    pub type_name: &'static str,
    pub fields: Vec<(&'static str, Value)>,
    /// What is printed for it, and is its JSON if [`Self::is_text_in_json`].
    pub shown: Option<Text>,
    pub is_text_in_json: bool,
    /// What its methods need. A template cannot reach it, and it is not weighed.
    pub private: Value,
}

impl Map {
    pub fn new<K: Into<Key>>(type_name: &'static str, zero: Value, all: impl IntoIterator<Item = (K, Value)>) -> Self {
        Self { type_name, zero, entries: RefCell::new(all.into_iter().map(|(key, it)| (key.into(), it)).collect()) }
    }

    pub fn entries(&self) -> Ref<'_, BTreeMap<Key, Value>> {
        self.entries.borrow()
    }

    /// A copy of the entries, to go through while the map may change.
    pub fn pairs(&self) -> Vec<(Key, Value)> {
        self.entries().iter().map(|(key, value)| (key.clone(), value.clone())).collect()
    }

    pub fn get(&self, key: impl Into<Key>) -> Option<Value> {
        self.entries().get(&key.into()).cloned()
    }
}

impl Key {
    /// A value of any other type goes by its text.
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
