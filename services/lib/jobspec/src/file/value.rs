//! The values that expressions compute, and HCL's implicit conversions between them.

use std::collections::BTreeMap;

use serde_json::Value as Json;

use super::number::Number;
use super::source::quoted;

pub(super) type Map = BTreeMap<String, Value>;

/// HCL's tuples are represented as lists, and its objects as maps, because a job cannot tell them apart.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Value {
    Null,
    Bool(bool),
    Number(Number),
    String(String),
    List(Vec<Value>),
    /// Sorted, and without duplicates.
    Set(Vec<Value>),
    Map(Map),
}

impl Value {
    pub fn number(number: f64) -> Result<Self, String> {
        Number::from_float(number).map(Self::Number)
    }

    /// Converts the items of a collection to one type where that is possible: next to a string, `1` becomes `"1"`.
    pub fn unify_types(items: Vec<Self>) -> Vec<Self> {
        if !items.iter().any(|item| matches!(item, Self::String(_))) {
            return items;
        }
        items.into_iter().map(|item| item.to_text().map_or(item, Self::String)).collect()
    }

    /// Builds a map. It takes a `Vec`, not an iterator, to keep the build fast: collecting into a `BTreeMap` compiles a
    /// whole sort for each type of iterator.
    pub fn map(entries: Vec<(String, Self)>) -> Self {
        Self::Map(Map::from_iter(entries))
    }

    pub fn set(items: Vec<Self>) -> Self {
        let mut items = Self::unify_types(items);
        items.sort();
        items.dedup();
        Self::Set(items)
    }

    /// The error message for this value where `wanted` was expected.
    pub fn mismatch(&self, wanted: &str) -> String {
        let found = match self {
            Self::Null => "null".to_owned(),
            Self::Bool(value) => value.to_string(),
            Self::Number(number) => format!("the number {number}"),
            Self::String(text) => format!("the string {}", quoted(text)),
            Self::List(_) => "a list".to_owned(),
            Self::Set(_) => "a set".to_owned(),
            Self::Map(_) => "a map".to_owned(),
        };
        format!("expected {wanted}, found {found}")
    }

    pub fn to_text(&self) -> Result<String, String> {
        match self {
            Self::String(text) => Ok(text.clone()),
            Self::Number(number) => Ok(number.to_string()),
            Self::Bool(value) => Ok(value.to_string()),
            _ => Err(self.mismatch("a string")),
        }
    }

    pub fn to_number(&self) -> Result<Number, String> {
        let number = match self {
            Self::Number(number) => Some(*number),
            Self::String(text) => Number::parse(text),
            _ => None,
        };
        number.ok_or_else(|| self.mismatch("a number"))
    }

    pub fn to_float(&self) -> Result<f64, String> {
        self.to_number().map(Number::to_float)
    }

    pub fn to_integer(&self) -> Result<i64, String> {
        match self.to_number()? {
            Number::Whole(number) => number.try_into().map_err(|_| self.mismatch("a number that fits in 64 bits")),
            Number::Real(_) => Err(self.mismatch("a whole number")),
        }
    }

    pub fn to_bool(&self) -> Result<bool, String> {
        match self {
            Self::Bool(value) => Ok(*value),
            Self::String(text) if text == "true" || text == "1" => Ok(true),
            Self::String(text) if text == "false" || text == "0" => Ok(false),
            _ => Err(self.mismatch("true or false")),
        }
    }

    pub fn as_list(&self) -> Result<&[Self], String> {
        match self {
            Self::List(items) | Self::Set(items) => Ok(items),
            _ => Err(self.mismatch("a list")),
        }
    }

    pub fn to_texts(&self) -> Result<Vec<String>, String> {
        self.as_list()?.iter().map(Self::to_text).collect()
    }

    pub fn as_map(&self) -> Result<&Map, String> {
        match self {
            Self::Map(items) => Ok(items),
            _ => Err(self.mismatch("a map")),
        }
    }

    /// The keys and values that a loop visits, in order. A set's items are their own keys.
    pub fn into_entries(self) -> Result<Vec<(Self, Self)>, String> {
        match self {
            Self::List(items) => Ok(items.into_iter().enumerate().map(|(index, item)| (index.into(), item)).collect()),
            Self::Set(items) => Ok(items.into_iter().map(|item| (item.clone(), item)).collect()),
            Self::Map(items) => Ok(items.into_iter().map(|(key, item)| (key.into(), item)).collect()),
            _ => Err(self.mismatch("a list, set or map to loop over")),
        }
    }

    pub fn to_json(&self) -> Result<Json, String> {
        Ok(match self {
            Self::Null => Json::Null,
            Self::Bool(value) => (*value).into(),
            Self::Number(number) => number.to_json().ok_or_else(|| self.mismatch("a finite number"))?.into(),
            Self::String(text) => text.as_str().into(),
            Self::List(items) | Self::Set(items) => items.iter().map(Self::to_json).collect::<Result<_, _>>()?,
            Self::Map(items) => {
                let mut object = serde_json::Map::new();
                for (key, item) in items {
                    object.insert(key.clone(), item.to_json()?);
                }
                Json::Object(object)
            }
        })
    }
}

impl From<Json> for Value {
    fn from(json: Json) -> Self {
        match json {
            Json::Null => Self::Null,
            Json::Bool(value) => Self::Bool(value),
            Json::Number(number) => Number::parse(&number.to_string()).map_or(Self::Null, Self::Number),
            Json::String(text) => Self::String(text),
            Json::Array(items) => items.into_iter().collect(),
            Json::Object(items) => Self::map(items.into_iter().map(|(key, item)| (key, item.into())).collect()),
        }
    }
}

impl From<bool> for Value {
    fn from(value: bool) -> Self {
        Self::Bool(value)
    }
}

impl From<usize> for Value {
    fn from(count: usize) -> Self {
        Self::Number(Number::Whole(count as i128))
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::String(text)
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::String(text.to_owned())
    }
}

impl<T: Into<Value>> FromIterator<T> for Value {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }
}
