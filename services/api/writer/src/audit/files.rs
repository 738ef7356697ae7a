//! The spool on disk: two files of reserved size, of which one is current.
//!
//! A file is a header, with a generation number, and then frames of changes. The first frame holds the whole backlog.
//! When the current file has grown too long, the backlog is written to the other one, as the next generation. That
//! needs no new space, so the spool goes on working on a full disk.
//!
//! A frame is its length, its checksum and MessagePack. The checksum is seeded with the generation, so reading stops
//! at a torn frame and at what an earlier generation has left.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use orch_api_core::audit::{Backlog, Change};
use orch_files::private_file;
use orch_model::msgpack;
use rustix::fs::{FallocateFlags, fallocate};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::Spool;

/// The file's kind, and in the last byte its format.
const MAGIC: &[u8; 8] = b"ORCHAUD\x01";
const NAMES: [&str; 2] = ["spool-0", "spool-1"];

/// The space that is reserved for each file. It holds about 4,000 waiting entries.
const RESERVED_BYTES: u64 = 1 << 20;

pub struct SpoolFiles {
    directory: PathBuf,
    /// The generation of the last file that was written completely. Its parity says which file that is.
    generation: u64,
    state: State,
}

enum State {
    /// The next write starts a new generation. That is so at the start, and after any failure.
    Closed,
    Open(OpenFile),
    /// The files could not be read, for this reason, and so must not be overwritten.
    Unreadable(String),
}

struct OpenFile {
    file: File,
    end: u64,
    /// The length beyond which the file is mostly dead.
    limit: u64,
    is_synced: bool,
}

impl SpoolFiles {
    /// Reads what an earlier run has left in `directory`, and reserves space there. This blocks.
    pub fn open(directory: &Path) -> (Self, Backlog) {
        let mut spool = Self { directory: directory.to_owned(), generation: 0, state: State::Closed };
        let backlog = match read_newest(directory) {
            Ok(found) => found.map_or_else(Backlog::default, |(generation, backlog)| {
                spool.generation = generation;
                backlog
            }),
            Err(error) => {
                let advice = "repair it or move it away, and restart this service";
                spool.state = State::Unreadable(format!("{} cannot be read: {error}; {advice}", directory.display()));
                Backlog::default()
            }
        };
        if let Err(error) = spool.sync(&backlog) {
            tracing::warn!("entries of the audit trail cannot wait on disk: {error}");
        }
        (spool, backlog)
    }

    fn start_generation(&mut self, backlog: &Backlog) -> io::Result<()> {
        if let State::Unreadable(reason) = &self.state {
            return Err(io::Error::other(reason.clone()));
        }
        self.state = State::Closed;
        private_file::make_directory(&self.directory)?;
        let generation = self.generation + 1;
        let [even, odd] = NAMES.map(|name| open_reserved(&self.directory.join(name)));
        let file = if generation.is_multiple_of(2) { even } else { odd }?;
        let bytes = [&MAGIC[..], &generation.to_le_bytes(), &encode_frame(generation, &backlog.to_changes())].concat();
        file.write_all_at(&bytes, 0)?;
        file.sync_data()?;
        for directory in self.directory.ancestors().take(2) {
            File::open(directory)?.sync_all()?;
        }
        let end = bytes.len() as u64;
        self.generation = generation;
        self.state = State::Open(OpenFile { file, end, limit: RESERVED_BYTES.max(2 * end), is_synced: true });
        Ok(())
    }
}

impl Spool for SpoolFiles {
    fn write(&mut self, changes: &[Change], backlog: &Backlog) -> io::Result<()> {
        let frame = encode_frame(self.generation, changes);
        if let State::Open(open) = &mut self.state
            && open.end + frame.len() as u64 <= open.limit
            && open.file.write_all_at(&frame, open.end).is_ok()
        {
            open.end += frame.len() as u64;
            open.is_synced = false;
            return Ok(());
        }
        self.start_generation(backlog)
    }

    fn sync(&mut self, backlog: &Backlog) -> io::Result<()> {
        if let State::Open(open) = &mut self.state
            && (open.is_synced || open.file.sync_data().is_ok())
        {
            open.is_synced = true;
            return Ok(());
        }
        self.start_generation(backlog)
    }
}

fn open_reserved(path: &Path) -> io::Result<File> {
    let file = File::options().write(true).create(true).truncate(false).mode(0o600).open(path)?;
    if let Err(error) = fallocate(&file, FallocateFlags::empty(), 0, RESERVED_BYTES) {
        tracing::debug!(%error, "no space could be reserved for {}", path.display());
    }
    Ok(file)
}

fn encode_frame(generation: u64, changes: &[Change]) -> Vec<u8> {
    let mut body = Vec::new();
    msgpack::append(&mut body, &changes);
    [&(body.len() as u64).to_le_bytes()[..], &xxh3_64_with_seed(&body, generation).to_le_bytes(), &body].concat()
}

/// Splits off the next frame's body, unless the frame is torn or of another generation.
fn next_frame<'a>(generation: u64, bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (length, rest) = bytes.split_first_chunk()?;
    let (checksum, rest) = rest.split_first_chunk()?;
    let (body, rest) = rest.split_at_checked(u64::from_le_bytes(*length).try_into().ok()?)?;
    *bytes = rest;
    (xxh3_64_with_seed(body, generation) == u64::from_le_bytes(*checksum)).then_some(body)
}

/// Returns the generation and the backlog of the newest file that was written completely.
fn read_newest(directory: &Path) -> io::Result<Option<(u64, Backlog)>> {
    let mut found = Vec::new();
    for name in NAMES {
        match fs::read(directory.join(name)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            bytes => found.extend(decode_file(&bytes?)?),
        }
    }
    Ok(found.into_iter().max_by_key(|&(generation, _)| generation))
}

fn decode_file(bytes: &[u8]) -> io::Result<Option<(u64, Backlog)>> {
    let Some((generation, mut frames)) = bytes.strip_prefix(MAGIC).and_then(<[u8]>::split_first_chunk) else {
        let has_other_format = bytes.starts_with(&MAGIC[..MAGIC.len() - 1]) && !bytes.starts_with(MAGIC);
        return if has_other_format { Err(io::Error::other("a newer orch wrote it")) } else { Ok(None) };
    };
    let generation = u64::from_le_bytes(*generation);
    let mut backlog: Option<Backlog> = None;
    while let Some(body) = next_frame(generation, &mut frames) {
        let backlog = backlog.get_or_insert_default();
        for change in msgpack::decode::<Vec<Change>>(body).map_err(io::Error::other)? {
            backlog.apply(&change);
        }
    }
    Ok(backlog.map(|backlog| (generation, backlog)))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use orch_api_core::audit::{Key, Who};
    use orch_model::Timestamp;
    use orch_model::audit::{Act, Occurrences};
    use orch_model::record::Role;

    use super::*;

    fn count_one(spool: &mut SpoolFiles, backlog: &mut Backlog) -> io::Result<()> {
        let key = Key { who: Who { actor: Role::User.named("ann"), sender: None }, act: Act::BackupTaken.into() };
        let change = Change::Counted(key, Occurrences::once(Timestamp::default()));
        backlog.apply(&change);
        spool.write(&[change], backlog)
    }

    fn stored_count(directory: &Path) -> u64 {
        let (_, backlog) = read_newest(directory).unwrap().unwrap();
        backlog.entries().map(|(_, occurrences)| occurrences.count).sum()
    }

    #[test]
    fn counts_survive_many_generations_within_the_reserved_space() {
        let directory = tempfile::tempdir().unwrap();
        let (mut spool, mut backlog) = SpoolFiles::open(directory.path());
        while spool.generation < 4 {
            count_one(&mut spool, &mut backlog).unwrap();
        }
        count_one(&mut spool, &mut backlog).unwrap();
        assert_eq!(SpoolFiles::open(directory.path()).1, backlog);
        for name in NAMES {
            let metadata = directory.path().join(name).metadata().unwrap();
            assert_eq!((metadata.len(), metadata.permissions().mode() & 0o777), (RESERVED_BYTES, 0o600));
        }
    }

    #[test]
    fn a_torn_frame_or_generation_costs_only_itself() {
        let directory = tempfile::tempdir().unwrap();
        let (mut spool, mut backlog) = SpoolFiles::open(directory.path());
        let tear = |spool: &SpoolFiles| match &spool.state {
            State::Open(open) => open.file.write_all_at(b"torn", open.end - 4).unwrap(),
            _ => panic!("the spool is not open"),
        };
        for _ in 0..3 {
            count_one(&mut spool, &mut backlog).unwrap();
        }
        tear(&spool);
        assert_eq!(stored_count(directory.path()), 2);
        tear(&SpoolFiles::open(directory.path()).0);
        assert_eq!(stored_count(directory.path()), 2);
    }

    #[test]
    fn a_newer_format_is_not_overwritten() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join(NAMES[1]);
        fs::write(&path, b"ORCHAUD\x02").unwrap();
        let (mut spool, mut backlog) = SpoolFiles::open(directory.path());
        let error = count_one(&mut spool, &mut backlog).unwrap_err().to_string();
        assert!(error.contains("a newer orch wrote it"), "{error}");
        assert_eq!(fs::read(path).unwrap(), b"ORCHAUD\x02");
    }
}
