//! Reads the HCL or JSON files that describe a variable, a namespace or a node pool, as Nomad's command line does.
//!
//! A caller takes each setting that it knows, and then refuses those that remain.

use std::path::Path;

use anyhow::{Error, Result};
use orch_jobspec::file::{SchemalessFile, Strings, read_without_schema};
use orch_model::job::Labels;
use serde_json::{Map, Value};

use crate::input::{self, MAX_TEXT_BYTES};

/// Keys are matched without regard to case and underscores, so `modify_index` and `ModifyIndex` are the same key.
pub struct SpecFile {
    file: SchemalessFile,
    /// The settings that have not been taken yet.
    remaining: Map<String, Value>,
    /// The key of the labelled block that holds the settings, if they are in one.
    block: Option<String>,
}

impl SpecFile {
    pub fn read(path: &Path) -> Result<Self> {
        let file = read_without_schema(
            &input::display_name(path),
            &input::read_bytes(path, MAX_TEXT_BYTES)?,
            Strings::Literal,
        );
        let file = file.map_err(|diagnostics| Error::msg(diagnostics.to_string()))?;
        Ok(Self { remaining: file.members.clone(), file, block: None })
    }

    /// If the file is one block such as `node_pool "NAME" { ... }`, this continues inside it and returns its label.
    pub fn enter_block(&mut self, block: &str) -> Result<Option<String>> {
        let Some((key, value)) = self.take(block) else { return Ok(None) };
        self.refuse_remaining()?;
        let mut by_label = single_block(value).unwrap_or_default().into_iter();
        if let (Some((label, body)), None) = (by_label.next(), by_label.next())
            && let Some(body) = single_block(body)
        {
            self.remaining = body;
            self.block = Some(key);
            return Ok(Some(label));
        }
        Err(self.error_at(&key, format!("write one block, as {block} \"NAME\" {{ ... }}")))
    }

    pub fn has_block(&self, name: &str) -> bool {
        self.remaining.iter().any(|(key, value)| is_same_key(key, name) && (value.is_object() || value.is_array()))
    }

    /// Empty text counts as not set.
    pub fn take_text(&mut self, name: &str) -> Result<Option<String>> {
        let Some((key, value)) = self.take(name) else { return Ok(None) };
        let text = self.to_text(&key, &key, value)?;
        Ok((!text.is_empty()).then_some(text))
    }

    pub fn take_number(&mut self, name: &str) -> Result<Option<u64>> {
        let Some((key, value)) = self.take(name) else { return Ok(None) };
        value.as_u64().map(Some).ok_or_else(|| self.error_at(&key, format!("`{key}` must be a whole number")))
    }

    /// Takes a block or an object whose keys the user chooses, such as `meta`.
    pub fn take_labels(&mut self, name: &str) -> Result<Labels> {
        let Some((key, value)) = self.take(name) else { return Ok(Labels::new()) };
        let block = single_block(value).ok_or_else(|| self.error_at(&key, format!("`{key}` must be one block")))?;
        block.into_iter().map(|(label, value)| Ok(((&label).into(), self.to_text(&key, &label, value)?))).collect()
    }

    /// Takes all that remains, for a file that holds only keys and their values.
    pub fn into_labels(mut self) -> Result<Labels> {
        let remaining = std::mem::take(&mut self.remaining);
        remaining.into_iter().map(|(key, value)| Ok(((&key).into(), self.to_text(&key, &key, value)?))).collect()
    }

    /// Drops the fields that the server sets, which a file has if it was saved from the API.
    pub fn ignore(&mut self, names: &[&str]) {
        self.remaining.retain(|key, _| !names.iter().any(|name| is_same_key(key, name)));
    }

    /// Fails if a setting that is not empty has not been taken.
    pub fn refuse_remaining(&self) -> Result<()> {
        match self.remaining.iter().find(|(_, value)| !value.is_null() && *value != "") {
            Some((key, _)) => Err(self.error_at(key, format!("orch has no setting `{}` here", key.escape_debug()))),
            None => Ok(()),
        }
    }

    /// Returns the key as the file spells it, and its value.
    fn take(&mut self, name: &str) -> Option<(String, Value)> {
        let key = self.remaining.keys().find(|key| is_same_key(key, name))?.clone();
        self.remaining.remove_entry(&key).filter(|(_, value)| !value.is_null())
    }

    /// Converts the value of `label` to text. An error points at `key`. A number with a decimal point is refused,
    /// because `1.10` would be stored as `1.1`.
    fn to_text(&self, key: &str, label: &str, value: Value) -> Result<String> {
        match value {
            Value::String(text) => Ok(text),
            Value::Bool(_) => Ok(value.to_string()),
            Value::Number(number) if !number.is_f64() => Ok(number.to_string()),
            _ => Err(self.error_at(key, format!("the value of {label:?} must be text in quotes"))),
        }
    }

    /// The error points at the line of the top-level `key`, or of the block that was entered.
    fn error_at(&self, key: &str, message: String) -> Error {
        self.file.error(self.block.as_deref().unwrap_or(key), message).into()
    }
}

fn is_same_key(key: &str, name: &str) -> bool {
    key.replace('_', "").eq_ignore_ascii_case(&name.replace('_', ""))
}

/// JSON writes a block as an object, and HCL's parser returns it as a list of one object.
fn single_block(value: Value) -> Option<Map<String, Value>> {
    match value {
        Value::Object(body) => Some(body),
        Value::Array(blocks) => <[Value; 1]>::try_from(blocks).ok().and_then(|[block]| single_block(block)),
        _ => None,
    }
}
