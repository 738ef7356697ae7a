//! What a control service knows: every projection of the whole log, at one cursor.

use orch_events::log::{Cursor, Delivery};
use orch_events::{Entry, Index, Subject};

use crate::table::{AnyTable, Table};
use crate::{Cluster, Fold, Orphans, Projection};

#[derive(Debug, Clone, Default)]
pub struct View {
    /// Always at the end of an atomic batch.
    pub cursor: Cursor,
    pub cluster: Cluster,
    pub orphans: Orphans,
    heads: Table<Subject, Index>,
}

impl View {
    pub fn index(&self) -> Index {
        self.cursor.index
    }

    /// The last record folded from a control subject: what a decision made on this view expects.
    pub fn head(&self, subject: Subject) -> Index {
        self.heads.get(&subject).map_or(Index::ZERO, |index| **index)
    }

    pub fn advance(&mut self, delivery: &Delivery) {
        delivery.entries.iter().for_each(|entry| self.apply(entry));
        self.cursor = delivery.cursor;
    }
}

impl Projection for View {
    const FOLDS: &'static [Fold] = &[Cluster::FOLD, Orphans::FOLD];

    fn apply(&mut self, entry: &Entry) {
        if entry.subject.node().is_none() {
            self.heads.insert(entry.subject, entry.index);
        }
        self.cluster.apply(entry);
        self.orphans.apply(entry);
        self.cursor = Cursor { index: entry.index, record: Some(entry.record.id) };
    }

    fn tables(&mut self) -> Vec<(&'static str, &mut dyn AnyTable)> {
        let mut tables = self.cluster.tables();
        tables.extend(self.orphans.tables());
        tables.push(("heads", &mut self.heads));
        tables
    }

    fn reindex(&mut self, cursor: Index) {
        self.cluster.reindex(cursor);
        self.orphans.reindex(cursor);
    }
}
