//! Answers what the control services ask of the node.

use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use orch_model::Now;
use orch_model::live::NodeError;
use orch_model::node::NodeInfo;
use orch_model::task::Action;
use orch_node_core::{Input, Output};
use orch_rpc::logs::{LogChunk, LogOrigin, LogPosition, MAX_LOG_WAIT, ReadLog};
use orch_rpc::node::{Act, ChangeMeta, Confirm, EndStray, MeasureHost, NodeMessage, NodeMeta, NodeResponder};
use orch_rpc::{Bus, Caller, Payload, Requests, Topic};
use tokio::time::{Instant, sleep, timeout};

use super::{Agent, Wake};
use crate::host::meta::MetaFile;
use crate::host::{files, logs};

/// How many requests are under way or waiting at most.
const MAX_REQUESTS: usize = 256;
/// How often a read that waits looks for more output.
const LOG_POLL: Duration = Duration::from_millis(100);
const SUBSCRIBE_PAUSE: Duration = Duration::from_secs(1);
const REPLY_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct LogRead {
    request: ReadLog,
    responder: NodeResponder<LogChunk>,
    until: Instant,
}

impl Agent {
    pub(super) fn serve(&self, bus: Bus) {
        let topic = Topic::Node(self.node);
        self.wait(async move {
            loop {
                match bus.serve(topic).await {
                    Ok(requests) => return next_request(requests).await,
                    Err(error) => tracing::debug!(%error, "cannot listen for requests yet"),
                }
                sleep(SUBSCRIBE_PAUSE).await;
            }
        });
    }

    pub(super) fn asked(&mut self, requests: Requests<NodeMessage>, message: NodeMessage, caller: Caller<NodeMessage>) {
        match message {
            // A rollout waits for this, so it is never turned away.
            NodeMessage::Confirm => {
                let unsure = || NodeError::Inapplicable("the node is waiting for its orders".into());
                self.answer(caller.responder(&Confirm), ready(self.core.confirmation().ok_or_else(unsure)));
            }
            _ if self.disk.is_none() => {
                let refusal = NodeError::Inapplicable("a simulated node has no files and no processes".into());
                self.answer(caller.refuser(), ready(Err(refusal)));
            }
            _ if self.answering >= MAX_REQUESTS => {
                return self.wait(async move {
                    reply(caller.refuser(), Err(NodeError::Busy)).await;
                    next_request(requests).await
                });
            }
            NodeMessage::Meta(request) => return self.change_meta(requests, caller.responder(&request), request),
            NodeMessage::ReadLog(request) => {
                let until = Instant::now() + request.wait.min(MAX_LOG_WAIT);
                self.read_log(LogRead { responder: caller.responder(&request), request, until });
            }
            NodeMessage::ReadDisk(request) => self.read_disk(caller.responder(&request), request),
            NodeMessage::Act(request) => self.act(caller.responder(&request), request),
            NodeMessage::EndStray(request @ EndStray(alloc)) => {
                let begun = self.core.end_stray(alloc, Now::read());
                self.feed(Input::Timer);
                self.answer(caller.responder(&request), ready(begun));
            }
            NodeMessage::StatFile(request) => self.show_file(caller.responder(&request), request.0, files::stat),
            NodeMessage::ListDirectory(request) => {
                self.show_file(caller.responder(&request), request.directory, move |root, path| {
                    files::list(root, path, request.after.as_deref())
                });
            }
            NodeMessage::ReadFile(request) => {
                self.show_file(caller.responder(&request), request.file, move |root, path| {
                    files::read(root, path, request.offset, request.max_bytes)
                });
            }
            NodeMessage::MeasureAlloc(request) => self.measure_alloc(request.0, caller.responder(&request)),
            NodeMessage::MeasureHost => self.measure_host(caller.responder(&MeasureHost)),
            NodeMessage::Exec(request) => self.exec(request, caller),
        }
        self.answering += 1;
        self.wait(next_request(requests));
    }

    fn act(&mut self, responder: NodeResponder<()>, Act { alloc, task, action, by }: Act) {
        let attempts = self.core.act(alloc, task.as_deref(), &action, &by, Now::read());
        self.feed(Input::Timer);
        let runtime = Arc::clone(&self.runtime);
        let done = async move {
            let (attempts, Action::Signal(signal)) = (attempts?, action) else { return Ok(()) };
            let sent = join_all(attempts.into_iter().map(|attempt| runtime.signal(attempt, &signal))).await;
            sent.into_iter().collect::<Result<(), _>>().map_err(|error| NodeError::Failed(error.to_string()))
        };
        self.answer(responder, done);
    }

    pub(super) fn answer<T: Payload>(
        &self,
        responder: NodeResponder<T>,
        result: impl Future<Output = Result<T, NodeError>> + Send + 'static,
    ) {
        self.wait(async move {
            reply(responder, result.await).await;
            Wake::Answered
        });
    }

    /// The next request waits for this one, so that changes are made one after another.
    fn change_meta(
        &self,
        requests: Requests<NodeMessage>,
        responder: NodeResponder<NodeMeta>,
        ChangeMeta(changes): ChangeMeta,
    ) {
        let Some(disk) = &self.disk else { return };
        let mut file = disk.meta.clone();
        let changing = disk.reads.run(move || (file.change(changes), file));
        self.wait(async move {
            let (result, file) = changing.await;
            reply(responder, result.map(|()| file.meta.clone())).await;
            Wake::MetaChanged(requests, Box::new(file))
        });
    }

    pub(super) fn meta_changed(&mut self, requests: Requests<NodeMessage>, file: MetaFile) {
        self.feed(Input::Described(Arc::new(NodeInfo { meta: file.meta.merged(), ..self.core.info().clone() })));
        if let Some(disk) = &mut self.disk {
            disk.meta = file;
        }
        self.wait(next_request(requests));
    }

    /// The core is asked before the files are read, so that a task's last output is never cut off by its end.
    pub(super) fn read_log(&self, mut read: LogRead) {
        let Some(disk) = &self.disk else { return };
        let output = self.core.output(read.request.alloc, &read.request.task);
        let (directories, reads, request) = (Arc::clone(&disk.directories), disk.reads.clone(), read.request.clone());
        self.wait(async move {
            let result = reads.run(move || chunk(&directories.of_alloc(request.alloc), &request, output)).await;
            match result {
                Ok(LogChunk { data, next, ended: false }) if data.is_empty() && Instant::now() < read.until => {
                    read.request.from = LogOrigin::At(next);
                    sleep(LOG_POLL).await;
                    Wake::LogRead(read)
                }
                result => {
                    reply(read.responder, result).await;
                    Wake::Answered
                }
            }
        });
    }
}

async fn next_request(mut requests: Requests<NodeMessage>) -> Wake {
    match requests.next().await {
        Some((message, caller)) => Wake::Asked(requests, message, caller),
        None => Wake::Nothing,
    }
}

pub(super) async fn reply<T: Payload>(responder: NodeResponder<T>, result: Result<T, NodeError>) {
    if let Ok(Err(error)) = timeout(REPLY_TIMEOUT, responder.reply(&result)).await {
        tracing::debug!(%error, "a reply was not sent");
    }
}

fn chunk(alloc_directory: &std::path::Path, request: &ReadLog, output: Output) -> Result<LogChunk, NodeError> {
    let ended = match output {
        Output::NoSuchTask => return Err(NodeError::UnknownTask),
        Output::Disabled => return Err(NodeError::LogsDisabled),
        Output::Open | Output::Unknown { may_grow: true } => false,
        Output::Closed | Output::Unknown { may_grow: false } => true,
    };
    match logs::read(alloc_directory, request, ended) {
        Ok(Some(chunk)) => Ok(chunk),
        Ok(None) if matches!(output, Output::Unknown { .. }) => Err(NodeError::UnknownAlloc),
        Ok(None) => Ok(LogChunk { data: Default::default(), next: LogPosition::default(), ended }),
        Err(error) => Err(NodeError::Failed(error.to_string())),
    }
}
