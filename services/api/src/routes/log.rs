//! The log and its archive as a whole: checking them, and backing them up.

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
use crate::error::{Error, Lag, Result};
use crate::http::{self, Params, StreamSlot};

const CHUNK_BYTES: usize = 64 * 1024;

/// Damage is an answer, and not an error.
pub async fn verify(State(api): State<Arc<Api>>, params: Params) -> Result<Response> {
    let pretty = params.without_at()?.switch("pretty")?;
    let _turn = take_turn(&api)?;
    let verifying = api.shutdown.run_until_cancelled(api.replica.history().verify());
    let mut verified = verifying.await.ok_or(Error::ShuttingDown)?.map_err(unreadable)?;
    // Only the services know that a log which is sound in itself has been rewound.
    verified.log_faults.extend(api.replica.faults().await.into_iter().filter(|it| it.kind == FaultKind::LogRewound));
    http::json(&verified, pretty)
}

/// A failure on the way breaks the connection, and leaves the client with a file that has no checksum.
pub async fn backup(State(api): State<Arc<Api>>, params: Params) -> Result<Response> {
    let params = params.without_at()?;
    let (slot, turn, history) = (StreamSlot::take(&api, &params)?, take_turn(&api)?, api.replica.history().clone());
    history.archive_status().await.map_err(unreadable)?;

    let attempt = CompactionAttempt::new(api.replica.log().epoch(), Index::ZERO, &mut Entropy::from_os());
    let ((sink, source), stop) = (tokio::io::duplex(CHUNK_BYTES), api.shutdown.child_token());
    let stop_with_the_reply = stop.clone().drop_guard();
    // A task of its own, so that a slow client cannot hold it up half way through a request that others share.
    let writing = tokio::spawn(async move {
        let _turn = turn;
        let written = stop.run_until_cancelled(history.back_up(sink, attempt, Timestamp::now())).await;
        let written = written.ok_or(Error::ShuttingDown)?;
        written.inspect_err(|error| tracing::warn!("a backup broke off: {error}")).map_err(Error::bug)
    });
    let failure = stream::once(async move {
        let _stop = stop_with_the_reply;
        writing.await.map_err(Error::bug).flatten().err().map(Err)
    });
    let chunks = ReaderStream::with_capacity(source, CHUNK_BYTES).map_err(Error::bug);
    Ok(slot.respond("application/octet-stream", chunks.chain(failure.filter_map(std::future::ready))))
}

pub(super) fn take_turn(api: &Api) -> Result<OwnedSemaphorePermit> {
    Arc::clone(&api.log_passes).try_acquire_owned().map_err(|_| Error::Overloaded("backups and verifications"))
}

fn unreadable(error: HistoryError) -> Error {
    Error::Unavailable(Lag::Log(error.into()))
}
