//! The backup file: an archive's blobs and its catalog, in one file that can be written as a stream.
//!
//! The file starts with `ORCHBAK` and one byte for the format's version. Each blob follows as the length of its name in
//! one byte, the name, the length of its content as four big-endian bytes, and the content. The last blob is the
//! catalog, whose name is empty. The file ends with the SHA-256 of everything before.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use orch_model::archive::{BlobName, Catalog};
use sha2::{Digest, Sha256};
use tokio::io::{AsyncWrite, AsyncWriteExt};

use super::{ArchiveError, BlobStore, FORMAT, blocking, decode_catalog, encode_catalog};

const MAGIC: &[u8; 7] = b"ORCHBAK";

/// The format version that a backup is written in. Each blob in the backup states its own format.
const BACKUP_FORMAT: u8 = 1;

#[derive(Debug, thiserror::Error)]
pub enum BackupError {
    /// The file does not start with the magic bytes and a valid version.
    #[error("the file is not an orch backup")]
    Foreign,
    #[error("the backup has format {found}, and this orch reads up to format {FORMAT}; upgrade orch")]
    NewerFormat { found: u8 },
    #[error("the backup is damaged: {0}")]
    Damaged(String),
    #[error("{0}")]
    Io(#[from] io::Error),
}

/// Writes a backup file.
pub struct BackupWriter<W> {
    into: W,
    hash: Sha256,
}

impl<W: AsyncWrite + Unpin> BackupWriter<W> {
    pub async fn start(into: W) -> Result<Self, BackupError> {
        let mut writer = Self { into, hash: Sha256::new() };
        writer.write(&[&MAGIC[..], &[BACKUP_FORMAT]].concat()).await?;
        Ok(writer)
    }

    pub async fn add(&mut self, name: &BlobName, content: &[u8]) -> Result<(), BackupError> {
        self.frame(name.as_str(), content).await
    }

    pub async fn finish(mut self, catalog: &Catalog) -> Result<(), BackupError> {
        self.frame("", &encode_catalog(catalog)).await?;
        self.into.write_all(&self.hash.finalize()).await?;
        Ok(self.into.shutdown().await?)
    }

    async fn frame(&mut self, name: &str, content: &[u8]) -> Result<(), BackupError> {
        let name_length = u8::try_from(name.len()).map_err(io::Error::other)?;
        let length = u32::try_from(content.len()).map_err(io::Error::other)?;
        self.write(&[&[name_length], name.as_bytes(), &length.to_be_bytes()].concat()).await?;
        self.write(content).await
    }

    async fn write(&mut self, bytes: &[u8]) -> Result<(), BackupError> {
        self.hash.update(bytes);
        Ok(self.into.write_all(bytes).await?)
    }
}

/// A backup file, as a read-only blob store.
pub struct BackupFile {
    path: PathBuf,
    file: Arc<File>,
    ranges: BTreeMap<BlobName, FileRange>,
}

/// Where a blob's content lies in the file.
#[derive(Clone, Copy)]
struct FileRange {
    offset: u64,
    length: u32,
}

impl BackupFile {
    /// Reads the whole file once, to check its checksum.
    pub async fn open(path: &Path) -> Result<(Self, Catalog), BackupError> {
        let path = path.to_owned();
        blocking(move || {
            let file = File::open(&path)?;
            let (ranges, catalog) = scan(&file).map_err(|error| match error {
                BackupError::Io(error) if error.kind() == io::ErrorKind::UnexpectedEof => damaged("it is cut short"),
                error => error,
            })?;
            let catalog =
                decode_catalog(&catalog.read(&file)?).map_err(|damage| damaged(format!("its catalog {damage}")))?;
            Ok((Self { path, file: Arc::new(file), ranges }, catalog))
        })
        .await
    }

    fn read_only(&self) -> ArchiveError {
        ArchiveError::unavailable(self.location(), "a backup is never changed")
    }
}

/// Verifies the checksum, and returns where each blob and the catalog lie in the file.
fn scan(file: &File) -> Result<(BTreeMap<BlobName, FileRange>, FileRange), BackupError> {
    let mut from = HashingReader { from: BufReader::new(file), hash: Sha256::new(), offset: 0 };
    match from.array::<8>()? {
        [magic @ .., 1..=FORMAT] if &magic == MAGIC => {}
        [magic @ .., found] if &magic == MAGIC && found > FORMAT => return Err(BackupError::NewerFormat { found }),
        _ => return Err(BackupError::Foreign),
    }
    let mut ranges = BTreeMap::new();
    let catalog = loop {
        let mut name = vec![0; from.array::<1>()?[0].into()];
        from.read_exact(&mut name)?;
        let range = FileRange { length: u32::from_be_bytes(from.array()?), offset: from.offset };
        io::copy(&mut from.by_ref().take(range.length.into()), &mut io::sink())?;
        if name.is_empty() {
            break range;
        }
        let name = String::from_utf8(name).ok().and_then(|name| name.try_into().ok());
        ranges.insert(name.ok_or_else(|| damaged("it holds something that is not a blob"))?, range);
    };
    let expected: [u8; 32] = from.hash.clone().finalize().into();
    if from.array()? != expected || from.read(&mut [0])? != 0 {
        return Err(damaged("its checksum is wrong"));
    }
    Ok((ranges, catalog))
}

fn damaged(how: impl Into<String>) -> BackupError {
    BackupError::Damaged(how.into())
}

impl FileRange {
    fn read(self, file: &File) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; self.length as usize];
        file.read_exact_at(&mut bytes, self.offset).map(|()| bytes)
    }
}

/// A reader that hashes and counts the bytes that pass through it.
struct HashingReader<R> {
    from: R,
    hash: Sha256,
    offset: u64,
}

impl<R: Read> HashingReader<R> {
    fn array<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        self.read_exact(&mut bytes).map(|()| bytes)
    }
}

impl<R: Read> Read for HashingReader<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let count = self.from.read(into)?;
        self.hash.update(&into[..count]);
        self.offset += count as u64;
        Ok(count)
    }
}

#[async_trait]
impl BlobStore for BackupFile {
    fn location(&self) -> String {
        format!("the backup {}", self.path.display())
    }

    async fn put(&self, _: &BlobName, _: Bytes) -> Result<(), ArchiveError> {
        Err(self.read_only())
    }

    async fn get(&self, name: &BlobName) -> Result<Option<Bytes>, ArchiveError> {
        let Some(&range) = self.ranges.get(name) else { return Ok(None) };
        let file = Arc::clone(&self.file);
        let read = blocking(move || range.read(&file)).await;
        read.map(|bytes| Some(bytes.into())).map_err(|error| ArchiveError::unavailable(self.location(), error))
    }

    async fn list(&self) -> Result<Vec<BlobName>, ArchiveError> {
        Ok(self.ranges.keys().cloned().collect())
    }

    async fn delete(&self, _: &BlobName) -> Result<(), ArchiveError> {
        Err(self.read_only())
    }
}
