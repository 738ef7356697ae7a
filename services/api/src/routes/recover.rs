//! Going on with a log that has lost records.
//!
//! The steps are appended under the old epoch, and the change of epoch comes last. So a recovery that stops half way
//! leaves the cluster halted, and can be run again.

use std::sync::Arc;

use axum::response::Response;
use orch_api_core::{Command, Missing};
use orch_log::{Commit, Divergence, LogError, Writer};
use orch_model::draft::{Draft, Proposal};
use orch_model::recovery::{Hole, Recovery};
use orch_model::{Actor, Entropy, Epoch, FormatLevel, Index, Subject};
use orch_replica::Replica;
use orch_replica::history::{HistoryError, Moment, Salvage};
use orch_replica::upkeep::Request;
use orch_state::View;
use serde::Serialize;

use super::projections;
use crate::error::{Error, Lag, Result};
use crate::http::Write;
use crate::{Api, limits};

#[derive(Default, Serialize)]
#[serde(rename_all = "PascalCase")]
struct Recovered {
    /// Whether anything was wrong.
    needed: bool,
    /// `None` when the log keeps its epoch.
    epoch: Option<Epoch>,
    rewound_from: Option<Index>,
    holes: Vec<Hole>,
    missing: Vec<String>,
    /// What was missing, and has been done again.
    repeated: Vec<String>,
}

pub async fn recover(write: Write) -> Result<Response> {
    let (api, actor) = (Arc::clone(&write.api), write.actor.clone());
    let turn = super::log::take_turn(&api)?;
    // A task of its own, so that a client that leaves cannot stop it half way.
    let recovering = tokio::spawn(async move { run(&api, actor).await.inspect(|_| drop(turn)) });
    write.answer(&recovering.await.map_err(Error::bug)??)
}

async fn run(api: &Api, actor: Actor) -> Result<Recovered> {
    let (replica, mut entropy) = (&api.replica, Entropy::from_os());
    refuse_older_services(api).await?;
    let salvage = replica.history().salvage().await?;
    let before = view_before(api, &salvage).await?;
    let ahead = replica.history().ahead().await?;
    let is_set_back =
        ahead.is_some() || replica.halt().is_some() || salvage.is_tainted() || replica.is_rewound_for_nodes();
    if !is_set_back && salvage.damages.is_settled() {
        return Ok(Recovered::default());
    }

    let epoch = is_set_back.then(|| replica.log().epoch().successor(&mut entropy));
    let rewound_from = replica.halt().and_then(|halt| match halt.cause {
        LogError::Diverged {
            reason: Divergence::Rewound { .. } | Divergence::Record { .. } | Divergence::Archived { .. },
        } => Some(replica.furthest().index).filter(|&furthest| ahead.is_none_or(|cut| furthest > cut.index)),
        _ => None,
    });
    let holes = salvage.damages.holes.iter().filter(|hole| !hole.accepted).copied().collect();
    let mut recovered = Recovered { needed: true, epoch, rewound_from, holes, ..Recovered::default() };
    let events = vec![salvage.accept(Recovery { epoch, rewound_from, ..Recovery::default() })];

    if let Some(cut) = ahead {
        replica.history().pad_log(cut, &actor).await?;
    }
    let mut view = salvage.view;
    let missing = before.map(|before| orch_api_core::missing(&before.cluster, &view.cluster));
    for Missing { what, repeat } in missing.into_iter().flatten() {
        match repeat {
            Some(command) => {
                view = give_again(api, view, &actor, command, &mut entropy).await?;
                recovered.repeated.push(what);
            }
            None => recovered.missing.push(what),
        }
    }
    let proposal = Proposal { subject: Subject::Gc, actor: actor.clone(), cause: None, events };
    while append(replica, &actor, proposal.clone().into()).await? == Commit::Refused {}
    if let Some(cut) = ahead {
        replica.history().purge_padded_log(cut).await?;
    }
    if let Some(epoch) = epoch {
        replica.log().renew(epoch).await.map_err(HistoryError::from)?;
    }
    Ok(recovered)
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

/// This service's view, if it may hold something that the salvage does not.
async fn view_before(api: &Api, salvage: &Salvage) -> Result<Option<View>> {
    if api.replica.halt().is_none() {
        if !salvage.is_tainted() {
            return Ok(None);
        }
        api.catch_up().await.map_err(Error::Unavailable)?;
    }
    Ok(Some(api.replica.read().clone()))
}

/// Decides a command on the salvaged view, and returns that view with the command's events in it.
async fn give_again(api: &Api, mut view: View, actor: &Actor, command: Command, entropy: &mut Entropy) -> Result<View> {
    let (history, request) = (api.replica.history(), orch_api_core::Request { actor: actor.clone(), command });
    loop {
        view = history.advance(Moment { view, time: None }, history.last().await?).await?.view;
        let Some(draft) = orch_api_core::decide(&view.cluster, &api.config.region, [&request], entropy).draft else {
            return Ok(view);
        };
        if append(&api.replica, actor, draft).await? != Commit::Refused {
            return Ok(view);
        }
    }
}

/// It expects whatever the subject ends with now, since the last record that a view has seen there may be lost.
async fn append(replica: &Replica, actor: &Actor, draft: Draft) -> Result<Commit> {
    let subject = draft.0.first().map_or(Subject::Gc, |first| first.subject);
    let mut writer = Writer::new(Arc::clone(replica.log()), subject, actor.clone());
    writer.prepare().await.map_err(|error| Error::NotSaved(Lag::Log(error)))?;
    Ok(writer.commit(Index::ZERO, draft, limits::COMMIT_TIME).await?)
}
