//! The files of one NATS server, and ways to damage them as a failing disk would.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

/// The storage directory of one NATS server. A running server reads recent messages from memory, and a killed one
/// repairs them from its Raft log. So damage is certain to show only if it is done after
/// [`Nats::stop`](crate::Nats::stop).
#[derive(Debug)]
pub struct Store(PathBuf);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FileFault {
    /// Flips one bit at the offset.
    Flip,
    /// Truncates the file at the offset.
    Truncate,
    Delete,
}

impl FileFault {
    pub const ALL: [Self; 3] = [Self::Flip, Self::Truncate, Self::Delete];

    /// Applies this fault to the file.
    pub fn inflict(self, path: &Path, offset: u64) {
        let fault = || {
            let file = File::options().read(true).write(true).open(path)?;
            match self {
                Self::Flip => {
                    let mut byte = [0];
                    file.read_exact_at(&mut byte, offset)?;
                    file.write_all_at(&[byte[0] ^ (1 << (offset % 8))], offset)
                }
                Self::Truncate => file.set_len(offset),
                Self::Delete => fs::remove_file(path),
            }
        };
        fault().unwrap_or_else(|error| panic!("cannot {self:?} {} at {offset}: {error}", path.display()));
    }
}

impl Store {
    pub(crate) fn new(dir: PathBuf) -> Self {
        Self(dir)
    }

    /// Returns every non-empty file, sorted by path: messages, indexes, settings and Raft logs.
    pub fn files(&self) -> Vec<PathBuf> {
        let mut files = files_under(&self.0);
        files.sort();
        files
    }

    /// Returns the files that hold the messages of `stream`, oldest first. orch's streams are `ORCH` and
    /// `OBJ_orch-archive`.
    pub fn blocks(&self, stream: &str) -> Vec<PathBuf> {
        let directory = Path::new("streams").join(stream).join("msgs");
        let mut blocks = self.files();
        blocks.retain(|file| file.extension() == Some("blk".as_ref()) && file.with_file_name("").ends_with(&directory));
        blocks.sort_by_key(|file| file.as_os_str().len());
        blocks
    }

    /// Damages the first message of `stream` that contains `text`, at the offset of that text.
    #[track_caller]
    pub fn damage(&self, stream: &str, text: impl AsRef<[u8]>, fault: FileFault) {
        let text = text.as_ref();
        let find = |block: PathBuf| {
            let offset = fs::read(&block).ok()?.windows(text.len()).position(|bytes| bytes == text)?;
            Some((block, offset as u64))
        };
        let (block, offset) = self.blocks(stream).into_iter().find_map(find).expect("no message holds that text");
        fault.inflict(&block, offset);
    }
}

fn files_under(dir: &Path) -> Vec<PathBuf> {
    let files_in_entry = |entry: fs::DirEntry| match entry.metadata() {
        Ok(metadata) if metadata.is_dir() => files_under(&entry.path()),
        Ok(metadata) if metadata.len() > 0 => vec![entry.path()],
        _ => Vec::new(),
    };
    fs::read_dir(dir).into_iter().flatten().flatten().flat_map(files_in_entry).collect()
}
