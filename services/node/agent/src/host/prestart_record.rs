//! Records which of a task's artifacts and templates are in place, so that a new agent does not fetch or write them
//! again, and does not restart a task for a file that has not changed.
//!
//! The record is the JSON file `record` in the task's staging directory, which only the agent can read. It holds the
//! variables of templates, which may be secret, so it is on a tmpfs whenever the task's `secrets` directory is. A
//! reboot then loses both, and the task's templates are rendered again.

use std::fs::{self, DirBuilder};
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use orch_model::Timestamp;
use orch_node_core::StartFailure;
use orch_node_core::environment::Variables;
use serde::{Deserialize, Serialize};

use crate::host::confined::{Attributes, Confined};
use crate::host::directories::IN_MEMORY;
use crate::host::memory;

const FILE: &str = "record";

/// This is a stored format: a field may be added, but none renamed or removed.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PrestartRecord {
    /// How many artifacts are in place.
    pub artifacts: usize,
    /// Whether every template has been written, so that the task may have started.
    pub is_complete: bool,
    /// In the order of the task's templates.
    pub templates: Vec<Rendered>,
}

/// The last rendering of one template.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Rendered {
    /// What the template's `source` file held. It is kept because a template's destination can be its own source file.
    pub source: Option<Content>,
    /// The SHA-256 of the output, in hex.
    pub digest: String,
    /// The time that the function `timestamp` returned in this rendering.
    pub time: Timestamp,
    /// Set just before a changed file is written, and cleared once its `change_mode` has been carried out. If a new
    /// agent finds it set, it does both again.
    #[serde(rename = "is_owed")]
    pub is_unannounced: bool,
    pub variables: Variables,
    /// The seed of the template's random functions. It never changes, so those functions alone never change the file.
    pub seed: Option<[u8; 32]>,
}

/// A file's bytes, which are kept as text where they are text.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Content {
    Text(String),
    Bytes(Vec<u8>),
}

impl Content {
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Text(text) => text.as_bytes(),
            Self::Bytes(bytes) => bytes,
        }
    }
}

impl From<Vec<u8>> for Content {
    fn from(bytes: Vec<u8>) -> Self {
        String::from_utf8(bytes).map_or_else(|error| Self::Bytes(error.into_bytes()), Self::Text)
    }
}

impl PrestartRecord {
    /// Makes the staging directory if there is none.
    pub fn open(staging_dir: &Path) -> Result<Self, StartFailure> {
        create_private_directory(staging_dir).map_err(|error| failure("make", &error))?;
        Self::load(staging_dir)
    }

    pub fn is_on_disk(staging_dir: &Path) -> bool {
        staging_dir.join(FILE).exists()
    }

    /// Mounts a tmpfs for the record. Call this before the first record is saved.
    pub fn keep_in_memory(staging_dir: &Path) -> io::Result<()> {
        let directory = staging_dir.join(IN_MEMORY);
        create_private_directory(&directory).and_then(|()| memory::mount(&directory, None, None))
    }

    pub fn load(staging_dir: &Path) -> Result<Self, StartFailure> {
        match fs::read(directory(staging_dir).join(FILE)) {
            // The parser's message could quote a secret.
            Ok(bytes) => serde_json::from_slice(&bytes).map_err(|_| failure("read", &ErrorKind::InvalidData.into())),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Self::default()),
            Err(error) => Err(failure("read", &error)),
        }
    }

    pub fn save(&self, staging_dir: &Path) -> Result<(), StartFailure> {
        let attributes = Attributes { mode: 0o600, is_synced: true, ..Attributes::default() };
        let write = || {
            Confined::open(&directory(staging_dir), None)?.write(
                FILE.as_ref(),
                attributes,
                &mut &*serde_json::to_vec(self)?,
            )
        };
        write().map_err(|error| failure("write", &error))
    }
}

fn create_private_directory(directory: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(directory)
}

/// The directory for the record and other secrets: the tmpfs in the staging directory if there is one.
pub fn directory(staging_dir: &Path) -> PathBuf {
    Some(staging_dir.join(IN_MEMORY))
        .filter(|directory| memory::is_mounted(directory))
        .unwrap_or_else(|| staging_dir.into())
}

pub fn failure(verb: &str, error: &io::Error) -> StartFailure {
    StartFailure::transient(&format!("could not {verb} the record of the task's files: {error}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_format_still_opens() {
        let dir = tempfile::tempdir().unwrap();
        let first = r#"{"artifacts":2,"is_complete":true,"templates":[
            {"source":"s","digest":"ab","time":"1970-01-01T00:00:00.000000007Z","is_owed":true,"variables":{"A":"1"}}]}"#;
        fs::write(dir.path().join(FILE), first).unwrap();
        let (time, variables) = (Timestamp::from_nanos(7), [("A".into(), "1".into())].into());
        let source = Some(Content::Text("s".into()));
        let rendered = Rendered { source, digest: "ab".into(), time, is_unannounced: true, variables, seed: None };
        assert_eq!(
            PrestartRecord::load(dir.path()),
            Ok(PrestartRecord { artifacts: 2, is_complete: true, templates: vec![rendered] })
        );
    }
}
