//! Opening a file in a directory that a task can write to.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::path::Path;

use rustix::fs::{Mode, OFlags, open, openat};
use rustix::io::Errno;

/// Opens `name` only after checking that it is a regular file. A symbolic link gives `ELOOP`.
///
/// Root in a container can create device files. Docker stops the container from opening them, but nothing would stop
/// the agent or a keeper, which run on the host.
pub fn open_regular_file(directory: impl AsFd, name: impl AsRef<Path>, access: OFlags) -> io::Result<File> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let handle = File::from(openat(directory, name.as_ref(), flags, Mode::empty())?);
    match handle.metadata()?.file_type() {
        kind if kind.is_symlink() => Err(Errno::LOOP.into()),
        kind if !kind.is_file() => Err(io::Error::other("it is not a regular file")),
        _ => Ok(open(format!("/proc/self/fd/{}", handle.as_raw_fd()), access | OFlags::CLOEXEC, Mode::empty())?.into()),
    }
}
