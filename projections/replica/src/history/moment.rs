//! The cluster at one moment of its history, which can be moved forward.

use orch_model::record::Stamp;
use orch_model::{Index, Timestamp};
use orch_state::View;

use super::{History, HistoryError};

#[derive(Debug, Clone, Default)]
pub struct Moment {
    pub view: View,
    /// That of the last record folded. `None` before the first.
    pub time: Option<Timestamp>,
}

impl Moment {
    pub fn index(&self) -> Index {
        self.view.index()
    }
}

impl History {
    /// The index and time of the latest base that is not past `index`. `None` where there is none to start from.
    pub async fn base_before(&self, index: Index) -> Result<Option<Stamp>, HistoryError> {
        let catalog = self.archive_status().await?.catalog;
        if index < catalog.origin().index {
            return Err(HistoryError::Gap { first: catalog.first() });
        }
        Ok(catalog.base_at(index).map(|base| Stamp { index: base.cut.index, time: base.time }))
    }

    /// The cluster just after the record at `index`.
    pub async fn moment(&self, index: Index) -> Result<Moment, HistoryError> {
        let view = self.fold_to::<View>(index).await?.into();
        Ok(Moment { view, time: self.time_of(index).await? })
    }

    /// Folds on to `index`, and waits for the log to reach it.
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

    /// When the record at `index`, which the log has reached, was written. `None` where it is not one of orch's.
    pub async fn time_of(&self, index: Index) -> Result<Option<Timestamp>, HistoryError> {
        match self.read(index.previous(), index).next().await {
            Ok(delivery) => Ok(delivery.and_then(|delivery| Some(delivery.entries.last()?.record.time))),
            // The oldest base stands at a record that is gone itself.
            Err(HistoryError::Gap { .. }) => Ok(self.base_before(index).await?.map(|base| base.time)),
            Err(HistoryError::Hole(_)) => Ok(None),
            Err(error) => Err(error),
        }
    }
}
