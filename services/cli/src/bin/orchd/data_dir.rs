//! A process's data directory, which no other may use at the same time.

use std::fs::{self, File, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use orch_files::private_file;

/// What a service keeps there, but for `allocs`. The operator's own files in the directory are left as they are.
const OWN: [&str; 7] = ["state", "log", "archive", "log-position", "node-id", "meta.json", "containers"];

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
            Ok(()) => {
                if let Err(error) = close_to_others(path) {
                    tracing::warn!("other users of this host may be able to read {}: {error}", path.display());
                }
                Ok(Self { path: path.canonicalize().with_context(unusable)?, _lock: lock })
            }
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

/// Others can still pass through the directory, as a task that runs as another user must to reach its own directories.
fn close_to_others(path: &Path) -> io::Result<()> {
    const STICKY: u32 = 0o1000;
    OWN.iter().try_for_each(|name| private_file::close(&path.join(name)))?;
    let mode = path.metadata()?.permissions().mode();
    // A sticky directory, such as /tmp, is meant to be shared.
    if mode & 0o066 != 0 && mode & STICKY == 0 {
        fs::set_permissions(path, Permissions::from_mode(mode & 0o7711))?;
    }
    Ok(())
}
