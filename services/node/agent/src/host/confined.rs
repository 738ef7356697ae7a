//! Reads and writes below a directory that tasks can change at any moment.
//!
//! Each component of a path is opened relative to the one before, and no link is followed. A file is written under a
//! temporary name and then renamed, which replaces a link and never writes through one.

use std::ffi::OsStr;
use std::fs::{File, Permissions};
use std::io::{self, ErrorKind, Read};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{PermissionsExt, fchown};
use std::path::{Component, Path};
use std::time::SystemTime;

use orch_keeper::open_regular_file;
use orch_model::secret::secure_random_bytes;
use rustix::fs::{AtFlags, Mode, OFlags, mkdirat, openat, renameat, statat, symlinkat, unlinkat};
use rustix::io::Errno;

const MAX_DEPTH: usize = 128;
const DIRECTORY_MODE: u32 = 0o755;
const OPEN: OFlags = OFlags::NOFOLLOW.union(OFlags::CLOEXEC);

/// A uid and a gid.
pub type Owner = (u32, u32);

pub struct Confined {
    root: File,
    /// Who owns the files and directories that are created.
    owner: Option<Owner>,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Attributes {
    /// Its set-id bits are dropped.
    pub mode: u32,
    pub uid: Option<u32>,
    pub gid: Option<u32>,
    /// `None` stands for the current time.
    pub modified: Option<SystemTime>,
    /// Whether the file and its directory are fsynced.
    pub is_synced: bool,
}

impl Confined {
    pub fn open(root: &Path, owner: Option<Owner>) -> io::Result<Self> {
        Ok(Self { root: File::open(root)?, owner })
    }

    pub fn make_directory(&self, path: &Path) -> io::Result<()> {
        self.descend(path, true).map(drop)
    }

    /// Sets a directory's mode and time. Its owner keeps every permission, so that it can still be filled and removed.
    pub fn finish_directory(&self, path: &Path, mode: u32, modified: SystemTime) -> io::Result<()> {
        let directory = File::from(self.descend(path, false)?);
        directory.set_permissions(Permissions::from_mode(mode & 0o777 | 0o700))?;
        directory.set_modified(modified)
    }

    /// Writes a file atomically.
    pub fn write(&self, path: &Path, attributes: Attributes, content: &mut dyn Read) -> io::Result<()> {
        self.replace(path, attributes.is_synced, |directory, temporary| {
            let flags = OPEN | OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL;
            let mut file = File::from(openat(directory, temporary, flags, Mode::from_raw_mode(0o600))?);
            io::copy(content, &mut file)?;
            let (uid, gid) = self.owner.unzip();
            fchown(&file, attributes.uid.or(uid), attributes.gid.or(gid))?;
            file.set_permissions(Permissions::from_mode(attributes.mode & 0o777))?;
            if let Some(time) = attributes.modified {
                file.set_modified(time)?;
            }
            if attributes.is_synced { file.sync_all() } else { Ok(()) }
        })
    }

    pub fn link(&self, path: &Path, target: &Path) -> io::Result<()> {
        self.replace(path, false, |directory, temporary| Ok(symlinkat(target, directory, temporary)?))
    }

    pub fn read(&self, path: &Path) -> io::Result<File> {
        let (parent, name) = split(path)?;
        let opened = open_regular_file(self.descend(parent, false)?, name, OFlags::RDONLY);
        opened.map_err(|error| Errno::from_io_error(&error).map_or(error, describe_errno))
    }

    /// Whether a file, directory or link exists at `path`.
    pub fn has(&self, path: &Path) -> bool {
        let Ok((parent, name)) = split(path) else { return false };
        self.descend(parent, false).is_ok_and(|directory| statat(directory, name, AtFlags::SYMLINK_NOFOLLOW).is_ok())
    }

    /// `None` if there is no such file.
    pub fn read_whole(&self, path: &Path, max_bytes: usize) -> io::Result<Option<Vec<u8>>> {
        let mut content = Vec::new();
        match self.read(path).and_then(|file| file.take(max_bytes as u64 + 1).read_to_end(&mut content)) {
            Ok(bytes) if bytes > max_bytes => Err(io::Error::other(format!("it has more than {max_bytes} bytes"))),
            Ok(_) => Ok(Some(content)),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Syncs the whole file system, so that all that was written survives a power cut.
    pub fn sync(&self) -> io::Result<()> {
        Ok(rustix::fs::syncfs(&self.root)?)
    }

    fn replace(&self, path: &Path, sync: bool, make: impl FnOnce(&OwnedFd, &str) -> io::Result<()>) -> io::Result<()> {
        let (parent, name) = split(path)?;
        let directory = self.descend(parent, true)?;
        let temporary = format!(".orch-{}", hex::encode(secure_random_bytes::<8>()));
        let made = make(&directory, &temporary).and_then(|()| Ok(renameat(&directory, &temporary, &directory, name)?));
        made.inspect_err(|_| _ = unlinkat(&directory, &temporary, AtFlags::empty()))?;
        if sync { Ok(rustix::fs::fsync(directory)?) } else { Ok(()) }
    }

    /// Opens a directory, one component at a time. With `creates`, missing components are created.
    fn descend(&self, path: &Path, creates: bool) -> io::Result<OwnedFd> {
        let mut directory = OwnedFd::from(self.root.try_clone()?);
        for (depth, part) in path.components().enumerate() {
            let (Component::Normal(name), ..MAX_DEPTH) = (part, depth) else {
                return Err(io::Error::other("the path leads out of its directory, or is too deep"));
            };
            let is_new = match creates.then(|| mkdirat(&directory, name, Mode::from_raw_mode(DIRECTORY_MODE))) {
                None | Some(Err(Errno::EXIST)) => false,
                Some(made) => made.map(|()| true)?,
            };
            directory = openat(&directory, name, OPEN | OFlags::DIRECTORY, Mode::empty()).map_err(describe_errno)?;
            if is_new {
                let (uid, gid) = self.owner.unzip();
                rustix::fs::fchmod(&directory, Mode::from_raw_mode(DIRECTORY_MODE))?;
                fchown(&directory, uid, gid)?;
            }
        }
        Ok(directory)
    }
}

fn split(path: &Path) -> io::Result<(&Path, &OsStr)> {
    path.parent().zip(path.file_name()).ok_or_else(|| io::Error::other("the path names no file"))
}

fn describe_errno(error: Errno) -> io::Error {
    match error {
        Errno::LOOP | Errno::NOTDIR => io::Error::other("a link or a file is in the way, and no link is followed"),
        other => other.into(),
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn no_link_is_followed() {
        let (root, outside) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let kept = outside.path().join("kept");
        fs::write(&kept, "outside").unwrap();
        symlink(outside.path(), root.path().join("directory")).unwrap();
        symlink(&kept, root.path().join("file")).unwrap();
        let confined = Confined::open(root.path(), None).unwrap();
        let attributes = Attributes { mode: 0o4640, ..Attributes::default() };
        let write = |path: &str| confined.write(path.as_ref(), attributes, &mut "inside".as_bytes());

        for path in ["directory/kept", "file", "../kept", kept.to_str().unwrap()] {
            assert!(confined.read_whole(path.as_ref(), 99).is_err(), "{path}");
            assert_eq!(write(path).is_ok(), path == "file", "{path}");
        }
        assert_eq!(fs::read_to_string(&kept).unwrap(), "outside");
        assert_eq!(confined.read_whole("file".as_ref(), 99).unwrap(), Some("inside".into()));
        assert_eq!(fs::metadata(root.path().join("file")).unwrap().permissions().mode() & 0o7777, 0o640);
    }
}
