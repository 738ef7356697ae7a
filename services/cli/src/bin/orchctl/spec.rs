//! Reads the files that describe a variable, a namespace or a node pool, in HCL or JSON, as Nomad's command does.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Error, Result};
use orch_jobspec::file::{Plain, Strings, read_plain};
use serde_json::{Map, Value};

use crate::input::{self, MAX_TEXT_BYTES};

/// The settings of a file that have not been taken yet. `modify_index` and `ModifyIndex` are the same key.
pub struct Spec {
    file: Plain,
    left: Map<String, Value>,
    /// The labelled block that holds the settings, if they are in one.
    block: Option<String>,
}

impl Spec {
    pub fn read(path: &Path) -> Result<Self> {
        let file = read_plain(&input::name(path), &input::bytes(path, MAX_TEXT_BYTES)?, Strings::Literal);
        let file = file.map_err(|found| Error::msg(found.to_string()))?;
        Ok(Self { left: file.members.clone(), file, block: None })
    }

    /// If the file is one block such as `node_pool "NAME" { ... }`, this goes on inside it, and gives its label.
    pub fn enter(&mut self, block: &str) -> Result<Option<String>> {
        let Some((key, value)) = self.take(block) else { return Ok(None) };
        self.finish()?;
        let mut labelled = one_block(value).into_iter().flatten();
        match (labelled.next().map(|(label, body)| (label, one_block(body))), labelled.next()) {
            (Some((label, Some(body))), None) => {
                (self.left, self.block) = (body, Some(key));
                Ok(Some(label))
            }
            _ => Err(self.error(&key, format!("write one block, as {block} \"NAME\" {{ ... }}"))),
        }
    }

    pub fn has_block(&self, name: &str) -> bool {
        self.left.iter().any(|(key, value)| is_key(key, name) && (value.is_object() || value.is_array()))
    }

    pub fn text(&mut self, name: &str) -> Result<Option<String>> {
        let Some((key, value)) = self.take(name) else { return Ok(None) };
        self.as_text(&key, &key, value).map(|text| Some(text).filter(|text| !text.is_empty()))
    }

    pub fn number(&mut self, name: &str) -> Result<Option<u64>> {
        let Some((key, value)) = self.take(name) else { return Ok(None) };
        value.as_u64().map(Some).ok_or_else(|| self.error(&key, format!("`{key}` must be a whole number")))
    }

    /// A block or an object whose keys are the user's own.
    pub fn labels(&mut self, name: &str) -> Result<BTreeMap<String, String>> {
        let Some((key, value)) = self.take(name) else { return Ok(BTreeMap::new()) };
        let block = one_block(value).ok_or_else(|| self.error(&key, format!("`{key}` must be one block")))?;
        block.into_iter().map(|(label, value)| Ok((label.clone(), self.as_text(&key, &label, value)?))).collect()
    }

    /// All that is left, for a file that is only keys and their values.
    pub fn into_labels(mut self) -> Result<BTreeMap<String, String>> {
        let left = std::mem::take(&mut self.left);
        left.into_iter().map(|(key, value)| Ok((key.clone(), self.as_text(&key, &key, value)?))).collect()
    }

    /// Passes over what the server sets, which a file has if it was read back from there.
    pub fn skip(&mut self, names: &[&str]) {
        self.left.retain(|key, _| !names.iter().any(|name| is_key(key, name)));
    }

    /// Refuses any setting that was not taken, unless it is empty.
    pub fn finish(&self) -> Result<()> {
        match self.left.iter().find(|(_, value)| !value.is_null() && *value != "") {
            Some((key, _)) => Err(self.error(key, format!("orch has no setting `{}` here", key.escape_debug()))),
            None => Ok(()),
        }
    }

    fn take(&mut self, name: &str) -> Option<(String, Value)> {
        let key = self.left.keys().find(|key| is_key(key, name))?.clone();
        self.left.remove_entry(&key).filter(|(_, value)| !value.is_null())
    }

    /// A fraction is refused, as `1.10` would not come back as it was written.
    fn as_text(&self, key: &str, label: &str, value: Value) -> Result<String> {
        match value {
            Value::String(text) => Ok(text),
            Value::Bool(_) => Ok(value.to_string()),
            Value::Number(number) if !number.is_f64() => Ok(number.to_string()),
            _ => Err(self.error(key, format!("the value of {label:?} must be text in quotes"))),
        }
    }

    fn error(&self, key: &str, message: String) -> Error {
        self.file.error(self.block.as_deref().unwrap_or(key), message).into()
    }
}

fn is_key(key: &str, name: &str) -> bool {
    key.replace('_', "").eq_ignore_ascii_case(&name.replace('_', ""))
}

/// HCL gives a block as a list of one.
fn one_block(value: Value) -> Option<Map<String, Value>> {
    match value {
        Value::Object(body) => Some(body),
        Value::Array(blocks) => <[Value; 1]>::try_from(blocks).ok().and_then(|[block]| one_block(block)),
        _ => None,
    }
}
