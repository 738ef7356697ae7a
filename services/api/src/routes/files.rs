//! Reading an alloc's files. They are fetched from its node one chunk at a time, as fast as the client reads them.

use std::sync::Arc;
use std::time::Duration;

use axum::response::Response;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use orch_model::audit::{Act, FilePart};
use orch_model::live::NodeError;
use orch_model::{AllocId, JobKey, NodeId};
use orch_nomad::file::StreamFrame;
use orch_rpc::files::{AllocPath, FileChunk, ListDirectory, MAX_FILE_CHUNK_BYTES, ReadFile, StatFile};

use super::logs::StartOffset;
use super::whereabouts;
use crate::audit::clip;
use crate::error::{Error, Result};
use crate::http::{Id, JSON, Read, StreamPermit, TEXT};
use crate::nomad::files::{HEARTBEAT_FRAME, data_frame, event_frame, file_info};
use crate::{Api, limits};

/// How often a followed file is polled while it is not growing.
const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// A path in an alloc's directory, and the node that the alloc is on.
struct RemotePath {
    api: Arc<Api>,
    node: NodeId,
    job: JobKey,
    path: AllocPath,
}

impl RemotePath {
    async fn find(read: &Read, alloc: AllocId) -> Result<Self> {
        let path = read.params.text("path").unwrap_or("/");
        if path.len() > limits::PATH_BYTES {
            return Err(Error::Invalid { name: "path", expected: "at most 4096 bytes" });
        }
        let (job, node) = whereabouts::job_and_node(read, alloc).await?;
        Ok(Self { api: Arc::clone(&read.api), node, job, path: AllocPath { alloc, path: path.into() } })
    }

    /// Call this once the node has agreed to the read, so that the audit trail does not show a refused one as done.
    async fn record(&self, read: &Read, part: FilePart) -> Result<()> {
        read.record(Act::FileRead { alloc: self.path.alloc, job: self.job.clone(), path: clip(&self.path.path), part })
            .await
    }

    fn request(&self, offset: u64, bytes: u64) -> ReadFile {
        let max_bytes = bytes.try_into().unwrap_or(u32::MAX).min(MAX_FILE_CHUNK_BYTES);
        ReadFile { file: self.path.clone(), offset, max_bytes }
    }
}

pub async fn stat(read: Read, Id(alloc): Id<AllocId>) -> Result<Response> {
    let read = read.reject_past_reads()?;
    let remote = RemotePath::find(&read, alloc).await?;
    let found = remote.api.request_node(remote.node, StatFile(remote.path.clone())).await?;
    remote.record(&read, FilePart::Metadata).await?;
    read.respond(&file_info(found))
}

pub async fn list(read: Read, Id(alloc): Id<AllocId>) -> Result<Response> {
    let read = read.reject_past_reads()?;
    let remote = RemotePath::find(&read, alloc).await?;
    let mut listed = Vec::new();
    let mut after = None;
    for _ in 0..limits::DIRECTORY_PAGES {
        let page =
            remote.api.request_node(remote.node, ListDirectory { directory: remote.path.clone(), after }).await?;
        listed.extend(page.entries.into_iter().map(file_info));
        after = page.more_after;
        if after.is_none() {
            remote.record(&read, FilePart::Listing).await?;
            return read.respond(&listed);
        }
    }
    Err(Error::Invalid { name: "path", expected: "a directory of at most 100,000 entries" })
}

/// Serves `fs/cat` and `fs/readat`. A limit that is zero or negative means no limit.
pub async fn read(read: Read, Id(alloc): Id<AllocId>) -> Result<Response> {
    let read = read.reject_past_reads()?;
    let offset: u64 = read.params.number("offset")?.unwrap_or(0);
    let limit = read.params.parse("limit", "a whole number", |text| text.parse::<i64>().ok())?;
    let limit = limit.filter(|&limit| limit > 0).map_or(u64::MAX, i64::unsigned_abs);
    let mut reader = FileReader::open(&read, alloc).await?;
    reader.offset = offset;
    reader.end = reader.end.map(|end| end.min(offset.saturating_add(limit)));
    reader.respond(&read, TEXT, |result| match result {
        ReadResult::Data { data, .. } => Ok(data),
        ReadResult::Idle => Ok(Bytes::new()),
        ReadResult::Truncated | ReadResult::Deleted => Err(NodeError::NoSuchFile.into()),
    })
}

pub async fn stream(read: Read, Id(alloc): Id<AllocId>) -> Result<Response> {
    let read = read.reject_past_reads()?;
    let start = StartOffset::from_params(&read.params)?;
    let follow = read.params.boolean("follow")?.unwrap_or(true);
    let mut reader = FileReader::open(&read, alloc).await?;
    let size = reader.end.unwrap_or(0);
    reader.offset = match start {
        StartOffset::FromStart(offset) => offset.min(size),
        StartOffset::FromEnd(offset) => size.saturating_sub(offset),
    };
    if follow {
        reader.end = None;
    }
    let file = reader.remote.path.path.clone();
    reader.respond(&read, JSON, move |result| {
        Ok(match result {
            ReadResult::Data { data, end } => data_frame(&file, &data, end),
            ReadResult::Idle => HEARTBEAT_FRAME,
            ReadResult::Truncated => event_frame(&file, StreamFrame::TRUNCATED),
            ReadResult::Deleted => event_frame(&file, StreamFrame::DELETED),
        })
    })
}

enum ReadResult {
    Data {
        data: Bytes,
        end: u64,
    },
    /// The followed file has not grown.
    Idle,
    /// The file has shrunk, and reading continues from its start.
    Truncated,
    /// The file was deleted, or another file has taken its name. This ends the stream.
    Deleted,
}

struct FileReader {
    remote: RemotePath,
    inode: u64,
    offset: u64,
    /// Where to stop, or `None` to follow the file. It is fixed at the start, since the file may keep growing.
    end: Option<u64>,
}

impl FileReader {
    /// Contacts the node before the response starts, so that an error can still set the status.
    async fn open(read: &Read, alloc: AllocId) -> Result<Self> {
        let remote = RemotePath::find(read, alloc).await?;
        let FileChunk { inode, file_bytes, .. } = remote.api.request_node(remote.node, remote.request(0, 0)).await?;
        remote.record(read, FilePart::Content).await?;
        Ok(Self { remote, inode, offset: 0, end: Some(file_bytes) })
    }

    fn respond(
        self,
        read: &Read,
        content_type: &'static str,
        encode: impl Fn(ReadResult) -> Result<Bytes> + Send + 'static,
    ) -> Result<Response> {
        let slot = StreamPermit::take(&read.api, &read.params)?;
        let results =
            stream::try_unfold(self, async |mut reader| Ok(reader.next().await?.map(|result| (result, reader))));
        Ok(slot.respond(content_type, results.map(move |result: Result<ReadResult>| encode(result?))))
    }

    async fn next(&mut self) -> Result<Option<ReadResult>> {
        let RemotePath { api, node, .. } = &self.remote;
        let remaining = self.end.unwrap_or(u64::MAX).saturating_sub(self.offset);
        if remaining == 0 {
            return Ok(None);
        } else if api.shutdown.is_cancelled() {
            return Err(Error::ShuttingDown);
        }
        let chunk = match api.request_node_with_retries(*node, self.remote.request(self.offset, remaining)).await {
            Err(Error::NodeRefused(NodeError::NoSuchFile | NodeError::UnknownAlloc)) => None,
            chunk => Some(chunk?).filter(|chunk| chunk.inode == self.inode),
        };
        Ok(Some(match chunk {
            None => {
                self.end = Some(0);
                ReadResult::Deleted
            }
            Some(FileChunk { data, .. }) if !data.is_empty() => {
                self.offset += data.len() as u64;
                ReadResult::Data { data, end: self.offset }
            }
            Some(FileChunk { file_bytes, .. }) if file_bytes < self.end.unwrap_or(self.offset) => {
                self.offset = 0;
                self.end = self.end.map(|_| file_bytes);
                ReadResult::Truncated
            }
            Some(_) => {
                tokio::time::sleep(POLL_INTERVAL).await;
                ReadResult::Idle
            }
        }))
    }
}
