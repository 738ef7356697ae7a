//! The cluster's state at one moment of its history, which can be moved forward.

use futures_util::future::BoxFuture;
use orch_model::record::Stamp;
use orch_model::{Index, Timestamp};
use orch_state::View;

use super::{At, History, HistoryError};

#[derive(Debug, Clone, Default)]
pub struct Moment {
    pub view: View,
    /// The time of the last record that was folded, or `None` before the first.
    pub time: Option<Timestamp>,
}

impl Moment {
    pub fn index(&self) -> Index {
        self.view.index()
    }
}

impl History {
    /// The index and time of the latest base that is not past `index`, if there is one.
    pub async fn base_before(&self, index: Index) -> Result<Option<Stamp>, HistoryError> {
        let catalog = self.archive_status().await?.catalog;
        if index < catalog.origin().index {
            return Err(HistoryError::Gap { first: catalog.first() });
        }
        Ok(catalog.base_at(index).map(|base| Stamp { index: base.cut.index, time: base.time }))
    }

    /// The cluster just after the record at `index`.
    pub fn moment(&self, index: Index) -> BoxFuture<'_, Result<Moment, HistoryError>> {
        Box::pin(async move {
            let view = self.view_at(At::Index(index)).await?;
            Ok(Moment { view, time: self.time_of(index).await? })
        })
    }

    /// Folds `moment` forward to `index`, and waits for the log to reach that index.
    pub async fn advance(&self, mut moment: Moment, index: Index) -> Result<Moment, HistoryError> {
        let mut entries = self.read(moment.index(), index);
        while let Some(delivery) = entries.next_for_state(&mut Vec::new()).await? {
            let fold = move || {
                moment.view.advance(&delivery);
                moment.time = delivery.entries.last().map(|entry| entry.record.time).or(moment.time);
                moment
            };
            moment = self.archive().work(fold).await;
        }
        Ok(moment)
    }

    /// When the record at `index`, which the log must have reached, was written. Returns `None` if the message there is
    /// not one of orch's records.
    pub async fn time_of(&self, index: Index) -> Result<Option<Timestamp>, HistoryError> {
        match self.read(index.previous(), index).next().await {
            Ok(delivery) => Ok(delivery.and_then(|delivery| Some(delivery.entries.last()?.record.time))),
            // The record at the oldest base's cut is past the archive's retention, but the base holds that record's
            // time.
            Err(HistoryError::Gap { .. }) => Ok(self.base_before(index).await?.map(|base| base.time)),
            Err(HistoryError::Hole(_)) => Ok(None),
            Err(error) => Err(error),
        }
    }
}
