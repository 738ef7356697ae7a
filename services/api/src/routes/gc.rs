//! Listing the orphans that the gc service has found, and running a collection on request.

use axum::response::{IntoResponse, Response};
use orch_rpc::gc::GcRequest;
use orch_rpc::{BusError, Topic};
use tokio::time::timeout;

use crate::error::{CatchUpError, Error, Result};
use crate::http::{ByCreation, Paging, Read, Write};
use crate::nomad::finding::FindingView;
use crate::wakeups::Watch;
use crate::{Api, limits};

/// Lists the findings of orphans. Findings are about nodes, so they belong to no namespace.
pub async fn orphans(read: Read) -> Result<Response> {
    let paging = Paging::new(&read.params)?;
    let only_open = read.params.flag_with_optional_value("open")?;
    read.list(Watch::Findings, |cluster| {
        let findings = cluster.findings().filter(|finding| !only_open || finding.resolution.is_none());
        let findings = findings.filter(|finding| read.params.caller().sees_orphans(&finding.orphans));
        let with_positions = findings.map(|finding| (ByCreation(finding.detected.index, finding.id), finding));
        paging.select_page(with_positions, |finding| FindingView::new(cluster, finding))
    })
    .await
}

/// Asks gc to collect now. It responds once this service's replica has folded gc's records, so that the next read shows
/// the result.
pub async fn collect(write: Write) -> Result<Response> {
    let Api { replica, bus, shutdown, .. } = &*write.api;
    let through = replica.log().extent().await.map_err(|error| Error::Unavailable(error.into()))?.last;
    let request = GcRequest::Collect { through };
    let outcome = shutdown.run_until_cancelled(bus.request(Topic::Gc, request, limits::GC_TIME)).await;
    let reply = outcome.ok_or(Error::ShuttingDown)?.map_err(|error| match error {
        BusError::NoResponders => Error::NoGc,
        error => Error::GcUnanswered(error),
    })?;
    timeout(limits::CATCH_UP_TIME, replica.reach(reply?))
        .await
        .map_err(|_| Error::Unavailable(CatchUpError::Behind))?;
    Ok(().into_response())
}
