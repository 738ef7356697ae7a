//! Listing, rebuilding and verifying the projections of every control process.

use std::time::Duration;

use axum::response::Response;
use orch_model::Entropy;
use orch_model::id::OperationId;
use orch_nomad::status::ProcessList;
use orch_replica::upkeep::{Action, ProjectionOperation, Report, Request};
use orch_rpc::Topic;
use orch_state::{Projection, View};

use crate::Api;
use crate::error::{Error, Result};
use crate::http::{Read, Write};

/// The number of control processes is not known, so their replies are collected for this long.
const GATHER_TIME: Duration = Duration::from_secs(1);

pub async fn list(read: Read) -> Result<Response> {
    let read = read.reject_past_reads()?;
    read.respond(&ProcessList { id: None, processes: gather_reports(&read.api, &Request::Report).await? })
}

pub async fn rebuild(write: Write) -> Result<Response> {
    start_operation(write, Action::Rebuild).await
}

pub async fn verify(write: Write) -> Result<Response> {
    start_operation(write, Action::Verify).await
}

async fn start_operation(write: Write, action: Action) -> Result<Response> {
    let projection = write.params.text("name");
    if let Some(name) = projection
        && View::FOLDS.iter().all(|fold| fold.name != name)
    {
        return Err(Error::UnknownProjection(name.to_owned()));
    }
    let id = OperationId::random(&mut Entropy::from_os());
    let request = Request::Start(ProjectionOperation { id, action, projection: projection.map(Into::into) });
    write.respond(&ProcessList { id: Some(id), processes: gather_reports(&write.api, &request).await? })
}

/// Sends `request` to every control process, and fills in how far each one's projections are behind the log.
pub async fn gather_reports(api: &Api, request: &Request) -> Result<Vec<Report>> {
    // The log's end is read first, so that records which are appended during the wait do not count as lag.
    let last_index = api.replica.history().last().await.ok();
    let replies = api.bus.request_all(Topic::Replicas, request.clone(), GATHER_TIME).await;
    let mut reports: Vec<Report> = replies.map_err(Error::ReplicasUnreachable)?;
    reports.sort_by_cached_key(|report| (report.name.clone(), report.services.clone(), report.process.clone()));
    for projection in reports.iter_mut().flat_map(|report| &mut report.projections) {
        projection.lag = last_index.map(|last| last.0.saturating_sub(projection.cursor.0));
    }
    Ok(reports)
}
