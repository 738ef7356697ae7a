//! A task's own `/etc/resolv.conf`.
//!
//! When the host removes a file or renames another over it, the kernel takes away what any namespace has mounted on
//! it. So a sandbox mounts on a file in [its own `/etc`](super::system). Any other task has to be able to write to the
//! host's `/etc`, so its keeper mounts the file again.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};
use rustix::fs::{AtFlags, CWD};
use rustix::mount::MoveMountFlags;
use rustix::process::{Pid, WaitOptions};
use rustix::thread::LinkNameSpaceType;

use super::sandbox::{attach, part_from_host, pick_up};
use crate::error::Context;
use crate::sys::{self, Alone, Forked};
use crate::{Failure, name};

pub const ACTION: &str = "give the task its resolv.conf";
pub const PATH: &str = "/etc/resolv.conf";
/// How often the keeper looks while the host has no file to mount on.
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// Gives the calling process a mount namespace that is the host's but for this file.
pub fn mount_on_host_file(alone: Alone, file: &Path) -> Result<(), Failure> {
    part_from_host(alone, 0)?;
    let has_none = fs::symlink_metadata(PATH).is_err();
    let mount = |file| if has_none { attach(&file, Path::new(PATH), false) } else { cover(&file) };
    pick_up(file, true).and_then(mount).or_could_not(ACTION)
}

/// A link is covered itself, so it does not matter what becomes of the file that it leads to.
fn cover(file: &OwnedFd) -> io::Result<()> {
    Ok(rustix::mount::move_mount(file, "", CWD, PATH, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?)
}

/// Keeps the mount of [`mount_on_host_file`] in place.
pub struct Guard {
    alone: Alone,
    file: PathBuf,
    /// The task's mount namespace, its root in that, and its table of mounts.
    namespace: File,
    root: File,
    mounts: File,
    is_due: bool,
}

impl Guard {
    pub fn new(alone: Alone, file: &Path, task: Pid) -> io::Result<Self> {
        let open = |name| File::open(format!("/proc/{}/{name}", task.as_raw_pid()));
        let (namespace, root, mounts) = (open("ns/mnt")?, open("root")?, open("mountinfo")?);
        let mut guard = Self { alone, file: file.into(), namespace, root, mounts, is_due: true };
        guard.mend(false);
        Ok(guard)
    }

    /// It is ready once after each change of the task's mounts.
    pub fn source(&self) -> PollFd<'_> {
        PollFd::new(&self.mounts, PollFlags::PRI)
    }

    /// How soon [`Self::mend`] has to be called again, even if nothing happens.
    pub fn pause(&self) -> Option<Duration> {
        self.is_due.then_some(RETRY_PAUSE)
    }

    pub fn mend(&mut self, mounts_changed: bool) {
        if self.is_due || mounts_changed {
            if self.is_mounted() == Some(false) {
                let _ = self.mount_again();
            }
            self.is_due = self.is_mounted() != Some(true);
        }
    }

    /// `None` while the host has no such file.
    fn is_mounted(&self) -> Option<bool> {
        let seen = rustix::fs::statat(&self.root, PATH.trim_start_matches('/'), AtFlags::SYMLINK_NOFOLLOW).ok()?;
        let own = fs::metadata(&self.file).ok()?;
        Some((seen.st_dev, seen.st_ino) == (own.dev(), own.ino()))
    }

    /// A child does it, so that the keeper stays in the host's namespace.
    fn mount_again(&self) -> io::Result<()> {
        let Forked::Parent { child } = self.alone.fork()? else {
            self.alone.overwrite_variable(name::KEEPER_VARIABLE, name::ENDED);
            let _ = pick_up(&self.file, true).and_then(|file| {
                rustix::thread::move_into_link_name_space(self.namespace.as_fd(), Some(LinkNameSpaceType::Mount))?;
                cover(&file)
            });
            sys::exit_now(0)
        };
        Ok(rustix::process::waitpid(Some(child), WaitOptions::empty()).map(drop)?)
    }
}
