//! Mounts the host's system directories, such as `/etc`, in a sandbox without hiding what the task has under the same
//! names.
//!
//! Usually the task has nothing there, and the host's directory is mounted in its place. Otherwise the host's directory
//! is mounted under a hidden name, such as `/.etc`, and the task's own directory gets a symbolic link for each name
//! that it lacks. So the task's files stay its own, and a template that is rendered again is visible at once.
//!
//! All of this runs after the sandbox has become the root, and before any process of the task.

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::sandbox::{attach, make_mount_point};

/// A mount that is made after the system directories.
pub struct PendingMount<'a> {
    pub target: &'a Path,
    pub tree: &'a OwnedFd,
    /// Whether it needs a mount point in the task's own directory, because the host's directory lacks the target, or
    /// the host may replace it.
    pub needs_mount_point: bool,
}

/// Mounts `tree`, which is a copy of the host's `directory`.
pub fn mount(directory: &Path, tree: &OwnedFd, pending: &[PendingMount]) -> io::Result<()> {
    for mount in pending.iter().filter(|mount| mount.needs_mount_point && mount.target.starts_with(directory)) {
        make_mount_point(mount.tree, mount.target)?;
    }
    if !is_directory(directory) || fs::read_dir(directory)?.next().is_none() {
        return attach(tree, directory, false);
    }
    let host_dir = hidden_sibling(directory);
    attach(tree, &host_dir, false)?;
    link_missing(&host_dir, directory)
}

/// Where the host's directory is mounted if the task has its own. It is at the same depth, so that relative links in it
/// still resolve.
fn hidden_sibling(directory: &Path) -> PathBuf {
    let mut name = OsString::from(".");
    name.push(directory.file_name().unwrap_or_default());
    directory.with_file_name(name)
}

fn link_missing(host_dir: &Path, task_dir: &Path) -> io::Result<()> {
    for entry in fs::read_dir(host_dir)? {
        let entry = entry?;
        let host_entry = entry.path();
        let task_entry = task_dir.join(entry.file_name());
        if fs::symlink_metadata(&task_entry).is_err() {
            // Programs read the time zone's name from where `localtime` points, so a link is copied as it is.
            std::os::unix::fs::symlink(fs::read_link(&host_entry).unwrap_or(host_entry), task_entry)?;
        } else if is_directory(&task_entry) && host_entry.is_dir() {
            link_missing(&host_entry, &task_entry)?;
        }
    }
    Ok(())
}

/// Whether `path` is a real directory. A symbolic link, which an earlier attempt may have left, is not followed.
fn is_directory(path: &Path) -> bool {
    fs::symlink_metadata(path).is_ok_and(|found| found.is_dir())
}
