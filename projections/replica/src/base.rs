//! Writes segments and bases to the archive, one bounded blob at a time.

use orch_log::archive::{Archive, ArchiveError, Packed, Packer};
use orch_model::archive::{Base, Blob, Catalog, CompactionAttempt, Segment};
use orch_model::recovery::Loss;
use orch_model::{Delivery, Entry, Index};
use orch_state::compaction::Rule;

use crate::history::HistoryError;

/// A [`Packer`] that runs off the async threads, and whose blobs are stored as soon as they are full.
pub struct BlobWriter<'a> {
    archive: &'a Archive,
    packer: Packer,
    written: Vec<Segment>,
}

impl<'a> BlobWriter<'a> {
    pub fn new(archive: &'a Archive, packer: Packer) -> Self {
        Self { archive, packer, written: Vec::new() }
    }

    pub async fn push(self, delivery: Delivery) -> Result<Self, ArchiveError> {
        self.pack(move |packer| packer.push(&delivery)).await
    }

    pub async fn finish(self) -> Result<Vec<Segment>, ArchiveError> {
        Ok(self.pack(|packer| packer.finish().into_iter().collect()).await?.written)
    }

    async fn pack(self, work: impl FnOnce(&mut Packer) -> Vec<Packed> + Send + 'static) -> Result<Self, ArchiveError> {
        let Self { archive, mut packer, mut written } = self;
        let (full, packer) = archive.work(move || (work(&mut packer), packer)).await;
        for Packed { segment, bytes } in full {
            archive.store().put(&segment.blob.name, bytes).await?;
            written.push(segment);
        }
        Ok(Self { archive, packer, written })
    }
}

/// Writes the base at the end of `last`, one of the catalog's segments. It is built from the nearest earlier base and
/// the segments since.
pub async fn write_base(
    archive: &Archive,
    attempt: CompactionAttempt,
    catalog: &Catalog,
    last: &Segment,
) -> Result<Base, HistoryError> {
    let cut = last.through;
    let sources = sources(catalog, cut.index).ok_or(HistoryError::NoBase)?;

    // The first pass learns which events the state at the cut depends on. The second pass writes only those.
    let mut rule = Rule::default();
    for &(blob, after) in &sources {
        let entries = read_after(archive, blob, after).await?;
        let observe = move || {
            for entry in entries.iter() {
                rule.see(entry);
            }
            rule
        };
        rule = archive.work(observe).await;
    }

    let mut filter = archive.work(move || rule.into_filter()).await;
    let mut writer = BlobWriter::new(archive, Packer::for_base(attempt, cut.index, last.until));
    for &(blob, after) in &sources {
        let entries = read_after(archive, blob, after).await?;
        let filter_entries =
            move || (entries.into_iter().filter_map(|entry| filter.filter_record(entry)).collect::<Vec<_>>(), filter);
        let kept;
        (kept, filter) = archive.work(filter_entries).await;
        if let Some(cursor) = kept.last().map(Entry::cursor) {
            writer = writer.push(Delivery { entries: kept, cursor }).await?;
        }
    }
    let parts = writer.finish().await?.into_iter().map(|part| part.blob).collect();
    Ok(Base { cut, time: last.until, parts })
}

/// The blobs that the base at `cut` is built from, in order. Each comes with the index up to which its records are to
/// be skipped, because the earlier base covers them. Returns `None` if the archive has lost records between that
/// earlier base and `cut`.
fn sources(catalog: &Catalog, cut: Index) -> Option<Vec<(&Blob, Index)>> {
    let base = catalog.base_at(cut);
    let covered = base.map_or(Index::ZERO, |base| base.cut.index);
    let parts = base.into_iter().flat_map(|base| &base.parts).map(|part| (part, Index::ZERO));
    let segments = catalog.segments_after(covered).iter().take_while(|segment| segment.through.index <= cut);
    let mut holes = catalog.holes.iter().filter(|hole| hole.loss == Loss::History);
    let is_complete = holes.all(|hole| hole.last <= covered || cut < hole.first);
    is_complete.then(|| parts.chain(segments.map(|segment| (&segment.blob, covered))).collect())
}

async fn read_after(archive: &Archive, blob: &Blob, after: Index) -> Result<Vec<Entry>, ArchiveError> {
    let mut entries = archive.read_decoded(blob).await?.entries;
    entries.retain(|entry| entry.index > after);
    Ok(entries)
}
