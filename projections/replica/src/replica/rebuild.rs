//! Brings a freshly folded view level with the live one, to compare the two or to swap them.

use std::time::Duration;

use orch_model::{Index, Name};
use orch_state::difference::Comparison;
use orch_state::{Projection, View};
use tokio::time::{Instant, sleep, timeout_at};

use super::{RELOAD_RETRY, Replica, replace_view};
use crate::history::{HistoryError, Moment, Progress};

/// For the last few records the live view stands still, so that the fresh one can draw level. It can be read meanwhile.
const MAX_PAUSE: Duration = Duration::from_secs(2);
const MAX_PAUSES: u32 = 10;

const PROGRESS_INTERVAL: Duration = Duration::from_secs(5);

impl Replica {
    /// Compares `only` that projection, or all, and says at which index.
    pub(crate) async fn compare(&self, fresh: View, only: Option<Name>) -> Result<(Index, Comparison), HistoryError> {
        self.reach(fresh.index()).await;
        let mut live = self.read().clone();
        let mut fresh = self.fold_on(fresh, live.index()).await?;
        Ok(self.history().archive().work(move || (live.index(), live.compare(&mut fresh, only.as_deref()))).await)
    }

    /// Puts `only` that projection of `fresh`, or all, in the live one's place, and says at which index. Both stand at
    /// the same one then, so no reader sees the view move backwards.
    pub(crate) async fn adopt(&self, mut fresh: View, only: Option<Name>) -> Result<Index, HistoryError> {
        self.reach(fresh.index()).await;
        // Everything counts as changed now, so that no index that a client has been given is later than its row's.
        let reindex = move || {
            fresh.reindex(fresh.index());
            fresh
        };
        let mut fresh = self.history().archive().work(reindex).await;
        for _ in 0..MAX_PAUSES {
            fresh = self.fold_on(fresh, self.index()).await?;
            let paused = self.0.folding.lock().await;
            let (mut entries, deadline) =
                (self.history().read(fresh.index(), self.index()), Instant::now() + MAX_PAUSE);
            while let Ok(delivery) = timeout_at(deadline, entries.next()).await
                && let Some(delivery) = delivery?
            {
                fresh.advance(&delivery);
            }
            if self.exchange(&mut fresh, only.as_deref()) {
                drop(paused);
                return Ok(self.history().archive().work(move || fresh.index()).await);
            }
        }
        Err(HistoryError::Outrun)
    }

    fn index(&self) -> Index {
        self.read().index()
    }

    /// The store has never seen the fresh tables, so its next save writes everything.
    fn exchange(&self, fresh: &mut View, only: Option<&str>) -> bool {
        let mut live = self.0.view.write();
        let level = live.index() == fresh.index();
        if level {
            live.exchange(fresh, only);
            drop(live);
            self.0.folded.send_modify(|_| ());
        }
        level
    }

    async fn fold_on(&self, view: View, index: Index) -> Result<View, HistoryError> {
        Ok(self.history().advance(Moment { view, time: None }, index).await?.view)
    }

    /// For a view that is still empty. It uses no base but the oldest, as the fold that went before may have had a
    /// fault, and the bases of its time with it.
    pub(super) async fn fold_from_the_start(&self) -> Result<(), HistoryError> {
        tracing::info!("a projection has a new version, so it is rebuilt from all the history that is kept");
        let mut told = Instant::now();
        let mut tell = |Progress { reached, last, .. }| {
            if told.elapsed() >= PROGRESS_INTERVAL {
                tracing::info!("the rebuild has reached index {reached} of {last}");
                told = Instant::now();
            }
        };
        loop {
            match self.history().rebuild::<View>(&mut tell).await {
                Ok(rebuilt) => break replace_view(self, rebuilt.into()).await,
                Err(error) if error.is_transient() || matches!(error, HistoryError::Gap { .. }) => {
                    tracing::warn!("the rebuild starts again: {error}");
                    sleep(RELOAD_RETRY).await;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}
