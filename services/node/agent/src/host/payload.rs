//! Puts a dispatch's payload into a task's `local` directory.

use std::io;
use std::path::Path;

use orch_keeper::User;

use super::confined::{Attributes, Confined};

/// Writes `payload` to `local/FILE` in the task directory `task`. An existing file is left as it is, since the task may
/// have changed it.
pub fn deliver(task: &Path, file: &str, mut payload: &[u8], user: Option<&User>) -> io::Result<()> {
    let (task, path) = (Confined::open(task, user.map(|user| (user.uid, user.gid)))?, Path::new("local").join(file));
    if path == Path::new("local") {
        return Err(io::ErrorKind::InvalidFilename.into());
    }
    let attributes = Attributes { mode: 0o644, ..Attributes::default() };
    if task.has(&path) { Ok(()) } else { task.write(&path, attributes, &mut payload) }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_payload_is_written_once_and_never_through_a_link() {
        let (task, outside) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        deliver(task.path(), "./in/put", b"first", None).unwrap();
        deliver(task.path(), "in/put", b"second", None).unwrap();
        assert_eq!(fs::read(task.path().join("local/in/put")).unwrap(), b"first");

        symlink(outside.path(), task.path().join("local/directory")).unwrap();
        symlink(outside.path().join("file"), task.path().join("local/file")).unwrap();
        deliver(task.path(), "file", b"x", None).unwrap();
        for refused in ["directory/x", "../x", "/x", "."] {
            assert!(deliver(task.path(), refused, b"x", None).is_err(), "{refused}");
        }
        assert_eq!(fs::read_dir(outside.path()).unwrap().count(), 0);
    }
}
