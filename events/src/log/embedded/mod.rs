//! The log in a local folder, for one process that has no NATS.
//!
//! One thread does all the writing. It takes whatever appends are waiting, and syncs them to disk together before it
//! answers any. Readers see only what has been synced.

mod store;

use std::path::Path;
use std::sync::Arc;
use std::thread;

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::{JoinHandle, spawn_blocking};

use self::store::{Store, View};
use super::local::{Snapshot, Wakers};
use super::{Appended, Batch, Cursor, Delivery, Extent, Log, LogError, Reader, Scope, Successor};
use crate::{Epoch, Index, Subject};

/// How many writes wait for the writing thread, and so the most that share one sync.
const QUEUE: usize = 1_024;

/// Clones share one log. The folder is released once they and their readers are gone.
#[derive(Clone)]
pub struct EmbeddedLog(Arc<Handle>);

/// The fields are dropped in this order: closing the queue is what ends the thread.
struct Handle {
    writes: mpsc::Sender<Write>,
    _thread: Joined,
    shared: Arc<Shared>,
}

struct Shared {
    view: Mutex<Arc<View>>,
    wakers: Wakers,
}

type Reply<T> = oneshot::Sender<Result<T, LogError>>;

enum Write {
    Append(Batch, Reply<Appended>),
    Purge(Cursor, Reply<()>),
}

/// A log that is being restored, and waits for its first record. Its methods block.
pub struct Reserved(Store);

impl Reserved {
    /// The first record is to be at `first`. It replaces no log but an empty one.
    pub fn new(dir: &Path, epoch: Epoch, first: Index) -> Result<Self, LogError> {
        Store::reserve(dir, epoch, first).map(Self)
    }

    pub fn complete(self, opening: &Batch) -> Result<(), LogError> {
        self.0.complete(opening)
    }
}

impl EmbeddedLog {
    /// Opens the log in `dir`, or starts one there. This blocks.
    pub fn open(dir: impl AsRef<Path>) -> Result<Self, LogError> {
        let store = Store::open(dir.as_ref())?;
        let shared = Arc::new(Shared { view: Mutex::new(store.view()), wakers: Wakers::default() });
        let (writes, queue) = mpsc::channel(QUEUE);
        let for_thread = shared.clone();
        let thread = thread::Builder::new().name("orch-log".into()).spawn(move || write(store, queue, &for_thread));
        let thread = thread.map_err(|error| LogError::Unusable(format!("cannot start the log's thread: {error}")))?;
        Ok(Self(Arc::new(Handle { writes, _thread: Joined(Some(thread)), shared })))
    }

    fn view(&self) -> Arc<View> {
        self.0.shared.view.lock().clone()
    }

    fn look<T: Send + 'static>(&self, look: impl FnOnce(&View) -> T + Send + 'static) -> JoinHandle<T> {
        let view = self.view();
        spawn_blocking(move || look(&view))
    }

    async fn write<T>(&self, write: impl FnOnce(Reply<T>) -> Write) -> Result<T, LogError> {
        let (reply, answer) = oneshot::channel();
        self.0.writes.send(write(reply)).await.map_err(shut_down)?;
        answer.await.map_err(|error| LogError::Unanswered(super::Outage::Other(error.to_string())))?
    }
}

fn shut_down(_: impl std::error::Error) -> LogError {
    LogError::Unusable("the embedded log has shut down".into())
}

fn write(mut store: Store, mut queue: mpsc::Receiver<Write>, shared: &Shared) {
    let mut waiting = Vec::new();
    while queue.blocking_recv_many(&mut waiting, QUEUE) > 0 {
        let (mut batches, mut replies) = (Vec::new(), Vec::new());
        for write in waiting.drain(..) {
            match write {
                Write::Append(batch, reply) => {
                    batches.push(batch);
                    replies.push(reply);
                }
                Write::Purge(through, reply) => {
                    let purged = store.purge(through);
                    *shared.view.lock() = store.view();
                    let _ = reply.send(purged);
                }
            }
        }
        let appended = store.append(&batches);
        *shared.view.lock() = store.view();
        shared.wakers.wake(batches.iter().flat_map(Batch::records).map(|record| record.subject));
        for (position, reply) in replies.into_iter().enumerate() {
            let _ = reply.send(appended.as_ref().map(|each| each[position]).map_err(LogError::clone));
        }
    }
}

struct Joined(Option<thread::JoinHandle<()>>);

impl Drop for Joined {
    fn drop(&mut self) {
        let _ = self.0.take().map(thread::JoinHandle::join);
    }
}

#[async_trait]
impl Log for EmbeddedLog {
    fn epoch(&self) -> Epoch {
        self.view().epoch()
    }

    async fn append(&self, batch: &Batch) -> Result<Appended, LogError> {
        self.write(|reply| Write::Append(batch.clone(), reply)).await
    }

    async fn read(&self, after: Cursor, scope: Scope) -> Result<Box<dyn Reader>, LogError> {
        let changes = self.0.shared.wakers.watch(scope);
        let checked = self.look(move |view| view.check_resume(after, scope)).await.map_err(shut_down)?;
        let mut reader = EmbeddedReader { log: self.clone(), changes, checked, cursor: after, scope, reading: None };
        reader.changes.mark_changed();
        Ok(Box::new(reader))
    }

    async fn extent(&self) -> Result<Extent, LogError> {
        Ok(self.view().extent())
    }

    async fn last_on(&self, subject: Subject) -> Result<Index, LogError> {
        self.look(move |view| view.last_on(subject)).await.map_err(shut_down)?
    }

    async fn successor(&self, subject: Subject, after: Index) -> Result<Successor, LogError> {
        self.look(move |view| view.find_successor(subject, after)).await.map_err(shut_down)?
    }

    async fn purge(&self, through: Cursor) -> Result<(), LogError> {
        self.write(|reply| Write::Purge(through, reply)).await
    }
}

struct EmbeddedReader {
    log: EmbeddedLog,
    /// Marked as changed whenever there may be something to read.
    changes: watch::Receiver<()>,
    checked: Result<(), LogError>,
    cursor: Cursor,
    scope: Scope,
    /// Kept here, so that a cancelled `next` does not waste the read.
    reading: Option<JoinHandle<Result<Option<Delivery>, LogError>>>,
}

#[async_trait]
impl Reader for EmbeddedReader {
    async fn next(&mut self) -> Result<Delivery, LogError> {
        loop {
            self.checked.clone()?;
            let Some(reading) = &mut self.reading else {
                self.changes.changed().await.map_err(shut_down)?;
                let (cursor, scope) = (self.cursor, self.scope);
                self.reading = Some(self.log.look(move |view| view.deliver(cursor, scope)));
                continue;
            };
            let read = reading.await.map_err(shut_down).flatten();
            self.reading = None;
            match read {
                Ok(Some(delivery)) => {
                    self.cursor = delivery.cursor;
                    if self.cursor.index < self.log.view().extent().last {
                        self.changes.mark_changed();
                    }
                    return Ok(delivery);
                }
                Ok(None) => {}
                Err(error) => self.checked = Err(error),
            }
        }
    }
}
