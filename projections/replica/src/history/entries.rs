//! Reads every record from some index on: first from the archive, then from the log, and then as it is appended.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use orch_log::{Divergence, LogError, Reader, Scope};
use orch_model::archive::Catalog;
use orch_model::recovery::{Hole, Loss};
use orch_model::{Cursor, Delivery, Index};
use orch_state::search::Selection;

use super::selected::{Selected, Step};
use super::{History, HistoryError};

/// A stream of records in order. Each comes once, and none is skipped without an error, whatever is compacted
/// meanwhile.
///
/// A segment of the archive ends when it is large enough, so a delivery from the archive can end inside an atomic
/// batch.
pub struct Entries {
    history: History,
    after: Cursor,
    through: Index,
    source: Source,
    selected: Option<Selected>,
}

/// Where the next records are read from.
enum Source {
    /// Not chosen yet, or to be chosen again after an error.
    Unknown,
    Log(Box<dyn Reader>),
    /// This holds the catalog that was last used, which a compaction may have replaced since.
    Archive(Option<Arc<Catalog>>),
}

impl History {
    /// The records after `after`. The stream waits for more, and ends only if this is a backup's history.
    pub fn follow(&self, after: Index) -> Entries {
        self.read(after, Index(u64::MAX))
    }

    /// The records after `after`, up to and including `through`. The stream waits for the log to reach `through`.
    pub fn read(&self, after: Index, through: Index) -> Entries {
        Entries {
            history: self.clone(),
            after: Cursor { index: after, record: None },
            through,
            source: Source::Unknown,
            selected: None,
        }
    }
}

impl Entries {
    /// Lets the stream leave out records that are not in `selection`. It does so as far as the search index reaches,
    /// and then reports only those holes that may have held a selected record.
    #[must_use]
    pub fn selecting(self, selection: Option<Selection>) -> Self {
        Self { selected: selection.map(Selected::new), ..self }
    }

    /// Returns `None` at the end. After an error, the next call tries again from the same position.
    ///
    /// This is cancel-safe. At worst, a segment that was being read is read again.
    pub async fn next(&mut self) -> Result<Option<Delivery>, HistoryError> {
        if self.after.index >= self.through {
            return Ok(None);
        }
        let fetched = self.fetch_boxed().await.inspect_err(|_| self.source = Source::Unknown);
        let Some(mut delivery) = fetched? else { return Ok(None) };
        delivery.entries.retain(|entry| self.after.index < entry.index && entry.index <= self.through);
        if delivery.cursor.index > self.through {
            let last = delivery.entries.last().filter(|last| last.index == self.through);
            delivery.cursor = Cursor { index: self.through, record: last.map(|last| last.record.id) };
        }
        self.after = delivery.cursor;
        Ok(Some(delivery))
    }

    /// Like [`Self::next`], but at a hole it adds the hole to `holes`, skips it, and returns an empty delivery.
    pub async fn next_skipping_holes(&mut self, holes: &mut Vec<Hole>) -> Result<Option<Delivery>, HistoryError> {
        match self.next().await {
            Err(HistoryError::Hole(hole)) => {
                hole.add_to(holes);
                self.after = Cursor { index: hole.last.min(self.through), record: None };
                Ok(Some(Delivery { entries: Vec::new(), cursor: self.after }))
            }
            result => result,
        }
    }

    /// The future is boxed so that it is compiled once, here, and not again in each crate that reads history.
    fn fetch_boxed(&mut self) -> BoxFuture<'_, Result<Option<Delivery>, HistoryError>> {
        Box::pin(self.fetch())
    }

    async fn fetch(&mut self) -> Result<Option<Delivery>, HistoryError> {
        if let (Some(selected), Source::Unknown | Source::Archive(_)) = (&mut self.selected, &self.source) {
            match selected.step(&self.history, self.after.index, self.through).await {
                Step::Read(delivery) => return Ok(Some(delivery)),
                Step::ReadInSequence { after } if after > self.after.index => {
                    self.after = Cursor { index: after, record: None };
                }
                Step::ReadInSequence { .. } => {}
            }
        }
        if let (Source::Unknown, catalog @ Some(_)) = (&self.source, self.history.unnamed_catalog()) {
            self.source = Source::Archive(catalog);
        }
        if let Source::Archive(Some(catalog)) = &self.source {
            match segment_after(&self.history, catalog, self.after.index).await {
                Err(error) if error.may_come_from_stale_catalog() => self.source = Source::Archive(None),
                Ok(None) => self.source = Source::Unknown,
                result => return result,
            }
        }
        match self.read_log().await {
            Err(LogError::Gap { .. }) | Ok(None) => self.read_archive().await,
            Err(LogError::Hole { first, last }) => Err(HistoryError::Hole(
                self.history.archive_status().await?.recorded_hole(Hole::new(first, last, Loss::State)),
            )),
            Err(LogError::Diverged { reason: Divergence::Rewound { last, .. } }) if self.after.record.is_none() => {
                Err(HistoryError::Future { last })
            }
            result => Ok(result?),
        }
    }

    /// Returns `None` if there is no log, or the next records are known to be in the archive.
    async fn read_log(&mut self) -> Result<Option<Delivery>, LogError> {
        if let (Source::Unknown, Some(log)) = (&self.source, &self.history.0.log) {
            self.source = Source::Log(log.read(self.after, Scope::All).await?);
        }
        match &mut self.source {
            Source::Log(reader) => reader.next().await.map(Some),
            _ => Ok(None),
        }
    }

    async fn read_archive(&mut self) -> Result<Option<Delivery>, HistoryError> {
        self.source = Source::Archive(None);
        let history = &self.history;
        let after = self.after.index;
        let read = |catalog: Arc<Catalog>| async move { Ok((segment_after(history, &catalog, after).await?, catalog)) };
        let found = match history.with_catalog(read).await {
            Err(HistoryError::Archive(error)) if error.is_loss() => {
                let status = history.archive_status().await?;
                let lost =
                    status.catalog.segments_after(after).first().map(|segment| status.recorded_hole(segment.as_hole()));
                return Err(lost.map_or(error.into(), HistoryError::Hole));
            }
            found => found?,
        };
        match found {
            // The log and the catalog disagree, so one of the replies came from a server that has lost its leadership.
            (None, _) if history.0.log.is_some() => Err(HistoryError::CatalogKeptChanging),
            (delivery, catalog) => {
                self.source = Source::Archive(Some(catalog));
                Ok(delivery)
            }
        }
    }
}

/// Reads the segment that holds the record after `after`, up to its next hole. Returns `None` if the archive ends
/// before that record.
async fn segment_after(history: &History, catalog: &Catalog, after: Index) -> Result<Option<Delivery>, HistoryError> {
    if after < catalog.origin().index {
        return Err(HistoryError::Gap { first: catalog.first() });
    }
    let Some(segment) = catalog.segments_after(after).first() else { return Ok(None) };
    let hole = catalog.holes.iter().find(|hole| after < hole.last && hole.first <= segment.through.index);
    if let Some(&hole) = hole.filter(|hole| hole.first <= after.next()) {
        return Err(HistoryError::Hole(hole));
    }
    let mut delivery = Delivery::from(history.archive().read_decoded(&segment.blob).await?);
    if let Some(hole) = hole {
        delivery.entries.retain(|entry| entry.index < hole.first);
        delivery.cursor = Cursor { index: hole.first.previous(), record: None };
    }
    Ok(Some(delivery))
}
