//! The route behind `orchctl log recover`. The recovery itself is in `orch-api-writer`.

use std::sync::Arc;

use axum::response::Response;
use orch_api_core::audit::Who;
use orch_api_writer::{RecoverError, Recovered};
use orch_model::FormatLevel;
use orch_nomad::history::RecoveryReport;
use orch_replica::upkeep::Request;

use super::projections;
use crate::Api;
use crate::error::{Error, Result};
use crate::http::Write;

pub async fn recover(write: Write) -> Result<Response> {
    let api = Arc::clone(&write.api);
    let who = write.who.clone();
    let permit = super::log::acquire_scan_permit(&api)?;
    // The recovery runs in its own task, so that a client that disconnects cannot stop it half way.
    let recovery = tokio::spawn(async move {
        let _permit = permit;
        run_recovery(&api, who).await
    });
    let Recovered { needed, epoch, rewound_from, holes, missing, repeated } = recovery.await.map_err(Error::bug)??;
    write.respond(&RecoveryReport { needed, epoch, rewound_from, holes, missing, repeated })
}

async fn run_recovery(api: &Api, who: Who) -> Result<Recovered> {
    refuse_older_services(api).await?;
    // This folds the records that remain, and skips every hole.
    let salvage = api.replica.history().salvage().await?;
    // A tainted log has lost records that running services had already folded.
    if salvage.is_tainted() && api.replica.halt().is_none() {
        api.catch_up().await.map_err(Error::Unavailable)?;
    }
    orch_api_writer::recover(&api.replica, salvage, &api.config.region, who).await.map_err(|error| match error {
        RecoverError::History(error) => error.into(),
        RecoverError::Commit(error) => error.into(),
    })
}

/// A recovery writes events of format level 2, which a process of orch 0.1 cannot read.
async fn refuse_older_services(api: &Api) -> Result<()> {
    if api.replica.read().cluster.level() >= FormatLevel::TWO {
        return Ok(());
    }
    let processes = projections::gather_reports(api, &Request::Report).await?;
    let older = processes.iter().filter(|process| process.format_level < FormatLevel::TWO);
    let names: Vec<_> = older.map(|process| process.name.as_str()).collect();
    if names.is_empty() { Ok(()) } else { Err(Error::OlderServices(names.join(", "))) }
}
