//! Stores blobs in a JetStream object store, which NATS's own tools can list and read.
//!
//! This module publishes the object store's messages itself, and not through the client library, for three reasons.
//! Chunks are stored under the blob's name, so those of a crashed writer can be found. Deleting leaves no marker
//! behind. Every read is a plain request to the stream's leader, so it is never stale and needs no consumer. The other
//! replicas are read only if the leader does not have the whole blob.

use std::sync::Arc;
use std::time::SystemTime;

use async_nats::jetstream::context::GetStreamErrorKind;
use async_nats::jetstream::object_store::ObjectInfo;
use async_nats::jetstream::stream::{self, RawMessageError, RawMessageErrorKind, Stream};
use async_nats::jetstream::{Context, ErrorCode};
use async_trait::async_trait;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE;
use bytes::Bytes;
use futures_util::TryStreamExt;
use orch_model::archive::{BlobName, Digest};

use super::{ArchiveError, BlobStore, blocking};
use crate::jetstream::{self, ARCHIVE_STREAM as STREAM, Connection, Scrubber};

const BUCKET: &str = "orch-archive";
const CHUNKS: &str = "$O.orch-archive.C.";
const OBJECTS: &str = "$O.orch-archive.M.";

const CHUNK_BYTES: usize = 256 * 1024;

pub struct ObjectStore {
    context: Context,
    scrubber: Arc<Scrubber>,
}

impl ObjectStore {
    /// The bucket is made when the first blob is written, with as many replicas as the log has.
    pub fn new(connection: &Connection) -> Self {
        Self {
            context: async_nats::jetstream::new(connection.client().clone()),
            scrubber: connection.archive_scrubber(),
        }
    }

    /// Returns `None` while the bucket does not exist.
    async fn bucket(&self) -> Result<Option<Stream>, async_nats::Error> {
        match self.context.get_stream(STREAM).await {
            Ok(stream) => Ok(Some(stream)),
            Err(error) => match error.kind() {
                GetStreamErrorKind::JetStream(cause) if cause.error_code() == ErrorCode::STREAM_NOT_FOUND => Ok(None),
                _ => Err(error.into()),
            },
        }
    }

    async fn create_bucket(&self) -> Result<(), async_nats::Error> {
        let log = self.context.get_stream(jetstream::STREAM).await?;
        let config = stream::Config {
            name: STREAM.to_owned(),
            description: Some("orch's archive: the history that compaction has taken out of its log".to_owned()),
            subjects: vec![format!("{CHUNKS}>"), format!("{OBJECTS}>")],
            num_replicas: log.cached_info().config.num_replicas,
            discard: stream::DiscardPolicy::New,
            ..Default::default()
        };
        self.context.create_stream(config).await?;
        Ok(())
    }

    async fn write(&self, name: &BlobName, bytes: Bytes) -> Result<(), async_nats::Error> {
        if self.bucket().await?.is_none() {
            self.create_bucket().await?;
        }
        for start in (0..bytes.len()).step_by(CHUNK_BYTES) {
            let chunk = bytes.slice(start..bytes.len().min(start + CHUNK_BYTES));
            self.context.publish(chunk_subject(name), chunk).await?.await?;
        }
        let size = bytes.len();
        let digest = blocking(move || Digest::of(&bytes)).await;
        let info = ObjectInfo {
            name: name.to_string(),
            bucket: BUCKET.to_owned(),
            nuid: name.to_string(),
            size,
            chunks: size.div_ceil(CHUNK_BYTES),
            digest: Some(format!("SHA-256={}", URL_SAFE.encode(digest.as_bytes()))),
            modified: Some(SystemTime::now().into()),
            description: None,
            metadata: Default::default(),
            headers: None,
            options: None,
            deleted: false,
        };
        self.context.publish(object_subject(name), serde_json::to_vec(&info)?.into()).await?.await?;
        Ok(())
    }

    async fn read(&self, name: &BlobName) -> Result<Option<Bytes>, async_nats::Error> {
        let Some(bucket) = self.bucket().await? else { return Ok(None) };
        let found = read_from_leader(&bucket, name).await?;
        let is_whole = found.as_ref().is_some_and(|(info, bytes)| info.deleted || bytes.len() == info.size);
        if !is_whole
            && bucket.cached_info().config.num_replicas > 1
            && let Some(bytes) = self.read_from_any_replica(name).await?
        {
            self.scrubber.request_scrub();
            return Ok(Some(bytes));
        }
        Ok(found.filter(|(info, _)| !info.deleted).map(|(_, bytes)| bytes))
    }

    /// Reads the blob from every server, and returns a complete copy. NATS leaves out a chunk whose checksum is wrong,
    /// so a copy of the right size is intact.
    async fn read_from_any_replica(&self, name: &BlobName) -> Result<Option<Bytes>, async_nats::Error> {
        let objects = self.scrubber.read_everywhere(object_subject(name)).await?;
        let Some(object) = objects.iter().find_map(|versions| versions.last()) else { return Ok(None) };
        let info: ObjectInfo = serde_json::from_slice(object)?;
        let copies = self.scrubber.read_everywhere(chunk_subject(name)).await?;
        Ok(copies.iter().map(|chunks| chunks.concat()).find(|bytes| bytes.len() == info.size).map(Bytes::from))
    }

    async fn names(&self) -> Result<Vec<BlobName>, async_nats::Error> {
        let Some(bucket) = self.bucket().await? else { return Ok(Vec::new()) };
        let subjects: Vec<_> = bucket.info_with_subjects(format!("{CHUNKS}>")).await?.try_collect().await?;
        let name = |(subject, _): &(String, usize)| subject.strip_prefix(CHUNKS)?.to_owned().try_into().ok();
        Ok(subjects.iter().filter_map(name).collect())
    }

    /// The chunks are removed last, because [`BlobStore::list`] finds an unfinished deletion by its chunks.
    async fn remove(&self, name: &BlobName) -> Result<(), async_nats::Error> {
        if let Some(bucket) = self.bucket().await? {
            bucket.purge().filter(object_subject(name)).await?;
            bucket.purge().filter(chunk_subject(name)).await?;
        }
        Ok(())
    }

    fn unavailable(&self, cause: async_nats::Error) -> ArchiveError {
        ArchiveError::unavailable(self.location(), cause)
    }
}

#[async_trait]
impl BlobStore for ObjectStore {
    fn location(&self) -> String {
        format!("the JetStream object store {BUCKET}")
    }

    async fn put(&self, name: &BlobName, bytes: Bytes) -> Result<(), ArchiveError> {
        self.write(name, bytes).await.map_err(|cause| self.unavailable(cause))
    }

    async fn get(&self, name: &BlobName) -> Result<Option<Bytes>, ArchiveError> {
        self.read(name).await.map_err(|cause| self.unavailable(cause))
    }

    async fn list(&self) -> Result<Vec<BlobName>, ArchiveError> {
        self.names().await.map_err(|cause| self.unavailable(cause))
    }

    async fn delete(&self, name: &BlobName) -> Result<(), ArchiveError> {
        self.remove(name).await.map_err(|cause| self.unavailable(cause))
    }
}

/// Returns the blob's description, and as many of its chunks as the leader has.
async fn read_from_leader(bucket: &Stream, name: &BlobName) -> Result<Option<(ObjectInfo, Bytes)>, async_nats::Error> {
    let Some(object) = if_present(bucket.get_last_raw_message_by_subject(&object_subject(name)).await)? else {
        return Ok(None);
    };
    let info: ObjectInfo = serde_json::from_slice(&object.payload)?;
    let subject = format!("{CHUNKS}{}", info.nuid);
    let mut bytes = Vec::new();
    let mut next = 1;
    for _ in 0..info.chunks {
        let Some(chunk) = if_present(bucket.get_first_raw_message_by_subject(&subject, next).await)? else { break };
        bytes.extend_from_slice(&chunk.payload);
        next = chunk.sequence + 1;
    }
    Ok(Some((info, bytes.into())))
}

fn chunk_subject(name: &BlobName) -> String {
    format!("{CHUNKS}{name}")
}

fn object_subject(name: &BlobName) -> String {
    format!("{OBJECTS}{}", URL_SAFE.encode(name.as_str()))
}

fn if_present<T>(result: Result<T, RawMessageError>) -> Result<Option<T>, RawMessageError> {
    match result {
        Err(error) if error.kind() == RawMessageErrorKind::NoMessageFound => Ok(None),
        result => result.map(Some),
    }
}
