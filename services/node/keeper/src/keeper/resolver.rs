//! A task's own `/etc/resolv.conf`.
//!
//! When the host removes a file or renames another over it, the kernel unmounts whatever any namespace has mounted on
//! it. A sandbox avoids that by mounting on a file in [its own `/etc`](super::system_dirs). A task with no sandbox has
//! to be able to write to the host's `/etc`. So its file is mounted on the host's `/etc/resolv.conf`, and its keeper
//! watches that mount and restores it.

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

use super::sandbox::{attach, clone_mount, unshare_mounts};
use crate::error::Context;
use crate::sys::{self, Forked, SingleThreaded};
use crate::{Failure, name};

/// Completes the words "could not" in an error message.
pub const ACTION: &str = "give the task its resolv.conf";
pub const PATH: &str = "/etc/resolv.conf";
/// How often the keeper retries while the host has no file to mount on.
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// Gives the calling process a mount namespace that differs from the host's only in `/etc/resolv.conf`.
pub fn mount_on_host_file(single_thread: SingleThreaded, file: &Path) -> Result<(), Failure> {
    unshare_mounts(single_thread, 0)?;
    let host_has_no_file = fs::symlink_metadata(PATH).is_err();
    let mount = |file| if host_has_no_file { attach(&file, Path::new(PATH), false) } else { mount_over(&file) };
    clone_mount(file, true).and_then(mount).or_could_not(ACTION)
}

/// Mounts on `/etc/resolv.conf` without following a link, so that changes to the link's target do not matter.
fn mount_over(file: &OwnedFd) -> io::Result<()> {
    Ok(rustix::mount::move_mount(file, "", CWD, PATH, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?)
}

/// Keeps the mount of [`mount_on_host_file`] in place.
pub struct ResolverGuard {
    single_thread: SingleThreaded,
    file: PathBuf,
    /// The task's mount namespace, its root directory and its `mountinfo`.
    namespace: File,
    root: File,
    mounts: File,
    needs_retry: bool,
}

impl ResolverGuard {
    pub fn new(single_thread: SingleThreaded, file: &Path, task: Pid) -> io::Result<Self> {
        let open = |name| File::open(format!("/proc/{}/{name}", task.as_raw_pid()));
        let (namespace, root, mounts) = (open("ns/mnt")?, open("root")?, open("mountinfo")?);
        let mut guard = Self { single_thread, file: file.into(), namespace, root, mounts, needs_retry: true };
        guard.restore(false);
        Ok(guard)
    }

    /// A descriptor to poll, which becomes ready once after each change of the task's mounts.
    pub fn poll_fd(&self) -> PollFd<'_> {
        PollFd::new(&self.mounts, PollFlags::PRI)
    }

    /// How soon [`Self::restore`] has to be called again, even if the mounts do not change.
    pub fn retry_timeout(&self) -> Option<Duration> {
        self.needs_retry.then_some(RETRY_PAUSE)
    }

    pub fn restore(&mut self, mounts_changed: bool) {
        if self.needs_retry || mounts_changed {
            if self.is_mounted() == Some(false) {
                let _ = self.mount_again();
            }
            self.needs_retry = self.is_mounted() != Some(true);
        }
    }

    /// Whether the task still sees its own file. `None` while the host has no `/etc/resolv.conf` to mount on.
    fn is_mounted(&self) -> Option<bool> {
        let seen = rustix::fs::statat(&self.root, PATH.trim_start_matches('/'), AtFlags::SYMLINK_NOFOLLOW).ok()?;
        let own = fs::metadata(&self.file).ok()?;
        Some((seen.st_dev, seen.st_ino) == (own.dev(), own.ino()))
    }

    /// The mount is made by a child process, so that the keeper stays in the host's namespace.
    fn mount_again(&self) -> io::Result<()> {
        let Forked::Parent { child } = self.single_thread.fork()? else {
            // The child must not be taken for the attempt's keeper.
            self.single_thread.overwrite_variable(name::KEEPER_VARIABLE, name::ENDED);
            let _ = clone_mount(&self.file, true).and_then(|file| {
                rustix::thread::move_into_link_name_space(self.namespace.as_fd(), Some(LinkNameSpaceType::Mount))?;
                mount_over(&file)
            });
            sys::exit_now(0)
        };
        Ok(rustix::process::waitpid(Some(child), WaitOptions::empty()).map(drop)?)
    }
}
