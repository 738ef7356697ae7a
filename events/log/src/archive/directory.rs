//! Stores blobs as files in one directory.
//!
//! A file is written under its final name. That is safe because nothing reads it before a catalog names it, and by then
//! it is complete and fsynced.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{self, Path, PathBuf};

use async_trait::async_trait;
use bytes::Bytes;
use orch_model::archive::BlobName;

use super::{ArchiveError, BlobStore, blocking};

#[derive(Debug, Clone)]
pub struct Directory(PathBuf);

impl Directory {
    pub fn new(dir: impl Into<PathBuf>) -> Self {
        let dir = dir.into();
        Self(path::absolute(&dir).unwrap_or(dir))
    }

    async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
    ) -> Result<T, ArchiveError> {
        let dir = self.0.clone();
        blocking(move || work(&dir)).await.map_err(|error| ArchiveError::unavailable(self.location(), error))
    }
}

#[async_trait]
impl BlobStore for Directory {
    fn location(&self) -> String {
        format!("the directory {}", self.0.display())
    }

    async fn put(&self, name: &BlobName, bytes: Bytes) -> Result<(), ArchiveError> {
        let name = name.clone();
        self.run(move |dir| {
            create_durably(dir)?;
            let mut file = File::options().write(true).create_new(true).mode(0o640).open(dir.join(name.as_str()))?;
            file.write_all(&bytes)?;
            file.sync_all()?;
            File::open(dir)?.sync_all()
        })
        .await
    }

    async fn get(&self, name: &BlobName) -> Result<Option<Bytes>, ArchiveError> {
        let name = name.clone();
        self.run(move |dir| Ok(if_present(fs::read(dir.join(name.as_str())))?.map(Bytes::from))).await
    }

    async fn list(&self) -> Result<Vec<BlobName>, ArchiveError> {
        self.run(|dir| {
            let mut names = Vec::new();
            for entry in if_present(fs::read_dir(dir))?.into_iter().flatten() {
                names.extend(entry?.file_name().into_string().ok().and_then(|name| BlobName::try_from(name).ok()));
            }
            Ok(names)
        })
        .await
    }

    async fn delete(&self, name: &BlobName) -> Result<(), ArchiveError> {
        let name = name.clone();
        self.run(move |dir| if_present(fs::remove_file(dir.join(name.as_str()))).map(drop)).await
    }
}

/// Creates `dir` and its parents, and fsyncs each new entry. The archive holds every job's environment variables, so
/// only the owner and the group get access.
fn create_durably(dir: &Path) -> io::Result<()> {
    let Some(parent) = dir.parent().filter(|_| !dir.is_dir()) else { return Ok(()) };
    create_durably(parent)?;
    DirBuilder::new().recursive(true).mode(0o750).create(dir)?;
    File::open(parent)?.sync_all()
}

fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
