//! Answers what nodes look up for their allocs.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use orch_events::NodeId;
use orch_events::bus::Responder;
use orch_events::job::JobVersion;
use orch_events::lookup::{Lookup, Question, Refusal};
use orch_events::secret::Secret;
use serde::Serialize;
use tokio::time::sleep;

use crate::{Api, limits};

/// Every api service answers, and the first reply counts. So one that cannot help leaves the others time.
const REGRET_DELAY: Duration = Duration::from_secs(1);

pub async fn serve(api: &Api) {
    loop {
        match api.bus.serve_lookups().await {
            Ok(lookups) => lookups.for_each_concurrent(limits::LOOKUPS, |(it, asker)| answer(api, it, asker)).await,
            Err(error) => tracing::warn!(%error, "nodes cannot look anything up yet"),
        }
        sleep(REGRET_DELAY).await;
    }
}

async fn answer(api: &Api, lookup: Lookup, asker: Responder) {
    let Some(node) = asker.topic().node() else { return };
    let job = job_of(api, node, &lookup).await;
    match &lookup.question {
        Question::RegistryPassword { task } => {
            reply(asker, async { registry_password(api, &*job?, task).await }.await).await
        }
    }
}

/// The version of its job that the alloc runs, if it is live on the node that asks.
async fn job_of(api: &Api, node: NodeId, lookup: &Lookup) -> Result<Arc<JobVersion>, Refusal> {
    api.catch_up().await.map_err(unavailable)?;
    let view = api.replica.read();
    let alloc = view.cluster.alloc(lookup.alloc).filter(|alloc| alloc.is_live() && alloc.node() == node);
    alloc.and_then(|alloc| view.cluster.definition_of(alloc)).cloned().ok_or(Refusal::NotLive)
}

async fn registry_password(api: &Api, _job: &JobVersion, _task: &str) -> Result<Secret, Refusal> {
    api.opening_key().await.map_err(unavailable)?;
    Err(Refusal::NotEntitled)
}

async fn reply<T: Serialize>(asker: Responder, answer: Result<T, Refusal>) {
    if matches!(answer, Err(Refusal::Unavailable(_))) {
        sleep(REGRET_DELAY).await;
    }
    if let Err(error) = asker.reply(&answer).await {
        tracing::warn!(%error, "a node's look-up could not be answered");
    }
}

fn unavailable(cause: impl ToString) -> Refusal {
    Refusal::Unavailable(cause.to_string())
}
