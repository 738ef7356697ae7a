//! Files that hold secrets.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

use orch_model::secret::{Secret, unguessable};

/// Reads `path`, after it has made it from `content`, for its owner alone, if it was not there.
///
/// The file appears whole and durable or not at all, and of several racing callers all read the winner's. Blocks.
pub fn read_or_create(path: &Path, content: impl FnOnce() -> io::Result<Secret>) -> io::Result<Secret> {
    if !path.try_exists()? {
        let content = content()?;
        let draft = path.with_added_extension(hex::encode(unguessable::<8>()));
        let mut file = File::options().write(true).create_new(true).mode(0o600).open(&draft)?;
        let written = file.write_all(content.expose().as_bytes()).and_then(|()| file.sync_all());
        let linked = written.and_then(|()| fs::hard_link(&draft, path));
        fs::remove_file(&draft)?;
        linked.or_else(|error| if error.kind() == io::ErrorKind::AlreadyExists { Ok(()) } else { Err(error) })?;
        sync_directory_of(path)?;
    }
    crate::text::read(path).map(Secret::new)
}

/// Gives `path` this content, for its owner alone. A crash leaves the old content or the new. Blocks.
///
/// There must be one writer at a time. The draft always has the same name, so none that a crash left can outlast the
/// next call.
pub fn replace(path: &Path, content: &Secret) -> io::Result<()> {
    let draft = path.with_added_extension("draft");
    fs::remove_file(&draft)
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })?;
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(&draft)?;
    file.write_all(content.expose().as_bytes())?;
    file.sync_all()?;
    fs::rename(&draft, path)?;
    sync_directory_of(path)
}

/// Makes a directory for its owner alone, or closes the one that is there. Blocks.
pub fn make_directory(path: &Path) -> io::Result<()> {
    path.parent().map(fs::create_dir_all).transpose()?;
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    close(path)
}

/// Leaves a file or a directory to its owner alone, if it is there. Blocks.
pub fn close(path: &Path) -> io::Result<()> {
    match fs::metadata(path).map(|found| found.permissions().mode()) {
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
        let overtaken = || read_or_create(&path, || Ok(Secret::new("winner"))).map(|_| Secret::new("loser"));
        assert_eq!(read_or_create(&path, overtaken).unwrap().expose(), "winner");
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
        assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 1);
    }
}
