//! Brings a freshly folded view up to the live view's index, in order to compare the two or to swap them.

use std::time::Duration;

use orch_model::{Index, Name};
use orch_state::difference::Comparison;
use orch_state::{Projection, View};
use tokio::time::{Instant, sleep, timeout_at};

use super::{RELOAD_RETRY, Replica, replace_view};
use crate::history::{HistoryError, Moment, Progress};

/// The live view is paused for at most this long, so that the fresh one can fold the last few records. It can still be
/// read meanwhile.
const MAX_PAUSE: Duration = Duration::from_secs(2);
const MAX_PAUSES: u32 = 10;

const PROGRESS_INTERVAL: Duration = Duration::from_secs(5);

impl Replica {
    /// Compares the live projection named `only`, or all projections if that is `None`, with those of `fresh`. Returns
    /// the index at which it compared.
    pub(crate) async fn compare(&self, fresh: View, only: Option<Name>) -> Result<(Index, Comparison), HistoryError> {
        self.reach(fresh.index()).await;
        let mut live = self.read().clone();
        let mut fresh = self.fold_forward(fresh, live.index()).await?;
        Ok(self.history().archive().work(move || (live.index(), live.compare(&mut fresh, only.as_deref()))).await)
    }

    /// Replaces the live projection named `only`, or all projections if that is `None`, with those of `fresh`, and
    /// returns the index at which it did. Both views are at that index then, so no reader sees the view move backwards.
    pub(crate) async fn adopt(&self, mut fresh: View, only: Option<Name>) -> Result<Index, HistoryError> {
        self.reach(fresh.index()).await;
        // Every row counts as changed now, so that a row's index never moves backwards for the client of a blocking
        // query.
        let reindex = move || {
            fresh.reindex(fresh.index());
            fresh
        };
        let mut fresh = self.history().archive().work(reindex).await;
        for _ in 0..MAX_PAUSES {
            fresh = self.fold_forward(fresh, self.index()).await?;
            let paused = self.0.folding.lock().await;
            let mut entries = self.history().read(fresh.index(), self.index());
            let deadline = Instant::now() + MAX_PAUSE;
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

    /// Swaps the projections if both views are at the same index, and returns whether it did. None of the fresh tables
    /// has been saved, so the next checkpoint writes every row.
    fn exchange(&self, fresh: &mut View, only: Option<&str>) -> bool {
        let mut live = self.0.view.write();
        let is_same_index = live.index() == fresh.index();
        if is_same_index {
            live.exchange(fresh, only);
            drop(live);
            self.0.folded.send_modify(|_| ());
        }
        is_same_index
    }

    async fn fold_forward(&self, view: View, index: Index) -> Result<View, HistoryError> {
        Ok(self.history().advance(Moment { view, time: None }, index).await?.view)
    }

    /// Fills the empty view after a projection's version has changed. It uses only the oldest base, because the
    /// previous version may have had a bug that also affected the later bases.
    pub(super) async fn fold_from_the_start(&self) -> Result<(), HistoryError> {
        tracing::info!("a projection has a new version, so it is rebuilt from all the history that is kept");
        let mut logged_at = Instant::now();
        let mut log_progress = |Progress { reached, last, .. }| {
            if logged_at.elapsed() >= PROGRESS_INTERVAL {
                tracing::info!("the rebuild has reached index {reached} of {last}");
                logged_at = Instant::now();
            }
        };
        loop {
            match self.history().rebuild::<View>(&mut log_progress).await {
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
