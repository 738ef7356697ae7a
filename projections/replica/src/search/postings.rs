//! A buffer of postings. A *posting* says that the record at one index has one key.

use std::ops::Range;
use std::sync::Arc;

use orch_model::{Entry, Index};
use orch_state::search::{Selection, for_each_key};

use super::FirstIndexes;

const CHUNK_POSTINGS: usize = 2_048;

/// The fold waits while postings are added, so they are only appended, and are sorted when they are saved. They are
/// kept in shared chunks, so that a reader can take a cheap clone and search it without holding up the fold.
#[derive(Clone, Default)]
pub(super) struct Postings {
    chunks: Vec<Arc<Chunk>>,
    count: usize,
}

#[derive(Clone, Default)]
struct Chunk {
    keys: Vec<u8>,
    /// Each posting's key, as a range of `keys`, and its index.
    postings: Vec<(Range<u32>, Index)>,
}

impl Postings {
    pub fn len(&self) -> usize {
        self.count
    }

    pub fn add(&mut self, entry: &Entry) {
        let has_room = |last: &mut Arc<Chunk>| last.postings.len() < CHUNK_POSTINGS;
        let mut shared = self.chunks.pop_if(has_room).unwrap_or_default();
        let chunk = Arc::make_mut(&mut shared);
        for_each_key(entry, |key| {
            let start = chunk.keys.len() as u32;
            chunk.keys.extend_from_slice(key);
            chunk.postings.push((start..chunk.keys.len() as u32, entry.index));
            self.count += 1;
        });
        self.chunks.push(shared);
    }

    pub fn look_up(&self, selection: &Selection, first: &mut FirstIndexes) {
        self.iter().filter(|(key, _)| selection.contains(key)).for_each(|(_, index)| first.add(index));
    }

    /// The distinct postings, by key and then by index.
    pub fn sorted(&self) -> Vec<(&[u8], Index)> {
        let mut sorted: Vec<_> = self.iter().collect();
        sorted.sort_unstable();
        sorted.dedup();
        sorted
    }

    fn iter(&self) -> impl Iterator<Item = (&[u8], Index)> {
        self.chunks.iter().flat_map(|chunk| {
            chunk.postings.iter().map(|(key, index)| (&chunk.keys[key.start as usize..key.end as usize], *index))
        })
    }
}
