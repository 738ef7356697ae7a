//! Puts an artifact's files in their destination, within the limits, and nowhere else.

use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};

use orch_events::job::ArtifactMode;

use super::{Metered, Order};
use crate::host::confined::{Attributes, Confined};

/// The most files, folders and links in one artifact.
pub const MAX_ENTRIES: usize = 100_000;
/// So many files are synced one by one. For more it is quicker to sync the file system once.
const FEW_FILES: usize = 32;

pub enum Entry<'a> {
    Folder,
    File {
        mode: u32,
        content: &'a mut dyn Read,
    },
    Link(&'a Path),
    /// Another name for an earlier file.
    Twin {
        of: &'a Path,
        mode: u32,
    },
}

pub struct Sink<'a> {
    pub order: &'a Order,
    root: Confined,
    entries: usize,
    placed: usize,
    bytes: u64,
}

impl<'a> Sink<'a> {
    pub fn fill(order: &'a Order, add_all: impl FnOnce(&mut Self) -> io::Result<()>) -> io::Result<()> {
        let root = Confined::open(&order.site.root, order.site.owner.filter(|_| order.spec.chown))?;
        let mut sink = Self { order, root, entries: 0, placed: 0, bytes: 0 };
        add_all(&mut sink)?;
        match sink.placed {
            0 => Err(io::Error::other("it holds no file where one was looked for")),
            1..=FEW_FILES => Ok(()),
            _ => sink.root.sync(),
        }
    }

    /// `name` is the entry's path in the artifact.
    pub fn add(&mut self, name: &Path, entry: Entry) -> io::Result<()> {
        self.entries += 1;
        check_count(self.entries)?;
        self.order.check(self.bytes)?;
        self.place(name, entry).map_err(|error| io::Error::other(format!("at {name:?}: {error}")))
    }

    fn place(&mut self, name: &Path, entry: Entry) -> io::Result<()> {
        let Some(path) = self.locate(name)? else { return Ok(()) };
        let is_single = self.order.spec.mode == ArtifactMode::File;
        match entry {
            Entry::Folder if is_single => Ok(()),
            Entry::Folder => self.root.make_folder(&path),
            _ if is_single && self.placed > 0 => Err(io::Error::other("mode \"file\" is for a single file")),
            Entry::File { mode, content } => self.write(&path, mode, content),
            Entry::Twin { of, mode } => {
                let first = self.locate(of)?.ok_or_else(|| io::Error::other("its content is in another folder"))?;
                self.write(&path, mode, &mut self.root.read(&first)?)
            }
            Entry::Link(target) if stays_inside(&path, target) => self.root.link(&path, target),
            Entry::Link(_) => Err(io::Error::other("the link leads out of the task's folder")),
        }
    }

    fn write(&mut self, path: &Path, mode: u32, inner: &mut dyn Read) -> io::Result<()> {
        self.placed += 1;
        let attributes = Attributes { mode, is_synced: self.placed <= FEW_FILES, ..Attributes::default() };
        self.root.write(path, attributes, &mut Metered { inner, order: self.order, bytes: &mut self.bytes })
    }

    /// `None` for what is not in the folder that was asked for.
    fn locate(&self, name: &Path) -> io::Result<Option<PathBuf>> {
        if name.components().any(|part| part == Component::ParentDir) {
            return Err(io::Error::other("the path leads out of the destination"));
        }
        let plain: PathBuf = name.components().filter(|part| matches!(part, Component::Normal(_))).collect();
        let Order { origin, destination, spec, .. } = self.order;
        let inside = plain.strip_prefix(origin.folder.as_deref().unwrap_or_default()).ok();
        Ok(inside
            .map(|inside| if spec.mode == ArtifactMode::File { destination.clone() } else { destination.join(inside) }))
    }
}

pub fn check_count(entries: usize) -> io::Result<()> {
    if entries > MAX_ENTRIES { Err(io::Error::other(format!("it has more than {MAX_ENTRIES} files"))) } else { Ok(()) }
}

/// Whether a link at `path` stays in the first folder of that path. A `..` after a name could climb from wherever
/// another link leads, so it may only come first.
fn stays_inside(path: &Path, target: &Path) -> bool {
    let parts: Vec<_> = target.components().filter(|part| *part != Component::CurDir).collect();
    let climbs = parts.iter().take_while(|part| **part == Component::ParentDir).count();
    climbs + 2 <= path.components().count() && parts[climbs..].iter().all(|part| matches!(part, Component::Normal(_)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_stays_in_its_tasks_folder() {
        let stays = |target: &str| stays_inside("web/local/link".as_ref(), target.as_ref());
        assert!(stays("./a/b") && stays("../secrets/a"));
        assert!(!stays("../../other") && !stays("/etc") && !stays("a/../b"));
    }
}
