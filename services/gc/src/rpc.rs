//! Serves `system gc` requests from the bus.

use std::time::Duration;

use futures_util::StreamExt;
use orch_model::Index;
use orch_rpc::gc::{GcError, GcRequest};
use orch_rpc::{Bus, Responder, Topic};
use tokio::sync::mpsc;
use tokio::time::sleep;

use crate::Handle;

const RETRY_PAUSE: Duration = Duration::from_millis(500);

/// How many requests may wait for the next forced collection.
const MAX_QUEUED: usize = 256;

struct QueuedRequest {
    through: Index,
    responder: Responder<Result<Index, GcError>>,
}

/// Returns only if the service behind `handle` has stopped.
pub(crate) async fn serve(bus: &Bus, handle: &Handle) {
    let (sender, queue) = mpsc::channel(MAX_QUEUED);
    tokio::select! {
        () = enqueue_requests(bus, sender) => {}
        () = process_requests(queue, handle) => {}
    }
}

async fn enqueue_requests(bus: &Bus, queue: mpsc::Sender<QueuedRequest>) {
    loop {
        match bus.serve(Topic::Gc).await {
            Ok(mut requests) => {
                while let Some((request @ GcRequest::Collect { through }, caller)) = requests.next().await {
                    if let Err(full) = queue.try_send(QueuedRequest { through, responder: caller.responder(&request) })
                    {
                        reply(full.into_inner(), &Err(GcError::Busy)).await;
                    }
                }
            }
            Err(error) => tracing::debug!(%error, "cannot listen for requests yet"),
        }
        sleep(RETRY_PAUSE).await;
    }
}

/// One collection and one compaction serve all the requests that are queued.
async fn process_requests(mut queue: mpsc::Receiver<QueuedRequest>, handle: &Handle) {
    let mut requests = Vec::new();
    while queue.recv_many(&mut requests, MAX_QUEUED).await > 0 {
        let through = requests.iter().map(|request| request.through).max().unwrap_or_default();
        let Some(index) = handle.collect(through).await else { return };
        let Some(compacted) = handle.compact().await else { return };
        let result = compacted.map(|()| index).map_err(|error| GcError::Compaction(error.to_string()));
        for request in requests.drain(..) {
            reply(request, &result).await;
        }
    }
}

async fn reply(request: QueuedRequest, result: &Result<Index, GcError>) {
    if let Err(error) = request.responder.reply(result).await {
        tracing::debug!(%error, "cannot answer a request to collect");
    }
}
