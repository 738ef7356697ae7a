//! The record of an attempt: one file of 4096 bytes, with three lines of JSON at fixed offsets.
//!
//! The keeper writes the claim and two blank lines to a temporary file, and renames it into place. Later it overwrites
//! the blanks with the start and the exit, which needs no more disk space. It holds a lock on the file for as long as
//! it lives. A line that is read while it is being written does not parse, and counts as blank.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use rustix::fs::{FlockOperation, RenameFlags, fcntl_lock, flock, renameat_with};
use rustix::io::Errno;
use rustix::process::{FlockType, fcntl_getlk};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::{Context, if_present};
use crate::process::ProcessId;
use crate::{AttemptId, Error, Exit, Failure, Kill, Label, Started, Tracking, name};

pub const VERSION: u32 = 1;

const CLAIM: Range<usize> = 0..1024;
const START: Range<usize> = 1024..1280;
const EXIT: Range<usize> = 1280..4096;

/// The prefix of a claim's temporary file. No attempt's name starts with a dot.
const TEMPORARY_PREFIX: &str = ".new-";
/// How long to wait for keepers that are in the middle of a claim. Only a frozen keeper takes longer, and a later scan
/// finds its attempt.
const CLAIM_WAIT: Duration = Duration::from_secs(2);

/// Nanoseconds since the Unix epoch.
pub fn now() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| i64::try_from(since.as_nanos()).unwrap_or(i64::MAX))
}

/// The first line of a record. It says which keeper has the exclusive right to start the attempt.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claim {
    pub version: u32,
    pub id: AttemptId,
    pub label: Label,
    /// When the claim was made, in nanoseconds since the Unix epoch.
    pub at: i64,
    /// The boot id. The record's pids and start times are valid only during that boot.
    pub boot: String,
    pub keeper: ProcessId,
    pub spawner: ProcessId,
    pub tracking: Tracking,
    pub kill: Kill,
}

/// A record whose claim could be parsed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Record {
    pub claim: Claim,
    pub started: Option<Started>,
    pub exit: Option<Exit>,
}

/// What the directory holds for an attempt.
pub enum Entry {
    Missing,
    Damaged,
    /// Its keeper is alive, and holds the lock.
    Locked(Record),
    /// Its keeper is gone, so the record will not change any more.
    Unlocked(Record),
}

/// Encodes `value` as a line that is padded with spaces to fill `range`.
fn line(range: Range<usize>, value: Option<&impl Serialize>) -> io::Result<Vec<u8>> {
    let mut line = value.map(serde_json::to_vec).transpose()?.unwrap_or_default();
    if line.len() >= range.len() {
        return Err(io::Error::other("a line of the record is too long"));
    }
    line.resize(range.len() - 1, b' ');
    line.push(b'\n');
    Ok(line)
}

fn parse<T: DeserializeOwned>(bytes: &[u8], range: Range<usize>) -> Option<T> {
    serde_json::from_slice(bytes.get(range)?.trim_ascii_end()).ok()
}

/// `Ok(None)` is a damaged record, and an error holds the version of a newer one.
fn decode(bytes: &[u8]) -> Result<Option<Record>, u32> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    if let Some(claim) = parse::<Claim>(bytes, CLAIM).filter(|claim| claim.version == VERSION) {
        return Ok(Some(Record { claim, started: parse(bytes, START), exit: parse(bytes, EXIT) }));
    }
    match serde_json::Deserializer::from_slice(bytes).into_iter().next() {
        Some(Ok(Versioned { version })) if version > VERSION => Err(version),
        _ => Ok(None),
    }
}

/// The directory that holds a node's records.
pub struct Directory(PathBuf);

impl Directory {
    pub fn new(path: PathBuf) -> Self {
        Self(path)
    }

    /// Takes the claim, unless it is taken already or `still_wanted` returns false. The claim is durable only after
    /// [`Claimed::sync`].
    ///
    /// Both the call of `still_wanted` and the claim happen under a shared lock on the directory.
    /// [`await_claims`](Self::await_claims) waits for that lock, so once it returns, no claim is made for an agent that
    /// had already given up or died.
    pub fn claim(&self, claim: &Claim, still_wanted: impl FnOnce() -> bool) -> io::Result<Option<Claimed>> {
        let directory = File::open(&self.0)?;
        flock(&directory, FlockOperation::LockShared)?;
        if !still_wanted() {
            return Ok(None);
        }
        let temporary = format!("{TEMPORARY_PREFIX}{}-{}", claim.keeper.pid, claim.at);
        let mut file = File::create_new(self.0.join(&temporary))?;
        let mut publish = || -> io::Result<()> {
            fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive)?;
            let blank = None::<&()>;
            file.write_all(&[line(CLAIM, Some(claim))?, line(START, blank)?, line(EXIT, blank)?].concat())?;
            Ok(renameat_with(&directory, &temporary, &directory, name::file(&claim.id), RenameFlags::NOREPLACE)?)
        };
        if let Err(error) = publish() {
            let _ = fs::remove_file(self.0.join(&temporary));
            return if error.kind() == ErrorKind::AlreadyExists { Ok(None) } else { Err(error) };
        }
        let _ = flock(&directory, FlockOperation::Unlock);
        Ok(Some(Claimed { directory, file }))
    }

    /// Waits until no keeper is in the middle of a claim, and removes the temporary files of those that died during
    /// one.
    pub fn await_claims(&self) -> Result<(), Failure> {
        let directory = File::open(&self.0).or_could_not(format_args!("open {}", self.0.display()))?;
        let began = Instant::now();
        loop {
            match flock(&directory, FlockOperation::NonBlockingLockExclusive) {
                Err(Errno::WOULDBLOCK) if began.elapsed() < CLAIM_WAIT => std::thread::sleep(Duration::from_millis(1)),
                Err(Errno::WOULDBLOCK) => return Ok(()),
                other => break other.or_could_not(format_args!("lock {}", self.0.display()))?,
            }
        }
        for temporary in self.names()?.iter().filter(|name| name.starts_with(TEMPORARY_PREFIX)) {
            let _ = fs::remove_file(self.0.join(temporary));
        }
        Ok(())
    }

    fn names(&self) -> Result<Vec<String>, Failure> {
        let name = |entry: io::Result<fs::DirEntry>| Ok(entry?.file_name().to_string_lossy().into_owned());
        let names: io::Result<_> = fs::read_dir(&self.0).and_then(|entries| entries.map(name).collect());
        names.or_could_not(format_args!("list {}", self.0.display()))
    }

    pub fn list(&self) -> Result<Vec<AttemptId>, Failure> {
        Ok(self.names()?.iter().filter_map(|name| name::parse_file(name)).collect())
    }

    pub fn list_alloc(&self, alloc: &str) -> Result<Vec<AttemptId>, Failure> {
        let names = self.names()?;
        let names = names.iter().filter(|name| name.split('.').next() == Some(alloc));
        Ok(names.filter_map(|name| name::parse_file(name)).collect())
    }

    pub fn read(&self, id: &AttemptId) -> Result<Entry, Error> {
        let path = self.0.join(name::file(id));
        let read = File::open(&path).and_then(|file| {
            // The lock is tested before the file is read, so if the keeper is gone, the content is final.
            let is_locked = fcntl_getlk(&file, &FlockType::WriteLock.into())?.is_some();
            let mut bytes = Vec::with_capacity(EXIT.end);
            file.take(EXIT.end as u64).read_to_end(&mut bytes)?;
            Ok((is_locked, bytes))
        });
        let Some((is_locked, bytes)) = if_present(read).or_could_not(format_args!("read {}", path.display()))? else {
            return Ok(Entry::Missing);
        };
        let record = decode(&bytes).map_err(|version| Error::NewerRecord { path, version })?;
        Ok(match record.filter(|record| record.claim.id == *id) {
            None => Entry::Damaged,
            Some(record) if is_locked => Entry::Locked(record),
            Some(record) => Entry::Unlocked(record),
        })
    }

    pub fn remove(&self, id: &AttemptId) -> Result<(), Failure> {
        let path = self.0.join(name::file(id));
        if_present(fs::remove_file(&path)).map(drop).or_could_not(format_args!("remove {}", path.display()))
    }
}

/// A keeper's open and locked record.
pub struct Claimed {
    directory: File,
    file: File,
}

impl Claimed {
    /// Makes the claim survive a power cut. An fsync of the directory is enough: if the content is lost, the empty
    /// record reads as an attempt with an unknown outcome, which is correct after a power cut.
    pub fn sync(&self) -> io::Result<()> {
        self.directory.sync_all()
    }

    pub fn write_start(&self, started: &Started) -> io::Result<()> {
        self.file.write_all_at(&line(START, Some(started))?, START.start as u64)
    }

    pub fn write_exit(&self, exit: &Exit) -> io::Result<()> {
        self.file.write_all_at(&line(EXIT, Some(exit))?, EXIT.start as u64)?;
        self.file.sync_data()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Outcome;

    const GOLDEN: &[u8] = include_bytes!("../tests/golden/record-v1");

    fn record() -> Record {
        let claim = Claim {
            version: VERSION,
            id: AttemptId { alloc: "a1".into(), task: "web".into(), number: 2 },
            label: Label { node: "n1".into(), epoch: "e1".into() },
            at: 1000,
            boot: "b1".into(),
            keeper: ProcessId { pid: 20, start_ticks: 200 },
            spawner: ProcessId { pid: 10, start_ticks: 100 },
            tracking: Tracking::CgroupV2,
            kill: Kill::default(),
        };
        let exit = Exit {
            outcome: Outcome::Signal(9),
            out_of_memory: true,
            stopped: false,
            started_at: Some(2000),
            ended_at: 3000,
            lost_output_bytes: 5,
        };
        Record { claim, started: Some(Started { pid: 30, start_ticks: 300, at: 2000 }), exit: Some(exit) }
    }

    #[test]
    fn version_1_is_written_and_read_as_in_the_golden_file() {
        let dir = tempfile::tempdir().unwrap();
        let record = record();
        let claimed = Directory::new(dir.path().into()).claim(&record.claim, || true).unwrap().unwrap();
        claimed.write_start(&record.started.unwrap()).unwrap();
        claimed.write_exit(record.exit.as_ref().unwrap()).unwrap();
        assert_eq!(fs::read_to_string(dir.path().join("a1.2.web")).unwrap(), String::from_utf8_lossy(GOLDEN));
        assert_eq!(decode(GOLDEN), Ok(Some(record)));
    }

    #[test]
    fn outcomes_keep_their_spelling() {
        let failure = Failure { message: "m".into(), limit: Some(crate::Limit::OpenFiles) };
        assert_eq!(
            serde_json::to_string(&[Outcome::Code(1), Outcome::NotStarted(failure)]).unwrap(),
            r#"[{"code":1},{"not_started":{"message":"m","limit":"open_files"}}]"#
        );
    }

    #[test]
    fn a_claim_is_taken_once_and_only_while_wanted() {
        let dir = tempfile::tempdir().unwrap();
        let claim = record().claim;
        let directory = Directory::new(dir.path().into());
        let taken = [false, true, true].map(|wanted| directory.claim(&claim, || wanted).unwrap().is_some());
        assert_eq!(taken, [false, true, false]);
        assert_eq!(directory.names().unwrap(), ["a1.2.web"]);
    }

    #[test]
    fn a_newer_record_is_refused_and_a_truncated_one_loses_only_its_last_lines() {
        assert_eq!(decode(br#"{"version":2,"anything":[]} and more"#), Err(2));
        for length in 0..GOLDEN.len() {
            let read = decode(&GOLDEN[..length]).unwrap();
            assert_eq!(read.is_some(), length >= CLAIM.end);
            assert!(read.is_none_or(|read| read.exit.is_none()));
        }
    }

    #[test]
    fn the_longest_lines_fit() {
        let Record { mut claim, exit, .. } = record();
        let word = "w".repeat(40);
        claim.id = AttemptId { alloc: word.clone(), task: "\u{1}".repeat(53), number: u32::MAX };
        claim.label = Label { node: word.clone(), epoch: word.clone() };
        claim.keeper = ProcessId { pid: u32::MAX, start_ticks: u64::MAX };
        (claim.at, claim.boot, claim.spawner, claim.kill.timeout) = (i64::MAX, word, claim.keeper, Duration::MAX);
        assert!(line(CLAIM, Some(&claim)).is_ok());
        let failure = Failure::io("\u{1}".repeat(9999), &Errno::AGAIN.into());
        assert!(line(EXIT, Some(&Exit { outcome: Outcome::NotStarted(failure), ..exit.unwrap() })).is_ok());
    }
}
