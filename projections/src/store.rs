//! Keeps a projection's tables in fjall, together with the position in the log that they stand at.
//!
//! The store only ever saves time. It is not synced, what cannot be read is thrown away, and a save that fails is made
//! good by writing everything afresh.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io, panic};

use fjall::{Database, Keyspace, KeyspaceCreateOptions};
use orch_events::Epoch;
use orch_events::log::Cursor;
use serde::{Deserialize, Serialize};

use crate::Projection;
use crate::table::Changes;

/// The layout of keys and of the manifest. A store in any other is folded anew.
const FORMAT: u32 = 1;

/// A row's key is its table's name, this byte, and its own key. The manifest's key is this byte alone.
const SEPARATOR: u8 = 0;

/// A checkpoint with more bytes than this is written in parts, to bound the memory that it takes.
const MAX_BATCH_BYTES: usize = 16 << 20;

/// Rows are only read once, at the start, so fjall needs next to no cache.
const CACHE_BYTES: u64 = 1 << 20;
const MEMTABLE_BYTES: u64 = 8 << 20;

/// How much of which log has been folded.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    pub epoch: Epoch,
    pub cursor: Cursor,
}

#[derive(Debug, Serialize, Deserialize)]
struct Manifest {
    format: u32,
    folds: BTreeMap<String, u32>,
    position: Position,
    /// Each table's size, by which a store that has lost part of itself is noticed.
    rows: BTreeMap<String, usize>,
}

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("another process is using it; give each service a data directory of its own")]
    Locked,
    #[error("it was written by another version of orch")]
    Outdated(Position),
    #[error("it is incomplete")]
    Incomplete,
    #[error("a row cannot be read: {0}")]
    Decode(#[from] rmp_serde::decode::Error),
    #[error("a row cannot be written: {0}")]
    Encode(#[from] rmp_serde::encode::Error),
    #[error("{0}")]
    Database(fjall::Error),
    #[error("{0}")]
    Io(#[from] io::Error),
}

impl From<fjall::Error> for StoreError {
    fn from(error: fjall::Error) -> Self {
        match error {
            fjall::Error::Locked => Self::Locked,
            fjall::Error::Io(error) => Self::Io(error),
            error => Self::Database(error),
        }
    }
}

/// A projection as it was last saved.
#[derive(Debug)]
pub struct Resumed<P> {
    pub position: Position,
    pub state: P,
}

/// What has changed in a projection, ready to be saved without a lock on it.
pub struct Checkpoint {
    manifest: Manifest,
    changes: Vec<(&'static str, Changes)>,
    /// Whether it holds every row, and so replaces the store.
    whole: bool,
}

/// All of its methods but [`Store::checkpoint`] block.
pub struct Store {
    dir: PathBuf,
    /// `None` when what is on disk is not to be built on.
    disk: Option<Disk>,
    outdated: Option<Position>,
}

struct Disk {
    database: Database,
    rows: Keyspace,
}

impl Store {
    /// Reads what `dir` holds. It fails only with [`StoreError::Locked`]; with any other fault there is nothing to
    /// resume from.
    pub fn open<P: Projection>(dir: &Path) -> Result<(Self, Option<Resumed<P>>), StoreError> {
        let mut store = Self { dir: dir.to_owned(), disk: None, outdated: None };
        if fs::read_dir(dir).is_ok_and(|mut entries| entries.next().is_none()) || !dir.exists() {
            return Ok((store, None));
        }
        // fjall asserts some of what it reads, and a damaged file must not keep the service down.
        let loaded = panic::catch_unwind(|| Disk::open(dir).and_then(|disk| Ok((disk.load()?, disk))));
        match loaded.unwrap_or(Err(StoreError::Incomplete)) {
            Ok((resumed, disk)) => {
                store.disk = Some(disk);
                Ok((store, Some(resumed)))
            }
            Err(StoreError::Locked) => Err(StoreError::Locked),
            Err(error) => {
                tracing::warn!(dir = %dir.display(), "the stored state is rebuilt from the log: {error}");
                if let StoreError::Outdated(position) = error {
                    store.outdated = Some(position);
                }
                Ok((store, None))
            }
        }
    }

    /// Where the store stood when it was opened, if another version of a fold had written it.
    pub fn outdated(&self) -> Option<Position> {
        self.outdated
    }

    /// Takes the changes out of `state`. The result must be given to [`Store::save`] before the next is taken.
    pub fn checkpoint<P: Projection>(&self, state: &mut P, position: Position) -> Checkpoint {
        let mut tables = state.tables();
        let whole = self.disk.is_none() || tables.iter().any(|(_, table)| !table.is_tracked());
        if whole {
            tables.iter_mut().for_each(|(_, table)| table.track(true));
        }
        let rows = tables.iter().map(|(name, table)| ((*name).to_owned(), table.rows())).collect();
        let changes = tables.into_iter().map(|(name, table)| (name, table.take_changes())).collect();
        Checkpoint { manifest: Manifest { format: FORMAT, folds: folds::<P>(), position, rows }, changes, whole }
    }

    pub fn save(&mut self, checkpoint: Checkpoint) -> Result<(), StoreError> {
        // A failed write poisons the database, so it is put back only after one that worked.
        let disk = match self.disk.take().filter(|_| !checkpoint.whole) {
            Some(disk) => disk,
            None => Disk::create(&self.dir)?,
        };
        disk.write(checkpoint)?;
        self.disk = Some(disk);
        Ok(())
    }
}

fn folds<P: Projection>() -> BTreeMap<String, u32> {
    P::FOLDS.iter().map(|fold| (fold.name.to_owned(), fold.version)).collect()
}

impl Disk {
    fn open(dir: &Path) -> Result<Self, StoreError> {
        let database = Database::builder(dir).cache_size(CACHE_BYTES).worker_threads(1).open()?;
        let rows = database.keyspace("rows", || KeyspaceCreateOptions::default().max_memtable_size(MEMTABLE_BYTES))?;
        Ok(Self { database, rows })
    }

    /// Empties `dir` and leaves it in place, as it may be a mount point.
    fn create(dir: &Path) -> Result<Self, StoreError> {
        // A file can be in the place of the store, or of the `state` folder that holds it.
        dir.ancestors().take(2).filter(|path| path.is_file()).try_for_each(fs::remove_file)?;
        fs::create_dir_all(dir)?;
        for entry in fs::read_dir(dir)? {
            let entry = entry?;
            if entry.file_type()?.is_dir() { fs::remove_dir_all(entry.path()) } else { fs::remove_file(entry.path()) }?;
        }
        Self::open(dir)
    }

    fn load<P: Projection>(&self) -> Result<Resumed<P>, StoreError> {
        let manifest: Manifest = rmp_serde::from_slice(&self.rows.get([SEPARATOR])?.ok_or(StoreError::Incomplete)?)?;
        if manifest.format != FORMAT || manifest.folds != folds::<P>() {
            return Err(StoreError::Outdated(manifest.position));
        }
        let mut state = P::default();
        for (name, table) in state.tables() {
            let prefix = row_key(name, &[]);
            for pair in self.rows.prefix(&prefix) {
                let (key, row) = pair.into_inner()?;
                table.load(key.get(prefix.len()..).ok_or(StoreError::Incomplete)?, &row)?;
            }
            if manifest.rows.get(name) != Some(&table.rows()) {
                return Err(StoreError::Incomplete);
            }
            table.track(false);
        }
        state.reindex(manifest.position.cursor.index);
        Ok(Resumed { position: manifest.position, state })
    }

    /// Between the parts of a large checkpoint the store has no manifest, so a crash there leaves nothing to misread.
    fn write(&self, checkpoint: Checkpoint) -> Result<(), StoreError> {
        let (mut batch, mut bytes) = (self.database.batch(), 0);
        for (name, changes) in checkpoint.changes {
            for change in changes {
                let (key, row) = change?;
                bytes += key.len() + row.as_ref().map_or(0, Vec::len);
                match row {
                    Some(row) => batch.insert(&self.rows, row_key(name, &key), row),
                    None => batch.remove(&self.rows, row_key(name, &key)),
                }
                if bytes > MAX_BATCH_BYTES {
                    batch.remove(&self.rows, [SEPARATOR]);
                    batch.commit()?;
                    (batch, bytes) = (self.database.batch(), 0);
                }
            }
        }
        batch.insert(&self.rows, [SEPARATOR], rmp_serde::to_vec_named(&checkpoint.manifest)?);
        Ok(batch.commit()?)
    }
}

fn row_key(table: &str, key: &[u8]) -> Vec<u8> {
    [table.as_bytes(), &[SEPARATOR], key].concat()
}
