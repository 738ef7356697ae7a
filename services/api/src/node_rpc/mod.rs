//! Answers what nodes look up for their allocs.

mod queries;

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use orch_model::disk::DiskHolder;
use orch_model::job::{Credential, DiskPolicy, JobVersion, Task};
use orch_model::live::NodeError;
use orch_model::record::encoded_len;
use orch_model::secret::Secret;
use orch_model::{AllocId, Epoch, Index, Name, NodeId};
use orch_rpc::disk::{DiskChunk, DiskPosition, ReadDisk};
use orch_rpc::lookup::{DiskOutOfReach, Lookup, LookupError, QuestionMessage, ReadCluster};
use orch_rpc::{Caller, Payload, Responder, Topic};
use tokio::sync::Semaphore;
use tokio::time::sleep;

use self::queries::Inquiry;
use crate::access::jobs;
use crate::error::Error;
use crate::{Api, limits};

/// Every api service answers, and the first reply counts. So one that cannot help leaves the others time.
const REGRET_DELAY: Duration = Duration::from_secs(1);
const RELAY_TIMEOUT: Duration = Duration::from_secs(5);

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

async fn answer(
    api: &Api,
    waiting: &Semaphore,
    lookup: Lookup<QuestionMessage>,
    caller: Caller<Lookup<QuestionMessage>>,
) {
    let Some(node) = caller.topic().node() else { return };
    let alloc = lookup.alloc;
    let asking = asking(api, node, alloc);
    match &lookup.question {
        QuestionMessage::PreviousDisk(question) => {
            let chunk = async { previous_disk(api, &asking.await?, alloc, &question.0).await };
            reply(api, caller.answerer(question), chunk.await).await
        }
        QuestionMessage::DiskOutOfReach => {
            let reason = |holder: DiskHolder| api.replica.read().cluster.disk_out_of_reach(holder.node).map(Name::from);
            let reason = asking.await.and_then(|_| disk_holder(api, alloc)).map(reason);
            reply(api, caller.answerer(&DiskOutOfReach), reason).await
        }
        QuestionMessage::Read(question @ ReadCluster { task, query, after }) => {
            let reading = Inquiry { node, alloc, task, query, after: *after }.answer(api, waiting).await;
            reply(api, caller.answerer(question), reading).await
        }
        QuestionMessage::IsAllocKnown(question) => {
            let is_known = remembers(api, node, alloc, question.epoch, question.index).await;
            reply(api, caller.answerer(question), is_known).await
        }
        QuestionMessage::RegistryPassword(question) => {
            let password = async { registry_password(api, &asking.await?, &question.task).await };
            reply(api, caller.answerer(question), password.await).await
        }
        QuestionMessage::ArtifactCredentials(question) => {
            let secrets = async { artifact_credentials(api, &asking.await?, &question.task, question.artifact).await };
            reply(api, caller.answerer(question), secrets.await).await
        }
    }
}

async fn remembers(api: &Api, node: NodeId, alloc: AllocId, epoch: Epoch, index: Index) -> Result<bool, LookupError> {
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

async fn asking(api: &Api, node: NodeId, alloc: AllocId) -> Result<Asking, LookupError> {
    api.catch_up().await.map_err(unavailable)?;
    let view = api.replica.read();
    let alloc = view.cluster.alloc(alloc).filter(|alloc| alloc.is_live() && alloc.node() == node);
    let (alloc, definition) =
        alloc.and_then(|it| Some((it, view.cluster.definition_of(it)?))).ok_or(LookupError::NotLive)?;
    Ok(Asking { definition: Arc::clone(definition), group: alloc.placement.group.clone() })
}

impl Asking {
    fn task(&self, name: &str) -> Result<&Task, LookupError> {
        self.definition.spec.group(&self.group).and_then(|group| group.task(name)).ok_or(LookupError::NotEntitled)
    }
}

async fn registry_password(api: &Api, asking: &Asking, task: &str) -> Result<Secret, LookupError> {
    let credential = asking.task(task)?.driver.config().credential(asking.definition.job.namespace());
    open(api, &credential.ok_or(LookupError::NotEntitled)?).await
}

async fn artifact_credentials(
    api: &Api,
    asking: &Asking,
    task: &str,
    place: usize,
) -> Result<Vec<Secret>, LookupError> {
    let artifact = asking.task(task)?.artifacts.get(place).ok_or(LookupError::NotEntitled)?;
    let mut opened = Vec::new();
    for credential in Vec::from_iter(artifact.credentials(asking.definition.job.namespace())) {
        opened.push(open(api, &credential).await?);
    }
    Ok(opened)
}

async fn open(api: &Api, credential: &Credential<'_>) -> Result<Secret, LookupError> {
    let opened = jobs::open(api, credential).await;
    opened.map_err(
        |error| if matches!(error, Error::Unsealable(_)) { LookupError::NotEntitled } else { unavailable(error) },
    )
}

/// Whose files the alloc is to get. One that has been told to stop needs none any more.
fn disk_holder(api: &Api, alloc: AllocId) -> Result<DiskHolder, LookupError> {
    let view = api.replica.read();
    let row = view.cluster.alloc(alloc).filter(|row| row.stop.is_none()).ok_or(LookupError::NotLive)?;
    row.placement.disk_source().filter(|source| !source.in_use).map(|it| it.holder).ok_or(LookupError::NotEntitled)
}

/// A node may use only its own subjects, so the other node's answer is passed on from here.
async fn previous_disk(
    api: &Api,
    Asking { definition, group }: &Asking,
    alloc: AllocId,
    from: &DiskPosition,
) -> Result<Option<DiskChunk>, LookupError> {
    let group = definition.spec.group(group).filter(|group| group.disk_policy == DiskPolicy::Migrate);
    let tasks = group.ok_or(LookupError::NotEntitled)?.tasks.iter().map(|task| task.name.clone()).collect();
    let previous = disk_holder(api, alloc)?;
    let request = ReadDisk { alloc: previous.alloc, tasks, from: from.clone() };
    match api.bus.ask(Topic::Node(previous.node), request, RELAY_TIMEOUT).await {
        Ok(Ok(chunk)) => Ok(chunk),
        Ok(Err(NodeError::UnknownAlloc)) => Err(LookupError::NoFiles),
        Ok(Err(refusal)) => Err(unavailable(refusal)),
        Err(error) => Err(unavailable(format_args!("node {} does not answer: {error}", previous.node.short()))),
    }
}

async fn reply<T: Payload>(api: &Api, asker: Responder<Result<T, LookupError>>, answer: Result<T, LookupError>) {
    let (bytes, limit) = (encoded_len(&answer), api.bus.max_payload());
    let answer = if bytes > limit { Err(LookupError::TooLarge { bytes, limit }) } else { answer };
    if matches!(answer, Err(LookupError::Unavailable(_))) {
        sleep(REGRET_DELAY).await;
    }
    if let Err(error) = asker.reply(&answer).await {
        tracing::warn!(%error, "a node's look-up could not be answered");
    }
}

fn unavailable(cause: impl ToString) -> LookupError {
    LookupError::Unavailable(cause.to_string())
}
