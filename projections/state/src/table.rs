//! An ordered map of rows that knows which of them have changed since it was last stored.

use std::any::Any;
use std::collections::{BTreeSet, HashMap, hash_map};
use std::hash::Hash;
use std::ops::RangeBounds;
use std::sync::{Arc, OnceLock};

use foldhash::fast::RandomState;
use orch_model::msgpack::{self, EncodeError};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::difference::Comparison;

/// A table shrinks its allocation once its capacity is this many times its length.
const MAX_CAPACITY_FACTOR: usize = 6;

/// The bounds on a table's keys and rows.
pub trait Storable: Clone + PartialEq + Serialize + DeserializeOwned + Send + Sync + 'static {}

impl<T: Clone + PartialEq + Serialize + DeserializeOwned + Send + Sync + 'static> Storable for T {}

/// Rows are behind `Arc`s, so a reader can clone some and release the lock on the view before it works on them.
#[derive(Debug)]
pub struct Table<K, V> {
    /// This is a hash map because, with a million random ids, a tree has a cache miss on every level. The map's
    /// iteration order is random, and must never affect a result.
    rows: HashMap<K, TableEntry<V>, RandomState>,
    /// The sorted keys. They are built on the first ordered read and maintained from then on, so a table that is only
    /// written to, as in a rebuild, never pays for them.
    order: OnceLock<BTreeSet<K>>,
    /// The keys that have changed since the last save. It is `None` until a store calls [`AnyTable::track`], so that
    /// the list cannot grow in a table that is never saved.
    unsaved: Option<Vec<K>>,
}

#[derive(Debug, Clone)]
struct TableEntry<V> {
    row: Arc<V>,
    /// Whether its key is in `unsaved` already.
    is_dirty: bool,
}

impl<K, V> Default for Table<K, V> {
    fn default() -> Self {
        Self { rows: HashMap::default(), order: OnceLock::new(), unsaved: None }
    }
}

/// A clone belongs to no store, so it does not track changes.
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
        self.rows.get(key).map(|entry| &entry.row)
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

    /// Iterates in random order. Use it only where the result does not depend on the order.
    pub(crate) fn unordered(&self) -> impl Iterator<Item = (&K, &Arc<V>)> {
        self.rows.iter().map(|(key, entry)| (key, &entry.row))
    }

    pub fn insert(&mut self, key: K, row: V) {
        let entry = TableEntry { row: Arc::new(row), is_dirty: self.unsaved.is_some() };
        let replaced = self.rows.insert(key.clone(), entry);
        if let Some(order) = self.order.get_mut().filter(|_| replaced.is_none()) {
            order.insert(key.clone());
        }
        if let Some(unsaved) = &mut self.unsaved
            && !replaced.is_some_and(|entry| entry.is_dirty)
        {
            unsaved.push(key);
        }
    }

    pub fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        self.get_mut_if(key, |_| true)
    }

    /// Returns the row, and marks it as changed, if it exists and `wanted` accepts it. Otherwise nothing is marked as
    /// changed.
    pub fn get_mut_if(&mut self, key: &K, wanted: impl FnOnce(&V) -> bool) -> Option<&mut V> {
        let entry = self.rows.get_mut(key).filter(|entry| wanted(&entry.row))?;
        Some(entry.change(key, &mut self.unsaved))
    }

    pub fn get_or_insert_with(&mut self, key: K, new: impl FnOnce() -> V) -> &mut V {
        let entry = match self.rows.entry(key.clone()) {
            hash_map::Entry::Occupied(found) => found.into_mut(),
            hash_map::Entry::Vacant(vacant) => {
                if let Some(order) = self.order.get_mut() {
                    order.insert(key.clone());
                }
                vacant.insert(TableEntry { row: Arc::new(new()), is_dirty: false })
            }
        };
        entry.change(&key, &mut self.unsaved)
    }

    pub fn remove(&mut self, key: &K) -> Option<Arc<V>> {
        let entry = self.rows.remove(key)?;
        if let Some(order) = self.order.get_mut() {
            order.remove(key);
        }
        if self.rows.capacity() > MAX_CAPACITY_FACTOR * self.rows.len().max(MAX_CAPACITY_FACTOR) {
            self.rows.shrink_to(2 * self.rows.len());
        }
        if let Some(unsaved) = self.unsaved.as_mut().filter(|_| !entry.is_dirty) {
            unsaved.push(key.clone());
        }
        Some(entry.row)
    }
}

impl<V: Clone> TableEntry<V> {
    /// Marks the row as changed, and copies it first if a reader still holds it.
    fn change<K: Clone>(&mut self, key: &K, unsaved: &mut Option<Vec<K>>) -> &mut V {
        if let Some(unsaved) = unsaved.as_mut().filter(|_| !self.is_dirty) {
            unsaved.push(key.clone());
            self.is_dirty = true;
        }
        Arc::make_mut(&mut self.row)
    }
}

impl<K: Ord + Hash + Clone, V: Clone + PartialEq> PartialEq for Table<K, V> {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

/// A table with its types erased, for the code that saves projections to disk and loads them.
pub trait AnyTable {
    /// The number of rows.
    fn rows(&self) -> usize;

    /// An upper bound on the number of unsaved changes, or `None` if changes are not being tracked.
    fn unsaved(&self) -> Option<usize>;

    /// Starts tracking which rows have changed since the last save. If `everything` is set, every existing row counts
    /// as changed.
    fn track(&mut self, everything: bool);

    /// Takes the changes since the last call. The iterator encodes them lazily, and needs no lock on the table for
    /// that.
    fn take_changes(&mut self) -> Changes;

    /// Decodes one saved row, and inserts it.
    fn load(&mut self, key: &[u8], row: &[u8]) -> Result<(), msgpack::Error>;

    fn as_any(&self) -> &dyn Any;

    /// Compares each row of either table, and adds the result to `found`. `fresh` must be the same table of another
    /// instance of the projection.
    fn compare(&self, name: &str, fresh: &dyn AnyTable, found: &mut Comparison);
}

/// Encoded keys in the order of their bytes, each with its encoded row, or `None` where it was removed.
pub type Changes = Box<dyn Iterator<Item = Result<(Vec<u8>, Option<Vec<u8>>), EncodeError>> + Send>;

/// A row with its type erased, so that [`sort_and_encode`] is compiled once and not for each table.
trait AnyRow: Send + Sync {
    fn encode(&self) -> Result<Vec<u8>, EncodeError>;
}

impl<V: Storable> AnyRow for V {
    fn encode(&self) -> Result<Vec<u8>, EncodeError> {
        msgpack::encode(self)
    }
}

type UnencodedChange = (Result<Vec<u8>, EncodeError>, Option<Arc<dyn AnyRow>>);

fn sort_and_encode(changes: Box<dyn Iterator<Item = UnencodedChange> + Send>) -> Changes {
    // `once_with` puts off the encoding and sorting until the caller iterates, after it has released the lock.
    let sorted = std::iter::once_with(move || {
        let mut keyed: Vec<_> = changes.collect();
        keyed.sort_unstable_by(|(one, _), (other, _)| one.as_ref().ok().cmp(&other.as_ref().ok()));
        // A key that was removed and put back is listed twice.
        keyed.dedup_by(|(one, _), (other, _)| matches!((one, other), (Ok(one), Ok(other)) if one == other));
        keyed
    });
    Box::new(sorted.flatten().map(|(key, row)| Ok((key?, row.map(|row| row.encode()).transpose()?))))
}

impl<K: Storable + Ord + Hash, V: Storable> AnyTable for Table<K, V> {
    fn rows(&self) -> usize {
        self.len()
    }

    fn unsaved(&self) -> Option<usize> {
        self.unsaved.as_ref().map(Vec::len)
    }

    fn track(&mut self, everything: bool) {
        for entry in self.rows.values_mut() {
            entry.is_dirty = everything;
        }
        self.unsaved = Some(if everything { self.rows.keys().cloned().collect() } else { Vec::new() });
    }

    fn take_changes(&mut self) -> Changes {
        let mut changes = Vec::new();
        for key in self.unsaved.as_mut().map(std::mem::take).unwrap_or_default() {
            let row = self.rows.get_mut(&key).map(|entry| {
                entry.is_dirty = false;
                Arc::clone(&entry.row) as Arc<dyn AnyRow>
            });
            changes.push((key, row));
        }
        sort_and_encode(Box::new(changes.into_iter().map(|(key, row)| (rmp_serde::to_vec(&key), row))))
    }

    fn load(&mut self, key: &[u8], row: &[u8]) -> Result<(), msgpack::Error> {
        // A key is stored without its field names, which only `rmp_serde` reads.
        self.insert(rmp_serde::from_slice(key)?, msgpack::decode(row)?);
        Ok(())
    }

    fn as_any(&self) -> &dyn Any {
        self
    }

    fn compare(&self, name: &str, fresh: &dyn AnyTable, found: &mut Comparison) {
        let fresh: &Self = fresh.as_any().downcast_ref().expect("a table has the same type in every view");
        for (key, row) in self.iter() {
            found.add(name, key, Some(row), fresh.get(key));
        }
        for (key, row) in fresh.iter().filter(|(key, _)| self.get(key).is_none()) {
            found.add(name, key, None, Some(row));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_order_holds_for_changes_before_and_after_its_first_use() {
        let mut table = Table::default();
        let keys = |table: &Table<char, ()>| table.iter().map(|(key, _)| key).collect::<String>();
        for key in ['d', 'b', 'f'] {
            table.insert(key, ());
        }
        table.remove(&'f');
        assert_eq!(keys(&table), "bd");

        table.insert('c', ());
        table.get_or_insert_with('a', || ());
        table.remove(&'d');
        assert_eq!((keys(&table), keys(&table.clone())), ("abc".into(), "abc".into()));
    }
}
