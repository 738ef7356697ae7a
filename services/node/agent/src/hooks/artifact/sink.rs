//! Writes an artifact's files to their destination, and never outside it. It also enforces the limits on their size and
//! number.

use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};
use std::time::SystemTime;

use glob::Pattern;
use orch_model::job::ArtifactMode;
use orch_model::job::artifact_source::Method;

use super::{Fetch, LimitedReader};
use crate::host::confined::{Attributes, Confined};

/// The most files, directories and links in one artifact.
pub const MAX_ENTRIES: usize = 100_000;
/// Up to this many files are fsynced one by one. For more, it is quicker to sync the file system once.
const FEW_FILES: usize = 32;

pub enum Entry<'a> {
    Directory,
    File {
        mode: u32,
        content: &'a mut dyn Read,
    },
    Symlink(&'a Path),
    /// A hard link to an earlier file, which is written as a copy.
    HardLink {
        of: &'a Path,
        mode: u32,
    },
}

/// The mode and time that a tar archive gives an entry.
#[derive(Clone, Copy)]
pub struct TarMetadata {
    pub mode: u32,
    pub modified: SystemTime,
}

pub struct Sink<'a> {
    pub fetch: &'a Fetch,
    root: Confined,
    /// A glob for each component of the subdirectory that the source names after `//`.
    subdirectory: Vec<Pattern>,
    /// The directory that has matched those globs. There must be only one.
    matched: Option<PathBuf>,
    /// The directories from a tar archive. Their modes and times are set last, because creating files in them changes
    /// their times and may need write permission.
    directories: Vec<(PathBuf, TarMetadata)>,
    entries: usize,
    files_written: usize,
    bytes: u64,
}

impl<'a> Sink<'a> {
    /// Has `add_all` add the artifact's entries, and then makes them durable.
    pub fn fill(fetch: &'a Fetch, add_all: impl FnOnce(&mut Self) -> io::Result<()>) -> io::Result<()> {
        let belongs_to_task = fetch.spec.chown || fetch.layout.always_chown_artifacts;
        let root = Confined::open(&fetch.layout.root, fetch.layout.owner.filter(|_| belongs_to_task))?;
        let subdirectory = fetch
            .source
            .directory
            .iter()
            .flat_map(|directory| directory.split('/'))
            .filter(|part| !matches!(*part, "" | "."));
        let subdirectory = subdirectory.map(|part| Pattern::new(&part.replace("[^", "[!"))).collect::<Result<_, _>>();
        let subdirectory =
            subdirectory.map_err(|error| io::Error::other(format!("the directory after // is no pattern: {error}")))?;
        let mut sink = Self {
            fetch,
            root,
            subdirectory,
            matched: None,
            directories: Vec::new(),
            entries: 0,
            files_written: 0,
            bytes: 0,
        };
        add_all(&mut sink)?;
        for (path, TarMetadata { mode, modified }) in sink.directories.iter().rev() {
            sink.root.finish_directory(path, *mode, *modified)?;
        }
        match sink.files_written {
            0 => Err(io::Error::other("the artifact has no files, or none under the path after //")),
            1..=FEW_FILES => Ok(()),
            _ => sink.root.sync(),
        }
    }

    /// `name` is the entry's path in the artifact.
    pub fn add(&mut self, name: &Path, entry: Entry) -> io::Result<()> {
        self.add_with(name, entry, None)
    }

    pub fn add_with(&mut self, name: &Path, entry: Entry, metadata: Option<TarMetadata>) -> io::Result<()> {
        self.entries += 1;
        check_count(self.entries)?;
        self.fetch.check_size_and_cancellation(self.bytes)?;
        // When the source names a subdirectory, Nomad copies it out of the unpacked archive, which loses the files'
        // times and the directories' modes. They are dropped here to match.
        let metadata = metadata.filter(|_| self.subdirectory.is_empty());
        self.place(name, entry, metadata).map_err(|error| io::Error::other(format!("at {name:?}: {error}")))
    }

    fn place(&mut self, name: &Path, entry: Entry, metadata: Option<TarMetadata>) -> io::Result<()> {
        let Some(mut path) = self.locate(name)? else { return Ok(()) };
        let (is_file_mode, is_destination_itself) =
            (self.fetch.spec.mode == ArtifactMode::File, path == self.fetch.destination);
        if is_destination_itself && !is_file_mode && !matches!(entry, Entry::Directory) {
            // The path after `//` in the source names a file, which keeps its name inside the destination.
            path.extend(name.file_name());
        }
        let modified = metadata.map(|metadata| metadata.modified);
        match entry {
            Entry::Directory if is_file_mode => Ok(()),
            Entry::Directory => {
                self.directories
                    .extend(metadata.filter(|_| !is_destination_itself).map(|metadata| (path.clone(), metadata)));
                self.root.make_directory(&path)
            }
            _ if is_file_mode && self.files_written > 0 => Err(io::Error::other("mode \"file\" is for a single file")),
            Entry::File { mode, content } => self.write(&path, mode, modified, content),
            Entry::HardLink { of, mode } => {
                let first = self
                    .locate(of)?
                    .ok_or_else(|| io::Error::other("it is a hard link to a file outside the path after //"))?;
                self.write(&path, mode, modified, &mut self.root.read(&first)?)
            }
            Entry::Symlink(target) if stays_inside(&path, target) => self.root.link(&path, target),
            // This link points out of the task's directory. Archives of programs often have one, so it is not an error:
            // as in Nomad, it is unpacked as an empty file.
            Entry::Symlink(_) if matches!(self.fetch.source.method, Method::Http(_)) => {
                self.write(&path, 0o644, modified, &mut io::empty())
            }
            Entry::Symlink(_) => Err(io::Error::other("the link leads out of the task's directory")),
        }
    }

    fn write(&mut self, path: &Path, mode: u32, modified: Option<SystemTime>, inner: &mut dyn Read) -> io::Result<()> {
        self.files_written += 1;
        let attributes =
            Attributes { mode, modified, is_synced: self.files_written <= FEW_FILES, ..Attributes::default() };
        self.root.write(path, attributes, &mut LimitedReader { inner, fetch: self.fetch, bytes: &mut self.bytes })
    }

    /// Where an entry goes, relative to the alloc's directory. `None` if it is outside the subdirectory that was asked
    /// for.
    fn locate(&mut self, name: &Path) -> io::Result<Option<PathBuf>> {
        if name.components().any(|part| part == Component::ParentDir) {
            return Err(io::Error::other("the path leads out of the destination"));
        }
        let parts: Vec<_> = name.components().filter(|part| matches!(part, Component::Normal(_))).collect();
        let Some((directory, inside)) = parts.split_at_checked(self.subdirectory.len()) else { return Ok(None) };
        if !self.subdirectory.iter().zip(directory).all(|(pattern, part)| pattern.matches_path(part.as_ref())) {
            return Ok(None);
        }
        let directory: PathBuf = directory.iter().collect();
        if let Some(other) = self.matched.replace(directory.clone()).filter(|other| *other != directory) {
            return Err(io::Error::other(format!("the pattern after // fits both {other:?} and {directory:?}")));
        }
        let Fetch { destination, spec, .. } = self.fetch;
        let inside = inside.iter().copied().filter(|_| spec.mode != ArtifactMode::File);
        Ok(Some(destination.components().chain(inside).collect()))
    }
}

pub fn check_count(entries: usize) -> io::Result<()> {
    if entries > MAX_ENTRIES { Err(io::Error::other(format!("it has more than {MAX_ENTRIES} files"))) } else { Ok(()) }
}

/// Whether a symlink at `path`, which is relative to the alloc's directory, points to somewhere below the first
/// component of `path`: the task's directory or the shared one. `..` is allowed only at the start of `target`, because
/// after a name it could climb from wherever another symlink leads.
fn stays_inside(path: &Path, target: &Path) -> bool {
    let parts: Vec<_> = target.components().filter(|part| *part != Component::CurDir).collect();
    let climbs = parts.iter().take_while(|part| **part == Component::ParentDir).count();
    climbs + 2 <= path.components().count() && parts[climbs..].iter().all(|part| matches!(part, Component::Normal(_)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_stays_in_its_tasks_directory() {
        let stays = |target: &str| stays_inside("web/local/link".as_ref(), target.as_ref());
        assert!(stays("./a/b") && stays("../secrets/a"));
        assert!(!stays("../../other") && !stays("/etc") && !stays("a/../b"));
    }
}
