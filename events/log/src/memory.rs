//! A log in memory, for tests and the simulator. [`MemoryCore`] is synchronous and deterministic, and [`MemoryLog`]
//! shares one between tasks.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Bound;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use orch_model::draft::Batch;
use orch_model::{Cursor, Delivery, Entropy, Entry, Epoch, Index, Subject};
use parking_lot::Mutex;
use tokio::sync::watch;

use super::local::{Snapshot, Wakers};
use super::message::Message;
use super::{Appended, Extent, Log, LogError, Reader, Scope, Successor};

/// The messages of an in-memory log. Each method keeps the contract of the method of the same name in [`Log`].
#[derive(Debug, Clone)]
pub struct MemoryCore {
    epoch: Epoch,
    messages: VecDeque<Message>,
    by_subject: BTreeMap<Subject, BTreeSet<Index>>,
    extent: Extent,
}

impl MemoryCore {
    pub fn new(epoch: Epoch) -> Self {
        let extent = Extent { first: Index(1), last: Index::ZERO, bytes: 0 };
        Self { epoch, messages: VecDeque::new(), by_subject: BTreeMap::new(), extent }
    }

    pub fn epoch(&self) -> Epoch {
        self.epoch
    }

    pub fn extent(&self) -> Extent {
        self.extent
    }

    pub fn advance_epoch(&mut self, epoch: Epoch) {
        self.epoch = epoch;
    }

    pub fn append(&mut self, batch: &Batch) -> Appended {
        let last = self.last_on(batch.subject());
        if last != batch.expect() {
            return Appended::Conflict { last };
        }
        let first = self.extent.last.next();
        for (position, record) in batch.records().iter().enumerate() {
            self.store(record.subject, record.payload.clone(), position + 1 < batch.records().len());
        }
        Appended::At { first, last: self.extent.last }
    }

    /// Stores arbitrary bytes without fencing, as another client with access to the stream could. This is for tests.
    pub fn plant(&mut self, subject: Subject, payload: Bytes) -> Index {
        self.store(subject, payload, false);
        self.extent.last
    }

    /// The next delivery after `after`, or `None` at the end of the log.
    pub fn read(&self, after: Cursor, scope: Scope) -> Result<Option<Delivery>, LogError> {
        self.check_resume(after, scope)?;
        self.deliver(after, scope)
    }

    pub fn last_on(&self, subject: Subject) -> Index {
        self.by_subject.get(&subject).and_then(BTreeSet::last).copied().unwrap_or(Index::ZERO)
    }

    pub fn successor(&self, subject: Subject, after: Index) -> Result<Successor, LogError> {
        self.find_successor(subject, after)
    }

    pub fn purge(&mut self, through: Cursor) -> Result<(), LogError> {
        if self.check_cut(through)? {
            let count = self.offset(through.index.next());
            self.extent.bytes -= self.messages.drain(..count).map(|gone| gone.payload.len() as u64).sum::<u64>();
            self.extent.first = through.index.next();
            self.by_subject.retain(|_, indexes| {
                *indexes = indexes.split_off(&through.index.next());
                !indexes.is_empty()
            });
        }
        Ok(())
    }

    fn store(&mut self, subject: Subject, payload: Bytes, continues: bool) {
        let index = self.extent.last.next();
        self.extent.last = index;
        self.extent.bytes += payload.len() as u64;
        self.by_subject.entry(subject).or_default().insert(index);
        self.messages.push_back(Message { index, subject: Some(subject), payload, continues });
    }

    /// How many of the messages lie before `index`.
    fn offset(&self, index: Index) -> usize {
        index.0.saturating_sub(self.extent.first.0).min(self.messages.len() as u64) as usize
    }
}

impl Snapshot for MemoryCore {
    fn epoch(&self) -> Epoch {
        self.epoch
    }

    fn extent(&self) -> Extent {
        self.extent
    }

    fn scan(&self, after: Index, scope: Scope) -> impl Iterator<Item = Result<Message, LogError>> {
        let messages: Box<dyn Iterator<Item = &Message>> = match scope {
            Scope::All => Box::new(self.messages.range(self.offset(after.next())..)),
            Scope::Only(subject) => Box::new(
                (self.by_subject.get(&subject).into_iter())
                    .flat_map(move |indexes| indexes.range((Bound::Excluded(after), Bound::Unbounded)))
                    .map(|&index| &self.messages[self.offset(index)]),
            ),
        };
        messages.cloned().map(Ok)
    }
}

/// A [`Log`] in memory. Clones share one log.
#[derive(Debug, Clone)]
pub struct MemoryLog {
    core: Arc<Mutex<MemoryCore>>,
    wakers: Arc<Wakers>,
}

impl Default for MemoryLog {
    fn default() -> Self {
        Self::new(Epoch::random(&mut Entropy::from_os()))
    }
}

impl MemoryLog {
    pub fn new(epoch: Epoch) -> Self {
        Self { core: Arc::new(Mutex::new(MemoryCore::new(epoch))), wakers: Arc::default() }
    }

    /// See [`MemoryCore::plant`].
    pub fn plant(&self, subject: Subject, payload: Bytes) -> Index {
        let index = self.core.lock().plant(subject, payload);
        self.wakers.wake([subject]);
        index
    }

    /// Every record that the log still holds.
    pub fn entries(&self) -> Result<Vec<Entry>, LogError> {
        let core = self.core.lock();
        let mut cursor = Cursor { index: Index(core.extent.first.0 - 1), record: None };
        let mut entries = Vec::new();
        while let Some(delivery) = core.deliver(cursor, Scope::All)? {
            entries.extend(delivery.entries);
            cursor = delivery.cursor;
        }
        Ok(entries)
    }
}

#[async_trait]
impl Log for MemoryLog {
    fn epoch(&self) -> Epoch {
        self.core.lock().epoch
    }

    async fn append(&self, batch: &Batch) -> Result<Appended, LogError> {
        let appended = self.core.lock().append(batch);
        self.wakers.wake(batch.records().iter().map(|record| record.subject));
        Ok(appended)
    }

    async fn read(&self, after: Cursor, scope: Scope) -> Result<Box<dyn Reader>, LogError> {
        let checked = self.core.lock().check_resume(after, scope);
        let changes = self.wakers.watch(scope);
        Ok(Box::new(MemoryReader { log: self.clone(), changes, checked, cursor: after, scope }))
    }

    async fn extent(&self) -> Result<Extent, LogError> {
        Ok(self.core.lock().extent)
    }

    async fn last_on(&self, subject: Subject) -> Result<Index, LogError> {
        Ok(self.core.lock().last_on(subject))
    }

    async fn get(&self, index: Index) -> Result<Option<Entry>, LogError> {
        self.core.lock().entry(index)
    }

    async fn successor(&self, subject: Subject, after: Index) -> Result<Successor, LogError> {
        self.core.lock().successor(subject, after)
    }

    async fn purge(&self, through: Cursor) -> Result<(), LogError> {
        self.core.lock().purge(through)
    }
}

struct MemoryReader {
    log: MemoryLog,
    changes: watch::Receiver<()>,
    /// The result of validating the reader's starting cursor. `next` returns it if it is an error.
    checked: Result<(), LogError>,
    cursor: Cursor,
    scope: Scope,
}

#[async_trait]
impl Reader for MemoryReader {
    async fn next(&mut self) -> Result<Delivery, LogError> {
        self.checked.clone()?;
        loop {
            if let Some(delivery) = self.log.core.lock().deliver(self.cursor, self.scope)? {
                self.cursor = delivery.cursor;
                return Ok(delivery);
            }
            self.changes.changed().await.expect("the reader's own handle keeps the sender");
        }
    }
}
