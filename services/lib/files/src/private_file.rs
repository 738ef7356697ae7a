//! Files and directories that only their owner may access, because they hold secrets. Every function here does blocking
//! I/O.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

use orch_model::secret::{Secret, secure_random_bytes};

/// Reads `path`. If it does not exist, first creates it from `content`, with mode 0600.
///
/// The file appears complete and fsynced, or not at all. If several callers race to create it, all of them read the
/// winner's content.
pub fn read_or_create(path: &Path, content: impl FnOnce() -> io::Result<Secret>) -> io::Result<Secret> {
    if !path.try_exists()? {
        let content = content()?;
        let temporary = path.with_added_extension(hex::encode(secure_random_bytes::<8>()));
        let mut file = File::options().write(true).create_new(true).mode(0o600).open(&temporary)?;
        let written = file.write_all(content.expose().as_bytes()).and_then(|()| file.sync_all());
        // Unlike a rename, a link fails if another caller has created the file meanwhile.
        let linked = written.and_then(|()| fs::hard_link(&temporary, path));
        fs::remove_file(&temporary)?;
        linked.or_else(|error| if error.kind() == io::ErrorKind::AlreadyExists { Ok(()) } else { Err(error) })?;
        sync_directory_of(path)?;
    }
    crate::text::read(path).map(Secret::new)
}

/// Atomically replaces `path` with `content`, with mode 0600. A crash leaves either the old content or the new.
///
/// There must be only one writer at a time. The temporary file always has the same name, so the next call removes one
/// that a crash left behind.
pub fn replace(path: &Path, content: &Secret) -> io::Result<()> {
    let temporary = path.with_added_extension("draft");
    fs::remove_file(&temporary)
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })?;
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(&temporary)?;
    file.write_all(content.expose().as_bytes())?;
    file.sync_all()?;
    fs::rename(&temporary, path)?;
    sync_directory_of(path)
}

/// Creates a directory with mode 0700. If it exists already, removes the access of its group and of others.
pub fn make_directory(path: &Path) -> io::Result<()> {
    if let Some(parent) = path.parent() {
        fs::create_dir_all(parent)?;
    }
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    restrict_to_owner(path)
}

/// Removes the access of the group and of others from a file or a directory, if it exists.
pub fn restrict_to_owner(path: &Path) -> io::Result<()> {
    match fs::metadata(path).map(|metadata| metadata.permissions().mode()) {
        Ok(mode) if mode & 0o077 != 0 => fs::set_permissions(path, Permissions::from_mode(mode & 0o7700)),
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
        _ => Ok(()),
    }
}

fn sync_directory_of(path: &Path) -> io::Result<()> {
    File::open(path.parent().filter(|dir| !dir.as_os_str().is_empty()).unwrap_or(Path::new(".")))?.sync_all()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_loser_of_a_race_reads_the_winners_file() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("key");
        let lose_the_race = || read_or_create(&path, || Ok(Secret::new("winner"))).map(|_| Secret::new("loser"));
        assert_eq!(read_or_create(&path, lose_the_race).unwrap().expose(), "winner");
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
        assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 1);
    }
}
