//! Serves the requests that the control plane sends to the node, such as for logs, files, usage, signals and exec.

use std::future::ready;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::{OptionFuture, join_all};
use orch_model::live::NodeError;
use orch_model::task::Action;
use orch_model::{NodeId, Now};
use orch_node_core::{Core, LogStatus};
use orch_rpc::disk::{DiskChunk, ReadDisk};
use orch_rpc::files::AllocPath;
use orch_rpc::logs::{LogChunk, LogOrigin, LogPosition, MAX_LOG_WAIT, ReadLog};
use orch_rpc::node::{Act, ChangeMeta, Confirm, EndStray, MeasureHost, NodeMessage, NodeMeta, NodeResponder};
use orch_rpc::{Bus, Caller, Payload, Requests, Topic};
use tokio::time::{Instant, sleep, timeout};

use super::exec::ExecSessions;
use super::usage::{SAMPLE_TICK, UsageSampler};
use super::{Pending, Wake};
use crate::drivers::TaskRuntime;
use crate::host::directories::Directories;
use crate::host::meta::MetaFile;
use crate::host::pool::Pool;
use crate::host::{disks, files, logs};

/// The most requests that are in flight at a time. Any more are refused as busy.
const MAX_REQUESTS: usize = 256;
/// How often a blocking read of a task's output looks for more.
const LOG_POLL: Duration = Duration::from_millis(100);
const SUBSCRIBE_PAUSE: Duration = Duration::from_secs(1);
const REPLY_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct Server {
    runtime: Arc<dyn TaskRuntime>,
    /// `None` on a simulated node.
    files: Option<NodeFiles>,
    in_flight: usize,
    exec_sessions: ExecSessions,
    usage: UsageSampler,
}

/// The node's files, and the threads that read them.
#[derive(Clone)]
pub(super) struct NodeFiles {
    pub directories: Arc<Directories>,
    pub read_pool: Pool,
    /// For the files of sticky and migrating disks.
    pub transfer_pool: Pool,
    pub meta: MetaFile,
}

/// A read of a task's output, which blocks until there is some or `until` has passed.
pub(super) struct LogRead {
    request: ReadLog,
    responder: NodeResponder<LogChunk>,
    until: Instant,
}

impl Server {
    pub fn new(runtime: Arc<dyn TaskRuntime>, files: Option<NodeFiles>) -> Self {
        Self {
            exec_sessions: ExecSessions::default(),
            usage: UsageSampler::new(Arc::clone(&runtime)),
            runtime,
            files,
            in_flight: 0,
        }
    }

    /// Subscribes to the node's topic, and waits for the first request.
    pub fn listen(node: NodeId, bus: Bus, pending: &Pending) {
        pending.push(async move {
            loop {
                match bus.serve(Topic::Node(node)).await {
                    Ok(requests) => return next_request(requests).await,
                    Err(error) => tracing::debug!(%error, "cannot listen for requests yet"),
                }
                sleep(SUBSCRIBE_PAUSE).await;
            }
        });
    }

    /// Begins to handle a request, and waits for the next. The request may change `core`.
    pub fn handle(
        &mut self,
        requests: Requests<NodeMessage>,
        message: NodeMessage,
        caller: Caller<NodeMessage>,
        core: &mut Core,
        pending: &Pending,
    ) {
        match (message, &self.files) {
            // With `Confirm`, the scheduler asks whether the log has this node's latest reports. A rollout waits for
            // the reply, so the request is never refused as busy.
            (NodeMessage::Confirm, _) => {
                let unsynced = || NodeError::Inapplicable("the node is waiting for its orders".into());
                respond(pending, caller.responder(&Confirm), ready(core.confirmation().ok_or_else(unsynced)));
            }
            (_, None) => {
                let error = NodeError::Inapplicable("a simulated node has no files and no processes".into());
                respond(pending, caller.error_responder(), ready(Err(error)));
            }
            _ if self.in_flight >= MAX_REQUESTS => {
                return pending.push(async move {
                    send_reply(caller.error_responder(), Err(NodeError::Busy)).await;
                    next_request(requests).await
                });
            }
            (NodeMessage::Meta(request), Some(node)) => {
                return pending.push(node.change_meta(requests, caller.responder(&request), request));
            }
            (NodeMessage::ReadLog(request), _) => {
                let until = Instant::now() + request.wait.min(MAX_LOG_WAIT);
                self.read_log(LogRead { responder: caller.responder(&request), request, until }, core, pending);
            }
            (NodeMessage::ReadDisk(request), Some(node)) => {
                respond(pending, caller.responder(&request), node.read_disk(request, core));
            }
            (NodeMessage::Act(request), _) => respond(pending, caller.responder(&request), self.act(request, core)),
            (NodeMessage::EndStray(request @ EndStray(alloc)), _) => {
                respond(pending, caller.responder(&request), ready(core.end_stray(alloc, Now::read())));
            }
            (NodeMessage::StatFile(request), Some(node)) => {
                respond(pending, caller.responder(&request), node.inspect(request.0, files::stat));
            }
            (NodeMessage::ListDirectory(request), Some(node)) => {
                let responder = caller.responder(&request);
                let list = move |root: &Path, path: &str| files::list(root, path, request.after.as_deref());
                respond(pending, responder, node.inspect(request.directory, list));
            }
            (NodeMessage::ReadFile(request), Some(node)) => {
                let responder = caller.responder(&request);
                let read = move |root: &Path, path: &str| files::read(root, path, request.offset, request.max_bytes);
                respond(pending, responder, node.inspect(request.file, read));
            }
            (NodeMessage::MeasureAlloc(request), _) => {
                respond(pending, caller.responder(&request), self.usage.of_alloc(request.0, core));
            }
            (NodeMessage::MeasureHost, Some(node)) => {
                respond(pending, caller.responder(&MeasureHost), self.usage.of_host(node, core));
            }
            (NodeMessage::Exec(request), _) => self.exec_sessions.handle(request, caller, core, &self.runtime, pending),
        }
        self.in_flight += 1;
        pending.push(next_request(requests));
    }

    pub fn replied(&mut self) {
        self.in_flight -= 1;
    }

    pub fn meta_changed(&mut self, requests: Requests<NodeMessage>, meta: MetaFile, pending: &Pending) {
        if let Some(files) = &mut self.files {
            files.meta = meta;
        }
        pending.push(next_request(requests));
    }

    /// Takes the usage samples that are due, and schedules the next call. A simulated node has nothing to measure.
    pub fn sample_usage(&mut self, core: &Core, pending: &Pending) {
        let Some(files) = &self.files else { return };
        self.usage.refresh(files, core);
        pending.push(async {
            sleep(SAMPLE_TICK).await;
            Wake::SampleDue
        });
    }

    /// Reads a chunk of a task's output and replies with it, or schedules another try if there is none yet.
    ///
    /// It asks the core whether the task has ended before it reads the files. In the other order, a task could write
    /// its last output and end in between, and that output would be missed.
    pub fn read_log(&self, mut read: LogRead, core: &Core, pending: &Pending) {
        let Some(files) = &self.files else { return };
        let request = read.request.clone();
        let status = core.log_status(request.alloc, &request.task);
        let directory = files.directories.of_alloc(request.alloc);
        let reading = files.read_pool.run(move || read_log_chunk(&directory, &request, status));
        pending.push(async move {
            match reading.await {
                Ok(LogChunk { data, next, ended: false }) if data.is_empty() && Instant::now() < read.until => {
                    read.request.from = LogOrigin::At(next);
                    sleep(LOG_POLL).await;
                    Wake::LogRead(read)
                }
                result => {
                    send_reply(read.responder, result).await;
                    Wake::Replied
                }
            }
        });
    }

    /// Restarts or signals an alloc's tasks at a user's request.
    fn act(
        &self,
        Act { alloc, task, action, by }: Act,
        core: &mut Core,
    ) -> impl Future<Output = Result<(), NodeError>> + use<> {
        let attempts = core.act(alloc, task.as_deref(), &action, &by, Now::read());
        let runtime = Arc::clone(&self.runtime);
        async move {
            let attempts = attempts?;
            let Action::Signal(signal) = action else { return Ok(()) };
            let sent = join_all(attempts.into_iter().map(|attempt| runtime.signal(attempt, &signal))).await;
            sent.into_iter().collect::<Result<(), _>>().map_err(|error| NodeError::Failed(error.to_string()))
        }
    }
}

impl NodeFiles {
    /// Calls `read` with the alloc's directory and the path in it.
    fn inspect<T, F>(&self, AllocPath { alloc, path }: AllocPath, read: F) -> impl Future<Output = T> + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce(&Path, &str) -> T + Send + 'static,
    {
        let root = self.directories.of_alloc(alloc);
        self.read_pool.run(move || read(&root, &path))
    }

    /// Reads a chunk of an ended alloc's files, for its replacement on another node. The result is `None` while a
    /// process may still write to them.
    fn read_disk(
        &self,
        ReadDisk { alloc, tasks, from }: ReadDisk,
        core: &mut Core,
    ) -> impl Future<Output = Result<Option<DiskChunk>, NodeError>> + use<> {
        let reading = core.idle_directories(alloc, Now::read()).map(|allocs| {
            let roots: Vec<_> = allocs.into_iter().map(|id| self.directories.of_alloc(id)).collect();
            self.transfer_pool.run(move || {
                if !disks::has_files(&roots) {
                    return Err(NodeError::UnknownAlloc);
                }
                disks::read(&roots, &tasks, &from).map_err(|error| NodeError::Failed(error.to_string()))
            })
        });
        async { OptionFuture::from(reading).await.transpose() }
    }

    /// Changes the node's metadata. The future keeps the subscription `requests` until the change is saved, so no other
    /// request is handled meanwhile.
    fn change_meta(
        &self,
        requests: Requests<NodeMessage>,
        responder: NodeResponder<NodeMeta>,
        ChangeMeta(changes): ChangeMeta,
    ) -> impl Future<Output = Wake> + use<> {
        let mut file = self.meta.clone();
        let changing = self.read_pool.run(move || (file.change(changes), file));
        async move {
            let (result, file) = changing.await;
            send_reply(responder, result.map(|()| file.meta.clone())).await;
            Wake::MetaChanged(requests, Box::new(file))
        }
    }
}

/// Sends `result` as the reply when it is ready, and then counts the request as finished.
pub(super) fn respond<T: Payload>(
    pending: &Pending,
    responder: NodeResponder<T>,
    result: impl Future<Output = Result<T, NodeError>> + Send + 'static,
) {
    pending.push(async move {
        send_reply(responder, result.await).await;
        Wake::Replied
    });
}

async fn send_reply<T: Payload>(responder: NodeResponder<T>, result: Result<T, NodeError>) {
    if let Ok(Err(error)) = timeout(REPLY_TIMEOUT, responder.reply(&result)).await {
        tracing::debug!(%error, "a reply was not sent");
    }
}

async fn next_request(mut requests: Requests<NodeMessage>) -> Wake {
    match requests.next().await {
        Some((message, caller)) => Wake::Request(requests, message, caller),
        None => Wake::Nothing,
    }
}

fn read_log_chunk(alloc_directory: &Path, request: &ReadLog, status: LogStatus) -> Result<LogChunk, NodeError> {
    let ended = match status {
        LogStatus::NoSuchTask => return Err(NodeError::UnknownTask),
        LogStatus::Disabled => return Err(NodeError::LogsDisabled),
        LogStatus::Open | LogStatus::Unknown { may_grow: true } => false,
        LogStatus::Closed | LogStatus::Unknown { may_grow: false } => true,
    };
    match logs::read(alloc_directory, request, ended) {
        Ok(Some(chunk)) => Ok(chunk),
        Ok(None) if matches!(status, LogStatus::Unknown { .. }) => Err(NodeError::UnknownAlloc),
        Ok(None) => Ok(LogChunk { data: Default::default(), next: LogPosition::default(), ended }),
        Err(error) => Err(NodeError::Failed(error.to_string())),
    }
}
