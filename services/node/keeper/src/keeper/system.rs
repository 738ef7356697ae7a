//! Shows a sandbox the host's system directories, such as `/etc`, without hiding what the task has under their names.
//!
//! Most often the task has nothing there, and the host's directory is mounted in that place. Otherwise it is mounted
//! beside it, as `/.etc`, and the task's own directory gets a link for each name that it lacks. So the task's files stay
//! its own, and a template that is rendered again shows at once.
//!
//! All of this runs after the sandbox has become the root, and before any process of the task.

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::sandbox::{attach, make_mount_point};

/// Something that is to be mounted later.
pub struct Later<'a> {
    pub target: &'a Path,
    pub tree: &'a OwnedFd,
    /// Whether it needs a place in the task's own directory, since the host has none for it that will last.
    pub needs_place: bool,
}

pub fn show(directory: &Path, tree: &OwnedFd, later: &[Later]) -> io::Result<()> {
    for mount in later.iter().filter(|mount| mount.needs_place && mount.target.starts_with(directory)) {
        make_mount_point(mount.tree, mount.target)?;
    }
    if !is_directory(directory) || fs::read_dir(directory)?.next().is_none() {
        return attach(tree, directory, false);
    }
    let hosts = beside(directory);
    attach(tree, &hosts, false)?;
    link_missing(&hosts, directory)
}

/// It is as deep as the directory, so that relative links in it lead where they did.
fn beside(directory: &Path) -> PathBuf {
    let mut name = OsString::from(".");
    name.push(directory.file_name().unwrap_or_default());
    directory.with_file_name(name)
}

fn link_missing(hosts: &Path, own: &Path) -> io::Result<()> {
    for entry in fs::read_dir(hosts)? {
        let entry = entry?;
        let (theirs, ours) = (entry.path(), own.join(entry.file_name()));
        if fs::symlink_metadata(&ours).is_err() {
            // Programs read the time zone's name from where `localtime` points, so a link is copied as it is.
            std::os::unix::fs::symlink(fs::read_link(&theirs).unwrap_or(theirs), ours)?;
        } else if is_directory(&ours) && theirs.is_dir() {
            link_missing(&theirs, &ours)?;
        }
    }
    Ok(())
}

/// An earlier attempt may have left a link, which is not followed.
fn is_directory(path: &Path) -> bool {
    fs::symlink_metadata(path).is_ok_and(|found| found.is_dir())
}
