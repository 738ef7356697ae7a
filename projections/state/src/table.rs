//! An ordered map of rows that knows which of them have changed since it was last stored.

use std::any::Any;
use std::collections::{BTreeSet, HashMap, hash_map};
use std::hash::Hash;
use std::ops::RangeBounds;
use std::sync::{Arc, OnceLock};

use foldhash::fast::RandomState;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::difference::Comparison;

/// A table that has room for this many times its rows gives some back.
const MAX_SLACK: usize = 6;

/// What a table's keys and rows must be.
pub trait Storable: Clone + PartialEq + Serialize + DeserializeOwned + Send + Sync + 'static {}

impl<T: Clone + PartialEq + Serialize + DeserializeOwned + Send + Sync + 'static> Storable for T {}

/// Rows are shared, so a reader can take some away and let go of the lock before it works on them.
#[derive(Debug)]
pub struct Table<K, V> {
    /// Among a million random ids, a tree misses the cache on every level. Its own order is chance, and never shows.
    rows: HashMap<K, Cell<V>, RandomState>,
    /// Kept from the first ordered read on. A table that is only folded into, as in a rebuild, never pays for it.
    order: OnceLock<BTreeSet<K>>,
    /// `None` until a store asks, so that a table without one remembers nothing.
    unsaved: Option<Vec<K>>,
}

#[derive(Debug, Clone)]
struct Cell<V> {
    row: Arc<V>,
    /// Whether its key is in `unsaved` already.
    listed: bool,
}

impl<K, V> Default for Table<K, V> {
    fn default() -> Self {
        Self { rows: HashMap::default(), order: OnceLock::new(), unsaved: None }
    }
}

/// A copy belongs to no store, so it notes no changes: nobody would ever take them.
impl<K: Clone, V: Clone> Clone for Table<K, V> {
    fn clone(&self) -> Self {
        Self { rows: self.rows.clone(), order: self.order.clone(), unsaved: None }
    }
}

impl<K: Ord + Hash + Clone, V: Clone> Table<K, V> {
    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub fn get(&self, key: &K) -> Option<&Arc<V>> {
        self.rows.get(key).map(|cell| &cell.row)
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (&K, &Arc<V>)> {
        self.range(..)
    }

    pub fn values(&self) -> impl DoubleEndedIterator<Item = &Arc<V>> {
        self.iter().map(|(_, row)| row)
    }

    pub fn range(&self, keys: impl RangeBounds<K>) -> impl DoubleEndedIterator<Item = (&K, &Arc<V>)> {
        let order = self.order.get_or_init(|| self.rows.keys().cloned().collect());
        order.range(keys).map(|key| (key, &self.rows[key].row))
    }

    /// In an order that is chance, so only for a result that does not depend on it.
    pub(crate) fn unordered(&self) -> impl Iterator<Item = (&K, &Arc<V>)> {
        self.rows.iter().map(|(key, cell)| (key, &cell.row))
    }

    pub fn insert(&mut self, key: K, row: V) {
        let cell = Cell { row: Arc::new(row), listed: self.unsaved.is_some() };
        let replaced = self.rows.insert(key.clone(), cell);
        if let Some(order) = self.order.get_mut().filter(|_| replaced.is_none()) {
            order.insert(key.clone());
        }
        if let Some(unsaved) = &mut self.unsaved
            && !replaced.is_some_and(|cell| cell.listed)
        {
            unsaved.push(key);
        }
    }

    pub fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        self.get_mut_if(key, |_| true)
    }

    /// The row, if it is there and `wanted` says so. Otherwise nothing counts as changed.
    pub fn get_mut_if(&mut self, key: &K, wanted: impl FnOnce(&V) -> bool) -> Option<&mut V> {
        let cell = self.rows.get_mut(key).filter(|cell| wanted(&cell.row))?;
        Some(cell.change(key, &mut self.unsaved))
    }

    pub fn get_or_insert_with(&mut self, key: K, new: impl FnOnce() -> V) -> &mut V {
        let cell = match self.rows.entry(key.clone()) {
            hash_map::Entry::Occupied(found) => found.into_mut(),
            hash_map::Entry::Vacant(gap) => {
                if let Some(order) = self.order.get_mut() {
                    order.insert(key.clone());
                }
                gap.insert(Cell { row: Arc::new(new()), listed: false })
            }
        };
        cell.change(&key, &mut self.unsaved)
    }

    pub fn remove(&mut self, key: &K) -> Option<Arc<V>> {
        let cell = self.rows.remove(key)?;
        if let Some(order) = self.order.get_mut() {
            order.remove(key);
        }
        if self.rows.capacity() > MAX_SLACK * self.rows.len().max(MAX_SLACK) {
            self.rows.shrink_to(2 * self.rows.len());
        }
        if let Some(unsaved) = self.unsaved.as_mut().filter(|_| !cell.listed) {
            unsaved.push(key.clone());
        }
        Some(cell.row)
    }
}

impl<V: Clone> Cell<V> {
    fn change<K: Clone>(&mut self, key: &K, unsaved: &mut Option<Vec<K>>) -> &mut V {
        if let Some(unsaved) = unsaved.as_mut().filter(|_| !self.listed) {
            unsaved.push(key.clone());
            self.listed = true;
        }
        Arc::make_mut(&mut self.row)
    }
}

impl<K: Ord + Hash + Clone, V: Clone + PartialEq> PartialEq for Table<K, V> {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

/// A table as the store sees it, with its types erased.
pub trait AnyTable {
    fn rows(&self) -> usize;

    /// At most how many changes there are to take. `None` while it notes none.
    fn unsaved(&self) -> Option<usize>;

    /// Starts to note changes. With `everything`, each row that is there now counts as one.
    fn track(&mut self, everything: bool);

    /// The changes since the last call. They are encoded as they are drawn, so that needs no lock on the table.
    fn take_changes(&mut self) -> Changes;

    fn load(&mut self, key: &[u8], row: &[u8]) -> Result<(), rmp_serde::decode::Error>;

    fn as_any(&self) -> &dyn Any;

    /// Adds each row of either to `found`. `fresh` must be the same table of another folding.
    fn compare(&self, name: &str, fresh: &dyn AnyTable, found: &mut Comparison);
}

/// Encoded keys in the order of their bytes, each with its encoded row, or `None` where it was removed.
pub type Changes = Box<dyn Iterator<Item = Result<(Vec<u8>, Option<Vec<u8>>), rmp_serde::encode::Error>> + Send>;

impl<K: Storable + Ord + Hash, V: Storable> AnyTable for Table<K, V> {
    fn rows(&self) -> usize {
        self.len()
    }

    fn unsaved(&self) -> Option<usize> {
        self.unsaved.as_ref().map(Vec::len)
    }

    fn track(&mut self, everything: bool) {
        self.rows.values_mut().for_each(|cell| cell.listed = everything);
        self.unsaved = Some(if everything { self.rows.keys().cloned().collect() } else { Vec::new() });
    }

    fn take_changes(&mut self) -> Changes {
        let keys = self.unsaved.as_mut().map(std::mem::take).unwrap_or_default();
        let current = |key: K| {
            let row = self.rows.get_mut(&key).map(|cell| {
                cell.listed = false;
                Arc::clone(&cell.row)
            });
            (key, row)
        };
        let changes: Vec<_> = keys.into_iter().map(current).collect();
        let sorted = std::iter::once_with(move || {
            let mut keyed: Vec<_> = changes.into_iter().map(|(key, row)| (rmp_serde::to_vec(&key), row)).collect();
            keyed.sort_unstable_by(|(one, _), (other, _)| one.as_ref().ok().cmp(&other.as_ref().ok()));
            // A key that was removed and put back is listed twice.
            keyed.dedup_by(|(one, _), (other, _)| {
                one.as_ref().is_ok_and(|one| other.as_ref().is_ok_and(|it| it == one))
            });
            keyed
        });
        Box::new(
            sorted.flatten().map(|(key, row)| Ok((key?, row.map(|row| rmp_serde::to_vec_named(&row)).transpose()?))),
        )
    }

    fn load(&mut self, key: &[u8], row: &[u8]) -> Result<(), rmp_serde::decode::Error> {
        self.insert(rmp_serde::from_slice(key)?, rmp_serde::from_slice(row)?);
        Ok(())
    }

    fn as_any(&self) -> &dyn Any {
        self
    }

    fn compare(&self, name: &str, fresh: &dyn AnyTable, found: &mut Comparison) {
        let fresh: &Self = fresh.as_any().downcast_ref().expect("a table has one type in every folding");
        self.iter().for_each(|(key, row)| found.add(name, key, Some(row), fresh.get(key)));
        let missing = fresh.iter().filter(|(key, _)| self.get(key).is_none());
        missing.for_each(|(key, row)| found.add(name, key, None, Some(row)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_order_holds_for_changes_before_and_after_its_first_use() {
        let mut table = Table::default();
        let keys = |table: &Table<char, ()>| table.iter().map(|(key, _)| key).collect::<String>();
        "dbf".chars().for_each(|key| table.insert(key, ()));
        table.remove(&'f');
        assert_eq!(keys(&table), "bd");

        table.insert('c', ());
        table.get_or_insert_with('a', || ());
        table.remove(&'d');
        assert_eq!((keys(&table), keys(&table.clone())), ("abc".into(), "abc".into()));
    }
}
