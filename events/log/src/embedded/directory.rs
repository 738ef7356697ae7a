//! Checks the files of a fjall database before fjall may open them.
//!
//! fjall truncates a journal at its first damage, and deletes the tables that a damaged manifest does not name. So
//! fjall is allowed to open only a directory that has neither kind of damage.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use bytes::Buf;
use xxhash_rust::xxh3::xxh3_128;

use super::error::StoreError;
use super::journal::{Journal, Tail};

/// The log has three keyspaces, and fjall has one of its own.
const KEYSPACES: usize = 4;

/// A locked database directory. While this value lives, no database can be opened there.
pub struct Directory<'a> {
    path: &'a Path,
    lock: File,
}

impl<'a> Directory<'a> {
    /// Makes the directory if it is not there, and takes the lock that fjall takes.
    pub fn lock(path: &'a Path) -> Result<Self, StoreError> {
        create_durably(path)?;
        let lock = File::options().write(true).create(true).truncate(false).open(path.join("lock"))?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { path, lock }),
            Err(TryLockError::WouldBlock) => Err(StoreError::Locked),
            Err(TryLockError::Error(error)) => Err(error.into()),
        }
    }

    /// The journal files, oldest first.
    pub fn journals(&self) -> io::Result<Vec<PathBuf>> {
        let number = |file: &Path| file.file_name()?.to_str()?.strip_suffix(".jnl")?.parse::<u64>().ok();
        let mut journals = entries(self.path)?;
        journals.retain(|file| number(file).is_some());
        journals.sort_by_key(|file| number(file));
        Ok(journals)
    }

    /// The table files of the log's keyspaces. Keyspace 0 is fjall's own.
    pub fn tables(&self) -> io::Result<Vec<PathBuf>> {
        let log_keyspaces = self.keyspaces()?.into_iter().filter(|keyspace| !keyspace.ends_with("0"));
        Ok(log_keyspaces.map(|keyspace| entries(&keyspace.join("tables"))).collect::<io::Result<Vec<_>>>()?.concat())
    }

    fn keyspaces(&self) -> io::Result<Vec<PathBuf>> {
        Ok(entries(&self.path.join("keyspaces"))?.into_iter().filter(|entry| entry.is_dir()).collect())
    }

    /// Fails if opening the database would destroy data. Otherwise it removes what a crash left unfinished, and returns
    /// whether anything was ever written.
    pub fn prepare(&self) -> Result<bool, StoreError> {
        let journals = self.journals()?;
        let mut is_written = !self.tables()?.is_empty();
        let mut torn = None;
        for file in &journals {
            let bytes = fs::read(file)?;
            let Journal { damage, end, tail, .. } = Journal::read(&bytes);
            match (damage, tail) {
                (None, Tail::Blank) => {}
                (None, Tail::Torn) if Some(file) == journals.last() => torn = Some((file, end)),
                _ => return Err(self.damaged(file, &format!("is damaged at byte {}", damage.unwrap_or(end)))),
            }
            is_written |= end > 0;
        }
        let version = self.path.join("version");
        if !is_written && read_or_empty(&version)?.is_empty() {
            // The creation of the database was interrupted, and fjall cannot finish it, so its files are removed and it
            // is created anew.
            journals.iter().chain(version.exists().then_some(&version)).try_for_each(fs::remove_file)?;
            return Ok(false);
        }
        if journals.is_empty() {
            return Err(StoreError::damaged("its journal is missing"));
        }
        if is_written {
            self.check_manifests(&version)?;
        }
        if let Some((file, end)) = torn {
            tracing::info!("a crash left the embedded log's last write unfinished; it had not been acknowledged");
            let file = File::options().write(true).open(file)?;
            file.set_len(end as u64).and_then(|()| file.sync_all())?;
        }
        Ok(is_written)
    }

    /// Checks each keyspace's manifest against its hash. A keyspace's file `current` holds the number of its manifest,
    /// and the manifest's XXH3.
    fn check_manifests(&self, version: &Path) -> Result<(), StoreError> {
        let keyspaces = self.keyspaces()?;
        if keyspaces.len() < KEYSPACES || !version.exists() {
            return Err(StoreError::damaged("some of its files are missing"));
        }
        for keyspace in keyspaces {
            let current = read_or_empty(&keyspace.join("current"))?;
            let mut current = current.as_slice();
            let is_intact = match (current.try_get_u64_le(), current.try_get_u128_le()) {
                (Ok(number), Ok(hash)) => xxh3_128(&read_or_empty(&keyspace.join(format!("v{number}")))?) == hash,
                _ => false,
            };
            if !is_intact {
                return Err(self.damaged(&keyspace, "has a damaged manifest"));
            }
        }
        Ok(())
    }

    fn damaged(&self, file: &Path, how: &str) -> StoreError {
        StoreError::damaged(format!("{} {how}", file.strip_prefix(self.path).unwrap_or(file).display()))
    }
}

/// Unlocks explicitly, because a child process that is being spawned can still share the file after it is closed here.
impl Drop for Directory<'_> {
    fn drop(&mut self) {
        let _ = self.lock.unlock();
    }
}

/// Fsyncs the parent of each directory that it creates, because a power cut could otherwise lose the whole log.
fn create_durably(directory: &Path) -> io::Result<()> {
    let directory = std::path::absolute(directory)?;
    let new = directory.ancestors().take_while(|ancestor| !ancestor.exists()).count();
    orch_files::private_file::make_directory(&directory)?;
    directory.ancestors().skip(1).take(new).try_for_each(|parent| File::open(parent)?.sync_all())
}

/// Lists a directory. A missing directory counts as empty.
fn entries(directory: &Path) -> io::Result<Vec<PathBuf>> {
    match fs::read_dir(directory) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        entries => entries?.map(|entry| Ok(entry?.path())).collect(),
    }
}

fn read_or_empty(file: &Path) -> io::Result<Vec<u8>> {
    fs::read(file).or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(Vec::new()) } else { Err(error) })
}
