//! Listing, rebuilding and verifying the projections of every control process.

use std::time::Duration;

use axum::response::Response;
use orch_model::Entropy;
use orch_model::id::OperationId;
use orch_replica::upkeep::{Action, Order, Report, Request};
use orch_rpc::Topic;
use orch_state::{Projection, View};
use serde_json::json;

use crate::Api;
use crate::error::{Error, Result};
use crate::http::{Read, Write};

/// Nobody knows how many processes there are, so answers are gathered for this long.
const ANSWER_TIME: Duration = Duration::from_secs(1);

pub async fn list(read: Read) -> Result<Response> {
    let read = read.of_the_present()?;
    read.answer(&json!({"Processes": ask(&read.api, &Request::Report).await?}))
}

pub async fn rebuild(write: Write) -> Result<Response> {
    start(write, Action::Rebuild).await
}

pub async fn verify(write: Write) -> Result<Response> {
    start(write, Action::Verify).await
}

async fn start(write: Write, action: Action) -> Result<Response> {
    let projection = write.params.text("name");
    if let Some(unknown) = projection.filter(|&name| View::FOLDS.iter().all(|fold| fold.name != name)) {
        return Err(Error::UnknownProjection(unknown.to_owned()));
    }
    let id = OperationId::random(&mut Entropy::from_os());
    let order = Order { id, action, projection: projection.map(Into::into) };
    write.answer(&json!({"ID": id, "Processes": ask(&write.api, &Request::Start(order)).await?}))
}

pub async fn ask(api: &Api, request: &Request) -> Result<Vec<Report>> {
    // Asked first, so that what is appended during the wait does not count as lag.
    let last = api.replica.history().last().await.ok();
    let asked = api.bus.ask_all(Topic::Replicas, request.clone(), ANSWER_TIME).await;
    let mut reports: Vec<Report> = asked.map_err(Error::ReplicasUnreachable)?;
    reports.sort_by_cached_key(|report| (report.name.clone(), report.services.clone(), report.process.clone()));
    for standing in reports.iter_mut().flat_map(|report| &mut report.projections) {
        standing.lag = last.map(|last| last.0.saturating_sub(standing.cursor.0));
    }
    Ok(reports)
}
