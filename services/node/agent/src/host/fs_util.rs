//! Small file system helpers. Tasks can plant links in the directories that these work on, so none follows a link.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;

use orch_model::AllocId;
use rustix::fs::{Mode, OFlags};

use crate::Error;

/// Creates a directory with exactly this mode, whatever the umask. An existing one is left as it is.
///
/// With mode 0700 this needs no file descriptor, so it works on a host that has run out of them.
pub fn create_directory(directory: &Path, mode: u32) -> io::Result<()> {
    let made = DirBuilder::new().mode(mode).create(directory);
    let widen = || set_mode(directory, mode).inspect_err(|_| drop(fs::remove_dir(directory)));
    ignore_error(ErrorKind::AlreadyExists, made.and_then(|()| if mode == 0o700 { Ok(()) } else { widen() }))
}

/// Fails if a task has put a link in the directory's place.
pub fn set_mode(directory: &Path, mode: u32) -> io::Result<()> {
    open_directory(directory)?.set_permissions(Permissions::from_mode(mode))
}

pub fn open_directory(directory: &Path) -> io::Result<File> {
    Ok(rustix::fs::open(directory, OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?.into())
}

/// Removes a directory and all that is in it. It is no error if the directory does not exist.
pub fn remove_tree(directory: &Path) -> io::Result<()> {
    match ignore_error(ErrorKind::NotFound, fs::remove_dir_all(directory)) {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            make_removable(directory, 0).and_then(|()| fs::remove_dir_all(directory))
        }
        result => result,
    }
}

/// An agent that is not root cannot empty a directory that a task has made read-only.
fn make_removable(directory: &Path, depth: usize) -> io::Result<()> {
    const MAX_DEPTH: usize = 128;
    fs::set_permissions(directory, Permissions::from_mode(0o700))?;
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        if depth < MAX_DEPTH && entry.file_type()?.is_dir() {
            make_removable(&entry.path(), depth + 1)?;
        }
    }
    Ok(())
}

/// Treats an error of this kind as success.
pub fn ignore_error(kind: ErrorKind, result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| if error.kind() == kind { Ok(()) } else { Err(error) })
}

/// The names in a directory that are alloc ids.
pub fn list_allocs(directory: &Path) -> Result<Vec<AllocId>, Error> {
    let names = fs::read_dir(directory).and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect());
    let names: Vec<_> = names.map_err(Error::file("list", directory))?;
    Ok(names.iter().filter_map(|name| name.to_str()?.parse().ok()).collect())
}
