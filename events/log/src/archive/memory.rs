//! Blobs in memory, for tests and the simulator.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use orch_model::archive::BlobName;
use parking_lot::{Mutex, MutexGuard};

use super::{ArchiveError, BlobStore};

/// A blob store in memory. Clones share one store.
#[derive(Debug, Clone, Default)]
pub struct MemoryStore(Arc<Mutex<BTreeMap<BlobName, Bytes>>>);

impl MemoryStore {
    pub fn blobs(&self) -> MutexGuard<'_, BTreeMap<BlobName, Bytes>> {
        self.0.lock()
    }
}

#[async_trait]
impl BlobStore for MemoryStore {
    fn location(&self) -> String {
        "memory".to_owned()
    }

    async fn put(&self, name: &BlobName, bytes: Bytes) -> Result<(), ArchiveError> {
        self.blobs().insert(name.clone(), bytes);
        Ok(())
    }

    async fn get(&self, name: &BlobName) -> Result<Option<Bytes>, ArchiveError> {
        Ok(self.blobs().get(name).cloned())
    }

    async fn list(&self) -> Result<Vec<BlobName>, ArchiveError> {
        Ok(self.blobs().keys().cloned().collect())
    }

    async fn delete(&self, name: &BlobName) -> Result<(), ArchiveError> {
        self.blobs().remove(name);
        Ok(())
    }
}
