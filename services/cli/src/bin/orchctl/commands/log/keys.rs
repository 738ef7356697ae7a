//! The key file that belongs to a backup.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use orch_files::key_file;
use orch_model::secret::{KeyId, KeySet};
use orch_nomad::keyring::KeyExport;

use crate::client::{Client, route};

/// Where a backup writes its keys, and where a restore looks for them by default.
pub fn path_for_backup(backup: &Path) -> PathBuf {
    backup.with_added_extension("key")
}

/// Returns `None` if there is no such file.
pub fn read(file: &Path) -> Result<Option<KeySet>> {
    key_file::read(file).with_context(|| format!("cannot read the keys in {}", file.display()))
}

pub fn write(keys: &KeySet, file: &Path) -> Result<()> {
    key_file::write(file, keys).with_context(|| format!("cannot write the keys to {}", file.display()))
}

/// Formats key IDs for a message, such as `the key 0123456789abcdef`.
pub fn describe(keys: &[KeyId]) -> String {
    let ids: Vec<_> = keys.iter().map(KeyId::to_string).collect();
    format!("the {} {}", if keys.len() == 1 { "key" } else { "keys" }, ids.join(", "))
}

/// Fetches the keys that the api service has.
pub fn fetch(client: &Client) -> Result<KeyExport> {
    client.get(route!["orch", "keyring", "export"])
}
