//! Opening the embedded log, and writing to it.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fjall::{Database, Keyspace, KeyspaceCreateOptions, OwnedWriteBatch, PersistMode};
use orch_model::draft::Batch;
use orch_model::{Cursor, Entropy, Epoch, Index, Subject};

use super::directory::Directory;
use super::error::StoreError;
use super::format::{
    HEAD, HOLES, Head, RESTORING, decode_holes, encode_holes, encode_message, message_key, subject_key,
};
use super::salvage::{self, Salvaged};
use super::view::View;
use crate::local::Snapshot;
use crate::message::Message;
use crate::{Appended, LogError, Outage, Scope};

/// A purge removes about this many messages in one atomic step, which bounds its memory.
const PURGE_STEP: usize = 16_384;

/// Readers mostly follow the end of the log, so the cache can be small.
const CACHE_BYTES: u64 = 4 * 1024 * 1024;
const MEMTABLE_BYTES: u64 = 8 * 1024 * 1024;

/// Opening replays the journal and may write tables, so it is not tried with less free space than this.
const BYTES_TO_REOPEN: u64 = 8 * 1024 * 1024;

/// The fjall database of an embedded log. All of its methods block.
pub struct Store {
    dir: PathBuf,
    view: Arc<View>,
    /// A cache of the last index of each subject that was written since the last purge.
    last_by_subject: HashMap<Subject, Index>,
    /// Why a write failed. After that, only reopening the store can tell what the disk holds.
    broken: Option<Outage>,
    meta: Keyspace,
    database: Database,
}

impl Store {
    pub fn open(dir: &Path) -> Result<Self, LogError> {
        let store = Self::open_or_salvage(dir)?;
        if store.is_restoring()? {
            return Err(LogError::Unusable(format!(
                "the restore of the log in {} did not finish; run `orchctl log restore` again",
                dir.display()
            )));
        }
        Ok(store)
    }

    /// Prepares an empty log for a restore whose first record is to be at `first`. The log cannot be opened until
    /// [`complete`](Self::complete) has appended that record.
    pub fn reserve(dir: &Path, epoch: Epoch, first: Index) -> Result<Self, LogError> {
        let mut store = Self::open_or_salvage(dir)?;
        let last = store.view.extent().last;
        if last != Index::ZERO && !store.is_restoring()? {
            return Err(LogError::Occupied { last });
        }
        let mut write = store.database.batch();
        write.insert(&store.meta, RESTORING, []);
        store.commit(write, Head::empty(epoch, first))?;
        Ok(store)
    }

    /// Appends a reserved log's first record, and in the same write makes the log one that can be opened.
    pub fn complete(mut self, first_record: &Batch) -> Result<(), LogError> {
        let mut write = self.database.batch();
        write.remove(&self.meta, RESTORING);
        self.append_with(write, std::slice::from_ref(first_record)).map(drop)
    }

    /// Writes what was salvaged to an empty directory.
    pub fn create(dir: &Path, Salvaged { head, messages, holes, is_restoring }: &Salvaged) -> Result<(), StoreError> {
        let mut store = Self::open_if_intact(dir)?;
        // A later salvage keeps or loses each write as a whole, so each batch gets a write of its own.
        for batch in messages.split_inclusive(|message| !message.continues) {
            let mut write = store.database.batch();
            for Message { index, subject, payload, continues } in batch {
                let unknown = || StoreError::damaged(format!("the record at index {index} has an unknown subject"));
                insert(&mut write, &store.view, *index, subject.ok_or_else(unknown)?, payload, *continues);
            }
            write.insert(&store.meta, HEAD, head.encode());
            write.commit()?;
        }
        let mut write = store.database.batch();
        write.insert(&store.meta, HOLES, encode_holes(holes));
        if *is_restoring {
            write.insert(&store.meta, RESTORING, []);
        }
        Ok(store.commit(write, *head)?)
    }

    fn is_restoring(&self) -> Result<bool, StoreError> {
        Ok(self.meta.contains_key(RESTORING)?)
    }

    fn open_or_salvage(dir: &Path) -> Result<Self, LogError> {
        let place = dir.display();
        let failed = |error| match error {
            StoreError::Locked => LogError::Unusable(format!("the log in {place} is in use by another orchd")),
            StoreError::Log(error) => error,
            error => LogError::Unusable(format!("cannot open the log in {place}: {error}")),
        };
        let damage = match Self::open_if_intact(dir) {
            Err(StoreError::Damaged(damage)) => damage,
            opened => return opened.map_err(failed),
        };
        let aside = salvage::replace(dir).map_err(|error| {
            let remedy = match error {
                StoreError::Damaged(_) => "Move the directory away, and restore a backup",
                _ => "A salvage needs room for a copy of the directory beside it, and the right to rename both",
            };
            LogError::Unusable(format!(
                "the embedded log in {place} is damaged on its disk: {damage}. It cannot be salvaged, and is left as \
                 it is: {error}. {remedy}"
            ))
        })?;
        let store = Self::open_if_intact(dir).map_err(failed)?;
        let loss = if store.view.holes().next().is_some() { "Some records are lost" } else { "No record is lost" };
        tracing::warn!(
            "the embedded log in {place} was damaged on its disk: {damage}. {loss}. It was rebuilt from all that is \
             sound, and the damaged files are kept in {}. Check the disk",
            aside.display()
        );
        Ok(store)
    }

    fn open_if_intact(dir: &Path) -> Result<Self, StoreError> {
        let is_written = Directory::lock(dir)?.prepare()?;
        let database = Database::builder(dir).cache_size(CACHE_BYTES).worker_threads(1).open()?;
        let options = || KeyspaceCreateOptions::default().max_memtable_size(MEMTABLE_BYTES);
        let keyspace = |name| database.keyspace(name, options);
        let meta = keyspace("meta")?;
        let messages = keyspace("messages")?;
        let subjects = keyspace("subjects")?;
        if !is_written {
            meta.insert(HEAD, Head::empty(Epoch::random(&mut Entropy::from_os()), Index(1)).encode())?;
        }
        // This also fsyncs what a killed process wrote and never synced, before any reader acts on it.
        database.persist(PersistMode::SyncAll)?;
        meta.iter().try_for_each(|item| item.key().map(drop))?;
        let head = Head::decode(&meta.get(HEAD)?.unwrap_or_default())?;
        let recorded_holes = decode_holes(&meta.get(HOLES)?.unwrap_or_default()).into();
        let view = View { head, recorded_holes, snapshot: database.snapshot(), messages, subjects };
        view.verify()?;
        Ok(Self {
            dir: dir.to_owned(),
            view: Arc::new(view),
            last_by_subject: HashMap::new(),
            broken: None,
            meta,
            database,
        })
    }

    /// Why writes fail, if they do.
    pub fn outage(&self) -> Option<&Outage> {
        self.broken.as_ref()
    }

    /// Whether a write has failed, and the disk has enough free space to try again.
    pub fn wants_reopening(&self) -> bool {
        self.broken.is_some() && has_free_space(&self.dir)
    }

    /// Closes and reopens the store, once no reader holds its view. The caller must ensure that no new reader can get
    /// the view.
    pub fn reopen(self) -> Result<Self, LogError> {
        while Arc::strong_count(&self.view) > 1 {
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
        let dir = self.dir.clone();
        drop(self);
        Self::open(&dir)
    }

    fn ensure_writable(&self) -> Result<(), LogError> {
        self.broken.clone().map_or(Ok(()), |outage| Err(LogError::Unavailable(outage)))
    }

    pub fn view(&self) -> Arc<View> {
        self.view.clone()
    }

    /// Appends each batch whose expected index is right, with one fsync for all of them.
    pub fn append(&mut self, batches: &[Batch]) -> Result<Vec<Appended>, LogError> {
        self.append_with(self.database.batch(), batches)
    }

    fn append_with(&mut self, mut write: OwnedWriteBatch, batches: &[Batch]) -> Result<Vec<Appended>, LogError> {
        self.ensure_writable()?;
        for batch in batches {
            if !self.last_by_subject.contains_key(&batch.subject()) {
                self.last_by_subject.insert(batch.subject(), self.view.last_on(batch.subject())?);
            }
        }
        let Head { epoch, mut extent } = self.view.head;
        let stage = |batch: &Batch| {
            let last = self.last_by_subject[&batch.subject()];
            let expect = batch.expect();
            // A batch must expect its subject's last index. The exception is a writer that read a later record, which
            // has since been lost in a hole. That writer is not stale.
            if last != expect && !(last < expect && self.view.hole_at(expect).is_some()) {
                return Appended::Conflict { last };
            }
            let first = extent.last.next();
            for (position, record) in batch.records().iter().enumerate() {
                extent.last = extent.last.next();
                extent.bytes += record.payload.len() as u64;
                let continues = position + 1 < batch.records().len();
                insert(&mut write, &self.view, extent.last, record.subject, &record.payload, continues);
                self.last_by_subject.insert(record.subject, extent.last);
            }
            Appended::At { first, last: extent.last }
        };
        let appended = batches.iter().map(stage).collect();
        if !write.is_empty() {
            self.commit(write, Head { epoch, extent })?;
        }
        Ok(appended)
    }

    pub fn purge(&mut self, through: Cursor) -> Result<(), LogError> {
        self.ensure_writable()?;
        match self.view.hole_at(through.index) {
            // A reader skips a hole as a whole, so a purge normally cannot end inside one. The exception is a cursor
            // that names a record: its reader got it before the damage happened.
            Some(hole) if through.index < hole.last && through.record.is_none() => {
                return Err(LogError::BadCut { index: through.index });
            }
            None if !self.view.check_cut(through)? => return Ok(()),
            _ => {}
        }
        self.last_by_subject.clear();
        let view = self.view();
        let mut write = self.database.batch();
        let mut head = view.head;
        for message in view.scan(Index::ZERO, Scope::All) {
            let Message { index, subject, payload, continues } = message?;
            if index > through.index {
                break;
            }
            write.remove(&view.messages, message_key(index));
            if let Some(subject) = subject {
                write.remove(&view.subjects, subject_key(subject, index));
            }
            head.extent.first = index.next();
            head.extent.bytes = head.extent.bytes.saturating_sub(payload.len() as u64);
            if write.len() >= 2 * PURGE_STEP && !continues {
                self.commit(std::mem::replace(&mut write, self.database.batch()), head)?;
            }
        }
        head.extent.first = through.index.next();
        self.commit(write, head)
    }

    pub fn advance_epoch(&mut self, epoch: Epoch) -> Result<(), LogError> {
        self.ensure_writable()?;
        self.commit(self.database.batch(), Head { epoch, ..self.view.head })
    }

    fn commit(&mut self, mut write: OwnedWriteBatch, head: Head) -> Result<(), LogError> {
        write.insert(&self.meta, HEAD, head.encode());
        if let Err(error) = write.durability(Some(PersistMode::SyncData)).commit() {
            let outage =
                if has_free_space(&self.dir) { StoreError::from(error).into_outage() } else { Outage::DiskFull };
            self.broken = Some(outage.clone());
            return Err(LogError::Unanswered(outage));
        }
        self.view = Arc::new(View { head, snapshot: self.database.snapshot(), ..View::clone(&self.view) });
        Ok(())
    }
}

fn insert(write: &mut OwnedWriteBatch, view: &View, index: Index, subject: Subject, payload: &[u8], continues: bool) {
    write.insert(&view.messages, message_key(index), encode_message(continues, subject, payload));
    write.insert(&view.subjects, subject_key(subject, index), []);
}

/// Whether the disk has enough free space to reopen a store.
pub fn has_free_space(dir: &Path) -> bool {
    let free_bytes = |disk: rustix::fs::StatVfs| disk.f_bavail.saturating_mul(disk.f_frsize);
    rustix::fs::statvfs(dir).map_or(true, |disk| free_bytes(disk) >= BYTES_TO_REOPEN)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_newer_format_is_refused() {
        let dir = tempfile::tempdir().unwrap();
        Store::open(dir.path()).unwrap().meta.insert(HEAD, [2]).unwrap();
        let error = Store::open(dir.path()).err().unwrap().to_string();
        assert!(error.contains("format 2") && error.contains("upgrade orch"), "{error}");
    }
}
