//! Answers "what has changed since index N?" in the time that the answer takes.
//!
//! It holds one mark a key, however often that key changes, so a reader that falls behind loses nothing and costs
//! nothing. That is why services need no queue of notifications between them and the fold.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::Hash;

use foldhash::fast::RandomState;
use orch_model::Index;

#[derive(Debug, Clone)]
pub struct Recency<K> {
    by_key: HashMap<K, Index, RandomState>,
    by_index: BTreeMap<Index, BTreeSet<K>>,
    forgotten: Index,
}

impl<K> Default for Recency<K> {
    fn default() -> Self {
        Self::starting_at(Index::ZERO)
    }
}

impl<K> Recency<K> {
    /// For state whose history up to `index` is not known.
    pub(crate) fn starting_at(index: Index) -> Self {
        Self { by_key: HashMap::default(), by_index: BTreeMap::new(), forgotten: index }
    }
}

impl<K: Ord + Hash + Clone> Recency<K> {
    /// When `key` last changed. For an absent key, the last time that it can have been removed.
    pub fn of(&self, key: &K) -> Index {
        self.by_key.get(key).copied().unwrap_or(self.forgotten)
    }

    /// When anything last changed.
    pub fn latest(&self) -> Index {
        self.by_index.last_key_value().map_or(self.forgotten, |(&index, _)| index.max(self.forgotten))
    }

    /// When a key was last removed. [`Self::since`] does not list those.
    pub fn last_removal(&self) -> Index {
        self.forgotten
    }

    /// The keys that have changed after `index`, the oldest change first.
    pub fn since(&self, index: Index) -> impl Iterator<Item = &K> {
        self.by_index.range(index.next()..).flat_map(|(_, keys)| keys)
    }

    pub(crate) fn touch(&mut self, key: &K, index: Index) {
        match self.by_key.get_mut(key) {
            Some(marked) if *marked == index => return,
            Some(marked) => {
                let earlier = std::mem::replace(marked, index);
                self.unmark(key, earlier);
            }
            None => drop(self.by_key.insert(key.clone(), index)),
        }
        self.by_index.entry(index).or_default().insert(key.clone());
    }

    pub(crate) fn forget(&mut self, key: &K, index: Index) {
        if let Some(earlier) = self.by_key.remove(key) {
            self.unmark(key, earlier);
        }
        self.forgotten = index;
    }

    fn unmark(&mut self, key: &K, index: Index) {
        if self.by_index.get_mut(&index).is_some_and(|keys| keys.remove(key) && keys.is_empty()) {
            self.by_index.remove(&index);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_each_key_once_at_its_last_change() {
        let mut recency = Recency::default();
        for (key, index) in [('a', 1), ('b', 2), ('c', 2), ('a', 3), ('a', 3)] {
            recency.touch(&key, Index(index));
        }
        assert_eq!(recency.since(Index(0)).collect::<String>(), "bca");
        assert_eq!(recency.since(Index(2)).collect::<String>(), "a");

        recency.forget(&'b', Index(4));
        assert_eq!(recency.since(Index(0)).collect::<String>(), "ca");
        assert_eq!((recency.of(&'b'), recency.of(&'c'), recency.latest()), (Index(4), Index(2), Index(4)));
    }
}
