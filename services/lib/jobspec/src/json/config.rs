//! Reads the values of a driver's `config`. No schema has converted them, so here `5` is text too and `"5"` a number, as
//! in HCL, and a block comes as an object or as a list of them.

use orch_model::job::Labels;
use serde_json::Value;

use super::cursor::{Cursor, scalar_text};

/// Empty text is unset.
pub fn text(config: &mut Cursor, key: &'static str) -> String {
    config.typed(key, "text without a NUL character", scalar_text).unwrap_or_default()
}

pub fn required_text(config: &mut Cursor, key: &'static str, owner: &str) -> String {
    config.require(key, owner);
    text(config, key)
}

pub fn switch(config: &mut Cursor, key: &'static str) -> bool {
    let cast = |value: &Value| match value.as_str() {
        Some("true" | "1") => Some(true),
        Some("false" | "0") => Some(false),
        _ => value.as_bool(),
    };
    config.typed(key, "true or false", cast).unwrap_or(false)
}

/// Zero is unset.
pub fn amount<T>(config: &mut Cursor, key: &'static str, most: u64) -> T
where
    T: TryFrom<u64> + Default,
{
    let cast = |value: &Value| {
        let number = value.as_u64().or_else(|| value.as_str()?.parse().ok())?;
        T::try_from(number).ok().filter(|_| number <= most)
    };
    config.typed(key, &format!("a whole number from 0 to {most}"), cast).unwrap_or_default()
}

pub fn map(config: &mut Cursor, key: &'static str) -> Labels {
    let cast = |value: &Value| {
        let parts = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        let parts = parts.iter().map(Value::as_object).collect::<Option<Vec<_>>>()?;
        parts.into_iter().flatten().map(|(name, value)| Some((name.into(), scalar_text(value)?))).collect()
    };
    config.typed(key, "a map of texts without NUL characters", cast).unwrap_or_default()
}

pub fn blocks<T>(config: &mut Cursor, key: &'static str, most: usize, read: impl FnMut(&mut Cursor) -> T) -> Vec<T> {
    if config.peek(key).is_some_and(Value::is_array) {
        config.blocks(key, most, read)
    } else {
        Vec::from_iter(config.optional_block(key, read))
    }
}

pub fn block<T: Default>(config: &mut Cursor, key: &'static str, read: impl FnMut(&mut Cursor) -> T) -> T {
    blocks(config, key, 1, read).pop().unwrap_or_default()
}
