//! A task's output, fetched from its node one chunk at a time, as fast as the client takes it.

use std::sync::Arc;
use std::time::Duration;

use axum::response::Response;
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use orch_events::bus::Topic;
use orch_events::live::{
    LogChunk, LogOrigin, LogPosition, LogStream, MAX_LOG_CHUNK_BYTES, MAX_LOG_WAIT, NodeRefusal, NodeRequest, ReadLog,
};
use orch_events::{AllocId, NodeId};
use serde_json::json;

use crate::Api;
use crate::core::Rejection;
use crate::error::{Error, Result};
use crate::http::{Id, JSON, Params, Read, StreamSlot};
use crate::wakeups::Watch;

/// How long a node has to answer, on top of the time that it is asked to wait.
const ANSWER_TIME: Duration = Duration::from_secs(5);

/// A stream outlasts a restart of its node's agent: it asks this often, with this pause, before it gives up.
const ATTEMPTS: u32 = 30;
const RETRY_PAUSE: Duration = Duration::from_secs(1);

pub async fn read(read: Read, Id(alloc): Id<AllocId>) -> Result<Response> {
    let read = read.of_the_present()?;
    let request = first_request(alloc, &read.params)?;
    let (follow, plain) = (read.params.flag("follow")?, read.params.flag("plain")?);
    let (_, node) = read.look(&Watch::Alloc(alloc), |cluster| cluster.alloc(alloc).map(|row| row.node())).await?;
    let node = node.ok_or(Rejection::UnknownAlloc(alloc))?;
    let slot = StreamSlot::take(&read.api)?;

    let mut tail = Tail { api: Arc::clone(&read.api), node, request, plain, end: None };
    if !follow {
        tail.end =
            Some(tail.ask(ReadLog { from: LogOrigin::End(0), max_bytes: 1, ..tail.request.clone() }).await?.next);
    }
    // Asked for here, so that a refusal can still set the status.
    let (first, tail) = tail.ask(tail.request.clone()).await.map(|chunk| tail.advance(&chunk))?;
    let rest = stream::try_unfold(tail, async |tail| match tail {
        Some(tail) => tail.ask_patiently().await.map(|chunk| Some(tail.advance(&chunk))),
        None => Ok(None),
    });
    let frames = stream::iter([Ok(first)]).chain(rest);
    let shutdown = read.api.shutdown.clone().cancelled_owned();
    Ok(slot.respond(if plain { "text/plain; charset=utf-8" } else { JSON }, frames.take_until(shutdown)))
}

fn first_request(alloc: AllocId, params: &Params) -> Result<ReadLog> {
    let task = params.text("task").ok_or(Error::Invalid { name: "task", expected: "the name of a task" })?;
    let stream = match params.text("type") {
        Some("stdout") => LogStream::Stdout,
        Some("stderr") => LogStream::Stderr,
        _ => return Err(Error::Invalid { name: "type", expected: "stdout or stderr" }),
    };
    let offset = params.number("offset")?.unwrap_or(0);
    let from = match params.text("origin") {
        Some("start") | None => LogOrigin::Start(offset),
        Some("end") => LogOrigin::End(offset),
        Some(_) => return Err(Error::Invalid { name: "origin", expected: "start or end" }),
    };
    Ok(ReadLog { alloc, task: task.into(), stream, from, max_bytes: MAX_LOG_CHUNK_BYTES, wait: Duration::ZERO })
}

struct Tail {
    api: Arc<Api>,
    node: NodeId,
    /// The next one to send.
    request: ReadLog,
    plain: bool,
    /// Where the output ended when it was asked for, or `None` to follow it. A talkative task has no other end.
    end: Option<LogPosition>,
}

impl Tail {
    async fn ask(&self, request: ReadLog) -> Result<LogChunk> {
        let (node, patience) = (self.node, request.wait + ANSWER_TIME);
        let reply: Result<LogChunk, NodeRefusal> =
            (self.api.bus.ask(Topic::Node(node), &NodeRequest::ReadLog(request), patience).await)
                .map_err(|cause| Error::NodeUnreachable { node, cause })?;
        Ok(reply?)
    }

    async fn ask_patiently(&self) -> Result<LogChunk> {
        for _ in 1..ATTEMPTS {
            match self.ask(self.request.clone()).await {
                Err(Error::NodeUnreachable { .. } | Error::NodeRefused(NodeRefusal::Busy)) => {
                    tokio::time::sleep(RETRY_PAUSE).await;
                }
                answer => return answer,
            }
        }
        self.ask(self.request.clone()).await
    }

    /// What to send for `chunk`, and the tail that reads on unless that was the last.
    fn advance(mut self, chunk: &LogChunk) -> (Bytes, Option<Self>) {
        let done = chunk.ended || self.end.is_some_and(|end| chunk.data.is_empty() || chunk.next >= end);
        let frame = if self.plain || (done && chunk.data.is_empty()) {
            chunk.data.clone()
        } else if chunk.data.is_empty() {
            Bytes::from_static(b"{}")
        } else {
            let file = format!("alloc/logs/{}.{}.{}", self.request.task, self.request.stream.as_str(), chunk.next.file);
            json!({"Data": BASE64.encode(&chunk.data), "File": file, "Offset": chunk.next.offset}).to_string().into()
        };
        self.request.from = LogOrigin::At(chunk.next);
        self.request.wait = if self.end.is_none() { MAX_LOG_WAIT } else { Duration::ZERO };
        (frame, (!done).then_some(self))
    }
}
