//! A task's output, fetched from its node one chunk at a time, as fast as the client takes it.

use std::sync::Arc;
use std::time::Duration;

use axum::response::Response;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use orch_model::{AllocId, NodeId};
use orch_rpc::logs::{LogChunk, LogOrigin, LogPosition, LogStream, MAX_LOG_CHUNK_BYTES, MAX_LOG_WAIT, ReadLog};

use crate::Api;
use crate::error::{Error, Result};
use crate::http::{Id, JSON, Params, Read, StreamSlot, TEXT};
use crate::nomad::files::{HEARTBEAT, data_frame};

pub async fn read(read: Read, Id(alloc): Id<AllocId>) -> Result<Response> {
    let read = read.of_the_present()?;
    let request = first_request(alloc, &read.params)?;
    let (follow, plain) = (read.params.flag("follow")?, read.params.flag("plain")?);
    let node = read.node_of(alloc).await?;
    let slot = StreamSlot::take(&read.api, &read.params)?;

    let mut tail = Tail { api: Arc::clone(&read.api), node, request, plain, end: None };
    if !follow {
        tail.end = Some(tail.present_end().await?);
    } else if !plain && tail.request.from == LogOrigin::End(0) {
        // This is what a bare `nomad alloc logs -f` asks for, and Nomad sends it the newest file whole.
        tail.request.from = LogOrigin::At(LogPosition { offset: 0, ..tail.present_end().await? });
    }
    // Asked for here, so that a refusal can still set the status.
    let (first, tail) = tail.ask(tail.request.clone()).await.map(|chunk| tail.advance(&chunk))?;
    let rest = stream::try_unfold(tail, async |tail| match tail {
        Some(tail) => tail.ask_patiently().await.map(|chunk| Some(tail.advance(&chunk))),
        None => Ok(None),
    });
    Ok(slot.respond(if plain { TEXT } else { JSON }, stream::iter([Ok(first)]).chain(rest)))
}

fn first_request(alloc: AllocId, params: &Params) -> Result<ReadLog> {
    let task = params.text("task").ok_or(Error::Invalid { name: "task", expected: "the name of a task" })?;
    let stream = match params.text("type") {
        Some("stdout") => LogStream::Stdout,
        Some("stderr") => LogStream::Stderr,
        _ => return Err(Error::Invalid { name: "type", expected: "stdout or stderr" }),
    };
    let (offset, from_end) = origin(params)?;
    let from = if from_end { LogOrigin::End(offset) } else { LogOrigin::Start(offset) };
    Ok(ReadLog { alloc, task: task.into(), stream, from, max_bytes: MAX_LOG_CHUNK_BYTES, wait: Duration::ZERO })
}

/// The offset to read from, and whether it counts back from the end.
pub(super) fn origin(params: &Params) -> Result<(u64, bool)> {
    let is_end = |text: &str| matches!(text, "start" | "end").then_some(text == "end");
    Ok((params.number("offset")?.unwrap_or(0), params.read("origin", "start or end", is_end)?.unwrap_or(false)))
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
        self.api.ask_node(self.node, request).await
    }

    async fn present_end(&self) -> Result<LogPosition> {
        Ok(self.ask(ReadLog { from: LogOrigin::End(0), max_bytes: 1, ..self.request.clone() }).await?.next)
    }

    /// A shutdown is an error, or the client would take what it has for the whole log.
    async fn ask_patiently(&self) -> Result<LogChunk> {
        let asking = self.api.ask_node_with_retries(self.node, self.request.clone());
        self.api.shutdown.run_until_cancelled(asking).await.unwrap_or(Err(Error::ShuttingDown))
    }

    /// What to send for `chunk`, and the tail that reads on unless that was the last.
    fn advance(mut self, chunk: &LogChunk) -> (Bytes, Option<Self>) {
        let done = chunk.ended || self.end.is_some_and(|end| chunk.data.is_empty() || chunk.next >= end);
        let frame = if self.plain || (done && chunk.data.is_empty()) {
            chunk.data.clone()
        } else if chunk.data.is_empty() {
            HEARTBEAT
        } else {
            let file = format!("alloc/logs/{}.{}.{}", self.request.task, self.request.stream.as_str(), chunk.next.file);
            data_frame(&file, &chunk.data, chunk.next.offset)
        };
        self.request.from = LogOrigin::At(chunk.next);
        self.request.wait = if self.end.is_none() { MAX_LOG_WAIT } else { Duration::ZERO };
        (frame, (!done).then_some(self))
    }
}
