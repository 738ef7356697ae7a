//! The archive: what the log held before it was compacted, as immutable blobs in a [`BlobStore`].
//!
//! *Segments* hold every record, in a hash chain. A *base* holds only the events that the live state depended on at one
//! index. A [`Catalog`] lists both with their hashes, and takes effect only once a `LogCompacted` event names it. No
//! blob is larger than a few megabytes, so history of any size can be processed in a fixed amount of memory.

pub mod backup;
mod directory;
mod error;
mod format;
#[cfg(test)]
mod golden;
mod memory;
mod object_store;
mod packer;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use orch_model::archive::{Blob, BlobName, Catalog, Compacted, CompactionAttempt, Digest};
use orch_model::{Entry, Index};
use orch_runtime::blocking;
use parking_lot::Mutex;

pub use self::directory::Directory;
pub use self::error::{ArchiveError, Damage};
pub use self::format::{DecodedBlob, FORMAT, Header, decode_catalog, encode_catalog};
pub use self::memory::MemoryStore;
pub use self::object_store::ObjectStore;
pub use self::packer::{Packed, Packer};
use crate::jetstream::Connection;

/// A place to store blobs. A name is written at most once. Every call makes one attempt, and returns within seconds.
#[async_trait]
pub trait BlobStore: Send + Sync {
    /// The store's location, in words for an operator, such as `the directory /var/lib/orch/archive`.
    fn location(&self) -> String;

    /// The blob is durable once this returns. After a failure, part of it may be left.
    async fn put(&self, name: &BlobName, bytes: Bytes) -> Result<(), ArchiveError>;

    async fn get(&self, name: &BlobName) -> Result<Option<Bytes>, ArchiveError>;

    /// The name of every blob that takes up space, including those that were never written completely.
    async fn list(&self) -> Result<Vec<BlobName>, ArchiveError>;

    /// It is not an error if the blob is gone already.
    async fn delete(&self, name: &BlobName) -> Result<(), ArchiveError>;
}

/// A blob store whose reads are verified against the catalog's hashes. Clones share the store.
#[derive(Clone)]
pub struct Archive {
    store: Arc<dyn BlobStore>,
    /// Whether [`Archive::work`] runs on the caller's thread.
    inline: bool,
    /// The blobs that were missing or damaged when they were last read.
    failed_reads: Arc<Mutex<BTreeSet<BlobName>>>,
}

impl Archive {
    pub fn new(store: impl BlobStore + 'static) -> Self {
        Self { store: Arc::new(store), inline: false, failed_reads: Arc::default() }
    }

    /// The directory is made when the first blob is written.
    pub fn in_directory(dir: impl Into<PathBuf>) -> Self {
        Self::new(Directory::new(dir))
    }

    pub fn in_object_store(connection: &Connection) -> Self {
        Self::new(ObjectStore::new(connection))
    }

    /// Every call on an in-memory archive is ready at once and needs no runtime, so the simulator can use it.
    pub fn in_memory(store: MemoryStore) -> Self {
        Self { inline: true, ..Self::new(store) }
    }

    pub fn store(&self) -> &dyn BlobStore {
        &*self.store
    }

    /// Runs a computation that would block an async thread for too long.
    pub async fn work<T: Send + 'static>(&self, compute: impl FnOnce() -> T + Send + 'static) -> T {
        if self.inline { compute() } else { blocking(compute).await }
    }

    /// Reads a blob's bytes, and verifies their hash.
    pub async fn fetch(&self, blob: &Blob) -> Result<Bytes, ArchiveError> {
        self.fetch_with(blob, Ok).await
    }

    /// Reads and decodes a segment, or a part of a base.
    pub async fn read_decoded(&self, blob: &Blob) -> Result<DecodedBlob, ArchiveError> {
        self.fetch_with(blob, |bytes| DecodedBlob::decode(&bytes)).await
    }

    /// Like [`Self::read_decoded`], but decodes only the entries at the sorted indexes `wanted`.
    pub async fn read_only(&self, blob: &Blob, wanted: Vec<Index>) -> Result<Vec<Entry>, ArchiveError> {
        self.fetch_with(blob, move |bytes| format::decode_only(&bytes, &wanted)).await
    }

    pub async fn read_catalog(&self, blob: &Blob) -> Result<Catalog, ArchiveError> {
        self.fetch_with(blob, |bytes| decode_catalog(&bytes)).await
    }

    /// Returns those of `blobs` that are missing or damaged. It reads only the blobs that the store does not list, and
    /// those that an earlier read found damaged.
    pub async fn find_lost<'a>(&self, blobs: Vec<&'a Blob>) -> Result<BTreeSet<&'a BlobName>, ArchiveError> {
        let mut lost = BTreeSet::new();
        if blobs.is_empty() {
            return Ok(lost);
        }
        let stored: BTreeSet<BlobName> = self.store.list().await?.into_iter().collect();
        // A read also fails if a compaction has just deleted its blob. Such names are dropped here, so they do not pile
        // up.
        self.failed_reads.lock().retain(|name| stored.contains(name));
        for blob in blobs {
            if stored.contains(&blob.name) && !self.failed_reads.lock().contains(&blob.name) {
                continue;
            }
            match self.fetch(blob).await {
                Err(error) if error.is_loss() => drop(lost.insert(&blob.name)),
                fetched => drop(fetched?),
            }
        }
        Ok(lost)
    }

    /// Stores the catalog, and returns the content of the `LogCompacted` event that would commit it.
    pub async fn write_catalog(
        &self,
        attempt: CompactionAttempt,
        catalog: &Catalog,
    ) -> Result<Compacted, ArchiveError> {
        let name = attempt.name_catalog();
        let copy = catalog.clone();
        let encode = move || {
            let bytes = encode_catalog(&copy);
            (Blob::describe(name, &bytes), bytes)
        };
        let (blob, bytes) = self.work(encode).await;
        self.store.put(&blob.name, bytes).await?;
        Ok(Compacted {
            cut: catalog.cut().index,
            retained_from: catalog.first(),
            catalog: blob,
            location: self.store.location(),
        })
    }

    async fn fetch_with<T: Send + 'static>(
        &self,
        blob: &Blob,
        decode: impl FnOnce(Bytes) -> Result<T, Damage> + Send + 'static,
    ) -> Result<T, ArchiveError> {
        let found = self.store.get(&blob.name).await?;
        let expected = blob.clone();
        let checked = self.work(move || verify_blob(&expected, found).and_then(decode)).await;
        let checked = checked.map_err(|damage| ArchiveError::Damaged { name: blob.name.clone(), damage });
        if checked.as_ref().is_err_and(ArchiveError::is_loss) {
            self.failed_reads.lock().insert(blob.name.clone());
        } else {
            self.failed_reads.lock().remove(&blob.name);
        }
        checked
    }
}

/// Checks that what the store returned is the content that `blob` names.
fn verify_blob(blob: &Blob, found: Option<Bytes>) -> Result<Bytes, Damage> {
    match found {
        None => Err(Damage::Missing),
        Some(found) if (found.len() as u64) < blob.bytes => {
            Err(Damage::CutShort { found: found.len() as u64, expected: blob.bytes })
        }
        Some(found) if Digest::of(&found) != blob.sha256 => Err(Damage::Altered),
        Some(found) => Ok(found),
    }
}
