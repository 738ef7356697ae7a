//! The log, and each host's unreliable way to it. What is stored and what is refused is up to [`MemoryCore`].

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use orch_log::memory::MemoryCore;
use orch_log::{Appended, Extent, Log, LogError, Outage, Reader, Scope, Successor};
use orch_model::draft::Batch;
use orch_model::{Cursor, Delivery, Epoch, Event, Index, Subject};
use parking_lot::Mutex;

use super::{Bell, Host, Journal, Note, Point};

const APPEND_TIMEOUT: Duration = Duration::from_secs(2);
/// How long an append that has timed out can still be on its way, in milliseconds.
pub const LONGEST_DETOUR: usize = 12_000;

pub struct Stream {
    core: Mutex<MemoryCore>,
    /// Every batch as it was read back, purged or not. Readers share these, since decoding is most of a run's cost.
    batches: Mutex<Vec<Arc<Delivery>>>,
    appended: Bell,
    stragglers: Mutex<Vec<Batch>>,
    straggling: Bell,
    /// How often it was rewound. An append that is on its way does not outlast that.
    rewinds: Mutex<usize>,
    journal: Journal,
}

/// A copy of all that the log holds.
#[derive(Clone)]
pub struct Snapshot(MemoryCore, Vec<Arc<Delivery>>);

impl Stream {
    pub fn new(epoch: Epoch, journal: Journal) -> Self {
        let (batches, appended, stragglers, straggling, rewinds) = Default::default();
        Self { core: Mutex::new(MemoryCore::new(epoch)), batches, appended, stragglers, straggling, rewinds, journal }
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
        let (mut core, mut batches) = (self.core.lock(), self.batches.lock());
        let appended = core.append(batch);
        let end = Cursor { index: batches.last().map_or(Index::ZERO, |last| last.cursor.index), record: None };
        if let Some(delivery) = core.read(end, Scope::All).expect("what was just stored can be read").map(Arc::new) {
            self.journal.add(Note::Logged(Arc::clone(&delivery)));
            batches.push(delivery);
            self.appended.ring();
        }
        appended
    }

    pub fn snapshot(&self) -> Snapshot {
        Snapshot(self.core.lock().clone(), self.batches())
    }

    pub fn rewind(&self, Snapshot(core, batches): Snapshot) {
        (*self.core.lock(), *self.batches.lock()) = (core, batches);
        self.stragglers.lock().clear();
        *self.rewinds.lock() += 1;
    }

    pub fn rewinds(&self) -> usize {
        *self.rewinds.lock()
    }

    pub fn renew(&self, epoch: Epoch) {
        self.core.lock().renew(epoch);
    }

    /// The next append that has timed out and is still on its way.
    pub async fn straggler(&self) -> Batch {
        self.straggling.until(|| self.stragglers.lock().pop()).await
    }

    /// The first batch with anything for this reader.
    fn deliver(&self, after: Index, scope: Scope) -> Option<Result<Arc<Delivery>, LogError>> {
        let first = self.extent().first;
        if scope == Scope::All && after.next() < first {
            return Some(Err(LogError::Gap { first }));
        }
        let (batches, from) = (self.batches.lock(), after.next().max(first));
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

/// The log as one host has it. Without a host, every call is ready at once.
#[derive(Clone)]
pub struct Link {
    pub stream: Arc<Stream>,
    pub host: Option<Host>,
}

impl Link {
    /// Waits for the next batch after `after`, through any outage.
    pub async fn next(&self, after: Index, scope: Scope) -> Result<Arc<Delivery>, LogError> {
        let look = || self.stream.deliver(after, scope);
        let Some(host) = &self.host else { return self.stream.appended.until(look).await };
        loop {
            match look() {
                Some(found) if !host.is_cut_off() && !host.dice().one_in(8) => return found,
                Some(_) => {}
                None => drop(self.stream.appended.until(look).await),
            }
            host.sleep(host.reading_delay()).await;
        }
    }

    /// One request and its answer, which is a little out of date when it comes.
    async fn ask<T>(
        &self,
        question: impl FnOnce(&mut MemoryCore) -> Result<T, LogError> + Send,
    ) -> Result<T, LogError> {
        let Some(host) = &self.host else { return question(&mut self.stream.core.lock()) };
        let answer = if host.is_cut_off() { Err(DISCONNECTED) } else { question(&mut self.stream.core.lock()) };
        host.delay().await;
        answer
    }

    async fn pass(&self) {
        if let Some(host) = &self.host {
            host.pass(Point::Effect).await;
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
        self.pass().await;
        host.delay().await;
        if host.is_cut_off() {
            return Err(DISCONNECTED);
        }
        let fate = if host.is_flaky() { host.dice().below(6) } else { usize::MAX };
        let answer = match fate {
            0 => None,
            1 => {
                self.stream.append(batch);
                None
            }
            2 | 3 => {
                self.stream.stragglers.lock().push(batch.clone());
                self.stream.straggling.ring();
                None
            }
            _ => Some(self.stream.append(batch)),
        };
        self.pass().await;
        host.delay().await;
        if let Some(appended) = answer.filter(|_| !host.is_cut_off()) {
            return Ok(appended);
        }
        host.sleep(APPEND_TIMEOUT).await;
        Err(LogError::Unanswered(Outage::Timeout))
    }

    async fn read(&self, after: Cursor, scope: Scope) -> Result<Box<dyn Reader>, LogError> {
        Ok(Box::new(Follower { link: self.clone(), after: after.index, scope }))
    }

    async fn extent(&self) -> Result<Extent, LogError> {
        self.ask(|core| Ok(core.extent())).await
    }

    async fn last_on(&self, subject: Subject) -> Result<Index, LogError> {
        self.ask(|core| Ok(core.last_on(subject))).await
    }

    async fn successor(&self, subject: Subject, after: Index) -> Result<Successor, LogError> {
        self.ask(|core| core.successor(subject, after)).await
    }

    async fn purge(&self, through: Cursor) -> Result<(), LogError> {
        self.pass().await;
        self.ask(|core| core.purge(through)).await?;
        self.stream.journal.add(Note::Remark(format!("the log is purged through index {}", through.index)));
        Ok(())
    }

    async fn renew(&self, epoch: Epoch) -> Result<(), LogError> {
        self.stream.renew(epoch);
        Ok(())
    }
}

struct Follower {
    link: Link,
    after: Index,
    scope: Scope,
}

#[async_trait]
impl Reader for Follower {
    async fn next(&mut self) -> Result<Delivery, LogError> {
        let delivery = self.link.next(self.after, self.scope).await?;
        self.after = delivery.cursor.index;
        let mut delivery = Arc::unwrap_or_clone(delivery);
        if self.link.host.as_ref().is_some_and(|host| host.ailments().blind) {
            for entry in &mut delivery.entries {
                entry.record.events.retain(|event| !matches!(event, Event::JobDeregistered { .. }));
            }
        }
        Ok(delivery)
    }
}
