//! Views of the past. A few are kept, and a later one is folded on from them, so that stepping through time is quick.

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

/// After a long fold, the view this many records earlier is kept too, for a client that steps backwards.
const FOOTHOLD: u64 = 256;

pub struct Past {
    history: History,
    /// With when each was last used, the latest first.
    kept: Mutex<VecDeque<(Arc<Moment>, Instant)>>,
    searches: FairSemaphore<Client>,
}

impl Past {
    pub fn new(history: History) -> Self {
        Self { history, kept: Mutex::default(), searches: limits::SEARCHES.turns() }
    }

    /// Runs `work`, which reads much of history, once it is its turn. It must not start another search.
    pub async fn search<T>(&self, client: Client, work: impl Future<Output = Result<T>>) -> Result<T> {
        let turn = timeout(limits::SEARCH_QUEUE_TIME, self.searches.take(client)).await;
        let _turn = turn.map_err(|_| Error::Overloaded("reads of history"))?;
        timeout(limits::SEARCH_TIME, work).await.map_err(|_| Error::SearchTooLong)?
    }

    pub async fn moment(&self, client: Client, at: At) -> Result<Arc<Moment>> {
        let index = match at {
            At::Index(index) => index,
            At::Time(time) if time > Timestamp::now() + limits::CLOCK_SKEW => return Err(Error::FutureTime(time)),
            At::Time(time) => self.search(client, async { Ok(self.history.index_at(time).await?) }).await?,
        };
        let last = self.history.last().await?;
        if index > last {
            return Err(HistoryError::Future { last }.into());
        }
        // Asked even for a view that is kept, so that it does not outlive the retention.
        let base = self.history.base_before(index).await?.map_or(Index::ZERO, |base| base.index);
        match self.nearest(index, index) {
            Some(moment) => Ok(moment),
            None => self.search(client, self.fold(base, index)).await,
        }
    }

    async fn fold(&self, base: Index, index: Index) -> Result<Arc<Moment>> {
        let foothold = Index(index.0.saturating_sub(FOOTHOLD)).max(base);
        let mut from = match self.nearest(base, index) {
            Some(kept) => kept,
            None => self.keep(self.history.moment(foothold).await?),
        };
        for goal in [foothold, index] {
            // A step forward is too short to be worth a foothold.
            if from.index() < goal && (goal == index || goal.0 - from.index().0 > FOOTHOLD) {
                from = self.keep(self.history.advance(self.copy(from).await, goal).await?);
            }
        }
        Ok(from)
    }

    /// A view of the caller's own. It shares its rows with the original.
    pub async fn copy(&self, moment: Arc<Moment>) -> Moment {
        self.history.archive().work(move || Arc::unwrap_or_clone(moment)).await
    }

    /// The latest view that is kept in a span.
    fn nearest(&self, first: Index, last: Index) -> Option<Arc<Moment>> {
        let mut kept = self.kept.lock();
        let within = kept.iter().enumerate().filter(|(_, (moment, _))| (first..=last).contains(&moment.index()));
        let (position, _) = within.max_by_key(|(_, (moment, _))| moment.index())?;
        let (moment, _) = kept.remove(position)?;
        kept.push_front((Arc::clone(&moment), Instant::now()));
        Some(moment)
    }

    pub fn keep(&self, moment: Moment) -> Arc<Moment> {
        let moment = Arc::new(moment);
        let mut kept = self.kept.lock();
        kept.retain(|(other, _)| other.index() != moment.index());
        kept.push_front((Arc::clone(&moment), Instant::now()));
        kept.truncate(limits::PAST_VIEWS);
        moment
    }

    /// Gives back the memory of views that nobody looks at any more. It never returns.
    pub async fn forget_unused(&self) {
        loop {
            sleep(limits::PAST_VIEW_TIME).await;
            self.kept.lock().retain(|(_, used)| used.elapsed() < limits::PAST_VIEW_TIME);
        }
    }
}
