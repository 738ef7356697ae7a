//! The part of the search index that is on disk: an LSM tree, which is written one sorted file at a time.
//!
//! A row holds one key's postings from one save. Its key is the search key and then the last of its indexes, and its
//! value is the distance from each index back to the previous one, as MessagePack numbers. Every file also has the
//! manifest, so after a crash the manifest describes exactly the rows that are there.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::Arc;

use lsm_tree::compaction::Leveled;
use lsm_tree::config::{CompressionPolicy, FilterPolicy, PinningPolicy};
use lsm_tree::{
    AbstractTree, AnyTree, Cache, CompressionType, Config, DescriptorTable, Guard, SeqNo, SequenceNumberCounter,
};
use orch_model::{Epoch, Index, msgpack};
use orch_state::search::Selection;
use serde::{Deserialize, Serialize};

use super::postings::Postings;
use super::{Coverage, FirstIndexes};

/// This sorts before every search key.
const MANIFEST_KEY: &[u8] = &[0];

/// A row's key ends with this many bytes of an index, which is enough for a trillion records.
const INDEX_BYTES: usize = 5;

const CACHE_BYTES: u64 = 1 << 20;
const OPEN_FILES: usize = 16;
const FILE_BYTES: u64 = 16 << 20;

#[derive(Serialize, Deserialize)]
pub(super) struct Manifest {
    /// The version of the search keys.
    pub version: u32,
    pub epoch: Epoch,
    pub coverage: Coverage,
}

#[derive(Debug, thiserror::Error)]
pub enum TableError {
    #[error("{0}")]
    Tree(#[from] lsm_tree::Error),
    #[error("{0}")]
    Io(#[from] std::io::Error),
    #[error("a row is malformed")]
    Malformed,
}

/// Clones share the tree. Every method blocks, and only one caller may write at a time.
#[derive(Clone)]
pub(super) struct Table {
    tree: AnyTree,
}

impl Table {
    pub fn open(dir: &Path) -> Result<Self, TableError> {
        orch_files::private_file::make_directory(dir)?;
        let sequence = SequenceNumberCounter::default();
        // Nothing is pinned in memory, and there are no filters, because every lookup reads a range.
        let config = Config::new(dir, sequence.clone(), SequenceNumberCounter::default())
            .use_cache(Arc::new(Cache::with_capacity_bytes(CACHE_BYTES)))
            .use_descriptor_table(Some(Arc::new(DescriptorTable::new(OPEN_FILES))))
            .data_block_compression_policy(CompressionPolicy::all(CompressionType::Lz4))
            .filter_policy(FilterPolicy::disabled())
            .index_block_pinning_policy(PinningPolicy::all(false))
            .index_block_partitioning_policy(PinningPolicy::all(true));
        let tree = without_panic(|| Ok(config.open()?))?;
        sequence.set(tree.get_highest_persisted_seqno().map_or(0, |highest| highest + 1));
        Ok(Self { tree })
    }

    pub fn manifest(&self) -> Result<Manifest, TableError> {
        let stored = without_panic(|| Ok(self.tree.get(MANIFEST_KEY, SeqNo::MAX)?))?;
        stored.and_then(|stored| msgpack::decode(&stored).ok()).ok_or(TableError::Malformed)
    }

    pub fn look_up(&self, selection: &Selection, first: &mut FirstIndexes) -> Result<(), TableError> {
        without_panic(|| {
            for range in selection.ranges() {
                let is_one_key = range.start() == range.end();
                let start = if is_one_key { row_key(range.start(), first.after.next()) } else { range.start().clone() };
                for row in self.tree.range(start..=row_key(range.end(), Index(u64::MAX)), SeqNo::MAX, None) {
                    let (key, mut distances) =
                        row.into_inner().map(|(key, value)| (key, std::io::Cursor::new(value)))?;
                    let mut index = last_index(&key)?;
                    first.add(index);
                    while index > first.after && (distances.position() as usize) < distances.get_ref().len() {
                        let distance: u64 = rmp::decode::read_int(&mut distances).map_err(|_| TableError::Malformed)?;
                        index = Index(index.0.checked_sub(distance).ok_or(TableError::Malformed)?);
                        first.add(index);
                    }
                    // The rows of one key are in the order of their indexes.
                    if is_one_key && index > first.through {
                        break;
                    }
                }
            }
            Ok(())
        })
    }

    pub fn save(&self, manifest: &Manifest, postings: &Postings) -> Result<(), TableError> {
        let mut file = self.tree.ingestion()?;
        file.write(MANIFEST_KEY, encode(manifest))?;
        for row in postings.sorted().chunk_by(|(key, _), (next_key, _)| key == next_key) {
            let mut distances = Vec::new();
            for pair in row.windows(2).rev() {
                msgpack::append(&mut distances, &(pair[1].1.0 - pair[0].1.0));
            }
            let (key, last) = row[row.len() - 1];
            file.write(row_key(key, last), distances)?;
        }
        file.finish()?;
        // Nobody reads an earlier state of the tree, so the files that a compaction replaces may all go at once.
        let strategy = Leveled::default().with_table_target_size(FILE_BYTES);
        without_panic(|| Ok(self.tree.compact(Arc::new(strategy), SeqNo::MAX)?))
    }

    /// Removes the rows that lie wholly before the manifest's origin, and frees their space.
    pub fn remove_expired(&self, manifest: &Manifest) -> Result<(), TableError> {
        without_panic(|| {
            let mut file = self.tree.ingestion()?;
            file.write(MANIFEST_KEY, encode(manifest))?;
            for row in self.tree.range(&[1][..].., SeqNo::MAX, None) {
                let key = row.key()?;
                if last_index(&key)? <= manifest.coverage.origin {
                    file.write_tombstone(key)?;
                }
            }
            file.finish()?;
            Ok(self.tree.major_compact(FILE_BYTES, SeqNo::MAX)?)
        })
    }
}

fn encode(manifest: &Manifest) -> Vec<u8> {
    let mut bytes = Vec::new();
    msgpack::append(&mut bytes, manifest);
    bytes
}

fn row_key(key: &[u8], last: Index) -> Vec<u8> {
    [key, &last.0.to_be_bytes()[size_of::<u64>() - INDEX_BYTES..]].concat()
}

fn last_index(row_key: &[u8]) -> Result<Index, TableError> {
    let bytes: &[u8; INDEX_BYTES] = row_key.last_chunk().ok_or(TableError::Malformed)?;
    Ok(Index(bytes.iter().fold(0, |index, &byte| index << 8 | u64::from(byte))))
}

/// The tree panics on some damage, and a damaged index must not take the service down.
fn without_panic<T>(work: impl FnOnce() -> Result<T, TableError>) -> Result<T, TableError> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or(Err(TableError::Malformed))
}
