//! The route behind `orchctl log recover`. The recovery itself is in `orch-api-writer`.

use std::sync::Arc;

use axum::response::Response;
use orch_api_writer::{RecoverError, Recovered};
use orch_model::{Actor, FormatLevel};
use orch_replica::upkeep::Request;

use super::projections;
use crate::Api;
use crate::error::{Error, Result};
use crate::http::Write;

pub async fn recover(write: Write) -> Result<Response> {
    let (api, actor) = (Arc::clone(&write.api), write.actor.clone());
    let turn = super::log::take_turn(&api)?;
    // A task of its own, so that a client that leaves cannot stop it half way.
    let recovering = tokio::spawn(async move { run(&api, actor).await.inspect(|_| drop(turn)) });
    write.answer(&recovering.await.map_err(Error::bug)??)
}

async fn run(api: &Api, actor: Actor) -> Result<Recovered> {
    refuse_older_services(api).await?;
    let salvage = api.replica.history().salvage().await?;
    if salvage.is_tainted() && api.replica.halt().is_none() {
        api.catch_up().await.map_err(Error::Unavailable)?;
    }
    orch_api_writer::recover(&api.replica, salvage, &api.config.region, actor).await.map_err(|error| match error {
        RecoverError::History(error) => error.into(),
        RecoverError::Commit(error) => error.into(),
    })
}

async fn refuse_older_services(api: &Api) -> Result<()> {
    if api.replica.read().cluster.level() >= FormatLevel::TWO {
        return Ok(());
    }
    let processes = projections::ask(api, &Request::Report).await?;
    let older: Vec<&str> =
        processes.iter().filter(|it| it.format_level < FormatLevel::TWO).map(|it| &*it.name).collect();
    if older.is_empty() { Ok(()) } else { Err(Error::OlderServices(older.join(", "))) }
}
