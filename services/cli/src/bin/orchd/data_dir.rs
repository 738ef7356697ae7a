//! A process's data directory, which no other may use at the same time.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};

pub struct DataDir {
    path: PathBuf,
    /// The kernel lets go of it when the process ends, however that happens.
    _lock: File,
}

impl DataDir {
    pub fn claim(path: &Path) -> anyhow::Result<Self> {
        let unusable = || format!("cannot use {} as the data directory", path.display());
        fs::create_dir_all(path).with_context(unusable)?;
        // Locking the directory itself needs no room on the disk.
        let lock = File::open(path).with_context(unusable)?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { path: path.canonicalize().with_context(unusable)?, _lock: lock }),
            Err(TryLockError::WouldBlock) => {
                bail!("another orchd is using {}; give each process a data directory of its own", path.display())
            }
            Err(TryLockError::Error(error)) => Err(error).with_context(unusable),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The control services' projections.
    pub fn view(&self) -> PathBuf {
        self.path.join("state/view")
    }

    /// How far the control services have read the log.
    pub fn mark(&self) -> PathBuf {
        self.path.join("log-position")
    }

    /// The embedded log.
    pub fn log(&self) -> PathBuf {
        self.path.join("log")
    }

    /// The embedded log's archive.
    pub fn archive(&self) -> PathBuf {
        self.path.join("archive")
    }
}
