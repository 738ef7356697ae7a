//! The values that expressions compute, and the conversions that HCL makes by itself.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::fmt;

use serde_json::Value as Json;

use super::source::quoted;

pub(super) type Map = BTreeMap<String, Value>;

/// HCL's tuples are lists here and its objects are maps: a job cannot tell them apart.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Value {
    Null,
    Bool(bool),
    Number(Number),
    String(String),
    List(Vec<Value>),
    /// Sorted, and without repeats.
    Set(Vec<Value>),
    Map(Map),
}

/// A float that is never NaN or negative zero, and so has a total order.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Number(f64);

impl Eq for Number {}

impl Ord for Number {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.total_cmp(&other.0)
    }
}

impl PartialOrd for Number {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Number {
    fn whole(self) -> Option<i64> {
        (self.0.fract() == 0.0 && self.0.abs() < i64::MAX as f64).then_some(self.0 as i64)
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            f64::INFINITY => f.write_str("+Inf"),
            f64::NEG_INFINITY => f.write_str("-Inf"),
            finite => finite.fmt(f),
        }
    }
}

impl Value {
    pub fn number(number: f64) -> Result<Self, String> {
        // Adding zero turns a negative zero into a plain one.
        if number.is_nan() { Err("the result is not a number".into()) } else { Ok(Self::Number(Number(number + 0.0))) }
    }

    /// The result of arithmetic. Nomad computes with far more digits, so the error in a float's last ones is dropped:
    /// `0.1 + 0.2` is `0.3`.
    pub fn computed(number: f64) -> Result<Self, String> {
        let rounded = if number.fract() == 0.0 { number } else { format!("{number:.14e}").parse().unwrap_or(number) };
        Self::number(rounded)
    }

    pub fn set(mut items: Vec<Self>) -> Self {
        items.sort();
        items.dedup();
        Self::Set(items)
    }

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

    pub fn to_float(&self) -> Result<f64, String> {
        let number = match self {
            Self::Number(number) => Some(number.0),
            Self::String(text) => text.parse().ok().filter(|number: &f64| number.is_finite()),
            _ => None,
        };
        number.ok_or_else(|| self.mismatch("a number"))
    }

    pub fn to_integer(&self) -> Result<i64, String> {
        Number(self.to_float()?).whole().ok_or_else(|| self.mismatch("a whole number"))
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
            Self::Number(number) if number.0.is_infinite() => return Err(self.mismatch("a finite number")),
            Self::Number(number) => number.whole().map_or(number.0.into(), Json::from),
            Self::String(text) => text.as_str().into(),
            Self::List(items) | Self::Set(items) => items.iter().map(Self::to_json).collect::<Result<_, _>>()?,
            Self::Map(items) => {
                items.iter().map(|(key, item)| Ok((key.clone(), item.to_json()?))).collect::<Result<_, String>>()?
            }
        })
    }
}

impl From<Json> for Value {
    fn from(json: Json) -> Self {
        match json {
            Json::Null => Self::Null,
            Json::Bool(value) => Self::Bool(value),
            Json::Number(number) => number.as_f64().and_then(|number| Self::number(number).ok()).unwrap_or(Self::Null),
            Json::String(text) => Self::String(text),
            Json::Array(items) => items.into_iter().collect(),
            Json::Object(items) => Self::Map(items.into_iter().map(|(key, item)| (key, item.into())).collect()),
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
        Self::Number(Number(count as f64))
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
