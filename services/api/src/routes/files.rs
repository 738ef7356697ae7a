//! An alloc's files, fetched from its node one chunk at a time, as fast as the client takes them.

use std::sync::Arc;
use std::time::Duration;

use axum::response::Response;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use orch_model::live::NodeError;
use orch_model::{AllocId, NodeId};
use orch_rpc::files::{AllocPath, FileChunk, MAX_FILE_CHUNK_BYTES};
use orch_rpc::files::{ListDirectory, ReadFile, StatFile};

use crate::error::{Error, Result};
use crate::http::{Id, JSON, Read, StreamSlot, TEXT};
use crate::nomad::files::{FileView, HEARTBEAT, data_frame, event_frame};
use crate::{Api, limits};

/// How often a file that is followed is looked at while it does not grow.
const FOLLOW_PAUSE: Duration = Duration::from_millis(500);

/// A path, and the node that has it.
struct Remote {
    api: Arc<Api>,
    node: NodeId,
    path: AllocPath,
}

impl Remote {
    async fn find(read: &Read, alloc: AllocId) -> Result<Self> {
        let path = read.params.text("path").unwrap_or("/");
        if path.len() > limits::PATH_BYTES {
            return Err(Error::Invalid { name: "path", expected: "at most 4096 bytes" });
        }
        let (node, path) = (read.node_of(alloc).await?, AllocPath { alloc, path: path.into() });
        Ok(Self { api: Arc::clone(&read.api), node, path })
    }

    fn request(&self, offset: u64, bytes: u64) -> ReadFile {
        let max_bytes = bytes.try_into().unwrap_or(u32::MAX).min(MAX_FILE_CHUNK_BYTES);
        ReadFile { file: self.path.clone(), offset, max_bytes }
    }
}

pub async fn stat(read: Read, Id(alloc): Id<AllocId>) -> Result<Response> {
    let read = read.of_the_present()?;
    let Remote { api, node, path } = Remote::find(&read, alloc).await?;
    read.answer(&FileView::from(api.ask_node(node, StatFile(path)).await?))
}

pub async fn list(read: Read, Id(alloc): Id<AllocId>) -> Result<Response> {
    let read = read.of_the_present()?;
    let Remote { api, node, path } = Remote::find(&read, alloc).await?;
    let (mut listed, mut after) = (Vec::new(), None);
    for _ in 0..limits::DIRECTORY_PAGES {
        let page = api.ask_node(node, ListDirectory { directory: path.clone(), after }).await?;
        listed.extend(page.entries.into_iter().map(FileView::from));
        after = page.more_after;
        if after.is_none() {
            return read.answer(&listed);
        }
    }
    Err(Error::Invalid { name: "path", expected: "a directory of at most 100,000 entries" })
}

/// Serves `cat` and `readat`. A negative limit is none.
pub async fn read(read: Read, Id(alloc): Id<AllocId>) -> Result<Response> {
    let read = read.of_the_present()?;
    let offset: u64 = read.params.number("offset")?.unwrap_or(0);
    let limit = read.params.read("limit", "a whole number", |text| text.parse::<i64>().ok())?;
    let limit = limit.filter(|&limit| limit > 0).map_or(u64::MAX, i64::unsigned_abs);
    let mut reader = Reader::open(&read, alloc).await?;
    (reader.offset, reader.end) = (offset, reader.end.map(|end| end.min(offset.saturating_add(limit))));
    reader.respond(&read, TEXT, |piece| match piece {
        Piece::Data { data, .. } => Ok(data),
        Piece::Idle => Ok(Bytes::new()),
        Piece::Truncated | Piece::Deleted => Err(NodeError::NoSuchFile.into()),
    })
}

pub async fn stream(read: Read, Id(alloc): Id<AllocId>) -> Result<Response> {
    let read = read.of_the_present()?;
    let (offset, from_end) = super::logs::origin(&read.params)?;
    let follow = read.params.boolean("follow")?.unwrap_or(true);
    let mut reader = Reader::open(&read, alloc).await?;
    let size = reader.end.unwrap_or(0);
    reader.offset = if from_end { size.saturating_sub(offset) } else { offset.min(size) };
    reader.end.take_if(|_| follow);
    let file = reader.remote.path.path.clone();
    reader.respond(&read, JSON, move |piece| {
        Ok(match piece {
            Piece::Data { data, end } => data_frame(&file, &data, end),
            Piece::Idle => HEARTBEAT,
            Piece::Truncated => event_frame(&file, "file truncated"),
            Piece::Deleted => event_frame(&file, "file deleted"),
        })
    })
}

enum Piece {
    Data {
        data: Bytes,
        end: u64,
    },
    Idle,
    /// What follows is from its start again.
    Truncated,
    /// Also when another file has taken its name. Nothing follows.
    Deleted,
}

struct Reader {
    remote: Remote,
    inode: u64,
    offset: u64,
    /// `None` to follow the file. One that keeps growing has no other end.
    end: Option<u64>,
}

impl Reader {
    /// It asks the node at once, so that a refusal can still set the status.
    async fn open(read: &Read, alloc: AllocId) -> Result<Self> {
        let remote = Remote::find(read, alloc).await?;
        let FileChunk { inode, file_bytes, .. } = remote.api.ask_node(remote.node, remote.request(0, 0)).await?;
        Ok(Self { remote, inode, offset: 0, end: Some(file_bytes) })
    }

    fn respond(
        self,
        read: &Read,
        kind: &'static str,
        frame: impl Fn(Piece) -> Result<Bytes> + Send + 'static,
    ) -> Result<Response> {
        let slot = StreamSlot::take(&read.api, &read.params)?;
        let pieces = stream::try_unfold(self, async |mut reader| Ok(reader.next().await?.map(|it| (it, reader))));
        Ok(slot.respond(kind, pieces.map(move |piece: Result<Piece>| frame(piece?))))
    }

    async fn next(&mut self) -> Result<Option<Piece>> {
        let (Remote { api, node, .. }, left) = (&self.remote, self.end.unwrap_or(u64::MAX).saturating_sub(self.offset));
        if left == 0 {
            return Ok(None);
        } else if api.shutdown.is_cancelled() {
            return Err(Error::ShuttingDown);
        }
        let chunk = match api.ask_node_with_retries(*node, self.remote.request(self.offset, left)).await {
            Err(Error::NodeRefused(NodeError::NoSuchFile | NodeError::UnknownAlloc)) => None,
            chunk => Some(chunk?).filter(|chunk| chunk.inode == self.inode),
        };
        Ok(Some(match chunk {
            None => {
                self.end = Some(0);
                Piece::Deleted
            }
            Some(FileChunk { data, .. }) if !data.is_empty() => {
                self.offset += data.len() as u64;
                Piece::Data { data, end: self.offset }
            }
            Some(FileChunk { file_bytes, .. }) if file_bytes < self.end.unwrap_or(self.offset) => {
                (self.offset, self.end) = (0, self.end.map(|_| file_bytes));
                Piece::Truncated
            }
            Some(_) => {
                tokio::time::sleep(FOLLOW_PAUSE).await;
                Piece::Idle
            }
        }))
    }
}
