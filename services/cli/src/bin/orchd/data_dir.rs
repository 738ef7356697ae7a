//! A process's data directory, which is locked so that no other process uses it at the same time.

use std::fs::{self, File, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use orch_files::private_file;

/// The entries that orchd creates in the directory, except `allocs`. The permissions of any other file are left alone.
const PRIVATE_ENTRIES: [&str; 8] =
    ["state", "log", "archive", "audit", "log-position", "node-id", "meta.json", "containers"];

pub struct DataDir {
    path: PathBuf,
    /// The kernel releases the lock when the process exits, even after a crash.
    _lock: File,
}

impl DataDir {
    pub fn lock(path: &Path) -> anyhow::Result<Self> {
        let error_context = || format!("cannot use {} as the data directory", path.display());
        fs::create_dir_all(path).with_context(error_context)?;
        // The directory itself is locked, because creating a lock file would fail on a full disk.
        let lock = File::open(path).with_context(error_context)?;
        match lock.try_lock() {
            Ok(()) => {
                if let Err(error) = restrict_permissions(path) {
                    tracing::warn!("other users of this host may be able to read {}: {error}", path.display());
                }
                Ok(Self { path: path.canonicalize().with_context(error_context)?, _lock: lock })
            }
            Err(TryLockError::WouldBlock) => {
                bail!("another orchd is using {}; give each process a data directory of its own", path.display())
            }
            Err(TryLockError::Error(error)) => Err(error).with_context(error_context),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The directory that stores the control services' projections.
    pub fn state_dir(&self) -> PathBuf {
        self.path.join("state/view")
    }

    /// The directory that stores an api service's search index.
    pub fn search_dir(&self) -> PathBuf {
        self.path.join("state/search")
    }

    /// The file that records how far the control services have read the log.
    pub fn position_file(&self) -> PathBuf {
        self.path.join("log-position")
    }

    /// The directory of the embedded log.
    pub fn log(&self) -> PathBuf {
        self.path.join("log")
    }

    /// The directory of the embedded log's archive.
    pub fn archive(&self) -> PathBuf {
        self.path.join("archive")
    }
}

/// Removes other users' read and write access. They keep the right to traverse the directory, which a task that runs as
/// another user needs to reach its own directories.
fn restrict_permissions(path: &Path) -> io::Result<()> {
    const STICKY: u32 = 0o1000;
    PRIVATE_ENTRIES.iter().try_for_each(|name| private_file::restrict_to_owner(&path.join(name)))?;
    let mode = path.metadata()?.permissions().mode();
    // A sticky directory, such as /tmp, is meant to be shared.
    if mode & 0o066 != 0 && mode & STICKY == 0 {
        fs::set_permissions(path, Permissions::from_mode(mode & 0o7711))?;
    }
    Ok(())
}
