//! The files of a sticky or migrating disk: moved to a replacement on this node, or read and written in chunks for one
//! on another node. They are in several *trees*: `alloc/data`, `alloc/logs`, and each task's `local`.
//!
//! Tasks and other nodes control what these trees hold. So no link in them is ever followed, and no set-id bit is
//! copied. Only the agent can write to the alloc's directory itself, so its direct entries can be trusted not to be
//! links.

use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt};
use std::path::{Component, Path, PathBuf};

use orch_model::Name;
use orch_rpc::disk::{Content, DiskChunk, DiskPosition, Piece};
use rustix::fs::{AtFlags, Gid, Mode, OFlags, ResolveFlags, Uid};

use super::fs_util::{create_directory, ignore_error};

const CHUNK_BYTES: u64 = 256 * 1024;
/// A chunk is a list of *pieces*, each of which is a directory, a link or a part of a file. Each piece counts as this
/// many bytes on top of its path and data, so that a chunk of empty files is bounded too.
const PIECE_BYTES: u64 = 128;
const MAX_DEPTH: usize = 512;
const DATA: &str = "alloc/data";
const LOGS: &str = "alloc/logs";

/// The trees' paths relative to the alloc's directory, in the order in which they are sent.
fn trees(tasks: &[Name]) -> Vec<PathBuf> {
    let local =
        tasks.iter().map(|task| Path::new(task.as_str()).join("local")).filter(|path| has_only_normal_components(path));
    let mut trees: Vec<_> = local.filter(|path| path.components().count() == 2).collect();
    trees.extend([DATA.into(), LOGS.into()]);
    trees.sort();
    trees
}

fn has_only_normal_components(path: &Path) -> bool {
    path.components().all(|part| matches!(part, Component::Normal(_)))
}

fn is_directory(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|found| found.is_dir())
}

/// Whether any of these alloc directories has `alloc/data`. That is created for the first task, or moved in from an
/// earlier alloc.
pub fn has_files(roots: &[PathBuf]) -> bool {
    roots.iter().any(|root| is_directory(&root.join(DATA)))
}

/// Pairs each tree with the alloc directory in `roots` to take it from, which is the first that has it. Logs are copied
/// and not moved, so several can have them, and for logs the last one is used.
fn locate<'a>(roots: &'a [PathBuf], tasks: &[Name]) -> impl Iterator<Item = (&'a Path, PathBuf)> + use<'a> {
    trees(tasks).into_iter().filter_map(|tree| {
        let mut candidates = roots.iter().filter(|root| is_directory(&root.join(&tree)));
        let root = if tree == Path::new(LOGS) { candidates.next_back() } else { candidates.next() }?;
        Some((root.as_path(), tree))
    })
}

/// Moves the trees from ended allocs' directories to a new alloc's, and returns whether the new directory has any files
/// afterwards. Logs are copied, so that they can be read under both allocs. This is idempotent. No task of these allocs
/// may be running.
pub fn take_over(from: &[PathBuf], to: &Path, tasks: &[Name]) -> io::Result<bool> {
    create_directory(to, 0o700)?;
    let (logs, moved): (Vec<_>, Vec<_>) = locate(from, tasks).partition(|(_, tree)| tree == Path::new(LOGS));
    for (root, tree) in moved.into_iter().filter(|(_, tree)| to.join(tree).symlink_metadata().is_err()) {
        let target = to.join(&tree);
        if let Some(parent) = target.parent() {
            make_directories(parent)?;
        }
        fs::rename(root.join(&tree), &target)?;
        target.ancestors().skip(1).take(3).try_for_each(|directory| File::open(directory)?.sync_all())?;
    }
    // The logs also stay where they were, so a disk that is too full for a copy need not keep the tasks waiting.
    if let Some(Err(error)) = logs.first().map(|(root, _)| copy_files(&root.join(LOGS), &to.join(LOGS))) {
        tracing::warn!("could not copy an earlier alloc's logs to {}: {error}", to.display());
    }
    Ok(has_files(&[to.to_owned()]))
}

fn copy_files(from: &Path, to: &Path) -> io::Result<()> {
    make_directories(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        if entry.file_type()?.is_file() {
            io::copy(&mut File::open(entry.path())?, &mut File::create(to.join(entry.file_name()))?)?;
        }
    }
    Ok(())
}

/// A copy from another node. It is written to a side directory and then moved, so that a task sees all of it or
/// nothing.
pub struct IncomingCopy {
    destination: PathBuf,
    tasks: Vec<Name>,
    incoming: PathBuf,
    /// What `incoming` is renamed to once all of it is on disk.
    complete: PathBuf,
}

impl IncomingCopy {
    pub fn new(destination: PathBuf, tasks: Vec<Name>) -> Self {
        Self {
            incoming: destination.join("alloc/incoming"),
            complete: destination.join("alloc/arrived"),
            destination,
            tasks,
        }
    }

    /// Discards any incomplete copy, and returns whether an earlier try has already received all of the files.
    pub fn begin(&self) -> io::Result<bool> {
        self.discard()?;
        Ok(is_directory(&self.complete) || is_directory(&self.destination.join(DATA)))
    }

    pub fn write(&self, pieces: &[Piece]) -> io::Result<()> {
        create_directory(&self.destination, 0o700)?;
        write(&self.incoming, &self.tasks, pieces)
    }

    /// Removes an incomplete copy.
    pub fn discard(&self) -> io::Result<()> {
        ignore_error(ErrorKind::NotFound, fs::remove_dir_all(&self.incoming))
    }

    /// Syncs the copy to disk, and moves its trees into place.
    pub fn finish(&self) -> io::Result<()> {
        if is_directory(&self.incoming) {
            rustix::fs::syncfs(File::open(&self.incoming)?)?;
            fs::rename(&self.incoming, &self.complete)?;
        }
        take_over(std::slice::from_ref(&self.complete), &self.destination, &self.tasks)?;
        ignore_error(ErrorKind::NotFound, fs::remove_dir_all(&self.complete))
    }
}

pub fn make_directories(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o755).create(path)
}

fn piece_size(piece: &Piece) -> u64 {
    let data = if let Content::File(data) | Content::Link(data) = &piece.content { data.len() } else { 0 };
    PIECE_BYTES + (piece.at.path.len() + data) as u64
}

/// One chunk of the trees of an alloc that has ended. Sockets, pipes and devices are left out.
pub fn read(roots: &[PathBuf], tasks: &[Name], from: &DiskPosition) -> io::Result<DiskChunk> {
    let (root, start) = (Path::new(""), Path::new(OsStr::from_bytes(&from.path)));
    let mut walk = Walk { root, start, offset: from.offset, budget: CHUNK_BYTES, chunk: DiskChunk::default() };
    for (root, tree) in locate(roots, tasks) {
        walk.root = root;
        walk.visit(&tree)?;
    }
    Ok(walk.chunk)
}

/// Collects one chunk: the pieces from `start` and `offset` on, until `budget` bytes are used up.
struct Walk<'a> {
    root: &'a Path,
    start: &'a Path,
    offset: u64,
    budget: u64,
    chunk: DiskChunk,
}

impl Walk<'_> {
    /// Paths compare component by component, which is also the order in which they are visited.
    fn visit(&mut self, path: &Path) -> io::Result<()> {
        let is_sent = path < self.start;
        if self.chunk.next.is_some() || is_sent && !self.start.starts_with(path) {
            return Ok(());
        }
        let absolute = self.root.join(path);
        let metadata = absolute.symlink_metadata()?;
        if !is_sent {
            self.add(path, &absolute, &metadata)?;
        }
        if metadata.is_dir() && self.chunk.next.is_none() {
            if path.components().count() > MAX_DEPTH {
                return Err(io::Error::other(format!("its directories are more than {MAX_DEPTH} deep")));
            }
            let mut names =
                fs::read_dir(absolute)?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?;
            names.sort();
            names.into_iter().try_for_each(|name| self.visit(&path.join(name)))?;
        }
        Ok(())
    }

    fn add(&mut self, path: &Path, absolute: &Path, metadata: &Metadata) -> io::Result<()> {
        let offset = if path == self.start { self.offset } else { 0 };
        let at = DiskPosition { path: path.as_os_str().as_bytes().to_vec().into(), offset };
        let content = if self.budget == 0 {
            self.chunk.next = Some(at);
            return Ok(());
        } else if metadata.is_dir() {
            Content::Directory
        } else if metadata.is_symlink() {
            Content::Link(fs::read_link(absolute)?.into_os_string().into_vec().into())
        } else if metadata.is_file() {
            let mut data = vec![0; metadata.len().saturating_sub(offset).min(self.budget) as usize];
            File::open(absolute)?.read_exact_at(&mut data, offset)?;
            let end = offset + data.len() as u64;
            self.chunk.next = (end < metadata.len()).then(|| DiskPosition { offset: end, ..at.clone() });
            Content::File(data.into())
        } else {
            return Ok(());
        };
        let piece = Piece { at, content, mode: metadata.mode(), uid: metadata.uid(), gid: metadata.gid() };
        self.budget = self.budget.saturating_sub(piece_size(&piece));
        self.chunk.pieces.push(piece);
        Ok(())
    }
}

/// Writes pieces below `root`, which only the agent can change. Their owners are kept if the agent is root.
fn write(root: &Path, tasks: &[Name], pieces: &[Piece]) -> io::Result<()> {
    let trees = trees(tasks);
    trees.iter().filter_map(|tree| tree.parent()).try_for_each(|directory| make_directories(&root.join(directory)))?;
    let root = File::open(root)?;
    for piece in pieces {
        let path = Path::new(OsStr::from_bytes(&piece.at.path));
        let is_inside = has_only_normal_components(path) && trees.iter().any(|tree| path.starts_with(tree));
        let Some((directory, name)) = path.parent().zip(path.file_name()).filter(|_| is_inside) else {
            return Err(io::Error::new(ErrorKind::InvalidData, "a file lies outside the directories that are copied"));
        };
        let (flags, resolve) = (OFlags::DIRECTORY | OFlags::CLOEXEC, ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS);
        write_piece(&rustix::fs::openat2(&root, directory, flags, Mode::empty(), resolve)?.into(), name, piece)?;
    }
    Ok(())
}

fn write_piece(directory: &File, name: &OsStr, piece: &Piece) -> io::Result<()> {
    let is_root = rustix::process::geteuid().is_root();
    let open = |flags| rustix::fs::openat(directory, name, flags | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::RWXU);
    // An agent that is not root needs `minimum_mode` to go on writing there.
    let set_mode = |file: &File, minimum_mode: u32| {
        rustix::fs::fchmod(file, Mode::from_raw_mode(piece.mode & 0o1777 | if is_root { 0 } else { minimum_mode }))
    };
    match &piece.content {
        Content::Link(target) => rustix::fs::symlinkat(&**target, directory, name)?,
        Content::Directory => {
            rustix::fs::mkdirat(directory, name, Mode::RWXU)?;
            set_mode(&open(OFlags::DIRECTORY)?.into(), 0o700)?;
        }
        Content::File(data) => {
            let file = File::from(open(OFlags::WRONLY | OFlags::CREATE)?);
            if file.metadata()?.len() != piece.at.offset {
                return Err(io::Error::new(ErrorKind::InvalidData, "a part of a file came out of turn"));
            }
            file.write_all_at(data, piece.at.offset)?;
            set_mode(&file, 0o200)?;
        }
    }
    if is_root && piece.uid != u32::MAX && piece.gid != u32::MAX {
        let (uid, gid) = (Uid::from_raw(piece.uid), Gid::from_raw(piece.gid));
        rustix::fs::chownat(directory, name, Some(uid), Some(gid), AtFlags::SYMLINK_NOFOLLOW)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_chunked_copy_has_data_logs_and_local_and_follows_no_link() {
        let dir = tempfile::tempdir().unwrap();
        let (old, new, tasks) = (dir.path().join("old"), dir.path().join("new"), ["web".into(), "hostile".into()]);
        let large: Vec<u8> = (0..700_000_u32).map(|number| (number % 251) as u8).collect();
        let names = ["alloc/data/a/x", "alloc/data/a.b", "alloc/logs/web.stdout.0", "web/local/y", "web/secrets/z"];
        for name in names {
            make_directories(old.join(name).parent().unwrap()).unwrap();
            fs::write(old.join(name), &large).unwrap();
        }
        make_directories(&old.join("hostile")).unwrap();
        symlink(old.join("web/secrets"), old.join("hostile/local")).unwrap();
        symlink("a.b", old.join("alloc/data/link")).unwrap();

        let mut next = Some(DiskPosition::default());
        while let Some(from) = next {
            let chunk = read(std::slice::from_ref(&old), &tasks, &from).unwrap();
            write(&new, &tasks, &chunk.pieces).unwrap();
            next = chunk.next;
        }
        assert!(names[..4].iter().all(|name| fs::read(new.join(name)).unwrap() == large));
        assert_eq!(fs::read_link(new.join("alloc/data/link")).unwrap(), Path::new("a.b"));
        assert!(!new.join("web/secrets").exists() && !new.join("hostile/local").exists());
    }

    #[test]
    fn no_piece_lands_outside_its_trees() {
        let dir = tempfile::tempdir().unwrap();
        let root = dir.path().join("new");
        let send = |path: &'static str, content| {
            let at = DiskPosition { path: path.into(), offset: 0 };
            write(&root, &[], &[Piece { at, content, mode: 0o755, uid: 0, gid: 0 }])
        };
        send("alloc/data", Content::Directory).unwrap();
        send("alloc/data/up", Content::Link("../../..".into())).unwrap();
        for path in ["alloc/data/up/x", "alloc/data/up", "alloc/data/../../../x", "x", ""] {
            assert!(send(path, Content::File("x".into())).is_err(), "{path}");
        }
        assert!(!dir.path().join("x").exists());
    }
}
