//! Streaming a task's output. It is fetched from the node one chunk at a time, as fast as the client reads it.

use std::sync::Arc;
use std::time::Duration;

use axum::response::Response;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use orch_model::audit::Act;
use orch_model::{AllocId, NodeId};
use orch_rpc::logs::{LogChunk, LogOrigin, LogPosition, LogStream, MAX_LOG_CHUNK_BYTES, MAX_LOG_WAIT, ReadLog};

use super::whereabouts;
use crate::Api;
use crate::audit::clip;
use crate::error::{Error, Result};
use crate::http::{Id, JSON, Params, Read, StreamPermit, TEXT};
use crate::nomad::files::{HEARTBEAT_FRAME, data_frame};

pub async fn read(read: Read, Id(alloc): Id<AllocId>) -> Result<Response> {
    let read = read.reject_past_reads()?;
    let request = first_request(alloc, &read.params)?;
    let follow = read.params.flag("follow")?;
    let plain = read.params.flag("plain")?;
    let (job, node) = whereabouts::job_and_node(&read, alloc).await?;
    let slot = StreamPermit::take(&read.api, &read.params)?;
    let (task, stream) = (clip(&request.task), request.stream.as_str().into());

    let mut tail = LogTail { api: Arc::clone(&read.api), node, request, plain, end: None };
    if !follow {
        tail.end = Some(tail.current_end().await?);
    } else if !plain && tail.request.from == LogOrigin::End(0) {
        // `nomad alloc logs -f` asks for offset 0 from the end. Nomad answers that with all of the newest log file, so
        // orch does the same.
        tail.request.from = LogOrigin::At(LogPosition { offset: 0, ..tail.current_end().await? });
    }
    // The first chunk is fetched before the response starts, so that an error can still set the status.
    let chunk = tail.fetch(tail.request.clone()).await?;
    read.record(Act::LogsRead { alloc, job, task, stream }).await?;
    let (first, tail) = tail.advance(&chunk);
    let rest = stream::try_unfold(tail, async |tail| match tail {
        Some(tail) => tail.fetch_next_with_retries().await.map(|chunk| Some(tail.advance(&chunk))),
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
    let from = match StartOffset::from_params(params)? {
        StartOffset::FromStart(offset) => LogOrigin::Start(offset),
        StartOffset::FromEnd(offset) => LogOrigin::End(offset),
    };
    Ok(ReadLog { alloc, task: task.into(), stream, from, max_bytes: MAX_LOG_CHUNK_BYTES, wait: Duration::ZERO })
}

/// Where to start reading a log or a file, from the parameters `origin` and `offset`.
pub(super) enum StartOffset {
    FromStart(u64),
    FromEnd(u64),
}

impl StartOffset {
    pub(super) fn from_params(params: &Params) -> Result<Self> {
        let offset = params.number("offset")?.unwrap_or(0);
        match params.text("origin") {
            None | Some("start") => Ok(Self::FromStart(offset)),
            Some("end") => Ok(Self::FromEnd(offset)),
            Some(_) => Err(Error::Invalid { name: "origin", expected: "start or end" }),
        }
    }
}

struct LogTail {
    api: Arc<Api>,
    node: NodeId,
    /// The next request to send to the node.
    request: ReadLog,
    /// Whether to send the raw bytes instead of JSON frames.
    plain: bool,
    /// Where to stop, or `None` to follow the log. It is fixed at the start, or reading a busy log would never end.
    end: Option<LogPosition>,
}

impl LogTail {
    async fn fetch(&self, request: ReadLog) -> Result<LogChunk> {
        self.api.request_node(self.node, request).await
    }

    async fn current_end(&self) -> Result<LogPosition> {
        Ok(self.fetch(ReadLog { from: LogOrigin::End(0), max_bytes: 1, ..self.request.clone() }).await?.next)
    }

    /// Fetches the next chunk. It fails on shutdown, so that the client can tell that its output is incomplete.
    async fn fetch_next_with_retries(&self) -> Result<LogChunk> {
        let fetch = self.api.request_node_with_retries(self.node, self.request.clone());
        self.api.shutdown.run_until_cancelled(fetch).await.unwrap_or(Err(Error::ShuttingDown))
    }

    /// Returns the bytes to send for `chunk`, and the state for the next fetch unless this chunk was the last.
    fn advance(mut self, chunk: &LogChunk) -> (Bytes, Option<Self>) {
        let done = chunk.ended || self.end.is_some_and(|end| chunk.data.is_empty() || chunk.next >= end);
        let frame = if self.plain || (done && chunk.data.is_empty()) {
            chunk.data.clone()
        } else if chunk.data.is_empty() {
            HEARTBEAT_FRAME
        } else {
            let file = format!("alloc/logs/{}.{}.{}", self.request.task, self.request.stream.as_str(), chunk.next.file);
            data_frame(&file, &chunk.data, chunk.next.offset)
        };
        self.request.from = LogOrigin::At(chunk.next);
        self.request.wait = if self.end.is_none() { MAX_LOG_WAIT } else { Duration::ZERO };
        (frame, (!done).then_some(self))
    }
}
