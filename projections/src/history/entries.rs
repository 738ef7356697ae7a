//! Every record from some index on: out of the archive, then the log, then as it is appended.

use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use orch_events::Index;
use orch_events::archive::Catalog;
use orch_events::log::{Cursor, Delivery, Divergence, LogError, Reader, Scope};

use super::{History, HistoryError};

/// Records in order, each once and none left out, whatever is compacted meanwhile.
///
/// What comes out of the archive is cut by size, so there a delivery can end inside an atomic batch.
pub struct Entries(BoxStream<'static, Result<Delivery, HistoryError>>);

impl Entries {
    /// `None` at the end. Cancelling the call loses nothing, and after an error the next call tries again from the same
    /// place.
    pub async fn next(&mut self) -> Result<Option<Delivery>, HistoryError> {
        self.0.next().await.transpose()
    }
}

impl History {
    /// The records after `after`. It waits for more, and only a backup's comes to an end.
    pub fn follow(&self, after: Index) -> Entries {
        self.read(after, Index(u64::MAX))
    }

    /// The records after `after`, up to and including `through`, for which it waits if need be.
    pub fn read(&self, after: Index, through: Index) -> Entries {
        let after = Cursor { index: after, record: None };
        let walk = Walk { history: self.clone(), after, through, source: Source::Unknown };
        let step = |mut walk: Walk| async { walk.next().await.transpose().map(|item| (item, walk)) };
        Entries(stream::unfold(walk, step).fuse().boxed())
    }
}

struct Walk {
    history: History,
    after: Cursor,
    through: Index,
    source: Source,
}

enum Source {
    Unknown,
    Archive(Arc<Catalog>),
    Log(Box<dyn Reader>),
}

impl Walk {
    async fn next(&mut self) -> Result<Option<Delivery>, HistoryError> {
        if self.after.index >= self.through {
            return Ok(None);
        }
        let Some(mut delivery) = self.fetch().await? else { return Ok(None) };
        delivery.entries.retain(|entry| self.after.index < entry.index && entry.index <= self.through);
        if delivery.cursor.index > self.through {
            let last = delivery.entries.last().filter(|last| last.index == self.through);
            delivery.cursor = Cursor { index: self.through, record: last.map(|last| last.record.id) };
        }
        self.after = delivery.cursor;
        Ok(Some(delivery))
    }

    /// A source is put back only once it has worked, so after any failure the search starts afresh.
    async fn fetch(&mut self) -> Result<Option<Delivery>, HistoryError> {
        let reader = match std::mem::replace(&mut self.source, Source::Unknown) {
            Source::Archive(catalog) => match segment_after(&self.history, &catalog, self.after.index).await {
                Ok(Some(delivery)) => {
                    self.source = Source::Archive(catalog);
                    return Ok(Some(delivery));
                }
                Err(error) if !error.may_be_outdated() => return Err(error),
                Ok(None) | Err(_) => None,
            },
            Source::Log(reader) => Some(reader),
            Source::Unknown => None,
        };
        match self.read_log(reader).await {
            Err(LogError::Gap { .. }) | Ok(None) => self.read_archive().await,
            Err(LogError::Diverged { reason: Divergence::Rewound { last, .. } }) if self.after.record.is_none() => {
                Err(HistoryError::Future { last })
            }
            result => Ok(result?),
        }
    }

    /// `None` when there is no log.
    async fn read_log(&mut self, reader: Option<Box<dyn Reader>>) -> Result<Option<Delivery>, LogError> {
        let mut reader = match (reader, &self.history.0.log) {
            (Some(reader), _) => reader,
            (None, Some(log)) => log.read(self.after, Scope::All).await?,
            (None, None) => return Ok(None),
        };
        let delivery = reader.next().await?;
        self.source = Source::Log(reader);
        Ok(Some(delivery))
    }

    async fn read_archive(&mut self) -> Result<Option<Delivery>, HistoryError> {
        let (history, after) = (&self.history, self.after.index);
        let read = |catalog: Arc<Catalog>| async move { Ok((segment_after(history, &catalog, after).await?, catalog)) };
        match history.with_catalog(read).await? {
            // The log and the catalog disagree, so a server that has lost its leadership gave one of the answers.
            (None, _) if history.0.log.is_some() => Err(HistoryError::Overtaken),
            (delivery, catalog) => {
                self.source = Source::Archive(catalog);
                Ok(delivery)
            }
        }
    }
}

/// The segment with the record after `after`, or `None` when the archive ends before that.
async fn segment_after(history: &History, catalog: &Catalog, after: Index) -> Result<Option<Delivery>, HistoryError> {
    if after < catalog.origin().index {
        return Err(HistoryError::Gap { first: catalog.first() });
    }
    let Some(segment) = catalog.segments_after(after).first() else { return Ok(None) };
    Ok(Some(history.archive().read_pack(&segment.blob).await?.into()))
}
