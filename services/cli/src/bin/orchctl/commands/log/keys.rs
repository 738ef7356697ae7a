//! The keys that go with a backup.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use orch_files::key_file;
use orch_model::secret::{KeyId, KeySet};
use serde::Deserialize;

use crate::client::{Client, Route};

/// Where the keys of the backup in `file` are written, and looked for.
pub fn file_beside(file: &Path) -> PathBuf {
    file.with_added_extension("key")
}

/// Gives `None` if there is no such file.
pub fn read(file: &Path) -> Result<Option<KeySet>> {
    key_file::read(file).with_context(|| format!("cannot read the keys in {}", file.display()))
}

pub fn write(keys: &KeySet, file: &Path) -> Result<()> {
    key_file::write(file, keys).with_context(|| format!("cannot write the keys to {}", file.display()))
}

/// As in "the key 0123456789abcdef".
pub fn named(keys: &[KeyId]) -> String {
    let ids: Vec<_> = keys.iter().map(KeyId::to_string).collect();
    format!("the {} {}", if keys.len() == 1 { "key" } else { "keys" }, ids.join(", "))
}

/// The keyring, as far as one api service has it.
#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Export {
    #[serde(rename = "KeyFile")]
    pub keys: KeySet,
    /// The keys that the cluster needs, and that service cannot find.
    pub missing: Vec<KeyId>,
}

impl Export {
    pub fn fetch(client: &Client) -> Result<Self> {
        Ok(serde_json::from_value(client.get_json(Route::new(["orch", "keyring", "export"]))?)?)
    }
}
