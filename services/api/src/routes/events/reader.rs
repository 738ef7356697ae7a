//! Gets an event stream its records, so that one whose client does not read holds none.
//!
//! The newest records are read once for all streams. For older ones a stream takes a turn at reading history, and gives
//! that up, with all that it has read ahead, when its client is slow or others have waited long enough.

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
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use crate::http::{Outlet, patiently, too_slow};
use crate::peer::Client;
use crate::routes::recent::{Item, Source, State};
use crate::{Api, limits};

/// The most records that are handed over at once.
const BATCH_RECORDS: usize = 256;
/// How long a turn lasts while others wait.
const TURN_TIME: Duration = Duration::from_millis(500);
/// A stream that is meant to end gives up when the log has delivered nothing for this long.
const STALL: Duration = Duration::from_secs(40);

pub struct Newest {
    records: Source<Entry>,
    reading_back: FairSemaphore<Client>,
}

impl Default for Newest {
    fn default() -> Self {
        Self { records: Source::default(), reading_back: limits::READING_BACK.turns() }
    }
}

impl Newest {
    /// Reads for as long as any stream follows the log. It never returns.
    pub async fn run(&self, history: &History) {
        self.records.run(|| self.follow(history)).await;
    }

    async fn follow(&self, history: &History) -> Result<Infallible, HistoryError> {
        let last = history.last().await?;
        self.records.begin(last);
        let mut entries = history.follow(last);
        loop {
            let delivery = patiently(&mut entries).await?.ok_or(HistoryError::Future { last })?;
            let item =
                |entry: Entry| Item { index: entry.index, bytes: encoded_len(&entry.record), value: entry.into() };
            self.records.extend(delivery.entries.into_iter().map(item).collect(), delivery.cursor.index);
        }
    }
}

/// Every record after some index, up to and including `through`.
pub struct Batch {
    pub entries: Vec<Arc<Entry>>,
    pub through: Index,
}

impl Batch {
    /// The first of `entries`, which reach `through`.
    fn of<'a>(entries: impl Iterator<Item = &'a Arc<Entry>>, through: Index) -> Self {
        let entries: Vec<_> = entries.take(BATCH_RECORDS).cloned().collect();
        Self { through: entries.get(BATCH_RECORDS - 1).map_or(through, |last| last.index), entries }
    }
}

pub struct Reader {
    api: Arc<Api>,
    client: Client,
    /// Only for a stream that follows the log.
    newest: Option<watch::Receiver<State<Entry>>>,
    own: Option<Own>,
}

/// A stream's own reading of history.
struct Own {
    entries: Entries,
    /// What has been read and not passed yet, and how far that reaches.
    ahead: VecDeque<Arc<Entry>>,
    through: Index,
    began: Instant,
    _turn: Permit,
}

impl Reader {
    pub fn new(api: Arc<Api>, client: Client, follows: bool) -> Self {
        Self { newest: follows.then(|| api.newest.records.subscribe()), api, client, own: None }
    }

    /// Waits until the client can take more.
    pub async fn await_client(&mut self, outlet: &Outlet) {
        let turns = &self.api.newest.reading_back;
        self.own.take_if(|own| turns.is_contended() && own.began.elapsed() > TURN_TIME);
        tokio::select! {
            biased;
            () = outlet.ready() => return,
            () = too_slow(turns), if self.own.is_some() => self.own = None,
        }
        outlet.ready().await;
    }

    /// What follows `reached`, or `None` after a while in which nothing did. With `is_due`, the log is known to have more.
    pub async fn next(&mut self, reached: Index, is_due: bool) -> Result<Option<Batch>, HistoryError> {
        let Self { api, client, newest, own } = self;
        let is_shared = |state: &State<Entry>| match state {
            State::Following(recent) => recent.after <= reached,
            // What is missing before some index is no concern of a stream that is elsewhere.
            State::Failed(error) => !matches!(error, HistoryError::Hole(_) | HistoryError::Gap { .. }),
            State::Idle => false,
        };
        let sharing = OptionFuture::from(newest.as_mut().map(async |it| it.wait_for(is_shared).await.is_ok()));
        let read = tokio::select! {
            biased;
            Some(true) = sharing => None,
            read = read_own(api, *client, own, reached, is_due) => Some(read),
        };
        // A read that was left waiting can hold what another call needs.
        own.take_if(|_| !matches!(read, Some(Ok(Some(_)))));
        let (None, Some(newest)) = (&read, newest) else { return read.unwrap_or(Ok(None)) };

        let has_news = |state: &State<Entry>| state.recent().is_none_or(|recent| recent.through > reached);
        let Ok(Ok(state)) = timeout(patience(is_due), newest.wait_for(has_news)).await else { return silence(is_due) };
        match &*state {
            _ if !is_shared(&state) => Ok(None),
            State::Failed(error) => Err(error.clone()),
            state => Ok(state.recent().map(|it| Batch::of(it.since(reached).map(|item| &item.value), it.through))),
        }
    }
}

async fn read_own(
    api: &Api,
    client: Client,
    own: &mut Option<Own>,
    reached: Index,
    is_due: bool,
) -> Result<Option<Batch>, HistoryError> {
    let own = match own {
        Some(own) => own,
        None => {
            let (_turn, entries) = (api.newest.reading_back.take(client).await, api.replica.history().follow(reached));
            own.insert(Own { entries, ahead: VecDeque::new(), through: reached, began: Instant::now(), _turn })
        }
    };
    own.ahead.drain(..own.ahead.partition_point(|entry| entry.index <= reached));
    if own.through <= reached {
        let Ok(delivery) = timeout(patience(is_due), patiently(&mut own.entries)).await else { return silence(is_due) };
        let delivery = delivery?.ok_or(HistoryError::Future { last: reached })?;
        (own.through, own.ahead) = (delivery.cursor.index, delivery.entries.into_iter().map(Arc::new).collect());
    }
    Ok(Some(Batch::of(own.ahead.iter(), own.through)))
}

fn patience(is_due: bool) -> Duration {
    if is_due { STALL } else { limits::HEARTBEAT }
}

fn silence(is_due: bool) -> Result<Option<Batch>, HistoryError> {
    if is_due { Err(LogError::Unavailable(Outage::Timeout).into()) } else { Ok(None) }
}
