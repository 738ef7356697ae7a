//! Holds the source of a container's bind in place, so that no other task can swap a link in after it was checked.
//!
//! The engine takes only a path, and follows links in it. A pin is a bind mount of the file that was checked, at a path
//! that no task can change. Nothing here removes a tree, as that would reach through a pin into its source.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::mount::{MountPropagationFlags, UnmountFlags};

use super::directories::{allow, enter};

/// The pins of one task.
pub struct Pins(PathBuf);

impl Pins {
    /// Releases those of the task's last attempt.
    pub fn renew(directory: PathBuf) -> io::Result<Self> {
        release(&directory)?;
        DirBuilder::new().recursive(true).mode(0o700).create(&directory).map(|()| Self(directory))
    }

    /// Pins `path` below `root`, to which no link may lead, and returns where.
    pub fn pin(&self, root: &Path, path: &Path) -> io::Result<PathBuf> {
        let (flags, resolve) = (OFlags::PATH | OFlags::CLOEXEC, ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS);
        let source = File::from(rustix::fs::openat2(enter(root)?, path, flags, Mode::empty(), resolve)?);
        let pin = self.0.join(fs::read_dir(&self.0)?.count().to_string());
        if source.metadata()?.is_dir() { fs::create_dir(&pin) } else { File::create_new(&pin).map(drop) }?;
        rustix::mount::mount_bind_recursive(format!("/proc/self/fd/{}", source.as_raw_fd()), &pin)?;
        Ok(pin)
    }
}

/// Releases the pins of each task in an alloc's directory of them.
pub fn release_all(directory: &Path) -> io::Result<()> {
    entries(directory).try_for_each(|task| release(&task))?;
    allow(ErrorKind::NotFound, fs::remove_dir(directory))
}

fn release(directory: &Path) -> io::Result<()> {
    for pin in entries(directory) {
        // Were it still shared, the mounts below its source would go with it. This fails where nothing is mounted.
        if rustix::mount::mount_change(&pin, MountPropagationFlags::PRIVATE | MountPropagationFlags::REC).is_ok() {
            rustix::mount::unmount(&pin, UnmountFlags::DETACH)?;
        }
        if pin.is_dir() { fs::remove_dir(&pin) } else { fs::remove_file(&pin) }?;
    }
    allow(ErrorKind::NotFound, fs::remove_dir(directory))
}

fn entries(directory: &Path) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path())
}
