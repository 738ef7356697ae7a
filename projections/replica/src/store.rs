//! Keeps a checkpoint of a projection's tables in fjall, together with their position in the log.
//!
//! The store is only a cache. It is not fsynced, what cannot be read is thrown away, and after a failed save everything
//! is written again.
//!
//! Opening the store reads everything that fjall has not compacted yet, including overwritten and removed rows. To keep
//! that cost in line with the live state, everything is also written again once the dead rows outnumber the live ones.
//! Each such *generation* has a numbered directory, and the previous generation stays until the new one is complete.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::{fs, io, panic};

use fjall::{Database, Keyspace, KeyspaceCreateOptions};
use orch_model::msgpack;
use orch_model::{Cursor, Epoch};
use orch_state::Projection;
use orch_state::table::Changes;
use serde::{Deserialize, Serialize};

/// The version of the layout of keys and of the manifest. A store in any other format is rebuilt from the log.
const FORMAT: u32 = 1;

/// A row's key is its table's name, this byte, and its own key. The manifest's key is this byte alone.
const SEPARATOR: u8 = 0;

/// A checkpoint with more changes than this is streamed into a sorted file, which bypasses fjall's journal and
/// memtable.
const MAX_BATCH_CHANGES: usize = 1_024;

/// Up to this many dead rows never cause a new generation.
const TOLERATED_DEAD_ROWS: usize = 4_096;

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
    /// The version of each fold that wrote the rows, by the fold's name.
    folds: BTreeMap<String, u32>,
    position: Position,
    /// Each table's number of rows, which shows if the store has lost part of itself.
    rows: BTreeMap<String, usize>,
    /// How many rows, removals and manifests have been written to this generation.
    written: usize,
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
    Decode(#[from] msgpack::Error),
    #[error("a row cannot be written: {0}")]
    Encode(#[from] msgpack::EncodeError),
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
    /// Each table's changes, in the order of the tables' names.
    changes: Vec<(&'static str, Changes)>,
    /// How many rows and removals `changes` holds.
    count: usize,
    /// Whether this holds every row, and so starts a new generation.
    is_full: bool,
}

/// A directory of checkpoints. All methods except [`Store::checkpoint`] block.
pub struct Store {
    dir: PathBuf,
    /// The current generation, or `None` if the next save has to start a new one.
    current: Option<Generation>,
    outdated: Option<Position>,
}

struct Generation {
    database: Database,
    rows: Keyspace,
    written: usize,
}

impl Store {
    /// Reads what `dir` holds. It fails only with [`StoreError::Locked`]. After any other error, it returns no
    /// checkpoint.
    pub fn open<P: Projection>(dir: &Path) -> Result<(Self, Option<Resumed<P>>), StoreError> {
        let mut store = Self { dir: dir.to_owned(), current: None, outdated: None };
        for generation in generations(dir).into_iter().rev() {
            // fjall panics on some damage, and a damaged file must not keep the service from starting.
            let loaded = panic::catch_unwind(|| Generation::open(&dir.join(generation.to_string()))?.load());
            match loaded.unwrap_or(Err(StoreError::Incomplete)) {
                Ok((resumed, current)) => {
                    store.current = Some(current);
                    return Ok((store, Some(resumed)));
                }
                Err(StoreError::Locked) => return Err(StoreError::Locked),
                Err(error) => {
                    tracing::warn!(dir = %dir.display(), "the stored state is rebuilt from the log: {error}");
                    if let StoreError::Outdated(position) = error {
                        store.outdated = Some(position);
                        break;
                    }
                }
            }
        }
        Ok((store, None))
    }

    /// The position of the checkpoint that was found at opening, if another version of a fold had written it.
    pub fn outdated(&self) -> Option<Position> {
        self.outdated
    }

    /// Takes the changes out of `state`. The result must be given to [`Store::save`] before the next is taken.
    pub fn checkpoint<P: Projection>(&self, state: &mut P, position: Position) -> Checkpoint {
        let mut tables = state.tables();
        tables.sort_by_key(|&(name, _)| name);
        let live: usize = tables.iter().map(|(_, table)| table.rows()).sum();
        let unsaved: Option<usize> = tables.iter().map(|(_, table)| table.unsaved()).sum();
        let (is_full, before, count) = match (&self.current, unsaved) {
            (Some(current), Some(unsaved)) if current.written + unsaved <= 2 * live + TOLERATED_DEAD_ROWS => {
                (false, current.written, unsaved)
            }
            _ => (true, 0, live),
        };
        if is_full {
            for (_, table) in tables.iter_mut() {
                // This marks every row as unsaved.
                table.track(true);
            }
        }
        let rows = tables.iter().map(|(name, table)| ((*name).to_owned(), table.rows())).collect();
        let changes = tables.into_iter().map(|(name, table)| (name, table.take_changes())).collect();
        let manifest = Manifest { format: FORMAT, folds: folds::<P>(), position, rows, written: before + count + 1 };
        Checkpoint { manifest, changes, count, is_full }
    }

    pub fn save(&mut self, checkpoint: Checkpoint) -> Result<(), StoreError> {
        // A failed write poisons the database, so the generation is kept only after a write that succeeded.
        self.current = Some(match self.current.take().filter(|_| !checkpoint.is_full) {
            Some(current) => current.write(checkpoint)?,
            None => self.start_generation(checkpoint)?,
        });
        Ok(())
    }

    /// Writes a new generation, and removes everything else in `dir`. It keeps `dir` itself, which may be a mount
    /// point.
    fn start_generation(&self, checkpoint: Checkpoint) -> Result<Generation, StoreError> {
        // A regular file may be in the place of the store, or of the `state` directory that holds it.
        self.dir.ancestors().take(2).filter(|path| path.is_file()).try_for_each(fs::remove_file)?;
        orch_files::private_file::make_directory(&self.dir)?;
        let path = self.dir.join(generations(&self.dir).last().map_or(1, |last| last.saturating_add(1)).to_string());
        let current = Generation::open(&path)
            .and_then(|current| current.write(checkpoint))
            .inspect_err(|_| drop(remove(&path)))?;
        for entry in fs::read_dir(&self.dir)? {
            let other = entry?.path();
            if other != path {
                remove(&other)?;
            }
        }
        Ok(current)
    }
}

/// The numbers of the generations in `dir`.
fn generations(dir: &Path) -> BTreeSet<u64> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

fn remove(path: &Path) -> io::Result<()> {
    if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }
}

fn folds<P: Projection>() -> BTreeMap<String, u32> {
    P::FOLDS.iter().map(|fold| (fold.name.to_owned(), fold.version)).collect()
}

impl Generation {
    fn open(dir: &Path) -> Result<Self, StoreError> {
        let database = Database::builder(dir).cache_size(CACHE_BYTES).worker_threads(1).open()?;
        let rows = database.keyspace("rows", || KeyspaceCreateOptions::default().max_memtable_size(MEMTABLE_BYTES))?;
        Ok(Self { database, rows, written: 0 })
    }

    fn load<P: Projection>(self) -> Result<(Resumed<P>, Self), StoreError> {
        let manifest: Manifest = msgpack::decode(&self.rows.get([SEPARATOR])?.ok_or(StoreError::Incomplete)?)?;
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
            // From here on the table records its changes. The loaded rows count as saved.
            table.track(false);
        }
        state.reindex(manifest.position.cursor.index);
        Ok((Resumed { position: manifest.position, state }, Self { written: manifest.written, ..self }))
    }

    /// Writes the checkpoint atomically: a crash leaves all of it or none.
    fn write(self, checkpoint: Checkpoint) -> Result<Self, StoreError> {
        let written = checkpoint.manifest.written;
        if checkpoint.count > MAX_BATCH_CHANGES {
            let mut file = self.rows.start_ingestion()?;
            checkpoint.for_each(|key, row| match row {
                Some(row) => file.write(key, row),
                None => file.write_tombstone(key),
            })?;
            file.finish()?;
        } else {
            let mut batch = self.database.batch();
            checkpoint.for_each(|key, row| {
                match row {
                    Some(row) => batch.insert(&self.rows, key, row),
                    None => batch.remove(&self.rows, key),
                }
                Ok(())
            })?;
            batch.commit()?;
        }
        Ok(Self { written, ..self })
    }
}

impl Checkpoint {
    /// Calls `put` with each key, in order, and its row or `None` for a removal.
    fn for_each(self, mut put: impl FnMut(Vec<u8>, Option<Vec<u8>>) -> fjall::Result<()>) -> Result<(), StoreError> {
        put(vec![SEPARATOR], Some(msgpack::encode(&self.manifest)?))?;
        for (name, changes) in self.changes {
            for change in changes {
                let (key, row) = change?;
                put(row_key(name, &key), row)?;
            }
        }
        Ok(())
    }
}

fn row_key(table: &str, key: &[u8]) -> Vec<u8> {
    [table.as_bytes(), &[SEPARATOR], key].concat()
}

#[cfg(test)]
mod tests {
    use orch_model::{Entry, Index};
    use orch_state::Fold;
    use orch_state::table::{AnyTable, Table};

    use super::*;

    /// A projection whose tables and keys are not in the order of their encoding.
    #[derive(Debug, Default, Clone, PartialEq)]
    struct Names {
        recent: Table<String, u64>,
        constant: Table<String, u64>,
    }

    impl Projection for Names {
        const FOLDS: &'static [Fold] = &[];

        fn apply(&mut self, _: &Entry) {}

        fn tables(&mut self) -> Vec<(&'static str, &mut dyn AnyTable)> {
            vec![("recent", &mut self.recent), ("constant", &mut self.constant)]
        }

        fn reindex(&mut self, _: Index) {}
    }

    fn save(store: &mut Store, names: &mut Names, index: u64) {
        let position = Position { epoch: Epoch::from_u128(1), cursor: Cursor { index: Index(index), record: None } };
        let checkpoint = store.checkpoint(names, position);
        store.save(checkpoint).unwrap();
    }

    #[test]
    fn what_is_stored_follows_the_live_rows_through_churn_and_restarts() {
        const LIVE: u64 = 1_500;
        let dir = tempfile::tempdir().unwrap();
        let (mut store, _) = Store::open::<Names>(dir.path()).unwrap();
        let mut names = Names::default();
        let mut next = 0;
        names.constant.insert("one".into(), 1);
        for step in [2_000, 10, 700, 10, 1_200, 1_200, 10, 300, 1_200, 1_200, 10] {
            for number in next..next + step {
                names.recent.insert(number.to_string(), number);
                names.recent.remove(&number.wrapping_sub(LIVE).to_string());
            }
            next += step;
            save(&mut store, &mut names, next);
            drop(store);

            let (reopened, resumed) = Store::open::<Names>(dir.path()).unwrap();
            let Resumed { position, state } = resumed.unwrap();
            assert_eq!((position.cursor.index, &state), (Index(next), &names));
            assert!(
                reopened.current.as_ref().unwrap().rows.approximate_len() < 3 * LIVE as usize + TOLERATED_DEAD_ROWS
            );
            store = reopened;
            names = state;
        }
        assert!(matches!(Vec::from_iter(generations(dir.path()))[..], [only] if only > 1));
    }

    #[test]
    fn a_crash_in_a_new_generation_leaves_the_one_before() {
        let dir = tempfile::tempdir().unwrap();
        let (mut store, _) = Store::open::<Names>(dir.path()).unwrap();
        save(&mut store, &mut Names::default(), 7);
        drop((store, Generation::open(&dir.path().join("2")).unwrap()));

        let (_, resumed) = Store::open::<Names>(dir.path()).unwrap();
        assert_eq!(resumed.unwrap().position.cursor.index, Index(7));
    }
}
