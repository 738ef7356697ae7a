//! Reads the values in a driver's `config`.
//!
//! The job file's schema does not cover `config`, so its values arrive as they were written. These functions therefore
//! apply HCL's conversions: `5` is accepted as text and `"5"` as a number, and a block can come as an object or as a
//! list of objects.

use orch_model::job::{Labels, capability};
use serde_json::Value;

use crate::json::object_reader::{ObjectReader, quote, scalar_text};

/// Returns empty text if the key is not set.
pub fn text(config: &mut ObjectReader, key: &'static str) -> String {
    config.typed(key, "text without a NUL character", scalar_text).unwrap_or_default()
}

/// `owner` names the enclosing block in the error message.
pub fn required_text(config: &mut ObjectReader, key: &'static str, owner: &str) -> String {
    config.require(key, owner);
    text(config, key)
}

pub fn boolean(config: &mut ObjectReader, key: &'static str) -> bool {
    let cast = |value: &Value| match value.as_str() {
        Some("true" | "1") => Some(true),
        Some("false" | "0") => Some(false),
        _ => value.as_bool(),
    };
    config.typed(key, "true or false", cast).unwrap_or(false)
}

/// Returns zero if the key is not set.
pub fn number<T>(config: &mut ObjectReader, key: &'static str, max: u64) -> T
where
    T: TryFrom<u64> + Default,
{
    let cast = |value: &Value| {
        let number = value.as_u64().or_else(|| value.as_str()?.parse().ok())?;
        T::try_from(number).ok().filter(|_| number <= max)
    };
    config.typed(key, &format!("a whole number from 0 to {max}"), cast).unwrap_or_default()
}

pub fn map(config: &mut ObjectReader, key: &'static str) -> Labels {
    let cast = |value: &Value| {
        let parts = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        let parts = parts.iter().map(Value::as_object).collect::<Option<Vec<_>>>()?;
        parts.into_iter().flatten().map(|(name, value)| Some((name.into(), scalar_text(value)?))).collect()
    };
    config.typed(key, "a map of texts without NUL characters", cast).unwrap_or_default()
}

pub fn blocks<T>(
    config: &mut ObjectReader,
    key: &'static str,
    max: usize,
    read: impl FnMut(&mut ObjectReader) -> T,
) -> Vec<T> {
    if config.peek(key).is_some_and(Value::is_array) {
        config.blocks(key, max, read)
    } else {
        Vec::from_iter(config.optional_block(key, read))
    }
}

pub fn block<T: Default>(config: &mut ObjectReader, key: &'static str, read: impl FnMut(&mut ObjectReader) -> T) -> T {
    blocks(config, key, 1, read).pop().unwrap_or_default()
}

/// Reads a list of Linux capabilities, and normalises their names.
pub fn capabilities(config: &mut ObjectReader, key: &'static str) -> Vec<String> {
    let mut normalised = Vec::new();
    for name in config.texts(key) {
        match capability(&name) {
            Some(known) => normalised.push(known.to_owned()),
            None => config.error(key, format!("Linux has no capability {}", quote(&name))),
        }
    }
    normalised
}
