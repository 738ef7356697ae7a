//! A buffer of postings. A *posting* says that the record at one index has one key.

use std::ops::Range;

use orch_model::{Entry, Index};
use orch_state::search::{Selection, for_each_key};

use super::FirstIndexes;

/// The postings are only appended, and are sorted when they are saved, because the fold waits while they are added.
#[derive(Default)]
pub(super) struct Postings {
    keys: Vec<u8>,
    /// Each posting's key, as a range of `keys`, and its index.
    postings: Vec<(Range<u32>, Index)>,
}

impl Postings {
    pub fn len(&self) -> usize {
        self.postings.len()
    }

    pub fn add(&mut self, entry: &Entry) {
        for_each_key(entry, |key| {
            let start = self.keys.len() as u32;
            self.keys.extend_from_slice(key);
            self.postings.push((start..self.keys.len() as u32, entry.index));
        });
    }

    pub fn look_up(&self, selection: &Selection, first: &mut FirstIndexes) {
        let after = first.after;
        let later = self.iter().skip(self.postings.partition_point(|&(_, index)| index <= after));
        later.filter(|(key, _)| selection.contains(key)).for_each(|(_, index)| first.add(index));
    }

    /// The distinct postings, by key and then by index.
    pub fn sorted(&self) -> Vec<(&[u8], Index)> {
        let mut sorted: Vec<_> = self.iter().collect();
        sorted.sort_unstable();
        sorted.dedup();
        sorted
    }

    fn iter(&self) -> impl Iterator<Item = (&[u8], Index)> {
        self.postings.iter().map(|(key, index)| (&self.keys[key.start as usize..key.end as usize], *index))
    }
}
