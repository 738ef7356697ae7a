//! The high-water mark: the furthest position that a data directory's services have read, kept outside its `state`
//! directory.
//!
//! Deleting `state` is always safe, so it must not also erase the evidence that the log has been rewound. The mark is
//! one line of JSON that is overwritten in place and never fsynced. A mark that cannot be read counts as none.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use crate::store::Position;

/// Every line is padded to this length, so that it overwrites all of the line before.
const LINE_BYTES: usize = 255;

/// The file that holds the mark. Its methods block.
#[derive(Debug, Clone)]
pub(super) struct HighWaterMark(PathBuf);

impl HighWaterMark {
    pub fn at(path: &Path) -> Self {
        Self(path.to_owned())
    }

    pub fn read(&self) -> Option<Position> {
        serde_json::from_slice(&fs::read(&self.0).ok()?).ok()
    }

    pub fn write(&self, position: Position) -> io::Result<()> {
        let line = format!("{:LINE_BYTES$}\n", serde_json::to_string(&position)?);
        File::options()
            .write(true)
            .create(true)
            .truncate(false)
            .mode(0o600)
            .open(&self.0)?
            .write_all_at(line.as_bytes(), 0)
    }
}
