//! Shows an alloc's directory to users, except for its tasks' secrets.
//!
//! Tasks can put links there, and change them at any moment. So the kernel resolves each path, and refuses one that
//! leaves the directory. The result is then checked by its real location, and is opened through its descriptor.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Component, Path, PathBuf};

use orch_model::Timestamp;
use orch_model::live::NodeError;
use orch_rpc::files::{DirectoryPage, FileChunk, FileInfo, MAX_FILE_CHUNK_BYTES};
use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};
use rustix::io::Errno;

/// Even with the longest names, this many entries fit in one message.
const PAGE_ENTRIES: usize = 1_000;
/// `openat2` fails with `EAGAIN` on a path with `..` if anything on the host is renamed meanwhile, so it is retried.
const TRIES: usize = 16;

type Result<T, E = NodeError> = std::result::Result<T, E>;

pub fn stat(root: &Path, path: &str) -> Result<FileInfo> {
    let resolved = Resolved::at(root, path)?;
    Ok(info(Path::new(path).file_name().or(root.file_name()).unwrap_or_default(), &resolved.metadata))
}

/// The entries whose names come after `after`. A link among them is shown as a link.
pub fn list(root: &Path, path: &str, after: Option<&[u8]>) -> Result<DirectoryPage> {
    let resolved = Resolved::at(root, path)?;
    if !resolved.metadata.is_dir() {
        return Err(NodeError::Inapplicable("that is not a directory".into()));
    }
    // Listing a directory reveals its entries, so the check is made on the path of an imaginary entry.
    refuse_secrets(&resolved.relative.join("any"))?;
    let directory = by_descriptor(&resolved.handle);
    let mut names = BTreeSet::new();
    let mut has_more = false;
    for entry in fs::read_dir(&directory).map_err(to_node_error)? {
        let name = entry.map_err(to_node_error)?.file_name();
        if after.is_none_or(|after| name.as_bytes() > after) && names.insert(name) && names.len() > PAGE_ENTRIES {
            has_more = names.pop_last().is_some();
        }
    }
    let entries = names.iter().filter_map(|name| Some(info(name, &directory.join(name).symlink_metadata().ok()?)));
    let entries = entries.collect();
    Ok(DirectoryPage { entries, more_after: names.pop_last().filter(|_| has_more).map(|name| name.into_vec().into()) })
}

pub fn read(root: &Path, path: &str, offset: u64, max_bytes: u32) -> Result<FileChunk> {
    let Resolved { handle, metadata, .. } = Resolved::at(root, path)?;
    if !metadata.is_file() {
        return Err(NodeError::Inapplicable("that is not a plain file".into()));
    }
    let wanted = metadata.len().saturating_sub(offset).min(max_bytes.min(MAX_FILE_CHUNK_BYTES).into());
    let mut data = vec![0; wanted as usize];
    if wanted > 0 {
        let read = File::open(by_descriptor(&handle)).and_then(|file| file.read_at(&mut data, offset));
        data.truncate(read.map_err(to_node_error)?);
    }
    Ok(FileChunk { data: data.into(), file_bytes: metadata.len(), inode: metadata.ino() })
}

struct Resolved {
    /// Opened with `O_PATH` and not for reading, since opening a pipe or a device has side effects.
    handle: File,
    metadata: Metadata,
    /// The file's real location, relative to the alloc's directory.
    relative: PathBuf,
}

impl Resolved {
    fn at(root: &Path, path: &str) -> Result<Self> {
        let root = File::open(root).map_err(|error| match to_node_error(error) {
            NodeError::NoSuchFile => NodeError::UnknownAlloc,
            other => other,
        })?;
        let path = Path::new(".").join(path.trim_start_matches('/'));
        // This is checked before the path is resolved too, or the error would reveal which secrets exist.
        refuse_secrets(&path)?;
        let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_MAGICLINKS;
        let open = |_| openat2(&root, &path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), resolve);
        let opened = (0..TRIES).map(open).find(|result| !matches!(result, Err(Errno::AGAIN)));
        let handle = File::from(opened.unwrap_or(Err(Errno::AGAIN)).map_err(|errno| to_node_error(errno.into()))?);
        let real_path = |file| fs::read_link(by_descriptor(file)).map_err(|error| NodeError::Failed(error.to_string()));
        let relative = real_path(&handle)?.strip_prefix(real_path(&root)?).map_err(|_| outside())?.to_owned();
        refuse_secrets(&relative)?;
        Ok(Self { metadata: handle.metadata().map_err(to_node_error)?, handle, relative })
    }
}

/// Refuses what lies in a task's `secrets` or `private`.
fn refuse_secrets(path: &Path) -> Result<()> {
    let parts: Vec<_> = path.components().filter(|part| *part != Component::CurDir).map(Component::as_os_str).collect();
    match parts[..] {
        [task, directory, _, ..] if task != "alloc" && (directory == "secrets" || directory == "private") => {
            Err(NodeError::Forbidden("it is among a task's secrets".into()))
        }
        _ => Ok(()),
    }
}

fn by_descriptor(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

fn outside() -> NodeError {
    NodeError::Forbidden("it leads out of the alloc's directory".into())
}

fn to_node_error(error: io::Error) -> NodeError {
    match Errno::from_io_error(&error) {
        Some(Errno::NOENT | Errno::NOTDIR | Errno::NAMETOOLONG | Errno::INVAL | Errno::LOOP) => NodeError::NoSuchFile,
        Some(Errno::XDEV) => outside(),
        _ => NodeError::Failed(error.to_string()),
    }
}

fn info(name: &OsStr, metadata: &Metadata) -> FileInfo {
    let nanos = metadata.mtime().saturating_mul(1_000_000_000).saturating_add(metadata.mtime_nsec());
    let (name, modified) = (name.to_string_lossy().into_owned(), Timestamp::from_nanos(nanos));
    FileInfo { name, mode: metadata.mode(), bytes: metadata.len(), modified }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use orch_node_core::TaskDirs;

    use super::*;

    fn alloc() -> (tempfile::TempDir, PathBuf, TaskDirs) {
        let dir = tempfile::tempdir().unwrap();
        let root = dir.path().join("own");
        let task = TaskDirs::new(root.clone(), "web").unwrap();
        crate::host::directories::create_task_dirs(&task, None).unwrap();
        (dir, root, task)
    }

    #[test]
    fn no_path_or_link_leads_outside_or_to_a_secret() {
        let (dir, root, task) = alloc();
        for file in [dir.path().join("beside"), task.secrets.join("key"), task.local.join("page")] {
            fs::write(file, "text").unwrap();
        }
        symlink(dir.path().join("beside"), task.local.join("absolute")).unwrap();
        for (name, target) in
            [("up", "../../../beside"), ("key", "../secrets/key"), ("dir", "../secrets"), ("ok", "page")]
        {
            symlink(target, task.local.join(name)).unwrap();
        }
        let forbidden = "../beside /../own/web web/local/absolute web/local/up web/local/key web/local/dir/key \
                         web/secrets/key web/secrets/none //web/./secrets//key alloc/../web/secrets/key web/private/a";
        for path in forbidden.split(' ') {
            assert!(matches!(read(&root, path, 0, 9), Err(NodeError::Forbidden(_))), "{path}");
            assert!(matches!(stat(&root, path), Err(NodeError::Forbidden(_))), "{path}");
        }
        for path in ["web/secrets", "web/local/dir", ".."] {
            assert!(matches!(list(&root, path, None), Err(NodeError::Forbidden(_))), "{path}");
        }
        assert_eq!(read(&root, "/web/local/ok", 1, 2).unwrap().data, "ex");
        assert_eq!(read(&root, "web/local/page", u64::MAX, 2).unwrap().data, "");
        for path in ["nothing", "web/local/page/more", "a\0b", &"a".repeat(9_000)] {
            assert_eq!(stat(&root, path), Err(NodeError::NoSuchFile));
        }
    }

    #[test]
    fn a_pipe_is_never_opened() {
        let (_dir, root, task) = alloc();
        rustix::fs::mkfifoat(rustix::fs::CWD, task.local.join("pipe"), Mode::RWXU).unwrap();
        assert!(matches!(read(&root, "web/local/pipe", 0, 9), Err(NodeError::Inapplicable(_))));
    }

    #[test]
    fn a_large_directory_comes_in_pages() {
        let (_dir, root, task) = alloc();
        let names: Vec<_> = (0..=PAGE_ENTRIES).map(|number| format!("{number:05}")).collect();
        for name in &names {
            fs::write(task.local.join(name), "").unwrap();
        }
        let first = list(&root, "web/local", None).unwrap();
        let second = list(&root, "web/local", first.more_after.as_deref()).unwrap();
        assert_eq!((first.entries.len(), second.more_after), (PAGE_ENTRIES, None));
        assert!(first.entries.iter().chain(&second.entries).map(|entry| &entry.name).eq(&names));
    }
}
