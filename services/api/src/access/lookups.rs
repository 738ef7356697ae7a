//! Answers what nodes look up for their allocs.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use orch_events::bus::{Responder, Topic};
use orch_events::disk::{DiskChunk, DiskHolder, DiskPosition, ReadDisk};
use orch_events::job::{Credential, DiskPolicy, Driver, JobVersion, Task};
use orch_events::live::{NodeRefusal, NodeRequest};
use orch_events::lookup::{Lookup, Question, Refusal};
use orch_events::record::encoded_len;
use orch_events::secret::Secret;
use orch_events::{AllocId, Epoch, Index, Name, NodeId};
use serde::Serialize;
use tokio::sync::Semaphore;
use tokio::time::sleep;

use super::jobs;
use super::queries::Inquiry;
use crate::error::Error;
use crate::{Api, limits};

/// Every api service answers, and the first reply counts. So one that cannot help leaves the others time.
const REGRET_DELAY: Duration = Duration::from_secs(1);
const RELAY_PATIENCE: Duration = Duration::from_secs(5);

pub async fn serve(api: &Api) {
    // Those that wait can fill only their own room, so the others always have theirs.
    let (room, at_once) = (Semaphore::new(limits::WAITING_LOOKUPS), limits::LOOKUPS + limits::WAITING_LOOKUPS);
    loop {
        match api.bus.serve_lookups().await {
            Ok(lookups) => lookups.for_each_concurrent(at_once, |(it, asker)| answer(api, &room, it, asker)).await,
            Err(error) => tracing::warn!(%error, "nodes cannot look anything up yet"),
        }
        sleep(REGRET_DELAY).await;
    }
}

async fn answer(api: &Api, room: &Semaphore, lookup: Lookup, asker: Responder) {
    let Some(node) = asker.topic().node() else { return };
    let (alloc, asking) = (lookup.alloc, asking(api, node, &lookup));
    match &lookup.question {
        Question::PreviousDisk(from) => {
            reply(api, asker, async { previous_disk(api, &asking.await?, alloc, from).await }.await).await
        }
        Question::DiskOutOfReach => {
            let reason = |holder: DiskHolder| api.replica.read().cluster.disk_out_of_reach(holder.node);
            reply(api, asker, asking.await.and_then(|_| disk_holder(api, alloc)).map(reason)).await
        }
        Question::Read { task, query, after } => {
            reply(api, asker, Inquiry { node, alloc, task, query, after: *after }.answer(api, room).await).await
        }
        &Question::Remembered { epoch, index } => {
            reply(api, asker, remembers(api, node, alloc, epoch, index).await).await
        }
        Question::RegistryPassword { task } => {
            reply(api, asker, async { registry_password(api, &asking.await?, task).await }.await).await
        }
        Question::ArtifactCredentials { task, artifact } => {
            reply(api, asker, async { artifact_credentials(api, &asking.await?, task, *artifact).await }.await).await
        }
    }
}

async fn remembers(api: &Api, node: NodeId, alloc: AllocId, epoch: Epoch, index: Index) -> Result<bool, Refusal> {
    api.catch_up().await.map_err(unavailable)?;
    if api.replica.log().epoch() != epoch {
        return Err(unavailable("this api service has the log of another epoch"));
    }
    if api.replica.read().cluster.alloc(alloc).is_some_and(|it| it.node() == node) {
        return Ok(true);
    }
    api.replica.history().has_ordered(node, alloc, index).await.map_err(unavailable)
}

/// The alloc that a look-up is for, which is live on the node that sent it.
struct Asking {
    /// The version that it runs.
    definition: Arc<JobVersion>,
    group: Name,
}

async fn asking(api: &Api, node: NodeId, lookup: &Lookup) -> Result<Asking, Refusal> {
    api.catch_up().await.map_err(unavailable)?;
    let view = api.replica.read();
    let alloc = view.cluster.alloc(lookup.alloc).filter(|alloc| alloc.is_live() && alloc.node() == node);
    let (alloc, definition) =
        alloc.and_then(|it| Some((it, view.cluster.definition_of(it)?))).ok_or(Refusal::NotLive)?;
    Ok(Asking { definition: Arc::clone(definition), group: alloc.placement.group.clone() })
}

impl Asking {
    fn task(&self, name: &str) -> Result<&Task, Refusal> {
        self.definition.spec.group(&self.group).and_then(|group| group.task(name)).ok_or(Refusal::NotEntitled)
    }
}

async fn registry_password(api: &Api, asking: &Asking, task: &str) -> Result<Secret, Refusal> {
    let Driver::Docker(docker) = &asking.task(task)?.driver else { return Err(Refusal::NotEntitled) };
    open(api, &docker.credential(asking.definition.job.namespace()).ok_or(Refusal::NotEntitled)?).await
}

async fn artifact_credentials(api: &Api, asking: &Asking, task: &str, place: usize) -> Result<Vec<Secret>, Refusal> {
    let artifact = asking.task(task)?.artifacts.get(place).ok_or(Refusal::NotEntitled)?;
    let mut opened = Vec::new();
    for credential in Vec::from_iter(artifact.credentials(asking.definition.job.namespace())) {
        opened.push(open(api, &credential).await?);
    }
    Ok(opened)
}

async fn open(api: &Api, credential: &Credential<'_>) -> Result<Secret, Refusal> {
    let opened = jobs::open(api, credential).await;
    opened
        .map_err(|error| if matches!(error, Error::Unsealable(_)) { Refusal::NotEntitled } else { unavailable(error) })
}

/// Whose files the alloc is to get. One that has been told to stop needs none any more.
fn disk_holder(api: &Api, alloc: AllocId) -> Result<DiskHolder, Refusal> {
    let view = api.replica.read();
    let row = view.cluster.alloc(alloc).filter(|row| row.stop.is_none()).ok_or(Refusal::NotLive)?;
    row.placement.disk_source().filter(|source| !source.in_use).map(|it| it.holder).ok_or(Refusal::NotEntitled)
}

/// A node may use only its own subjects, so the other node's answer is passed on from here.
async fn previous_disk(
    api: &Api,
    Asking { definition, group }: &Asking,
    alloc: AllocId,
    from: &DiskPosition,
) -> Result<Option<DiskChunk>, Refusal> {
    let group = definition.spec.group(group).filter(|group| group.disk_policy == DiskPolicy::Migrate);
    let tasks = group.ok_or(Refusal::NotEntitled)?.tasks.iter().map(|task| task.name.clone()).collect();
    let previous = disk_holder(api, alloc)?;
    let request = NodeRequest::ReadDisk(ReadDisk { alloc: previous.alloc, tasks, from: from.clone() });
    match api.bus.ask(Topic::Node(previous.node), &request, RELAY_PATIENCE).await {
        Ok(Ok(chunk)) => Ok(chunk),
        Ok(Err(NodeRefusal::UnknownAlloc)) => Err(Refusal::NoFiles),
        Ok(Err(refusal)) => Err(unavailable(refusal)),
        Err(error) => Err(unavailable(format_args!("node {} does not answer: {error}", previous.node.short()))),
    }
}

async fn reply<T: Serialize>(api: &Api, asker: Responder, answer: Result<T, Refusal>) {
    let (bytes, limit) = (encoded_len(&answer), api.bus.max_payload());
    let answer = if bytes > limit { Err(Refusal::TooLarge { bytes, limit }) } else { answer };
    if matches!(answer, Err(Refusal::Unavailable(_))) {
        sleep(REGRET_DELAY).await;
    }
    if let Err(error) = asker.reply(&answer).await {
        tracing::warn!(%error, "a node's look-up could not be answered");
    }
}

pub(super) fn unavailable(cause: impl ToString) -> Refusal {
    Refusal::Unavailable(cause.to_string())
}
