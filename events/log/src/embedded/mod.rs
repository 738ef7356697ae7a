//! The log in a local directory, for one process that has no NATS.
//!
//! One thread does all the writing. It takes whatever appends are waiting, and syncs them to disk together before it
//! answers any. Readers see only what has been synced. After a write has failed, the next one that finds room on the
//! disk opens the store again.
//!
//! Opening checks all of the store. If any of it is damaged, a salvage keeps the files as they are, and makes a new
//! store of every sound record, with a hole for each span that is lost.

mod condition;
mod directory;
mod error;
mod format;
mod journal;
mod salvage;
mod store;
mod table;
mod view;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;

use async_trait::async_trait;
use orch_model::draft::Batch;
use orch_model::{Cursor, Delivery, Epoch, Index, Subject};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::{JoinHandle, spawn_blocking};

use self::condition::Condition;
use self::store::Store;
use self::view::View;
use super::local::{Snapshot, Wakers};
use super::{Appended, Divergence, Extent, Log, LogError, Reader, Scope, Successor};
use crate::fault::Fault;

/// How many writes wait for the writing thread, and so the most that share one sync.
const QUEUE: usize = 1_024;

/// Clones share one log. The directory is released once they and their readers are gone.
#[derive(Clone)]
pub struct EmbeddedLog(Arc<Handle>);

/// The fields are dropped in this order: closing the queue is what ends the thread.
struct Handle {
    writes: mpsc::Sender<Write>,
    _thread: Joined,
    shared: Arc<Shared>,
}

struct Shared {
    dir: PathBuf,
    epoch: Epoch,
    /// Held while the store is opened again, so only threads that may block take it.
    view: Mutex<Result<Arc<View>, LogError>>,
    /// An error once the log has taken another epoch.
    extent: Mutex<Result<Extent, LogError>>,
    condition: Mutex<Condition>,
    wakers: Wakers,
}

impl Shared {
    /// Nobody can see one of the two new, and then the other old.
    fn show(&self, slot: &mut Result<Arc<View>, LogError>, store: &Store) {
        let (expected, found) = (self.epoch, store.view().epoch());
        *self.extent.lock() = if found == expected {
            Ok(store.view().extent())
        } else {
            Err(Divergence::Epoch { expected, found }.into())
        };
        *slot = Ok(store.view());
        let mut condition = self.condition.lock();
        (condition.holes, condition.outage) = (store.view().holes().collect(), store.outage().cloned());
    }

    /// A store that has room and still does not open ends the log, for its readers too.
    fn reopen(&self, store: Store) -> Option<Store> {
        let mut slot = self.view.lock();
        *slot = Err(LogError::Unusable("the embedded log is closed".into()));
        let reopened = store.reopen();
        self.condition.lock().unreadable = reopened.as_ref().err().cloned();
        let store = reopened.map_err(|error| *slot = Err(error)).ok()?;
        self.show(&mut slot, &store);
        tracing::info!("the embedded log takes writes again");
        Some(store)
    }
}

type Reply<T> = oneshot::Sender<Result<T, LogError>>;

enum Write {
    Append(Batch, Reply<Appended>),
    Purge(Cursor, Reply<()>),
    Renew(Epoch, Reply<()>),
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
        let shared = Arc::new(Shared {
            dir: dir.as_ref().to_owned(),
            epoch: store.view().epoch(),
            view: Mutex::new(Ok(store.view())),
            extent: Mutex::new(Ok(store.view().extent())),
            condition: Mutex::new(Condition { holes: store.view().holes().collect(), ..Condition::default() }),
            wakers: Wakers::default(),
        });
        let (writes, queue) = mpsc::channel(QUEUE);
        let for_thread = shared.clone();
        let thread = thread::Builder::new().name("orch-log".into()).spawn(move || write(store, queue, &for_thread));
        let thread = thread.map_err(|error| LogError::Unusable(format!("cannot start the log's thread: {error}")))?;
        Ok(Self(Arc::new(Handle { writes, _thread: Joined(Some(thread)), shared })))
    }

    fn look<T: Send + 'static>(
        &self,
        look: impl FnOnce(&View) -> Result<T, LogError> + Send + 'static,
    ) -> JoinHandle<Result<T, LogError>> {
        let shared = Arc::clone(&self.0.shared);
        spawn_blocking(move || {
            let view = shared.view.lock().clone()?;
            look(&view).inspect_err(|error| {
                if matches!(error, LogError::Unusable(_)) {
                    shared.condition.lock().unreadable = Some(error.clone());
                }
            })
        })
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
    // The subjects of writes that failed, and that may turn out to be on the disk after all.
    let mut in_doubt = Vec::new();
    while queue.blocking_recv_many(&mut waiting, QUEUE) > 0 {
        if store.wants_reopening() {
            let reopened = shared.reopen(store);
            shared.wakers.wake(in_doubt.drain(..));
            let Some(reopened) = reopened else { return };
            store = reopened;
        }
        let (mut batches, mut replies) = (Vec::new(), Vec::new());
        for write in waiting.drain(..) {
            match write {
                Write::Append(batch, reply) => {
                    batches.push(batch);
                    replies.push(reply);
                }
                Write::Purge(through, reply) => {
                    let purged = store.purge(through);
                    shared.show(&mut shared.view.lock(), &store);
                    let _ = reply.send(purged);
                }
                Write::Renew(epoch, reply) => {
                    let renewed = store.renew(epoch);
                    shared.show(&mut shared.view.lock(), &store);
                    let _ = reply.send(renewed);
                }
            }
        }
        let appended = store.append(&batches);
        shared.show(&mut shared.view.lock(), &store);
        let subjects = batches.iter().flat_map(Batch::records).map(|record| record.subject);
        if appended.as_ref().is_err_and(LogError::may_have_stored) {
            in_doubt.extend(subjects);
        } else {
            shared.wakers.wake(subjects);
        }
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
        self.0.shared.epoch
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
        self.0.shared.extent.lock().clone()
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

    async fn renew(&self, epoch: Epoch) -> Result<(), LogError> {
        self.extent().await?;
        self.write(|reply| Write::Renew(epoch, reply)).await
    }

    async fn faults(&self) -> Vec<Fault> {
        let condition = self.0.shared.condition.lock().clone();
        condition.faults(&self.0.shared.dir)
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
                self.reading = Some(self.log.look(move |view| view.deliver_up_to_hole(cursor, scope)));
                continue;
            };
            let read = reading.await.map_err(shut_down).flatten();
            self.reading = None;
            match read {
                Ok(Some(delivery)) => {
                    self.cursor = delivery.cursor;
                    if self.cursor.index < self.log.extent().await?.last {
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
