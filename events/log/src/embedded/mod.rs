//! The log in a local directory, for one process that has no NATS.
//!
//! One thread does all the writing. It takes all the appends that are queued, and fsyncs them together before it
//! replies to any. Readers see only what has been fsynced. After a write has failed, the next write that finds free
//! space on the disk reopens the store.
//!
//! Opening checks the whole store. If any of it is damaged, a *salvage* sets the files aside unchanged, and builds a
//! new store from every intact record, with a hole for each span that is lost.

mod directory;
mod error;
mod format;
mod health;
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
use orch_model::{Cursor, Delivery, Entry, Epoch, Index, Subject};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::{JoinHandle, spawn_blocking};

use self::health::Health;
use self::store::Store;
use self::view::View;
use super::local::{Snapshot, Wakers};
use super::{Appended, Divergence, Extent, Log, LogError, Reader, Scope, Successor};
use crate::fault::Fault;

/// How many writes may be queued for the writing thread, which is also the most that share one fsync.
const QUEUE: usize = 1_024;

/// A [`Log`] in a local directory. Clones share one log. The directory is unlocked once all clones and their readers
/// are dropped.
#[derive(Clone)]
pub struct EmbeddedLog(Arc<Handle>);

/// The order of the fields matters: dropping `writes` closes the queue, which ends the thread that `_thread` then
/// joins.
struct Handle {
    writes: mpsc::Sender<Write>,
    _thread: JoinOnDrop,
    shared: Arc<Shared>,
}

struct Shared {
    dir: PathBuf,
    epoch: Epoch,
    /// This lock is held while the store is reopened, so only threads that may block take it.
    view: Mutex<Result<Arc<View>, LogError>>,
    /// This holds an error once [`Log::advance_epoch`] has given the log another epoch.
    extent: Mutex<Result<Extent, LogError>>,
    health: Mutex<Health>,
    wakers: Wakers,
}

impl Shared {
    /// Makes the store's current state visible to readers. The caller passes the locked `self.view`. The extent changes
    /// under that lock, so no reader can see a new extent and then an old view.
    fn publish(&self, locked_view: &mut Result<Arc<View>, LogError>, store: &Store) {
        let expected = self.epoch;
        let found = store.view().epoch();
        *self.extent.lock() = if found == expected {
            Ok(store.view().extent())
        } else {
            Err(Divergence::Epoch { expected, found }.into())
        };
        *locked_view = Ok(store.view());
        let mut health = self.health.lock();
        health.holes = store.view().holes().collect();
        health.outage = store.outage().cloned();
    }

    /// Reopens the store after a failed write. If that fails although the disk has space, the log is closed for readers
    /// too.
    fn reopen(&self, store: Store) -> Option<Store> {
        let mut locked_view = self.view.lock();
        *locked_view = Err(LogError::Unusable("the embedded log is closed".into()));
        let reopened = store.reopen();
        self.health.lock().unreadable = reopened.as_ref().err().cloned();
        let store = reopened.map_err(|error| *locked_view = Err(error)).ok()?;
        self.publish(&mut locked_view, &store);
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

/// An empty log that a restore has created. It cannot be opened until [`complete`](Self::complete) has appended its
/// first record. Its methods block.
pub struct Reserved(Store);

impl Reserved {
    /// Prepares `dir` for a log whose first record is to be at `first`. It fails if `dir` holds a log that is not
    /// empty.
    pub fn new(dir: &Path, epoch: Epoch, first: Index) -> Result<Self, LogError> {
        Store::reserve(dir, epoch, first).map(Self)
    }

    pub fn complete(self, first_record: &Batch) -> Result<(), LogError> {
        self.0.complete(first_record)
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
            health: Mutex::new(Health { holes: store.view().holes().collect(), ..Health::default() }),
            wakers: Wakers::default(),
        });
        let (writes, queue) = mpsc::channel(QUEUE);
        let for_thread = shared.clone();
        let thread =
            thread::Builder::new().name("orch-log".into()).spawn(move || run_writer(store, queue, &for_thread));
        let thread = thread.map_err(|error| LogError::Unusable(format!("cannot start the log's thread: {error}")))?;
        Ok(Self(Arc::new(Handle { writes, _thread: JoinOnDrop(Some(thread)), shared })))
    }

    /// Runs `read` on the current view, on a thread that may block.
    fn read_view<T: Send + 'static>(
        &self,
        read: impl FnOnce(&View) -> Result<T, LogError> + Send + 'static,
    ) -> JoinHandle<Result<T, LogError>> {
        let shared = Arc::clone(&self.0.shared);
        spawn_blocking(move || {
            let view = shared.view.lock().clone()?;
            read(&view).inspect_err(|error| {
                if matches!(error, LogError::Unusable(_)) {
                    shared.health.lock().unreadable = Some(error.clone());
                }
            })
        })
    }

    async fn write<T>(&self, write: impl FnOnce(Reply<T>) -> Write) -> Result<T, LogError> {
        let (reply, result) = oneshot::channel();
        self.0.writes.send(write(reply)).await.map_err(shutdown_error)?;
        result.await.map_err(|error| LogError::Unanswered(super::Outage::Other(error.to_string())))?
    }
}

fn shutdown_error(_: impl std::error::Error) -> LogError {
    LogError::Unusable("the embedded log has shut down".into())
}

/// The writing thread's loop.
fn run_writer(mut store: Store, mut queue: mpsc::Receiver<Write>, shared: &Shared) {
    let mut waiting = Vec::new();
    // The subjects of writes that failed but may turn out to be on the disk. Their readers are woken after reopening.
    let mut in_doubt = Vec::new();
    while queue.blocking_recv_many(&mut waiting, QUEUE) > 0 {
        if store.wants_reopening() {
            let reopened = shared.reopen(store);
            shared.wakers.wake(in_doubt.drain(..));
            let Some(reopened) = reopened else { return };
            store = reopened;
        }
        let mut batches = Vec::new();
        let mut replies = Vec::new();
        for write in waiting.drain(..) {
            match write {
                Write::Append(batch, reply) => {
                    batches.push(batch);
                    replies.push(reply);
                }
                Write::Purge(through, reply) => {
                    let purged = store.purge(through);
                    shared.publish(&mut shared.view.lock(), &store);
                    let _ = reply.send(purged);
                }
                Write::Renew(epoch, reply) => {
                    let renewed = store.advance_epoch(epoch);
                    shared.publish(&mut shared.view.lock(), &store);
                    let _ = reply.send(renewed);
                }
            }
        }
        let appended = store.append(&batches);
        shared.publish(&mut shared.view.lock(), &store);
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

/// Joins the thread when it is dropped.
struct JoinOnDrop(Option<thread::JoinHandle<()>>);

impl Drop for JoinOnDrop {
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
        let checked = self.read_view(move |view| view.check_resume(after, scope)).await.map_err(shutdown_error)?;
        let mut reader = EmbeddedReader { log: self.clone(), changes, checked, cursor: after, scope, reading: None };
        reader.changes.mark_changed();
        Ok(Box::new(reader))
    }

    async fn extent(&self) -> Result<Extent, LogError> {
        self.0.shared.extent.lock().clone()
    }

    async fn last_on(&self, subject: Subject) -> Result<Index, LogError> {
        self.read_view(move |view| view.last_on(subject)).await.map_err(shutdown_error)?
    }

    async fn get(&self, index: Index) -> Result<Option<Entry>, LogError> {
        self.read_view(move |view| view.entry(index)).await.map_err(shutdown_error)?
    }

    async fn successor(&self, subject: Subject, after: Index) -> Result<Successor, LogError> {
        self.read_view(move |view| view.find_successor(subject, after)).await.map_err(shutdown_error)?
    }

    async fn purge(&self, through: Cursor) -> Result<(), LogError> {
        self.write(|reply| Write::Purge(through, reply)).await
    }

    async fn advance_epoch(&self, epoch: Epoch) -> Result<(), LogError> {
        self.extent().await?;
        self.write(|reply| Write::Renew(epoch, reply)).await
    }

    async fn faults(&self) -> Vec<Fault> {
        let health = self.0.shared.health.lock().clone();
        health.faults(&self.0.shared.dir)
    }
}

struct EmbeddedReader {
    log: EmbeddedLog,
    /// This is marked as changed whenever there may be something to read.
    changes: watch::Receiver<()>,
    /// The error that has ended this reader, if any: an invalid starting cursor, or a failed read.
    checked: Result<(), LogError>,
    cursor: Cursor,
    scope: Scope,
    /// The read in progress. It is kept here, so that a cancelled `next` does not waste it.
    reading: Option<JoinHandle<Result<Option<Delivery>, LogError>>>,
}

#[async_trait]
impl Reader for EmbeddedReader {
    async fn next(&mut self) -> Result<Delivery, LogError> {
        loop {
            self.checked.clone()?;
            let Some(reading) = &mut self.reading else {
                self.changes.changed().await.map_err(shutdown_error)?;
                let cursor = self.cursor;
                let scope = self.scope;
                self.reading = Some(self.log.read_view(move |view| view.deliver_up_to_hole(cursor, scope)));
                continue;
            };
            let read = reading.await.map_err(shutdown_error).flatten();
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
