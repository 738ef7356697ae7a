//! Computes the hash of the history up to an index. The client compares it with a checkpoint that it has kept.

use std::sync::Arc;

use axum::extract::State;
use axum::response::Response;
use orch_model::Index;
use orch_nomad::audit::LogCheckpoint;
use orch_replica::history::Hashed;

use crate::Api;
use crate::error::{Error, Result};
use crate::http::{self, Params};

pub async fn read(State(api): State<Arc<Api>>, params: Params) -> Result<Response> {
    let params = params.reject_past_reads()?;
    let index = params.number("to")?.map(Index);
    let permit = super::log::acquire_scan_permit(&api)?;
    // A replica that has halted cannot catch up, and that is when an operator most needs to check the history.
    if api.replica.halt().is_none() {
        api.catch_up().await.map_err(Error::Unavailable)?;
    }
    let level = api.replica.read().cluster.level();
    let history = api.replica.history().clone();
    let compute = async move |meter| {
        let _permit = permit;
        let Hashed { checkpoint, first, holes } = history.checkpoint(index, level, &meter).await?;
        Ok(LogCheckpoint { checkpoint, index: checkpoint.index, first_index: first, holes })
    };
    http::respond_with_progress(&api, &params, compute).await
}
