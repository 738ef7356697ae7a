//! Takes a backup of a live cluster, opens a backup, and builds a new log's archive from one.

use std::path::Path;
use std::sync::Arc;

use orch_log::LogError;
use orch_log::archive::backup::{BackupError, BackupFile, BackupWriter};
use orch_log::archive::{Archive, ArchiveError, Packed, Packer};
use orch_model::archive::{Base, Blob, BlobName, Catalog, CompactionAttempt};
use orch_model::draft::{Batch, Draft, Proposal};
use orch_model::recovery::{Hole, Loss, Recovery};
use orch_model::{Actor, Entropy, Epoch, Event, Index, Subject, Timestamp};
use orch_runtime::Meter;
use orch_state::View;
use parking_lot::Mutex;
use tokio::io::AsyncWrite;

use super::{ArchiveStatus, At, History, HistoryError, MAX_ATTEMPTS, Shared, Verification};
use crate::base::write_base;

/// An error in taking or restoring a backup.
#[derive(Debug, thiserror::Error)]
pub enum TransferError {
    #[error(transparent)]
    History(#[from] HistoryError),
    #[error(transparent)]
    Backup(#[from] BackupError),
}

impl From<ArchiveError> for TransferError {
    fn from(error: ArchiveError) -> Self {
        Self::History(error.into())
    }
}

impl History {
    /// Writes all the history that is retained and intact, up to at least the log's current end, and returns the
    /// backup's catalog.
    ///
    /// `attempt` is used only to name the blobs in the file.
    pub async fn back_up(
        &self,
        into: impl AsyncWrite + Unpin + Send,
        attempt: CompactionAttempt,
        now: Timestamp,
    ) -> Result<Catalog, TransferError> {
        let last = self.last().await?;
        let mut writer = BackupWriter::start(into).await?;
        for _ in 0..MAX_ATTEMPTS {
            let status = self.archive_status().await?;
            match self.copy(&status.catalog, last, &mut writer, attempt, now).await {
                // gc has deleted what was being copied, because it was past the archive's retention, so the copy starts
                // again. A blob from the failed try does no harm: either the final catalog does not name it, or it is
                // written again and the reader takes the last copy.
                Err(TransferError::History(error))
                    if (error.may_come_from_stale_catalog() || matches!(error, HistoryError::Gap { .. }))
                        && self.first().await? > status.catalog.first() => {}
                Err(error) => return Err(error),
                Ok(catalog) => return Ok(writer.finish(&catalog).await.map(|()| catalog)?),
            }
        }
        Err(HistoryError::CatalogKeptChanging.into())
    }

    async fn copy<W: AsyncWrite + Unpin + Send>(
        &self,
        source: &Catalog,
        last: Index,
        writer: &mut BackupWriter<W>,
        attempt: CompactionAttempt,
        now: Timestamp,
    ) -> Result<Catalog, TransferError> {
        let mut catalog = Catalog { expired: source.expired, ..Catalog::default() };
        if let Some(start) = &source.start {
            match self.copy_base(start, writer).await {
                Ok(()) => catalog.start = Some(start.clone()),
                Err(TransferError::History(HistoryError::Archive(error)))
                    if error.is_loss() && self.first().await? == source.first() =>
                {
                    catalog.holes.push(start.as_hole());
                }
                Err(error) => return Err(error),
            }
        }
        // These bases only make reading faster, so one that is missing or damaged is left out. If a hole makes a base
        // necessary, `add_base_after_holes` supplies it.
        for base in source.bases.iter().rev() {
            match self.copy_base(base, writer).await {
                Ok(()) => catalog.bases.insert(0, base.clone()),
                Err(TransferError::History(error)) if error.may_come_from_stale_catalog() => {}
                Err(error) => return Err(error),
            }
        }

        // The records are packed into new segments, so it does not matter where compactions move them meanwhile.
        let mut packer = Packer::for_segments(attempt, &catalog, now);
        let mut reached = source.origin().index;
        let goal = last.max(source.cut().index);
        let mut entries = self.follow(reached);
        loop {
            let delivery = if reached < goal { entries.next_skipping_holes(&mut catalog.holes).await? } else { None };
            let ended = delivery.is_none();
            reached = delivery.as_ref().map_or(reached, |delivery| delivery.cursor.index);
            let pack = move || match delivery {
                Some(delivery) => (packer.push(&delivery), packer),
                None => (packer.finish().into_iter().collect(), packer),
            };
            let finished;
            (finished, packer) = self.archive().work(pack).await;
            for Packed { segment, bytes } in finished {
                writer.add(&segment.blob.name, &bytes).await?;
                catalog.segments.push(segment);
            }
            if ended {
                return self.add_base_after_holes(catalog, writer).await;
            }
        }
    }

    /// Ensures that the state can be rebuilt from the backup. If the archive has lost segments, the backup needs a base
    /// that lies after the last of them, and this adds one if it has none.
    async fn add_base_after_holes<W: AsyncWrite + Unpin + Send>(
        &self,
        mut catalog: Catalog,
        writer: &mut BackupWriter<W>,
    ) -> Result<Catalog, TransferError> {
        let needed = catalog.holes.iter().filter(|hole| hole.loss == Loss::History).map(|hole| hole.last).max();
        if needed > catalog.all_bases().next_back().map(|base| base.cut.index) {
            // The base that the archive had when the backup began has been replaced or lost, so the current catalog is
            // consulted.
            let current = self.archive_status().await?.catalog;
            let base = current.base_at(catalog.cut().index).filter(|base| Some(base.cut.index) >= needed);
            let base = base.ok_or(HistoryError::NoBase)?;
            self.copy_base(base, writer).await?;
            catalog.bases.push(base.clone());
        }
        Ok(catalog)
    }

    async fn copy_base<W: AsyncWrite + Unpin + Send>(
        &self,
        base: &Base,
        writer: &mut BackupWriter<W>,
    ) -> Result<(), TransferError> {
        for part in &base.parts {
            writer.add(&part.name, &self.archive().fetch(part).await?).await?;
        }
        Ok(())
    }

    /// Opens the history in a backup file, after verifying its checksum. This needs no cluster.
    pub async fn open_backup(path: &Path) -> Result<Self, BackupError> {
        let (file, catalog) = BackupFile::open(path).await?;
        let known = Mutex::new(ArchiveStatus { catalog: Arc::new(catalog), ..ArchiveStatus::default() });
        Ok(Self(Arc::new(Shared { log: None, archive: Archive::new(file), known, search: Default::default() })))
    }
}

/// A backup of which every record has been read and verified.
pub struct Restorable {
    backup: History,
    pub contents: Verification,
    meter: Meter,
}

impl Restorable {
    /// Opening the backup, and staging it later, report to `meter`.
    pub async fn open(path: &Path, meter: &Meter) -> Result<Self, TransferError> {
        meter.begin("reading the backup", 1);
        let backup = History::open_backup(path).await?;
        let contents = backup.verify(meter).await?;
        match contents.faults.first() {
            Some(fault) => Err(BackupError::Damaged(fault.problem.clone()).into()),
            None => Ok(Self { backup, contents, meter: meter.clone() }),
        }
    }

    /// The state that a restore brings back.
    pub async fn last_view(&self) -> Result<View, HistoryError> {
        self.backup.view_at(At::Index(self.contents.last_index)).await
    }

    /// Returns an epoch for the restored log. It has the backup's log id and a higher generation number, so the
    /// processes of the original cluster switch to the restored log without an operator's help.
    pub async fn next_epoch(&self, entropy: &mut Entropy) -> Result<Epoch, HistoryError> {
        let catalog = self.backup.archive_status().await?.catalog;
        let parts = catalog.all_bases().rev().flat_map(|base| base.parts.iter().rev());
        for blob in catalog.segments.iter().rev().map(|segment| &segment.blob).chain(parts) {
            let epochs =
                self.backup.archive().read_decoded(blob).await?.entries.into_iter().map(|entry| entry.record.epoch);
            if let Some(latest) = epochs.reduce(|one, other| if one.follows(other) { one } else { other }) {
                return Ok(latest.successor(entropy));
            }
        }
        Ok(Epoch::random(entropy))
    }

    /// Copies the history into the archive of a new log, and returns that log's first record.
    ///
    /// That record is a `LogCompacted` whose cut is the backup's last index, so every reader sees a log that has just
    /// been compacted. The record must be stored at the index after that cut. If the backup has holes that were not
    /// accepted, the record also holds a `LogRecovered` that accepts them.
    pub async fn stage(
        &self,
        archive: &Archive,
        epoch: Epoch,
        actor: Actor,
        now: Timestamp,
        entropy: &mut Entropy,
    ) -> Result<Batch, HistoryError> {
        let attempt = CompactionAttempt::new(epoch, Index::ZERO, entropy);
        let mut catalog = Catalog::clone(&self.backup.archive_status().await?.catalog);
        self.meter.begin("restoring the archive", catalog.bytes());
        for base in catalog.start.iter_mut().chain(&mut catalog.bases) {
            for (number, part) in base.parts.iter_mut().enumerate() {
                self.copy_blob(part, attempt.name_base(base.cut.index, number), archive).await?;
            }
        }
        for segment in &mut catalog.segments {
            let name = attempt.name_segment(segment.after.next(), segment.through.index);
            self.copy_blob(&mut segment.blob, name, archive).await?;
        }
        let latest = catalog.all_bases().next_back().map(|base| base.cut);
        if let Some(last) = catalog.segments.last().filter(|last| Some(last.through) != latest) {
            let base = write_base(archive, attempt, &catalog, last).await?;
            catalog.bases.push(base);
        }

        let compacted = archive.write_catalog(attempt, &catalog).await?;
        // Reading each blob back verifies the copy.
        for blob in catalog.blobs().chain([&compacted.catalog]) {
            archive.fetch(blob).await?;
        }
        let mut events = vec![Event::LogCompacted(Arc::new(compacted))];
        if catalog.holes.iter().any(|hole: &Hole| !hole.accepted) {
            events.push(self.backup.salvage().await?.accept(Recovery { epoch: Some(epoch), ..Recovery::default() }));
        }
        let draft = Draft::from(Proposal { subject: Subject::Gc, actor, sender: None, cause: None, events });
        Ok(draft.encode(epoch, Index::ZERO, now, entropy).map_err(LogError::from)?)
    }

    /// Copies one blob from the backup into `archive`, and renames it to `name`.
    async fn copy_blob(&self, blob: &mut Blob, name: BlobName, archive: &Archive) -> Result<(), ArchiveError> {
        archive.store().put(&name, self.backup.archive().fetch(blob).await?).await?;
        blob.name = name;
        self.meter.advance(blob.bytes);
        Ok(())
    }
}
