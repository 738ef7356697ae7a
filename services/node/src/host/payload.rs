//! Puts a dispatch's payload into a task's `local` folder.
//!
//! The folder belongs to the task, which may have put links in it. So each step is taken from the folder before it, and
//! none follows a link.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::path::{Component, Path};

use orch_keeper::User;
use rustix::fs::{AtFlags, Mode, OFlags, mkdirat, open, openat, renameat, statat, unlinkat};
use rustix::io::Errno;

/// The file is whole before it has its name.
const UNFINISHED: &str = ".orch-payload";

/// A file that is there already is left as it is, since the task may have changed it.
pub fn deliver(local: &Path, file: &str, payload: &[u8], user: Option<&User>) -> io::Result<()> {
    let mut parts: Vec<_> = Path::new(file).components().filter(|part| *part != Component::CurDir).collect();
    let is_inside = parts.iter().all(|part| matches!(part, Component::Normal(_)));
    let name = parts.pop().filter(|_| is_inside).ok_or(io::ErrorKind::InvalidFilename)?.as_os_str();
    let hand_over = |made: &OwnedFd| std::os::unix::fs::fchown(made, user.map(|it| it.uid), user.map(|it| it.gid));

    let as_folder = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let mut folder = open(local, as_folder, Mode::empty())?;
    for part in parts {
        let made = mkdirat(&folder, part.as_os_str(), Mode::from_raw_mode(0o755));
        folder = openat(&folder, part.as_os_str(), as_folder, Mode::empty()).map_err(|it| made.err().unwrap_or(it))?;
        if made.is_ok() {
            hand_over(&folder)?;
        }
    }
    if statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW).is_ok() {
        return Ok(());
    }
    unlinkat(&folder, UNFINISHED, AtFlags::empty()).or_else(|it| if it == Errno::NOENT { Ok(()) } else { Err(it) })?;
    let as_new_file = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let made = openat(&folder, UNFINISHED, as_new_file, Mode::from_raw_mode(0o644))?;
    hand_over(&made)?;
    File::from(made).write_all(payload)?;
    Ok(renameat(&folder, UNFINISHED, &folder, name)?)
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_payload_is_written_once_and_never_through_a_link() {
        let (local, outside) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        deliver(local.path(), "./in/put", b"first", None).unwrap();
        deliver(local.path(), "in/put", b"second", None).unwrap();
        assert_eq!(fs::read(local.path().join("in/put")).unwrap(), b"first");

        symlink(outside.path(), local.path().join("folder")).unwrap();
        symlink(outside.path().join("file"), local.path().join("file")).unwrap();
        deliver(local.path(), "file", b"x", None).unwrap();
        for refused in ["folder/x", "../x", "/x", "."] {
            assert!(deliver(local.path(), refused, b"x", None).is_err(), "{refused}");
        }
        assert_eq!(fs::read_dir(outside.path()).unwrap().count(), 0);
    }
}
