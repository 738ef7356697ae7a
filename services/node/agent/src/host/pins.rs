//! Pins the source of a container's bind mount, so that no other task can swap in a link after the source was checked.
//!
//! The engine takes only a path, and follows links in it. A *pin* is a bind mount of the file that was checked, at a
//! path that no task can change. Nothing here removes a directory recursively, because that would reach through a pin
//! into its source.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::mount::{MountPropagationFlags, UnmountFlags};

use super::fs_util::{ignore_error, open_directory};

/// The pins of one task.
pub struct Pins(PathBuf);

impl Pins {
    /// Releases the pins of the task's last attempt, and starts an empty set.
    pub fn renew(directory: PathBuf) -> io::Result<Self> {
        release(&directory)?;
        DirBuilder::new().recursive(true).mode(0o700).create(&directory).map(|()| Self(directory))
    }

    /// Pins `path` below `root`, and returns the pin's path. It fails if `path` has a link in it.
    pub fn pin(&self, root: &Path, path: &Path) -> io::Result<PathBuf> {
        let (flags, resolve) = (OFlags::PATH | OFlags::CLOEXEC, ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS);
        let source = File::from(rustix::fs::openat2(open_directory(root)?, path, flags, Mode::empty(), resolve)?);
        let pin = self.0.join(fs::read_dir(&self.0)?.count().to_string());
        if source.metadata()?.is_dir() { fs::create_dir(&pin) } else { File::create_new(&pin).map(drop) }?;
        rustix::mount::mount_bind_recursive(format!("/proc/self/fd/{}", source.as_raw_fd()), &pin)?;
        Ok(pin)
    }
}

/// Releases the pins of every task of an alloc. `directory` holds one directory for each task.
pub fn release_all(directory: &Path) -> io::Result<()> {
    entries(directory).try_for_each(|task| release(&task))?;
    ignore_error(ErrorKind::NotFound, fs::remove_dir(directory))
}

fn release(directory: &Path) -> io::Result<()> {
    for pin in entries(directory) {
        // If the mount were still shared, unmounting it would also unmount what is below its source. This call fails if
        // nothing is mounted on the pin.
        if rustix::mount::mount_change(&pin, MountPropagationFlags::PRIVATE | MountPropagationFlags::REC).is_ok() {
            rustix::mount::unmount(&pin, UnmountFlags::DETACH)?;
        }
        if pin.is_dir() { fs::remove_dir(&pin) } else { fs::remove_file(&pin) }?;
    }
    ignore_error(ErrorKind::NotFound, fs::remove_dir(directory))
}

fn entries(directory: &Path) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path())
}
