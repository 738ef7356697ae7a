//! The archive: what the log held before it was compacted, as immutable blobs in a [`BlobStore`].
//!
//! *Segments* hold every record, in a hash chain. A *base* holds just the events that live state rested on at one
//! index. A [`Catalog`] lists both with their hashes, and counts only once a `LogCompacted` event names it. No blob is
//! larger than a few megabytes, so history of any size passes through a fixed amount of memory.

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
use orch_runtime::blocking;
use parking_lot::Mutex;

pub use self::directory::Directory;
pub use self::error::{ArchiveError, Damage};
pub use self::format::{FORMAT, Header, Pack, decode_catalog, encode_catalog};
pub use self::memory::MemoryStore;
pub use self::object_store::ObjectStore;
pub use self::packer::{Packed, Packer};
use crate::jetstream::Connection;

/// Somewhere to keep blobs. A name is written at most once. Every call makes one attempt, and returns within seconds.
#[async_trait]
pub trait BlobStore: Send + Sync {
    /// Where this is, in words for an operator, such as `the directory /var/lib/orch/archive`.
    fn location(&self) -> String;

    /// The blob is durable once this returns. After a failure, part of it may be left.
    async fn put(&self, name: &BlobName, bytes: Bytes) -> Result<(), ArchiveError>;

    async fn get(&self, name: &BlobName) -> Result<Option<Bytes>, ArchiveError>;

    /// Every name that takes up room, also where its blob was never finished.
    async fn list(&self) -> Result<Vec<BlobName>, ArchiveError>;

    /// What is gone already is no error.
    async fn delete(&self, name: &BlobName) -> Result<(), ArchiveError>;
}

/// A store, read only through checksums. Clones share it.
#[derive(Clone)]
pub struct Archive {
    store: Arc<dyn BlobStore>,
    /// Whether [`Archive::work`] stays on the caller's thread.
    inline: bool,
    /// The blobs whose last read found them lost.
    suspects: Arc<Mutex<BTreeSet<BlobName>>>,
}

impl Archive {
    pub fn new(store: impl BlobStore + 'static) -> Self {
        Self { store: Arc::new(store), inline: false, suspects: Arc::default() }
    }

    /// The directory is made when the first blob is written.
    pub fn in_directory(dir: impl Into<PathBuf>) -> Self {
        Self::new(Directory::new(dir))
    }

    pub fn in_object_store(connection: &Connection) -> Self {
        Self::new(ObjectStore::new(connection))
    }

    /// Every call on this one is ready at once, and needs no runtime, so a simulator can drive it.
    pub fn in_memory(store: MemoryStore) -> Self {
        Self { inline: true, ..Self::new(store) }
    }

    pub fn store(&self) -> &dyn BlobStore {
        &*self.store
    }

    /// Runs a computation that is too long for an async thread.
    pub async fn work<T: Send + 'static>(&self, job: impl FnOnce() -> T + Send + 'static) -> T {
        if self.inline { job() } else { blocking(job).await }
    }

    /// The blob's bytes, if they are the ones that were written.
    pub async fn fetch(&self, blob: &Blob) -> Result<Bytes, ArchiveError> {
        self.fetch_with(blob, Ok).await
    }

    /// A segment, or a part of a base.
    pub async fn read_pack(&self, blob: &Blob) -> Result<Pack, ArchiveError> {
        self.fetch_with(blob, |bytes| Pack::decode(&bytes)).await
    }

    pub async fn read_catalog(&self, blob: &Blob) -> Result<Catalog, ArchiveError> {
        self.fetch_with(blob, |bytes| decode_catalog(&bytes)).await
    }

    /// Those of `blobs` that the store does not list, or that a read has found damaged and still does. It reads no other.
    pub async fn lost<'a>(&self, blobs: Vec<&'a Blob>) -> Result<BTreeSet<&'a BlobName>, ArchiveError> {
        let mut lost = BTreeSet::new();
        if blobs.is_empty() {
            return Ok(lost);
        }
        let stored: BTreeSet<BlobName> = self.store.list().await?.into_iter().collect();
        // A read that raced with a compaction leaves a suspect behind.
        self.suspects.lock().retain(|name| stored.contains(name));
        for blob in blobs {
            if stored.contains(&blob.name) && !self.suspects.lock().contains(&blob.name) {
                continue;
            }
            match self.fetch(blob).await {
                Err(error) if error.is_loss() => drop(lost.insert(&blob.name)),
                fetched => drop(fetched?),
            }
        }
        Ok(lost)
    }

    /// Stores the catalog, and returns the event's content that would commit it.
    pub async fn write_catalog(
        &self,
        attempt: CompactionAttempt,
        catalog: &Catalog,
    ) -> Result<Compacted, ArchiveError> {
        let (name, copy) = (attempt.name_catalog(), catalog.clone());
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
        decode: fn(Bytes) -> Result<T, Damage>,
    ) -> Result<T, ArchiveError> {
        let (found, expected) = (self.store.get(&blob.name).await?, blob.clone());
        let checked = self.work(move || verify_blob(&expected, found).and_then(decode)).await;
        let checked = checked.map_err(|damage| ArchiveError::Damaged { name: blob.name.clone(), damage });
        match checked.as_ref().is_err_and(ArchiveError::is_loss) {
            true => self.suspects.lock().insert(blob.name.clone()),
            false => self.suspects.lock().remove(&blob.name),
        };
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
