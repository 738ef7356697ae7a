//! Gets each act into the audit trail exactly once, whatever crashes and whichever reply is lost.
//!
//! [`Trail::record`] counts an act, writes it to the [`Spool`], and waits until the [`Appender`] has put it in the log.
//! If the log does not take it, the spool is synced instead, and the entry waits there.

mod appender;
mod files;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use orch_api_core::audit::{Backlog, Change, Key, Tally, Ticket, Who};
use orch_model::Actor;
use orch_model::audit::{Act, Occurrences};
use orch_replica::Replica;
use orch_runtime::Env;
use tokio::sync::{Mutex, Notify, watch};

pub use self::appender::Appender;
pub use self::files::SpoolFiles;

/// How long an act waits for the log before it settles for the disk.
const LOG_TIME: Duration = Duration::from_secs(2);

/// Where the backlog is kept across crashes. Every method may block.
pub trait Spool: Send + 'static {
    /// Stores `changes`, which have led to `backlog`, so that they survive a crash of the process.
    fn write(&mut self, changes: &[Change], backlog: &Backlog) -> io::Result<()>;

    /// Makes `backlog` survive a loss of power, even if an earlier write has failed.
    fn sync(&mut self, backlog: &Backlog) -> io::Result<()>;
}

/// The spool of a service that has no data directory. Its entries wait in memory.
pub struct NoSpool;

impl Spool for NoSpool {
    fn write(&mut self, _: &[Change], _: &Backlog) -> io::Result<()> {
        Ok(())
    }

    fn sync(&mut self, _: &Backlog) -> io::Result<()> {
        Ok(())
    }
}

/// Neither the log nor the disk has taken an entry. The entry stays in memory, and is appended if the log returns.
#[derive(Debug, thiserror::Error)]
#[error("the log does not take the entry ({log}), and neither does this api service's disk ({disk})")]
pub struct NotRecorded {
    log: String,
    disk: io::Error,
}

/// A handle for recording acts. Cloning it is cheap.
#[derive(Clone)]
pub struct Trail(Arc<Shared>);

struct Shared {
    env: Env,
    books: Arc<Mutex<Books>>,
    progress: watch::Sender<Progress>,
    /// Wakes the appender.
    work: Notify,
}

/// The tally and its spool. They are under one lock, so that the spool has the changes in their order.
struct Books {
    tally: Tally,
    spool: Box<dyn Spool>,
    /// The entries up to this ticket have been synced to the spool.
    synced: Ticket,
}

#[derive(Default)]
struct Progress {
    /// The entries up to this ticket are in the log.
    appended: Ticket,
    /// Why the log does not take entries. While this is set, no act waits for the log.
    stall: Option<String>,
    /// How many entries are not in the log yet.
    backlog: usize,
}

impl Books {
    /// A failure is not passed on, because the log may still take the entries. If it does not, the sync fails too.
    fn write(&mut self, changes: &[Change]) {
        if let Err(error) = self.spool.write(changes, self.tally.backlog()) {
            tracing::debug!(%error, "the audit trail's spool cannot be written");
        }
    }

    fn sync(&mut self) -> io::Result<()> {
        self.spool.sync(self.tally.backlog())?;
        self.synced = self.tally.last_issued();
        Ok(())
    }
}

impl Trail {
    /// `backlog` is what `spool` holds from an earlier run, and `service` is this service's own actor.
    pub fn new(replica: Replica, service: Actor, spool: Box<dyn Spool>, backlog: Backlog) -> (Self, Appender) {
        let progress = watch::Sender::new(Progress { backlog: backlog.entry_count(), ..Progress::default() });
        let books = Books { tally: Tally::new(service.clone(), backlog), spool, synced: Ticket::default() };
        let env = replica.env().clone();
        let trail = Self(Arc::new(Shared { env, books: Arc::new(Mutex::new(books)), progress, work: Notify::new() }));
        (trail.clone(), Appender::new(trail, replica, service))
    }

    /// Succeeds once the acts may be answered. An act that was counted stays counted if this fails or is dropped.
    pub async fn record(&self, who: Who, acts: Vec<Act>) -> Result<(), NotRecorded> {
        if acts.is_empty() {
            return Ok(());
        }
        let trail = self.clone();
        let count = move |books: &mut Books| {
            let now = trail.0.env.now();
            let (changes, tickets): (Vec<_>, Vec<_>) =
                acts.into_iter().map(|act| books.tally.count(&who, act, now)).unzip();
            books.write(&changes);
            if books.tally.has_due_entries() {
                trail.0.work.notify_one();
            }
            tickets.into_iter().max().unwrap_or_default()
        };
        let ticket = self.with_books(count).await;
        let Err(log) = self.until_appended(ticket).await else { return Ok(()) };
        let synced = self.with_books(move |books| if books.synced < ticket { books.sync() } else { Ok(()) }).await;
        synced.map_err(|disk| NotRecorded { log, disk })
    }

    /// Appends the repeats that are counted so far. If the log does not take them, it syncs the spool and says why.
    pub async fn flush(&self) -> Result<(), String> {
        let ticket = self.with_books(|books| books.tally.flush()).await;
        self.0.work.notify_one();
        let appended = self.until_appended(ticket).await;
        if appended.is_err()
            && let Err(error) = self.with_books(Books::sync).await
        {
            tracing::warn!("entries of the audit trail are only in memory, as the disk does not take them: {error}");
        }
        appended
    }

    /// The entries that are not known to be in the log.
    pub async fn backlog(&self) -> Vec<(Key, Occurrences)> {
        self.0.books.lock().await.tally.backlog().entries().map(|(key, count)| (key.clone(), *count)).collect()
    }

    /// How many entries are not known to be in the log, including repeats that wait for their window's end.
    pub fn backlog_len(&self) -> usize {
        self.0.progress.borrow().backlog
    }

    /// Whether entries wait because the log does not take them.
    pub fn is_stalled(&self) -> bool {
        self.0.progress.borrow().stall.is_some()
    }

    /// Waits for the log, unless it is known not to take entries. The error says why it does not.
    async fn until_appended(&self, ticket: Ticket) -> Result<(), String> {
        let mut progress = self.0.progress.subscribe();
        let is_decided = |progress: &Progress| progress.appended >= ticket || progress.stall.is_some();
        self.0.env.timeout(LOG_TIME, async { drop(progress.wait_for(is_decided).await) }).await;
        let mut result = Ok(());
        self.0.progress.send_if_modified(|progress| {
            let is_new_stall = !is_decided(progress);
            if progress.appended < ticket {
                result = Err(progress.stall.get_or_insert_with(|| "it has not answered in time".into()).clone());
            }
            is_new_stall
        });
        result
    }

    /// Runs `work` on a thread that may block. Callers queue for the lock first, so a slow disk takes only one thread.
    async fn with_books<T: Send + 'static>(&self, work: impl FnOnce(&mut Books) -> T + Send + 'static) -> T {
        let mut books = Arc::clone(&self.0.books).lock_owned().await;
        let trail = self.clone();
        let work = move || {
            let output = work(&mut books);
            trail.0.progress.send_if_modified(|progress| {
                progress.backlog = books.tally.backlog().entry_count();
                // No waiter looks at this number.
                false
            });
            output
        };
        self.0.env.blocking(work).await
    }
}
