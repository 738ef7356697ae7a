//! How much history there is, and where it lies.

use axum::response::Response;
use orch_replica::history::HistoryError;
use serde_json::json;

use crate::error::Result;
use crate::http::Read;

pub async fn extent(read: Read) -> Result<Response> {
    let read = read.of_the_present()?;
    let (log, history) = (read.api.replica.log(), read.api.replica.history());
    let describe = async {
        let standing = history.archive_status().await?;
        let (catalog, hot) = (&standing.catalog, log.extent().await.map_err(HistoryError::from)?);
        let first_time = match catalog.segments.first() {
            Some(segment) => Some(segment.from),
            None => history.time_of(catalog.first().min(hot.last)).await?,
        };
        let last_compaction = match &standing.commit {
            Some(commit) => {
                let time = history.time_of(commit.index).await?;
                Some(json!({"Index": commit.index, "Time": time, "Cut": commit.compacted.cut}))
            }
            None => None,
        };
        Ok(json!({
            "Epoch": log.epoch(),
            "FirstIndex": catalog.first(),
            "FirstTime": first_time,
            "LastIndex": hot.last,
            "LastTime": history.time_of(hot.last).await?,
            "Hot": {"FirstIndex": hot.first, "Records": hot.last.next().0 - hot.first.0, "Bytes": hot.bytes},
            "Archive": {
                "Segments": catalog.segments.len(), "Bases": catalog.all_bases().count(), "Bytes": catalog.bytes(),
            },
            "LastCompaction": last_compaction,
        }))
    };
    read.answer(&read.api.past.search(read.params.client(), describe).await?)
}
