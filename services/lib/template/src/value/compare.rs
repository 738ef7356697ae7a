//! The ways in which values are compared. These recurse without a depth limit, so a list or a map must first pass
//! through `Context::charge_for_value`, which refuses cycles and deep nesting.

use std::cmp::Ordering;

use super::Value;
use crate::error::{Error, Result};

/// The ordering for `lt`, `le`, `gt` and `ge`. It is `None` if either value is NaN.
pub fn order(left: &Value, right: &Value) -> Result<Option<Ordering>> {
    if let (Some(left), Some(right)) = (left.as_text(), right.as_text()) {
        Ok(Some(left.cmp(right)))
    } else if let (Some(left), Some(right)) = (left.as_integer(), right.as_integer()) {
        Ok(Some(left.cmp(&right)))
    } else if let (Some(left), Some(right)) = (left.as_float(), right.as_float()) {
        Ok(left.partial_cmp(&right))
    } else {
        Err(Error::Type(format!("{} and {} cannot be compared", left.type_name(), right.type_name())))
    }
}

/// For `eq` and `ne`.
pub fn equal(left: &Value, right: &Value) -> Result<bool> {
    match (left, right) {
        (Value::Nil, other) | (other, Value::Nil) => {
            Ok(matches!(other, Value::Nil) || matches!(other, Value::List(list) if list.is_nil))
        }
        (Value::Bool(_), Value::Bool(_)) | (Value::Record(_), Value::Record(_)) | (Value::Time(_), Value::Time(_)) => {
            Ok(identical(left, right))
        }
        _ => Ok(order(left, right)? == Some(Ordering::Equal)),
    }
}

/// Go's `reflect.DeepEqual`, for which an `int` never equals an `int64`.
pub fn identical(left: &Value, right: &Value) -> bool {
    fn all<'a>(
        left: impl ExactSizeIterator<Item = &'a Value>,
        right: impl ExactSizeIterator<Item = &'a Value>,
    ) -> bool {
        left.len() == right.len() && left.zip(right).all(|(left, right)| identical(left, right))
    }
    left.type_name() == right.type_name()
        && match (left, right) {
            (Value::Nil, Value::Nil) => true,
            (Value::Bool(left), Value::Bool(right)) => left == right,
            (Value::List(left), Value::List(right)) => {
                left.is_nil == right.is_nil && all(left.items.iter(), right.items.iter())
            }
            (Value::Map(left), Value::Map(right)) => {
                let left = left.entries();
                let right = right.entries();
                left.keys().eq(right.keys()) && all(left.values(), right.values())
            }
            (Value::Record(left), Value::Record(right)) => {
                left.display == right.display
                    && all(left.fields.iter().map(|(_, field)| field), right.fields.iter().map(|(_, field)| field))
            }
            (Value::Time(left), Value::Time(right)) => left.to_default_text() == right.to_default_text(),
            _ => order(left, right) == Ok(Some(Ordering::Equal)),
        }
}
