//! A cache of past views. A [`Moment`] is the view, or folded state, as it was at one index. A later one is folded
//! forward from a cached one, so that stepping through time is fast.

use std::collections::VecDeque;
use std::sync::Arc;

use orch_model::{Index, Timestamp};
use orch_replica::History;
use orch_replica::history::{At, HistoryError, Moment};
use orch_runtime::FairSemaphore;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use crate::error::{Error, Result};
use crate::limits;
use crate::peer::Client;

/// After a long fold, the view this many records earlier is cached too, for a client that steps backwards.
const STEP_BACK_RECORDS: u64 = 256;

pub struct Past {
    history: History,
    /// The cached views with the time of their last use, most recent first.
    cached: Mutex<VecDeque<(Arc<Moment>, Instant)>>,
    searches: FairSemaphore<Client>,
}

impl Past {
    pub fn new(history: History) -> Self {
        Self { history, cached: Mutex::default(), searches: limits::SEARCHES.semaphore() }
    }

    /// Runs `work`, which reads a lot of history, once the client gets a permit. `work` must not call this method
    /// again, because waiting for a second permit could deadlock.
    pub async fn with_search_permit<T>(&self, client: Client, work: impl Future<Output = Result<T>>) -> Result<T> {
        let permit = timeout(limits::SEARCH_QUEUE_TIME, self.searches.acquire(client)).await;
        let _permit = permit.map_err(|_| Error::Overloaded("reads of history"))?;
        timeout(limits::SEARCH_TIME, work).await.map_err(|_| Error::SearchTooLong)?
    }

    /// Returns the view as it was at an index or a time.
    pub async fn moment(&self, client: Client, at: At) -> Result<Arc<Moment>> {
        match (self.find(client, at).await, &self.history.last_archive_status().catalog.start) {
            (Err(Error::History(HistoryError::Gap { first })), Some(start)) => {
                Err(Error::Expired { first, since: start.time })
            }
            (result, _) => result,
        }
    }

    async fn find(&self, client: Client, at: At) -> Result<Arc<Moment>> {
        let index = match at {
            At::Index(index) => index,
            At::Time(time) if time > Timestamp::now() + limits::CLOCK_SKEW => return Err(Error::FutureTime(time)),
            At::Time(time) => self.with_search_permit(client, async { Ok(self.history.index_at(time).await?) }).await?,
        };
        let last = self.history.last().await?;
        if index > last {
            return Err(HistoryError::Future { last }.into());
        }
        // The base is looked up even if the view is cached, so that a view older than the retention is refused.
        let base = self.history.base_before(index).await?.map_or(Index::ZERO, |base| base.index);
        match self.latest_cached(index, index) {
            Some(moment) => Ok(moment),
            None => self.with_search_permit(client, self.fold(base, index)).await,
        }
    }

    /// Folds the view at `index`, from a cached view if there is one since `base`, the index of the latest base.
    async fn fold(&self, base: Index, index: Index) -> Result<Arc<Moment>> {
        let step_back_index = Index(index.0.saturating_sub(STEP_BACK_RECORDS)).max(base);
        let mut from = match self.latest_cached(base, index) {
            Some(cached) => cached,
            None => self.cache(self.history.moment(step_back_index).await?),
        };
        for target in [step_back_index, index] {
            // The view at `step_back_index` is skipped if the fold starts only a little before it, because a client
            // that steps backwards can then start from `from` too.
            if from.index() < target && (target == index || target.0 - from.index().0 > STEP_BACK_RECORDS) {
                from = self.cache(self.history.advance(self.copy(from).await, target).await?);
            }
        }
        Ok(from)
    }

    /// Returns a view that the caller may change. It shares its rows with the original.
    pub async fn copy(&self, moment: Arc<Moment>) -> Moment {
        self.history.archive().work(move || Arc::unwrap_or_clone(moment)).await
    }

    /// Returns the latest cached view between `first` and `last`, inclusive.
    fn latest_cached(&self, first: Index, last: Index) -> Option<Arc<Moment>> {
        let mut cached = self.cached.lock();
        let within = cached.iter().enumerate().filter(|(_, (moment, _))| (first..=last).contains(&moment.index()));
        let (position, _) = within.max_by_key(|(_, (moment, _))| moment.index())?;
        let (moment, _) = cached.remove(position)?;
        cached.push_front((Arc::clone(&moment), Instant::now()));
        Some(moment)
    }

    pub fn cache(&self, moment: Moment) -> Arc<Moment> {
        let moment = Arc::new(moment);
        let mut cached = self.cached.lock();
        cached.retain(|(other, _)| other.index() != moment.index());
        cached.push_front((Arc::clone(&moment), Instant::now()));
        cached.truncate(limits::PAST_VIEWS);
        moment
    }

    /// Periodically drops the views that have not been used recently. It never returns.
    pub async fn evict_unused(&self) {
        loop {
            sleep(limits::PAST_VIEW_TIME).await;
            self.cached.lock().retain(|(_, used)| used.elapsed() < limits::PAST_VIEW_TIME);
        }
    }
}
