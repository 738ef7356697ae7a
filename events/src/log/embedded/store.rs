//! The embedded log's stored format: three fjall keyspaces. Numbers are big-endian, so that keys sort by them.
//!
//! | Keyspace | Key | Value |
//! |---|---|---|
//! | `meta` | `head` | format (1 byte), epoch (16), first index (8), last index (8), bytes held (8) |
//! | `meta` | `restoring` | nothing; it is there from the start of a restore until its first record is |
//! | `messages` | index (8) | 1 if its batch goes on, else 0; the subject; a space; the record |
//! | `subjects` | the subject; a space; index (8) | nothing |

use std::collections::HashMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes};
use fjall::{Database, Keyspace, KeyspaceCreateOptions, OwnedWriteBatch, PersistMode, Readable};

use crate::log::local::Snapshot;
use crate::log::message::Message;
use crate::log::{Appended, Batch, Cursor, Extent, LogError, Outage, Scope};
use crate::{Entropy, Epoch, Index, Subject};

const FORMAT: u8 = 1;
const HEAD: &str = "head";
const RESTORING: &str = "restoring";

/// A purge removes about this many messages in one atomic step, which bounds its memory.
const PURGE_STEP: usize = 16_384;

/// Readers mostly follow the end of the log, so little needs to be kept in memory.
const CACHE_BYTES: u64 = 4 * 1024 * 1024;
const MEMTABLE_BYTES: u64 = 8 * 1024 * 1024;

/// Opening replays the journal and may write tables, so it is not tried with less room than this.
const ROOM_TO_REOPEN: u64 = 8 * 1024 * 1024;

/// The log as it stood after one write.
pub struct View {
    epoch: Epoch,
    extent: Extent,
    snapshot: fjall::Snapshot,
    messages: Keyspace,
    subjects: Keyspace,
}

pub struct Store {
    dir: PathBuf,
    view: Arc<View>,
    /// The last index of the subjects that were written since the last purge.
    heads: HashMap<Subject, Index>,
    /// After a failed write, only opening the store again can tell what the disk holds.
    broken: Option<Outage>,
    meta: Keyspace,
    database: Database,
}

impl Store {
    pub fn open(dir: &Path) -> Result<Self, LogError> {
        let store = Self::open_as_it_is(dir)?;
        if store.is_restoring()? {
            return Err(LogError::Unusable(format!(
                "the restore of the log in {} did not finish; run `orchctl log restore` again",
                dir.display()
            )));
        }
        Ok(store)
    }

    /// Makes an empty log into one whose first record is to be at `first`. It cannot be opened until that is appended.
    pub fn reserve(dir: &Path, epoch: Epoch, first: Index) -> Result<Self, LogError> {
        let mut store = Self::open_as_it_is(dir)?;
        let View { extent, snapshot, messages, subjects, .. } = &*store.view;
        if extent.last != Index::ZERO && !store.is_restoring()? {
            return Err(LogError::Occupied { last: extent.last });
        }
        let extent = Extent { first, last: Index(first.0.saturating_sub(1)), bytes: 0 };
        let (snapshot, messages, subjects) = (snapshot.clone(), messages.clone(), subjects.clone());
        store.view = Arc::new(View { epoch, extent, snapshot, messages, subjects });
        let mut write = store.database.batch();
        write.insert(&store.meta, RESTORING, []);
        store.commit(write, extent)?;
        Ok(store)
    }

    /// Appends a reserved log's first record, and in the same write makes the log one that can be opened.
    pub fn complete(mut self, opening: &Batch) -> Result<(), LogError> {
        let mut write = self.database.batch();
        write.remove(&self.meta, RESTORING);
        self.append_with(write, std::slice::from_ref(opening)).map(drop)
    }

    fn is_restoring(&self) -> Result<bool, LogError> {
        self.meta.contains_key(RESTORING).map_err(unreadable)
    }

    fn open_as_it_is(dir: &Path) -> Result<Self, LogError> {
        let failed = |error| {
            LogError::Unusable(match error {
                fjall::Error::Locked => format!("the log in {} is in use by another orchd", dir.display()),
                error => format!("cannot open the log in {}: {}", dir.display(), describe(&error)),
            })
        };
        let database = Database::builder(dir).cache_size(CACHE_BYTES).worker_threads(1).open().map_err(failed)?;
        let options = || KeyspaceCreateOptions::default().max_memtable_size(MEMTABLE_BYTES);
        let keyspace = |name| database.keyspace(name, options).map_err(failed);
        let meta = keyspace("meta")?;
        let (epoch, extent) = match meta.get(HEAD).map_err(failed)? {
            Some(head) => decode_head(&head)?,
            None => {
                let epoch = Epoch::random(&mut Entropy::from_os());
                let extent = Extent { first: Index(1), last: Index::ZERO, bytes: 0 };
                meta.insert(HEAD, encode_head(epoch, extent)).map_err(failed)?;
                (epoch, extent)
            }
        };
        // Also covers what a killed process wrote and never synced, before any reader acts on it.
        database.persist(PersistMode::SyncAll).map_err(failed)?;
        let (messages, subjects) = (keyspace("messages")?, keyspace("subjects")?);
        let view = Arc::new(View { epoch, extent, snapshot: database.snapshot(), messages, subjects });
        Ok(Self { dir: dir.to_owned(), view, heads: HashMap::new(), broken: None, meta, database })
    }

    /// Whether a write has failed, and there is room to try again.
    pub fn wants_reopening(&self) -> bool {
        self.broken.is_some() && self.has_room()
    }

    /// Waits for the readers that still have its view. The caller sees to it that no more can get one.
    pub fn reopen(self) -> Result<Self, LogError> {
        while Arc::strong_count(&self.view) > 1 {
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
        let dir = self.dir.clone();
        drop(self);
        Self::open(&dir)
    }

    fn has_room(&self) -> bool {
        let room = |disk: rustix::fs::StatVfs| disk.f_bavail.saturating_mul(disk.f_frsize);
        rustix::fs::statvfs(&self.dir).map_or(true, |disk| room(disk) >= ROOM_TO_REOPEN)
    }

    fn check_whole(&self) -> Result<(), LogError> {
        self.broken.clone().map_or(Ok(()), |outage| Err(LogError::Unavailable(outage)))
    }

    pub fn view(&self) -> Arc<View> {
        self.view.clone()
    }

    /// Appends each batch whose expectation holds, with one sync for all.
    pub fn append(&mut self, batches: &[Batch]) -> Result<Vec<Appended>, LogError> {
        self.append_with(self.database.batch(), batches)
    }

    fn append_with(&mut self, mut write: OwnedWriteBatch, batches: &[Batch]) -> Result<Vec<Appended>, LogError> {
        self.check_whole()?;
        for batch in batches {
            if !self.heads.contains_key(&batch.subject()) {
                self.heads.insert(batch.subject(), self.view.last_on(batch.subject())?);
            }
        }
        let mut extent = self.view.extent;
        let stage = |batch: &Batch| {
            let last = self.heads[&batch.subject()];
            if last != batch.expect() {
                return Appended::Conflict { last };
            }
            let first = extent.last.next();
            for (position, record) in batch.records().iter().enumerate() {
                extent.last = extent.last.next();
                extent.bytes += record.payload.len() as u64;
                let value = encode_message(position + 1 < batch.records().len(), record.subject, &record.payload);
                write.insert(&self.view.messages, extent.last.0.to_be_bytes(), value);
                write.insert(&self.view.subjects, subject_key(record.subject, extent.last), []);
                self.heads.insert(record.subject, extent.last);
            }
            Appended::At { first, last: extent.last }
        };
        let appended = batches.iter().map(stage).collect();
        if !write.is_empty() {
            self.commit(write, extent)?;
        }
        Ok(appended)
    }

    pub fn purge(&mut self, through: Cursor) -> Result<(), LogError> {
        self.check_whole()?;
        if !self.view.check_cut(through)? {
            return Ok(());
        }
        self.heads.clear();
        let view = self.view();
        let (mut write, mut extent) = (self.database.batch(), view.extent);
        for message in view.scan(Index::ZERO, Scope::All) {
            let Message { index, subject, payload, continues } = message?;
            write.remove(&view.messages, index.0.to_be_bytes());
            if let Some(subject) = subject {
                write.remove(&view.subjects, subject_key(subject, index));
            }
            extent.first = index.next();
            extent.bytes = extent.bytes.saturating_sub(payload.len() as u64);
            if index >= through.index {
                break;
            }
            if write.len() >= 2 * PURGE_STEP && !continues {
                self.commit(std::mem::replace(&mut write, self.database.batch()), extent)?;
            }
        }
        self.commit(write, extent)
    }

    fn commit(&mut self, mut write: OwnedWriteBatch, extent: Extent) -> Result<(), LogError> {
        let View { epoch, messages, subjects, .. } = &*self.view;
        write.insert(&self.meta, HEAD, encode_head(*epoch, extent));
        if let Err(error) = write.durability(Some(PersistMode::SyncData)).commit() {
            let outage = if self.has_room() { describe(&error) } else { Outage::DiskFull };
            self.broken = Some(outage.clone());
            return Err(LogError::Unanswered(outage));
        }
        let (epoch, messages, subjects) = (*epoch, messages.clone(), subjects.clone());
        self.view = Arc::new(View { epoch, extent, snapshot: self.database.snapshot(), messages, subjects });
        Ok(())
    }
}

impl View {
    pub fn last_on(&self, subject: Subject) -> Result<Index, LogError> {
        self.indexes_on(subject, self.extent.first).next_back().unwrap_or(Ok(Index::ZERO))
    }

    fn indexes_on(&self, subject: Subject, from: Index) -> impl DoubleEndedIterator<Item = Result<Index, LogError>> {
        let keys = subject_key(subject, from)..=subject_key(subject, Index(u64::MAX));
        self.snapshot.range(&self.subjects, keys).map(|item| decode_index(&item.key().map_err(unreadable)?))
    }
}

impl Snapshot for View {
    fn epoch(&self) -> Epoch {
        self.epoch
    }

    fn extent(&self) -> Extent {
        self.extent
    }

    fn scan(&self, after: Index, scope: Scope) -> impl Iterator<Item = Result<Message, LogError>> {
        // Starting no earlier than the first index steps over what purges have left for fjall to clear away.
        let from = after.next().max(self.extent.first);
        let messages: Box<dyn Iterator<Item = _>> = match scope {
            Scope::All => Box::new(self.snapshot.range(&self.messages, from.0.to_be_bytes()..).map(|item| {
                let (key, value) = item.into_inner().map_err(unreadable)?;
                decode_message(decode_index(&key)?, value)
            })),
            Scope::Only(subject) => Box::new(self.indexes_on(subject, from).map(|index| {
                let index = index?;
                let value = self.snapshot.get(&self.messages, index.0.to_be_bytes()).map_err(unreadable)?;
                decode_message(index, value.ok_or_else(damaged)?)
            })),
        };
        messages
    }
}

fn encode_head(epoch: Epoch, extent: Extent) -> Vec<u8> {
    let mut head = vec![FORMAT];
    head.put_u128(epoch.as_u128());
    [extent.first.0, extent.last.0, extent.bytes].into_iter().for_each(|number| head.put_u64(number));
    head
}

fn decode_head(head: &[u8]) -> Result<(Epoch, Extent), LogError> {
    match head.split_first() {
        Some((&FORMAT, mut rest)) if rest.len() == 40 => {
            let epoch = Epoch::from_u128(rest.get_u128());
            Ok((epoch, Extent { first: Index(rest.get_u64()), last: Index(rest.get_u64()), bytes: rest.get_u64() }))
        }
        Some((&found, _)) if found > FORMAT => Err(LogError::Unusable(format!(
            "the embedded log has format {found}, and this orch reads up to format {FORMAT}; upgrade orch"
        ))),
        _ => Err(damaged()),
    }
}

fn subject_key(subject: Subject, index: Index) -> Vec<u8> {
    let mut key = format!("{subject} ").into_bytes();
    key.put_u64(index.0);
    key
}

/// Both kinds of key end in an index.
fn decode_index(key: &[u8]) -> Result<Index, LogError> {
    key.last_chunk().map(|bytes| Index(u64::from_be_bytes(*bytes))).ok_or_else(damaged)
}

fn encode_message(continues: bool, subject: Subject, payload: &[u8]) -> Vec<u8> {
    [&[u8::from(continues)], subject.to_string().as_bytes(), b" ", payload].concat()
}

fn decode_message(index: Index, value: impl AsRef<[u8]> + Send + 'static) -> Result<Message, LogError> {
    let value = Bytes::from_owner(value);
    let space = value.iter().position(|&byte| byte == b' ').ok_or_else(damaged)?;
    let subject = str::from_utf8(value.get(1..space).ok_or_else(damaged)?).ok().and_then(|text| text.parse().ok());
    Ok(Message { index, subject, payload: value.slice(space + 1..), continues: value[0] == 1 })
}

fn describe(error: &fjall::Error) -> Outage {
    match error {
        fjall::Error::Io(error) if matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) => {
            Outage::DiskFull
        }
        fjall::Error::Io(error) => Outage::Other(error.to_string()),
        error => Outage::Other(format!("{error:?}")),
    }
}

fn unreadable(error: fjall::Error) -> LogError {
    LogError::Unusable(format!("cannot read the embedded log: {}", describe(&error)))
}

fn damaged() -> LogError {
    LogError::Unusable("the embedded log is damaged; restore its folder from a backup".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_format_is_fixed() {
        let (epoch, extent) = (Epoch::from_u128(0xe), Extent { first: Index(1), last: Index(2), bytes: 3 });
        let head = encode_head(epoch, extent);
        let golden = "01 0000000000000000000000000000000e 0000000000000001 0000000000000002 0000000000000003";
        assert_eq!(hex::encode(&head), golden.replace(' ', ""));
        assert_eq!(decode_head(&head), Ok((epoch, extent)));
        assert_eq!(subject_key(Subject::Plan, Index(258)), b"orch.plan \0\0\0\0\0\0\x01\x02");
        assert_eq!(encode_message(true, Subject::Gc, b"a b"), b"\x01orch.gc a b");
        let message = decode_message(Index(1), b"\x01orch.gc a b").unwrap();
        assert_eq!((message.subject, &*message.payload, message.continues), (Some(Subject::Gc), &b"a b"[..], true));
    }

    #[test]
    fn a_newer_format_is_refused() {
        let dir = tempfile::tempdir().unwrap();
        Store::open(dir.path()).unwrap().meta.insert(HEAD, [FORMAT + 1]).unwrap();
        let error = Store::open(dir.path()).err().unwrap().to_string();
        assert!(error.contains("format 2") && error.contains("upgrade orch"), "{error}");
    }
}
