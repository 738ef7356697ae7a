//! Finds catalogs that the log does not name, because it has lost their `LogCompacted` event.
//!
//! There are two cases. If the compaction's purge had already happened, the log simply starts where such a catalog
//! ends. If the log was rewound to before the compaction, the archive is *ahead* of the log: it holds records at
//! indexes that the log would use again. The archive's records are the true ones, so the log is padded past those
//! indexes and then purged.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use orch_log::archive::decode_catalog;
use orch_log::{CommitError, Log, LogError, Scope, Writer};
use orch_model::archive::{Blob, BlobName, Catalog, Compacted, CompactionAttempt};
use orch_model::draft::{Draft, MAX_BATCH_RECORDS, Proposal};
use orch_model::{Actor, Cursor, Index, Subject};
use orch_runtime::Env;

use super::{ArchiveStatus, CompactionCommit, History, HistoryError};

const COMMIT_TIMEOUT: Duration = Duration::from_secs(30);

impl ArchiveStatus {
    /// Whether the catalog was found by listing the archive, and not through the log. [`History::find_catalog`] marks
    /// such a catalog by giving its commit the index of its cut. A real `LogCompacted` always lies after its cut.
    pub(super) fn is_unnamed(&self) -> bool {
        self.commit.as_ref().is_some_and(|commit| commit.index == commit.compacted.cut)
    }
}

impl History {
    /// Lists the archive, and returns the latest catalog that passes both filters and whose newest base is complete. It
    /// may come from a compaction that lost a race with another gc and was never committed. That is harmless: such a
    /// catalog is either incomplete or holds the same history.
    pub(super) async fn find_catalog(
        &self,
        is_wanted_attempt: impl Fn(CompactionAttempt) -> bool,
        is_wanted_cut: impl Fn(Index) -> bool,
    ) -> Result<Option<(CompactionCommit, Arc<Catalog>)>, HistoryError> {
        let store = self.archive().store();
        let mut found = Vec::new();
        let stored: BTreeSet<BlobName> = store.list().await?.into_iter().collect();
        let is_wanted = |&name: &&BlobName| {
            name.attempt().is_some_and(|attempt| is_wanted_attempt(attempt) && attempt.name_catalog() == *name)
        };
        for name in stored.iter().filter(is_wanted) {
            let Some(bytes) = store.get(name).await? else { continue };
            let Ok(catalog) = decode_catalog(&bytes) else { continue };
            let cut = catalog.cut().index;
            let base = catalog.all_bases().next_back();
            if is_wanted_cut(cut) && base.is_some_and(|base| base.parts.iter().all(|part| stored.contains(&part.name)))
            {
                let blob = Blob::describe(name.clone(), &bytes);
                let retained_from = catalog.first();
                let compacted = Arc::new(Compacted { cut, retained_from, catalog: blob, location: store.location() });
                found.push((CompactionCommit { index: cut, compacted }, Arc::new(catalog)));
            }
        }
        Ok(found.into_iter().max_by_key(|(commit, _)| commit.index))
    }

    /// The archive's cut, if the archive is ahead of the log.
    pub async fn ahead(&self) -> Result<Option<Cursor>, HistoryError> {
        let Some(log) = &self.0.log else { return Ok(None) };
        let status = self.archive_status().await?;
        let cut = status.catalog.cut();
        Ok((status.is_unnamed() && log.extent().await?.first <= cut.index).then_some(cut))
    }

    /// Appends empty records until the log has reached `cut`, so that the next one has an index that was never used.
    pub async fn pad_log(&self, env: &Env, cut: Cursor, actor: &Actor) -> Result<(), HistoryError> {
        let Some(log) = &self.0.log else { return Ok(()) };
        let mut writer = Writer::with_env(env.clone(), Arc::clone(log), Subject::Gc, actor.clone());
        let empty =
            Proposal { subject: Subject::Gc, actor: actor.clone(), sender: None, cause: None, events: Vec::new() };
        while let gap @ 1.. = cut.index.0.saturating_sub(log.extent().await?.last.0) {
            // The last records are appended one at a time, because a purge cannot stop inside a batch, and nodes may be
            // appending too.
            let count = if gap > 2 * MAX_BATCH_RECORDS as u64 { MAX_BATCH_RECORDS } else { 1 };
            let head = writer.prepare().await?;
            let padding = Draft(vec![empty.clone(); count]);
            writer.commit(head, padding, COMMIT_TIMEOUT).await.map_err(|error: CommitError| error.cause().clone())?;
        }
        Ok(())
    }

    /// Purges the padding, and all else that the log holds at the indexes of the archive's records.
    pub async fn purge_padded_log(&self, cut: Cursor) -> Result<(), HistoryError> {
        let Some(log) = &self.0.log else { return Ok(()) };
        let through = match cursor_in_log(&**log, cut.index).await {
            Err(LogError::Hole { .. }) => cut,
            own => own?,
        };
        Ok(log.purge(through).await?)
    }
}

async fn cursor_in_log(log: &dyn Log, index: Index) -> Result<Cursor, LogError> {
    let delivery = log.read(Cursor { index: index.previous(), record: None }, Scope::All).await?.next().await?;
    Ok(Cursor {
        index,
        record: delivery.entries.iter().find(|entry| entry.index == index).map(|entry| entry.record.id),
    })
}
