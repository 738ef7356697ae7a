//! Answers the look-ups that nodes send for their allocs: template data, credentials and the previous alloc's disk.

mod queries;

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use orch_api_core::audit::Who;
use orch_model::audit::Act;
use orch_model::disk::DiskHolder;
use orch_model::job::{Credential, DiskPolicy, JobVersion, Task};
use orch_model::live::NodeError;
use orch_model::msgpack::measure;
use orch_model::record::Role;
use orch_model::secret::Secret;
use orch_model::{AllocId, Epoch, Index, Name, NodeId};
use orch_rpc::disk::{DiskChunk, DiskPosition, ReadDisk};
use orch_rpc::lookup::{DiskOutOfReach, Lookup, LookupError, LookupMessage, ReadCluster};
use orch_rpc::{Caller, Payload, Responder, Topic};
use tokio::sync::Semaphore;
use tokio::time::sleep;

use self::queries::TemplateQuery;
use crate::access::jobs;
use crate::error::Error;
use crate::{Api, limits};

/// Every api service replies, and the node uses the first reply. So a service that cannot answer delays its error by
/// this long, which gives the others time.
const UNAVAILABLE_DELAY: Duration = Duration::from_secs(1);
const RELAY_TIMEOUT: Duration = Duration::from_secs(5);

pub async fn serve(api: &Api) {
    // Blocking look-ups have their own semaphore, so they cannot starve immediate ones.
    let waiting = Semaphore::new(limits::WAITING_LOOKUPS);
    let concurrency = limits::LOOKUPS + limits::WAITING_LOOKUPS;
    loop {
        match api.bus.serve_lookups().await {
            Ok(lookups) => {
                lookups.for_each_concurrent(concurrency, |(lookup, caller)| handle(api, &waiting, lookup, caller)).await
            }
            Err(error) => tracing::warn!(%error, "nodes cannot look anything up yet"),
        }
        sleep(UNAVAILABLE_DELAY).await;
    }
}

async fn handle(api: &Api, waiting: &Semaphore, lookup: Lookup<LookupMessage>, caller: Caller<Lookup<LookupMessage>>) {
    let Some(node) = caller.topic().node() else { return };
    let alloc = lookup.alloc;
    let requester = requesting_alloc(api, node, alloc);
    match &lookup.question {
        LookupMessage::PreviousDisk(question) => {
            let chunk = async { previous_disk(api, &requester.await?, alloc, &question.0).await };
            reply(api, caller.lookup_responder(question), chunk.await).await
        }
        LookupMessage::DiskOutOfReach => {
            let reason =
                |holder: DiskHolder| api.replica.read().cluster.disk_unavailable_reason(holder.node).map(Name::from);
            let reason = requester.await.and_then(|_| disk_holder(api, alloc)).map(reason);
            reply(api, caller.lookup_responder(&DiskOutOfReach), reason).await
        }
        LookupMessage::Read(question @ ReadCluster { task, query, after }) => {
            let reading = TemplateQuery { node, alloc, task, query, after: *after }.answer(api, waiting).await;
            reply(api, caller.lookup_responder(question), reading).await
        }
        LookupMessage::IsAllocKnown(question) => {
            let is_known = is_alloc_known(api, node, alloc, question.epoch, question.index).await;
            reply(api, caller.lookup_responder(question), is_known).await
        }
        LookupMessage::RegistryPassword(question) => {
            let password = async { registry_password(api, &requester.await?, &question.task).await };
            reply(api, caller.lookup_responder(question), password.await).await
        }
        LookupMessage::ArtifactCredentials(question) => {
            let secrets =
                async { artifact_credentials(api, &requester.await?, &question.task, question.artifact).await };
            reply(api, caller.lookup_responder(question), secrets.await).await
        }
    }
}

/// Whether the log has the alloc on this node, now or in its history. `epoch` and `index` identify the record from
/// which the node learned of the alloc.
async fn is_alloc_known(
    api: &Api,
    node: NodeId,
    alloc: AllocId,
    epoch: Epoch,
    index: Index,
) -> Result<bool, LookupError> {
    api.catch_up().await.map_err(unavailable)?;
    if api.replica.log().epoch() != epoch {
        return Err(unavailable("this api service has the log of another epoch"));
    }
    if api.replica.read().cluster.alloc(alloc).is_some_and(|row| row.node() == node) {
        return Ok(true);
    }
    api.replica.history().has_ordered(node, alloc, index).await.map_err(unavailable)
}

/// The alloc that a request is for. It is live, and on the node that sent the request.
struct RequestingAlloc {
    id: AllocId,
    node: NodeId,
    /// The job version that the alloc runs.
    definition: Arc<JobVersion>,
    group: Name,
}

async fn requesting_alloc(api: &Api, node: NodeId, alloc: AllocId) -> Result<RequestingAlloc, LookupError> {
    api.catch_up().await.map_err(unavailable)?;
    let view = api.replica.read();
    let id = alloc;
    let alloc = view.cluster.alloc(id).filter(|alloc| alloc.is_live() && alloc.node() == node);
    let (alloc, definition) =
        alloc.and_then(|alloc| Some((alloc, view.cluster.definition_of(alloc)?))).ok_or(LookupError::NotLive)?;
    Ok(RequestingAlloc { id, node, definition: Arc::clone(definition), group: alloc.placement.group.clone() })
}

impl RequestingAlloc {
    fn task(&self, name: &str) -> Result<&Task, LookupError> {
        self.definition.spec.group(&self.group).and_then(|group| group.task(name)).ok_or(LookupError::NotEntitled)
    }
}

async fn registry_password(api: &Api, requester: &RequestingAlloc, task: &str) -> Result<Secret, LookupError> {
    let credential = requester.task(task)?.driver.config().credential(requester.definition.job.namespace());
    open(api, requester, task, &credential.ok_or(LookupError::NotEntitled)?).await
}

async fn artifact_credentials(
    api: &Api,
    requester: &RequestingAlloc,
    task: &str,
    artifact_index: usize,
) -> Result<Vec<Secret>, LookupError> {
    let artifact = requester.task(task)?.artifacts.get(artifact_index).ok_or(LookupError::NotEntitled)?;
    let mut opened = Vec::new();
    for credential in Vec::from_iter(artifact.credentials(requester.definition.job.namespace())) {
        opened.push(open(api, requester, task, &credential).await?);
    }
    Ok(opened)
}

/// Opens a credential of `task`, and records that the node has read it.
async fn open(
    api: &Api,
    requester: &RequestingAlloc,
    task: &str,
    credential: &Credential<'_>,
) -> Result<Secret, LookupError> {
    let opened = jobs::open(api, credential).await.map_err(|error| {
        if matches!(error, Error::UnusableCredential(_)) { LookupError::NotEntitled } else { unavailable(error) }
    })?;
    let act = Act::CredentialRead { alloc: requester.id, job: requester.definition.job.clone(), task: task.into() };
    api.record(node_as_actor(api, requester.node), [act]).await.map_err(unavailable)?;
    Ok(opened)
}

/// Names a node as its own records do.
fn node_as_actor(api: &Api, node: NodeId) -> Who {
    let name = api.replica.read().cluster.node(node).map(|node| node.info().name.clone());
    Who { actor: Role::Node.named(name.unwrap_or_else(|| node.short().into())), sender: None }
}

/// Returns the earlier alloc, and its node, whose ephemeral disk `alloc` is to take over. It fails if `alloc` has been
/// told to stop, and so no longer needs the disk.
fn disk_holder(api: &Api, alloc: AllocId) -> Result<DiskHolder, LookupError> {
    let view = api.replica.read();
    let row = view.cluster.alloc(alloc).filter(|row| row.stop.is_none()).ok_or(LookupError::NotLive)?;
    row.placement
        .disk_source()
        .filter(|source| !source.in_use)
        .map(|source| source.holder)
        .ok_or(LookupError::NotEntitled)
}

/// Fetches a chunk of the previous alloc's disk from its node. Nodes cannot ask each other, because each may use only
/// its own NATS subjects, so this service relays the request.
async fn previous_disk(
    api: &Api,
    RequestingAlloc { definition, group, .. }: &RequestingAlloc,
    alloc: AllocId,
    from: &DiskPosition,
) -> Result<Option<DiskChunk>, LookupError> {
    let group = definition.spec.group(group).filter(|group| group.disk_policy == DiskPolicy::Migrate);
    let tasks = group.ok_or(LookupError::NotEntitled)?.tasks.iter().map(|task| task.name.clone()).collect();
    let previous = disk_holder(api, alloc)?;
    let request = ReadDisk { alloc: previous.alloc, tasks, from: from.clone() };
    match api.bus.request(Topic::Node(previous.node), request, RELAY_TIMEOUT).await {
        Ok(Ok(chunk)) => Ok(chunk),
        Ok(Err(NodeError::UnknownAlloc)) => Err(LookupError::NoFiles),
        Ok(Err(error)) => Err(unavailable(error)),
        Err(error) => Err(unavailable(format_args!("node {} does not answer: {error}", previous.node.short()))),
    }
}

async fn reply<T: Payload>(api: &Api, responder: Responder<Result<T, LookupError>>, result: Result<T, LookupError>) {
    let bytes = measure(&result);
    let limit = api.bus.max_payload();
    let result = if bytes > limit { Err(LookupError::TooLarge { bytes, limit }) } else { result };
    if matches!(result, Err(LookupError::Unavailable(_))) {
        sleep(UNAVAILABLE_DELAY).await;
    }
    if let Err(error) = responder.reply(&result).await {
        tracing::warn!(%error, "a node's look-up could not be answered");
    }
}

fn unavailable(cause: impl ToString) -> LookupError {
    LookupError::Unavailable(cause.to_string())
}
