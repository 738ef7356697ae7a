//! Verifying and backing up the log and its archive.

use std::sync::Arc;

use axum::extract::State;
use axum::response::Response;
use futures_util::{StreamExt, TryStreamExt, stream};
use orch_log::fault::FaultKind;
use orch_model::archive::CompactionAttempt;
use orch_model::{Entropy, Index, Timestamp};
use orch_replica::history::HistoryError;
use tokio::sync::OwnedSemaphorePermit;
use tokio_util::io::ReaderStream;

use crate::Api;
use crate::error::{CatchUpError, Error, Result};
use crate::http::{self, Params, StreamPermit};

const CHUNK_BYTES: usize = 64 * 1024;

/// Checks the log and the archive. Damage is reported in a 200 response, and an error means that the verification
/// itself could not run.
pub async fn verify(State(api): State<Arc<Api>>, params: Params) -> Result<Response> {
    let pretty = params.reject_past_reads()?.flag_with_optional_value("pretty")?;
    let _permit = acquire_scan_permit(&api)?;
    let verifying = api.shutdown.run_until_cancelled(api.replica.history().verify());
    let mut verified = verifying.await.ok_or(Error::ShuttingDown)?.map_err(unreadable)?;
    // A rewound log shows no damage of its own. Only a replica that had read further can tell, so its fault is added.
    verified
        .log_faults
        .extend(api.replica.faults().await.into_iter().filter(|fault| fault.kind == FaultKind::LogRewound));
    http::json(&verified, pretty)
}

/// Streams a backup. A failure during the transfer breaks the connection. The partial file has no checksum, so it
/// cannot be restored.
pub async fn backup(State(api): State<Arc<Api>>, params: Params) -> Result<Response> {
    let params = params.reject_past_reads()?;
    let slot = StreamPermit::take(&api, &params)?;
    let permit = acquire_scan_permit(&api)?;
    let history = api.replica.history().clone();
    // The archive is read before the response starts, so that an outage can still set the status.
    history.archive_status().await.map_err(unreadable)?;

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
    Ok(slot.respond("application/octet-stream", chunks.chain(failure.filter_map(std::future::ready))))
}

/// Limits how many backups, verifications and recoveries run at once, since each reads the whole history.
pub(super) fn acquire_scan_permit(api: &Api) -> Result<OwnedSemaphorePermit> {
    Arc::clone(&api.archive_scans).try_acquire_owned().map_err(|_| Error::Overloaded("backups and verifications"))
}

fn unreadable(error: HistoryError) -> Error {
    Error::Unavailable(CatchUpError::Log(error.into()))
}
