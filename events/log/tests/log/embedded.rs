//! What only the embedded log does: it locks a directory, and survives damage to the files in it.
#![expect(clippy::unwrap_used, reason = "a helper that fails has failed its test")]

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use orch_log::embedded::EmbeddedLog;
use orch_log::fault::FaultKind;
use orch_log::{Appended, Log, LogError, Scope};
use orch_model::draft::Draft;
use orch_model::{Cursor, Entry, Index, Subject};
use tempfile::TempDir;

use crate::support::*;

#[tokio::test]
async fn a_directory_has_one_owner_and_keeps_the_log() {
    let dir = tempfile::tempdir().unwrap();
    let log: Arc<dyn Log> = Arc::new(EmbeddedLog::open(dir.path()).unwrap());
    put(&log, small_draft(Subject::Intent, 1)).await;
    log.purge(read_all(&log).await.cursor).await.unwrap();
    let last = put(&log, plan(2, 1)).await;
    let before = (log.epoch(), log.extent().await, log.last_on(Subject::Plan).await, read_all(&log).await);

    let error = EmbeddedLog::open(dir.path()).err().unwrap().to_string();
    assert!(error.contains("in use by another orchd"), "{error}");
    drop(log);

    let log: Arc<dyn Log> =
        orch_harness::until("the directory to be free", || EmbeddedLog::open(dir.path()).ok().map(Arc::new));
    assert_eq!((log.epoch(), log.extent().await, log.last_on(Subject::Plan).await, read_all(&log).await), before);
    assert_eq!(put(&log, plan(3, 0)).await, last.next());
}

const PAGE: usize = 4_096;

/// The contents of a directory's files.
type Files = BTreeMap<PathBuf, Vec<u8>>;

fn files_in(dir: &Path) -> Files {
    let mut files = Files::new();
    let mut directories = vec![dir.to_owned()];
    while let Some(directory) = directories.pop() {
        for path in fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()) {
            if path.is_dir() {
                directories.push(path);
            } else {
                files.insert(path.strip_prefix(dir).unwrap().to_owned(), fs::read(&path).unwrap());
            }
        }
    }
    files
}

/// The files and the entries of a closed log of 60 batches, each of three records with one tag.
#[derive(Clone)]
struct StoredLog {
    files: Files,
    entries: Vec<Entry>,
}

impl StoredLog {
    async fn in_journal() -> Self {
        Self::new(|_| Ok(())).await
    }

    /// Each record is in a table, and still in the journal too.
    async fn in_tables() -> Self {
        Self::new(|keyspace| keyspace.rotate_memtable_and_wait()).await
    }

    async fn in_compressed_tables() -> Self {
        Self::new(|keyspace| keyspace.rotate_memtable_and_wait().and_then(|()| keyspace.major_compact())).await
    }

    async fn new(finish: impl Fn(&fjall::Keyspace) -> fjall::Result<()>) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let log: Arc<dyn Log> = Arc::new(EmbeddedLog::open(dir.path()).unwrap());
        for tag in 1..=60 {
            let subjects = [Subject::Plan, Subject::Assign(NODE), Subject::Assign(OTHER_NODE)];
            put(&log, Draft(subjects.map(|subject| padded(subject, tag, 100)).into())).await;
        }
        let entries = read_all(&log).await.entries;
        drop(log);
        // Opening the database also cuts the zeros off the journal's end.
        let database =
            orch_harness::until("the directory to be free", || fjall::Database::builder(dir.path()).open().ok());
        for name in ["meta", "messages", "subjects"] {
            finish(&database.keyspace(name, Default::default).unwrap()).unwrap();
        }
        drop(database);
        Self { files: files_in(dir.path()), entries }
    }

    fn journal(&mut self) -> &mut Vec<u8> {
        self.files.get_mut(Path::new("0.jnl")).unwrap()
    }

    fn table_of_messages(&mut self) -> &mut Vec<u8> {
        self.files.iter_mut().find(|(path, _)| path.starts_with("keyspaces/2/tables")).unwrap().1
    }

    fn write_out(&self) -> LogDir {
        let log_dir = LogDir(tempfile::tempdir().unwrap());
        for (path, bytes) in &self.files {
            let path = log_dir.log().join(path);
            fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, bytes)).unwrap();
        }
        log_dir
    }

    /// Checks that the log has exactly one hole, of whole batches, and that every other record is unchanged.
    async fn assert_one_hole(&self, log: &Arc<dyn Log>) -> (Index, Index) {
        let (mut read, error) = read_to_error(&mut reader(log, Cursor::default(), Scope::All).await).await;
        let LogError::Hole { first, last } = error else { panic!("{error}") };
        let after_hole = &mut reader(log, Cursor { index: last, record: None }, Scope::All).await;
        read.extend(read_to(after_hole, self.entries.last().unwrap().index).await.entries);
        let (lost, kept): (Vec<_>, Vec<_>) =
            self.entries.iter().cloned().partition(|entry| (first..=last).contains(&entry.index));
        assert!(read == kept && tags(&lost).iter().all(|tag| !tags(&kept).contains(tag)), "{first} to {last}");
        let faults = log.faults().await;
        assert!(faults.len() == 1 && faults[0].kind == FaultKind::LogHole, "{faults:?}");
        assert!(faults[0].message.contains(&format!("indexes {first} to {last}")), "{faults:?}");
        (first, last)
    }
}

/// A temporary directory that holds a log.
struct LogDir(TempDir);

impl LogDir {
    fn log(&self) -> PathBuf {
        self.0.path().join("log")
    }

    /// The directory to which a salvage moves the damaged files.
    fn set_aside(&self) -> PathBuf {
        self.0.path().join("log.damaged-1")
    }

    fn open(&self) -> Arc<dyn Log> {
        let is_busy = |error: &LogError| error.to_string().contains("in use");
        let open = || Some(EmbeddedLog::open(self.log())).filter(|opened| !opened.as_ref().is_err_and(is_busy));
        Arc::new(orch_harness::until("the directory to be free", open).unwrap())
    }
}

#[tokio::test]
async fn a_zeroed_page_of_the_journal_costs_only_its_own_batches_and_the_files_are_kept() {
    let mut stored = StoredLog::in_journal().await;
    stored.journal()[5 * PAGE..6 * PAGE].fill(0);
    let log_dir = stored.write_out();
    let (first, last) = stored.assert_one_hole(&log_dir.open()).await;
    assert!(last.0 - first.0 < 3 * 7, "a page holds parts of seven batches at most, not {first} to {last}");
    assert!(files_in(&log_dir.set_aside()) == stored.files);

    let log = log_dir.open();
    assert_eq!(stored.assert_one_hole(&log).await, (first, last));
    assert_eq!(fs::read_dir(log_dir.0.path()).unwrap().count(), 2, "it was salvaged once");
    assert_eq!(log.purge(Cursor { index: first, record: None }).await, Err(LogError::BadCut { index: first }));
    log.purge(Cursor { index: last, record: None }).await.unwrap();
    assert_eq!((log.extent().await.unwrap().first, log.faults().await), (last.next(), Vec::new()));
    let end = put(&log, plan(61, 1)).await;
    drop(log);
    assert_eq!(read_all(&log_dir.open()).await.entries.len() as u64, end.0 - last.0);
}

#[tokio::test]
async fn a_damaged_block_of_a_table_costs_only_the_batches_around_it() {
    let mut stored = StoredLog::in_tables().await;
    stored.journal().clear();
    let table = stored.table_of_messages();
    let middle = table.len() / 2;
    table[middle] ^= 1;
    let log_dir = stored.write_out();
    let log = log_dir.open();
    let (first, last) = stored.assert_one_hole(&log).await;
    assert!(last.0 - first.0 < 3 * 10, "a block holds parts of nine batches at most, not {first} to {last}");
    log.purge(cursor_at(stored.entries.last().unwrap())).await.unwrap();
    assert_eq!((log.extent().await.unwrap().bytes, log.faults().await), (0, Vec::new()));
}

#[tokio::test]
async fn a_compressed_table_that_has_lost_its_end_still_gives_its_records() {
    let mut stored = StoredLog::in_compressed_tables().await;
    stored.journal().clear();
    let table = stored.table_of_messages();
    assert!(!table.windows(100).any(|padding| padding == [b'x'; 100]), "it is compressed");
    table.truncate(table.len() - 100);
    let log_dir = stored.write_out();
    assert!(read_all(&log_dir.open()).await.entries == stored.entries);
}

#[tokio::test]
async fn nothing_is_lost_while_the_journal_or_a_table_has_a_sound_copy() {
    let intact = StoredLog::in_tables().await;
    for (path, bytes) in intact.files.iter().filter(|(_, bytes)| !bytes.is_empty()) {
        let flipped = |at: usize| Some(bytes.iter().enumerate().map(|(n, byte)| byte ^ u8::from(n == at)).collect());
        let halved = Some(bytes[..bytes.len() / 2].to_vec());
        let is_journal = path.ends_with("0.jnl");
        for (case, content) in [flipped(0), flipped(bytes.len() / 2), halved, None].into_iter().enumerate() {
            let mut stored = intact.clone();
            match content {
                Some(content) => stored.files.insert(path.clone(), content),
                // A missing journal always gives a hole, because nothing shows that it held no more than the tables do.
                None if is_journal => continue,
                None => stored.files.remove(path),
            };
            let log_dir = stored.write_out();
            let log = log_dir.open();
            assert!(read_all(&log).await.entries == intact.entries, "case {case} of {path:?}");
            assert_eq!(log.faults().await, [], "case {case} of {path:?}");
        }
    }
}

#[tokio::test]
async fn a_torn_last_write_leaves_no_hole() {
    let mut stored = StoredLog::in_journal().await;
    let journal = stored.journal();
    journal.truncate(journal.len() - 100);
    journal.extend([0; PAGE]);
    let log_dir = stored.write_out();
    let log = log_dir.open();
    let kept = &stored.entries[..stored.entries.len() - 3];
    assert_eq!((&*read_all(&log).await.entries, log.faults().await), (kept, Vec::new()));
    assert_eq!(put(&log, plan(61, 0)).await, kept.last().unwrap().index.next());
    assert!(!log_dir.set_aside().exists());
}

#[tokio::test]
async fn a_damaged_last_write_is_a_hole_and_a_writer_that_had_read_it_goes_on() {
    let mut stored = StoredLog::in_journal().await;
    let journal = stored.journal();
    let at = journal.len() - 100;
    journal[at] ^= 1;
    let log_dir = stored.write_out();
    let log = log_dir.open();
    let lost = stored.entries[stored.entries.len() - 3].index;
    let (read, error) = read_to_error(&mut reader(&log, Cursor::default(), Scope::All).await).await;
    assert_eq!((read.len(), error), (stored.entries.len() - 3, LogError::Hole { first: lost, last: lost }));
    let next = lost.next();
    assert_eq!(log.append(&encode_batch(&log, plan(61, 0), lost)).await, Ok(Appended::At { first: next, last: next }));
    assert_eq!(log.append(&encode_batch(&log, plan(62, 0), lost)).await, Ok(Appended::Conflict { last: next }));
}

#[tokio::test]
async fn a_log_with_no_sound_record_is_refused_and_left_as_it_is() {
    let mut stored = StoredLog::in_journal().await;
    stored.files.remove(Path::new("0.jnl"));
    let log_dir = stored.write_out();
    let error = EmbeddedLog::open(log_dir.log()).err().unwrap().to_string();
    assert!(error.contains("its journal is missing") && error.contains("restore a backup"), "{error}");
    assert!(files_in(&log_dir.log()) == stored.files && !log_dir.set_aside().exists());
}

#[tokio::test]
async fn a_log_whose_making_was_cut_short_is_made_again() {
    let log_dir = StoredLog { files: [("0.jnl".into(), vec![0; PAGE])].into(), entries: Vec::new() }.write_out();
    assert_eq!(put(&log_dir.open(), small_draft(Subject::Intent, 1)).await, Index(2));
}
