//! Supplies an event stream with records. A stream whose client has stopped reading keeps no records in memory.
//!
//! The newest records are read once, into a buffer that all streams share. To read older ones, a stream needs a permit
//! from a semaphore. It releases the permit, and drops the records that it has read ahead, when its client is slow or
//! when other streams have waited long enough.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use orch_log::{LogError, Outage};
use orch_model::record::encoded_len;
use orch_model::{Entry, Index};
use orch_replica::History;
use orch_replica::history::{Entries, HistoryError};
use orch_runtime::{FairSemaphore, Permit};
use orch_state::search::Selection;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use crate::http::{StreamSender, client_too_slow, next_with_retries};
use crate::peer::Client;
use crate::routes::recent::{BufferState, Item, SharedBuffer};
use crate::{Api, limits};

const MAX_BATCH_RECORDS: usize = 256;
/// How long a stream may keep its permit while other streams are waiting for one.
const CONTENDED_PERMIT_TIME: Duration = Duration::from_millis(500);
/// A stream fails if the log is known to have more records for it, and delivers none for this long.
const STALL_TIMEOUT: Duration = Duration::from_secs(40);

/// The newest records of the log, which all streams share, and the permits for reading older ones.
pub struct SharedLogTail {
    records: SharedBuffer<Entry>,
    history_permits: FairSemaphore<Client>,
}

impl Default for SharedLogTail {
    fn default() -> Self {
        Self { records: SharedBuffer::default(), history_permits: limits::BACKLOG_READERS.semaphore() }
    }
}

impl SharedLogTail {
    /// Fills the buffer whenever any stream is following the log. It never returns.
    pub async fn run(&self, history: &History) {
        self.records.run(|| self.follow(history)).await;
    }

    async fn follow(&self, history: &History) -> Result<Infallible, HistoryError> {
        let last = history.last().await?;
        self.records.begin(last);
        let mut entries = history.follow(last);
        loop {
            let delivery = next_with_retries(&mut entries).await?.ok_or(HistoryError::Future { last })?;
            let to_item =
                |entry: Entry| Item { index: entry.index, bytes: encoded_len(&entry.record), value: entry.into() };
            self.records.extend(delivery.entries.into_iter().map(to_item).collect(), delivery.cursor.index);
        }
    }
}

/// A run of records, which covers the log up to and including `through`.
pub struct Batch {
    pub entries: Vec<Arc<Entry>>,
    pub through: Index,
}

impl Batch {
    /// Takes the first `MAX_BATCH_RECORDS` of `entries`, which cover the log up to `through`.
    fn take<'a>(entries: impl Iterator<Item = &'a Arc<Entry>>, through: Index) -> Self {
        let entries: Vec<_> = entries.take(MAX_BATCH_RECORDS).cloned().collect();
        Self { through: entries.get(MAX_BATCH_RECORDS - 1).map_or(through, |last| last.index), entries }
    }
}

pub struct Reader {
    api: Arc<Api>,
    client: Client,
    selection: Option<Selection>,
    /// The shared buffer, which only a stream that follows the log subscribes to.
    newest: Option<watch::Receiver<BufferState<Entry>>>,
    history_read: Option<HistoryRead>,
}

/// A read of older records that belongs to one stream.
struct HistoryRead {
    entries: Entries,
    /// The records that have been read but not sent yet. They cover the log up to `through`.
    buffered: VecDeque<Arc<Entry>>,
    through: Index,
    started: Instant,
    _permit: Permit,
}

impl Reader {
    pub fn new(api: Arc<Api>, client: Client, follows: bool, selection: Option<Selection>) -> Self {
        Self { newest: follows.then(|| api.log_tail.records.subscribe()), api, client, selection, history_read: None }
    }

    /// Waits until the client can take another chunk. If that takes long, it gives up the permit meanwhile.
    pub async fn wait_for_client(&mut self, sender: &StreamSender) {
        let permits = &self.api.log_tail.history_permits;
        self.history_read
            .take_if(|history_read| permits.is_contended() && history_read.started.elapsed() > CONTENDED_PERMIT_TIME);
        tokio::select! {
            biased;
            () = sender.ready() => return,
            () = client_too_slow(permits), if self.history_read.is_some() => self.history_read = None,
        }
        sender.ready().await;
    }

    /// Returns the records after the index `reached`, or `None` if none arrived for a while. With `expects_records`,
    /// the log is known to have more, so a timeout is an error.
    pub async fn next_batch(&mut self, reached: Index, expects_records: bool) -> Result<Option<Batch>, HistoryError> {
        let Self { api, client, selection, newest, history_read } = self;
        let is_served_by_buffer = |state: &BufferState<Entry>| match state {
            BufferState::Following(recent) => recent.after <= reached,
            // If the shared reader failed on missing or expired records, this stream may be at another position, and so
            // reads the history itself. Any other failure is passed on.
            BufferState::Failed(error) => !matches!(error, HistoryError::Hole(_) | HistoryError::Gap { .. }),
            BufferState::Idle => false,
        };
        // Reading the history is abandoned as soon as the shared buffer covers this position.
        let buffer_ready =
            OptionFuture::from(newest.as_mut().map(async |buffer| buffer.wait_for(is_served_by_buffer).await.is_ok()));
        let read = tokio::select! {
            biased;
            Some(true) = buffer_ready => None,
            read = read_history(api, *client, selection.as_ref(), history_read, reached, expects_records) => Some(read),
        };
        // A read that was abandoned or has failed may hold resources that other reads need, so it is dropped.
        history_read.take_if(|_| !matches!(read, Some(Ok(Some(_)))));
        let (None, Some(newest)) = (&read, newest) else { return read.unwrap_or(Ok(None)) };

        let has_new_records = |state: &BufferState<Entry>| state.recent().is_none_or(|recent| recent.through > reached);
        let Ok(Ok(state)) = timeout(read_timeout(expects_records), newest.wait_for(has_new_records)).await else {
            return on_timeout(expects_records);
        };
        match &*state {
            _ if !is_served_by_buffer(&state) => Ok(None),
            BufferState::Failed(error) => Err(error.clone()),
            state => Ok(state
                .recent()
                .map(|recent| Batch::take(recent.since(reached).map(|item| &item.value), recent.through))),
        }
    }
}

async fn read_history(
    api: &Api,
    client: Client,
    selection: Option<&Selection>,
    history_read: &mut Option<HistoryRead>,
    reached: Index,
    expects_records: bool,
) -> Result<Option<Batch>, HistoryError> {
    let history_read = match history_read {
        Some(history_read) => history_read,
        None => {
            let _permit = api.log_tail.history_permits.acquire(client).await;
            let entries = api.replica.history().follow(reached).selecting(selection.cloned());
            history_read.insert(HistoryRead {
                entries,
                buffered: VecDeque::new(),
                through: reached,
                started: Instant::now(),
                _permit,
            })
        }
    };
    history_read.buffered.drain(..history_read.buffered.partition_point(|entry| entry.index <= reached));
    if history_read.through <= reached {
        let Ok(delivery) = timeout(read_timeout(expects_records), next_with_retries(&mut history_read.entries)).await
        else {
            return on_timeout(expects_records);
        };
        let delivery = delivery?.ok_or(HistoryError::Future { last: reached })?;
        history_read.through = delivery.cursor.index;
        history_read.buffered = delivery.entries.into_iter().map(Arc::new).collect();
    }
    Ok(Some(Batch::take(history_read.buffered.iter(), history_read.through)))
}

fn read_timeout(expects_records: bool) -> Duration {
    if expects_records { STALL_TIMEOUT } else { limits::HEARTBEAT }
}

fn on_timeout(expects_records: bool) -> Result<Option<Batch>, HistoryError> {
    if expects_records { Err(LogError::Unavailable(Outage::Timeout).into()) } else { Ok(None) }
}
