//! The simulated log, and each host's unreliable connection to it. [`MemoryCore`] decides what is stored and what is
//! refused.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use orch_log::memory::MemoryCore;
use orch_log::{Appended, Extent, Log, LogError, Outage, Reader, Scope, Successor};
use orch_model::draft::Batch;
use orch_model::{Cursor, Delivery, Epoch, Event, Index, Subject};
use parking_lot::Mutex;

use super::{Host, Journal, Note, Notifier, Point};

const APPEND_TIMEOUT: Duration = Duration::from_secs(2);
/// How long an append that has timed out can still be in flight, in milliseconds.
pub const MAX_APPEND_DELAY_MS: usize = 12_000;

/// The log itself, as the servers hold it.
pub struct Stream {
    core: Mutex<MemoryCore>,
    /// Every batch as it was read back, purged or not. Readers share these, because decoding is most of a run's cost.
    batches: Mutex<Vec<Arc<Delivery>>>,
    appended: Notifier,
    delayed: Mutex<Vec<Batch>>,
    delayed_added: Notifier,
    /// How often the log was rewound. A delayed append does not land after a rewind.
    rewinds: Mutex<usize>,
    journal: Journal,
}

/// A copy of all that the log holds.
#[derive(Clone)]
pub struct LogSnapshot(MemoryCore, Vec<Arc<Delivery>>);

impl Stream {
    pub fn new(epoch: Epoch, journal: Journal) -> Self {
        Self {
            core: Mutex::new(MemoryCore::new(epoch)),
            batches: Mutex::default(),
            appended: Notifier::default(),
            delayed: Mutex::default(),
            delayed_added: Notifier::default(),
            rewinds: Mutex::default(),
            journal,
        }
    }

    pub fn epoch(&self) -> Epoch {
        self.core.lock().epoch()
    }

    pub fn extent(&self) -> Extent {
        self.core.lock().extent()
    }

    pub fn batches(&self) -> Vec<Arc<Delivery>> {
        self.batches.lock().clone()
    }

    pub fn append(&self, batch: &Batch) -> Appended {
        let mut core = self.core.lock();
        let mut batches = self.batches.lock();
        let appended = core.append(batch);
        let end = Cursor { index: batches.last().map_or(Index::ZERO, |last| last.cursor.index), record: None };
        if let Some(delivery) = core.read(end, Scope::All).expect("what was just stored can be read").map(Arc::new) {
            self.journal.add(Note::Logged(Arc::clone(&delivery)));
            batches.push(delivery);
            self.appended.notify();
        }
        appended
    }

    pub fn snapshot(&self) -> LogSnapshot {
        LogSnapshot(self.core.lock().clone(), self.batches())
    }

    pub fn rewind(&self, LogSnapshot(core, batches): LogSnapshot) {
        *self.core.lock() = core;
        *self.batches.lock() = batches;
        self.delayed.lock().clear();
        *self.rewinds.lock() += 1;
    }

    pub fn rewinds(&self) -> usize {
        *self.rewinds.lock()
    }

    /// Gives the log a later epoch.
    pub fn advance_epoch(&self, epoch: Epoch) {
        self.core.lock().advance_epoch(epoch);
    }

    /// Waits for the next append that has timed out and is still in flight.
    pub async fn next_delayed(&self) -> Batch {
        self.delayed_added.until(|| self.delayed.lock().pop()).await
    }

    /// The first batch after `after` that has any entry in `scope`.
    fn deliver(&self, after: Index, scope: Scope) -> Option<Result<Arc<Delivery>, LogError>> {
        let first = self.extent().first;
        if scope == Scope::All && after.next() < first {
            return Some(Err(LogError::Gap { first }));
        }
        let batches = self.batches.lock();
        let from = after.next().max(first);
        let unread = &batches[batches.partition_point(|batch| batch.cursor.index < from)..];
        unread.iter().find_map(|batch| {
            let wanted = |subject| scope == Scope::All || scope == Scope::Only(subject);
            let entries = batch.entries.iter().filter(|entry| entry.index >= from && wanted(entry.subject));
            let cursor = entries.clone().next_back()?.cursor();
            let is_whole = entries.clone().count() == batch.entries.len();
            Some(Ok(if is_whole {
                Arc::clone(batch)
            } else {
                Delivery { entries: entries.cloned().collect(), cursor }.into()
            }))
        })
    }
}

/// One host's connection to the log. Without a host, it has no delays or faults, and every call is ready at once.
#[derive(Clone)]
pub struct Link {
    pub stream: Arc<Stream>,
    pub host: Option<Host>,
}

impl Link {
    /// Waits for the next batch after `after`, through any outage.
    pub async fn next(&self, after: Index, scope: Scope) -> Result<Arc<Delivery>, LogError> {
        let next_batch = || self.stream.deliver(after, scope);
        let Some(host) = &self.host else { return self.stream.appended.until(next_batch).await };
        loop {
            match next_batch() {
                Some(found) if !host.is_cut_off() && !host.rng().one_in(8) => return found,
                Some(_) => {}
                None => drop(self.stream.appended.until(next_batch).await),
            }
            host.sleep(host.reading_delay()).await;
        }
    }

    /// Makes one request. The reply is delayed, so it is a little out of date when it arrives.
    async fn request<T>(
        &self,
        operation: impl FnOnce(&mut MemoryCore) -> Result<T, LogError> + Send,
    ) -> Result<T, LogError> {
        let Some(host) = &self.host else { return operation(&mut self.stream.core.lock()) };
        let reply = if host.is_cut_off() { Err(DISCONNECTED) } else { operation(&mut self.stream.core.lock()) };
        host.delay().await;
        reply
    }

    async fn reach_effect_point(&self) {
        if let Some(host) = &self.host {
            host.reach_point(Point::Effect).await;
        }
    }
}

const DISCONNECTED: LogError = LogError::Unavailable(Outage::Disconnected);

#[async_trait]
impl Log for Link {
    fn epoch(&self) -> Epoch {
        self.stream.epoch()
    }

    async fn append(&self, batch: &Batch) -> Result<Appended, LogError> {
        let Some(host) = &self.host else { return Ok(self.stream.append(batch)) };
        self.reach_effect_point().await;
        host.delay().await;
        if host.is_cut_off() {
            return Err(DISCONNECTED);
        }
        let outcome = if host.is_flaky() { host.rng().below(6) } else { usize::MAX };
        let reply = match outcome {
            // The append is lost.
            0 => None,
            // The append lands, and its reply is lost.
            1 => {
                self.stream.append(batch);
                None
            }
            // The append is delayed past its timeout.
            2 | 3 => {
                self.stream.delayed.lock().push(batch.clone());
                self.stream.delayed_added.notify();
                None
            }
            _ => Some(self.stream.append(batch)),
        };
        self.reach_effect_point().await;
        host.delay().await;
        if let Some(appended) = reply.filter(|_| !host.is_cut_off()) {
            return Ok(appended);
        }
        host.sleep(APPEND_TIMEOUT).await;
        Err(LogError::Unanswered(Outage::Timeout))
    }

    async fn read(&self, after: Cursor, scope: Scope) -> Result<Box<dyn Reader>, LogError> {
        Ok(Box::new(LinkReader { link: self.clone(), after: after.index, scope }))
    }

    async fn extent(&self) -> Result<Extent, LogError> {
        self.request(|core| Ok(core.extent())).await
    }

    async fn last_on(&self, subject: Subject) -> Result<Index, LogError> {
        self.request(|core| Ok(core.last_on(subject))).await
    }

    async fn successor(&self, subject: Subject, after: Index) -> Result<Successor, LogError> {
        self.request(|core| core.successor(subject, after)).await
    }

    async fn purge(&self, through: Cursor) -> Result<(), LogError> {
        self.reach_effect_point().await;
        self.request(|core| core.purge(through)).await?;
        self.stream.journal.add(Note::Remark(format!("the log is purged through index {}", through.index)));
        Ok(())
    }

    async fn advance_epoch(&self, epoch: Epoch) -> Result<(), LogError> {
        self.stream.advance_epoch(epoch);
        Ok(())
    }
}

struct LinkReader {
    link: Link,
    after: Index,
    scope: Scope,
}

#[async_trait]
impl Reader for LinkReader {
    async fn next(&mut self) -> Result<Delivery, LogError> {
        let delivery = self.link.next(self.after, self.scope).await?;
        self.after = delivery.cursor.index;
        let mut delivery = Arc::unwrap_or_clone(delivery);
        if self.link.host.as_ref().is_some_and(|host| host.faults().blind) {
            for entry in &mut delivery.entries {
                entry.record.events.retain(|event| !matches!(event, Event::JobDeregistered { .. }));
            }
        }
        Ok(delivery)
    }
}
