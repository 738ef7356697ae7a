//! Reports how much history is kept, and how it is split between the log and the archive.

use axum::response::Response;
use orch_nomad::history::{ArchiveExtent, Compaction, HistoryExtent, HotLogExtent};
use orch_replica::Replica;
use orch_replica::history::HistoryError;

use crate::error::Result;
use crate::http::Read;

pub async fn extent(read: Read) -> Result<Response> {
    let read = read.reject_past_reads()?;
    read.respond(&read.api.past.with_search_permit(read.params.client(), measure(&read.api.replica)).await?)
}

async fn measure(replica: &Replica) -> Result<HistoryExtent> {
    let history = replica.history();
    let archive = history.archive_status().await?;
    let catalog = &archive.catalog;
    let hot = replica.log().extent().await.map_err(HistoryError::from)?;
    let first_time = match catalog.segments.first() {
        Some(segment) => Some(segment.from),
        None => history.time_of(catalog.first().min(hot.last)).await?,
    };
    let last_compaction = match &archive.commit {
        Some(commit) => {
            let time = history.time_of(commit.index).await?;
            Some(Compaction { cut: commit.compacted.cut, index: commit.index, time })
        }
        None => None,
    };
    let last_time = history.time_of(hot.last).await?;
    let bases = catalog.all_bases().count();
    Ok(HistoryExtent {
        archive: ArchiveExtent { bases, bytes: catalog.bytes(), segments: catalog.segments.len() },
        epoch: replica.log().epoch(),
        first_index: catalog.first(),
        first_time,
        hot: HotLogExtent { bytes: hot.bytes, first_index: hot.first, records: hot.last.next().0 - hot.first.0 },
        last_compaction,
        last_index: hot.last,
        last_time,
    })
}
