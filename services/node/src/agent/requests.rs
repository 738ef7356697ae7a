//! Answers what the control services ask of the node.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use orch_events::Now;
use orch_events::bus::{Bus, Requests, Responder, Topic};
use orch_events::live::{
    LogChunk, LogOrigin, LogPosition, MAX_LOG_WAIT, MetaChanges, NodeRefusal, NodeRequest, ReadLog,
};
use orch_events::node::NodeInfo;
use orch_events::task::Action;
use serde::Serialize;
use tokio::time::{Instant, sleep, timeout};

use super::{Agent, Wake};
use crate::core::{AttemptId, Input, Output};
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
    responder: Responder,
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

    pub(super) fn asked(&mut self, requests: Requests<NodeRequest>, request: NodeRequest, responder: Responder) {
        match request {
            // A rollout waits for this, so it is never turned away.
            NodeRequest::Confirm => {
                let unsure = || NodeRefusal::Inapplicable("the node is waiting for its orders".into());
                self.answer(responder, std::future::ready(self.core.confirmation().ok_or_else(unsure)));
            }
            _ if self.disk.is_none() => {
                let refusal = NodeRefusal::Inapplicable("a simulated node has no files and no processes".into());
                self.answer::<()>(responder, std::future::ready(Err(refusal)));
            }
            _ if self.answering >= MAX_REQUESTS => {
                return self.wait(async move {
                    reply::<()>(responder, Err(NodeRefusal::Busy)).await;
                    next_request(requests).await
                });
            }
            NodeRequest::Meta(changes) => return self.change_meta(requests, changes, responder),
            NodeRequest::ReadLog(request) => {
                let until = Instant::now() + request.wait.min(MAX_LOG_WAIT);
                self.read_log(LogRead { request, responder, until });
            }
            NodeRequest::ReadDisk(request) => self.read_disk(request, responder),
            NodeRequest::Act { alloc, task, action, by } => {
                let attempts = self.core.act(alloc, task.as_deref(), &action, &by, Now::read());
                self.feed(Input::Timer);
                self.act(attempts, action, responder);
            }
            NodeRequest::EndStray(alloc) => {
                let begun = self.core.end_stray(alloc, Now::read());
                self.feed(Input::Timer);
                self.answer(responder, std::future::ready(begun));
            }
            NodeRequest::StatFile(file) => self.show_file(file, responder, files::stat),
            NodeRequest::ListFolder { folder, after } => {
                self.show_file(folder, responder, move |root, path| files::list(root, path, after.as_deref()));
            }
            NodeRequest::ReadFile { file, offset, max_bytes } => {
                self.show_file(file, responder, move |root, path| files::read(root, path, offset, max_bytes));
            }
            NodeRequest::MeasureAlloc(alloc) => self.measure_alloc(alloc, responder),
            NodeRequest::MeasureHost => self.measure_host(responder),
            NodeRequest::Exec(request) => self.exec(request, responder),
        }
        self.answering += 1;
        self.wait(next_request(requests));
    }

    fn act(&self, attempts: Result<Vec<AttemptId>, NodeRefusal>, action: Action, responder: Responder) {
        let driver = Arc::clone(&self.driver);
        let done = async move {
            let (attempts, Action::Signal(signal)) = (attempts?, action) else { return Ok(()) };
            let sent = join_all(attempts.into_iter().map(|attempt| driver.signal(attempt, &signal))).await;
            sent.into_iter().collect::<Result<(), _>>().map_err(|error| NodeRefusal::Failed(error.to_string()))
        };
        self.answer(responder, done);
    }

    pub(super) fn answer<T: Serialize + Send + Sync + 'static>(
        &self,
        responder: Responder,
        result: impl Future<Output = Result<T, NodeRefusal>> + Send + 'static,
    ) {
        self.wait(async move {
            reply(responder, result.await).await;
            Wake::Answered
        });
    }

    /// The next request waits for this one, so that changes are made one after another.
    fn change_meta(&self, requests: Requests<NodeRequest>, changes: MetaChanges, responder: Responder) {
        let Some(disk) = &self.disk else { return };
        let mut file = disk.meta.clone();
        let changing = disk.reads.run(move || (file.change(changes), file));
        self.wait(async move {
            let (result, file) = changing.await;
            reply(responder, result.map(|()| file.meta.clone())).await;
            Wake::MetaChanged(requests, Box::new(file))
        });
    }

    pub(super) fn meta_changed(&mut self, requests: Requests<NodeRequest>, file: MetaFile) {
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
        let (folders, reads, request) = (Arc::clone(&disk.folders), disk.reads.clone(), read.request.clone());
        self.wait(async move {
            let result = reads.run(move || chunk(&folders.of_alloc(request.alloc), &request, output)).await;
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

async fn next_request(mut requests: Requests<NodeRequest>) -> Wake {
    match requests.next().await {
        Some((request, responder)) => Wake::Asked(requests, request, responder),
        None => Wake::Nothing,
    }
}

pub(super) async fn reply<T: Serialize>(responder: Responder, result: Result<T, NodeRefusal>) {
    if let Ok(Err(error)) = timeout(REPLY_TIMEOUT, responder.reply(&result)).await {
        tracing::debug!(%error, "a reply was not sent");
    }
}

fn chunk(alloc_folder: &std::path::Path, request: &ReadLog, output: Output) -> Result<LogChunk, NodeRefusal> {
    let ended = match output {
        Output::NoSuchTask => return Err(NodeRefusal::UnknownTask),
        Output::Disabled => return Err(NodeRefusal::LogsDisabled),
        Output::Open | Output::Unknown { may_grow: true } => false,
        Output::Closed | Output::Unknown { may_grow: false } => true,
    };
    match logs::read(alloc_folder, request, ended) {
        Ok(Some(chunk)) => Ok(chunk),
        Ok(None) if matches!(output, Output::Unknown { .. }) => Err(NodeRefusal::UnknownAlloc),
        Ok(None) => Ok(LogChunk { data: Default::default(), next: LogPosition::default(), ended }),
        Err(error) => Err(NodeRefusal::Failed(error.to_string())),
    }
}
