//! Answers "which keys have changed since index N?" in time proportional to the answer.
//!
//! It holds one index for each key, however often that key changes. So a reader that falls behind misses no key and
//! uses no extra memory, and services need no queue of notifications between themselves and the fold.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::Hash;

use foldhash::fast::RandomState;
use orch_model::Index;

#[derive(Debug, Clone)]
pub struct ChangeTracker<K> {
    by_key: HashMap<K, Index, RandomState>,
    by_index: BTreeMap<Index, BTreeSet<K>>,
    last_removal: Index,
}

impl<K> Default for ChangeTracker<K> {
    fn default() -> Self {
        Self::starting_at(Index::ZERO)
    }
}

impl<K> ChangeTracker<K> {
    /// A tracker for state that was loaded as of `index`. Earlier removals are unknown, so they count as made at
    /// `index`.
    pub(crate) fn starting_at(index: Index) -> Self {
        Self { by_key: HashMap::default(), by_index: BTreeMap::new(), last_removal: index }
    }
}

impl<K: Ord + Hash + Clone> ChangeTracker<K> {
    /// Returns the index at which `key` last changed. Removed keys are not remembered, so for an absent key it returns
    /// the index of the last removal of any key, which is an upper bound.
    pub fn of(&self, key: &K) -> Index {
        self.by_key.get(key).copied().unwrap_or(self.last_removal)
    }

    /// When anything last changed.
    pub fn latest(&self) -> Index {
        self.by_index.last_key_value().map_or(self.last_removal, |(&index, _)| index.max(self.last_removal))
    }

    /// When any key was last removed. [`Self::since`] does not list removed keys.
    pub fn last_removal(&self) -> Index {
        self.last_removal
    }

    /// The keys that have changed after `index`, the oldest change first.
    pub fn since(&self, index: Index) -> impl Iterator<Item = &K> {
        self.by_index.range(index.next()..).flat_map(|(_, keys)| keys)
    }

    /// Records that `key` changed at `index`.
    pub(crate) fn touch(&mut self, key: &K, index: Index) {
        match self.by_key.get_mut(key) {
            Some(changed) if *changed == index => return,
            Some(changed) => {
                let earlier = std::mem::replace(changed, index);
                self.remove_from_index(key, earlier);
            }
            None => drop(self.by_key.insert(key.clone(), index)),
        }
        self.by_index.entry(index).or_default().insert(key.clone());
    }

    /// Records that `key` was removed at `index`.
    pub(crate) fn forget(&mut self, key: &K, index: Index) {
        if let Some(earlier) = self.by_key.remove(key) {
            self.remove_from_index(key, earlier);
        }
        self.last_removal = index;
    }

    fn remove_from_index(&mut self, key: &K, index: Index) {
        let Some(keys) = self.by_index.get_mut(&index) else { return };
        keys.remove(key);
        if keys.is_empty() {
            self.by_index.remove(&index);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_each_key_once_at_its_last_change() {
        let mut tracker = ChangeTracker::default();
        for (key, index) in [('a', 1), ('b', 2), ('c', 2), ('a', 3), ('a', 3)] {
            tracker.touch(&key, Index(index));
        }
        assert_eq!(tracker.since(Index(0)).collect::<String>(), "bca");
        assert_eq!(tracker.since(Index(2)).collect::<String>(), "a");

        tracker.forget(&'b', Index(4));
        assert_eq!(tracker.since(Index(0)).collect::<String>(), "ca");
        assert_eq!((tracker.of(&'b'), tracker.of(&'c'), tracker.latest()), (Index(4), Index(2), Index(4)));
    }
}
