//! Verifying and backing up the log and its archive.

use std::sync::Arc;

use axum::extract::State;
use axum::response::Response;
use futures_util::{StreamExt, TryStreamExt, stream};
use orch_log::fault::FaultKind;
use orch_model::archive::CompactionAttempt;
use orch_model::audit::Act;
use orch_model::{Entropy, Index, Timestamp};
use orch_replica::history::HistoryError;
use tokio::sync::OwnedSemaphorePermit;
use tokio_util::io::ReaderStream;

use crate::Api;
use crate::error::{CatchUpError, Error, Result};
use crate::http::{self, Params, StreamPermit};

const CHUNK_BYTES: usize = 64 * 1024;

/// About how many times smaller records are in a backup than in the hot log.
const USUAL_COMPRESSION: u64 = 10;

/// Checks the log and the archive. Damage is reported in a 200 response, and an error means that the verification
/// itself could not run.
pub async fn verify(State(api): State<Arc<Api>>, params: Params) -> Result<Response> {
    let params = params.reject_past_reads()?;
    let permit = acquire_scan_permit(&api)?;
    let replica = api.replica.clone();
    let verify = async move |meter| {
        let _permit = permit;
        let mut verified = replica.history().verify(&meter).await.map_err(unreadable)?;
        // A rewound log shows no damage of its own. Only a replica that had read further can tell, so its fault is
        // added.
        let faults = replica.faults().await;
        verified.log_faults.extend(faults.into_iter().filter(|fault| fault.kind == FaultKind::LogRewound));
        Ok(verified)
    };
    http::respond_with_progress(&api, &params, verify).await
}

/// Streams a backup. A failure during the transfer breaks the connection. The partial file has no checksum, so it
/// cannot be restored.
pub async fn backup(State(api): State<Arc<Api>>, params: Params) -> Result<Response> {
    let params = params.reject_past_reads()?;
    let slot = StreamPermit::take(&api, &params)?;
    let permit = acquire_scan_permit(&api)?;
    let history = api.replica.history().clone();
    // The archive is read before the response starts, so that an outage can still set the status.
    let archived_bytes = history.archive_status().await.map_err(unreadable)?.catalog.bytes();
    let hot_bytes = api.replica.log().extent().await.map_or(0, |extent| extent.bytes);
    api.record(params.caller().who(), [Act::BackupTaken]).await?;

    // Nothing is compacted here. The backup uses this value only to name the blobs in its file.
    let attempt = CompactionAttempt::new(api.replica.log().epoch(), Index::ZERO, &mut Entropy::from_os());
    let (sink, source) = tokio::io::duplex(CHUNK_BYTES);
    let stop = api.shutdown.child_token();
    let stop_when_response_ends = stop.clone().drop_guard();
    // The backup runs in its own task, so that a slow client cannot suspend it in the middle of a read of the log that
    // other requests share.
    let writing = tokio::spawn(async move {
        let _permit = permit;
        let written = stop.run_until_cancelled(history.back_up(sink, attempt, Timestamp::now())).await;
        let written = written.ok_or(Error::ShuttingDown)?;
        written.inspect_err(|error| tracing::warn!("a backup broke off: {error}")).map_err(Error::bug)
    });
    let failure = stream::once(async move {
        let _stop = stop_when_response_ends;
        writing.await.map_err(Error::bug).flatten().err().map(Err)
    });
    let chunks = ReaderStream::with_capacity(source, CHUNK_BYTES).map_err(Error::bug);
    let mut response = slot.respond("application/octet-stream", chunks.chain(failure.filter_map(std::future::ready)));
    response.headers_mut().insert("x-orch-estimated-bytes", (archived_bytes + hot_bytes / USUAL_COMPRESSION).into());
    Ok(response)
}

/// Limits how many backups, verifications and recoveries run at once, since each reads the whole history.
pub(super) fn acquire_scan_permit(api: &Api) -> Result<OwnedSemaphorePermit> {
    Arc::clone(&api.archive_scans).try_acquire_owned().map_err(|_| Error::Overloaded("backups and verifications"))
}

fn unreadable(error: HistoryError) -> Error {
    Error::Unavailable(CatchUpError::Log(error.into()))
}
