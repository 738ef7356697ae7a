//! What a control service knows: every projection of the whole log, at one cursor.

use std::mem::swap;

use orch_model::{Cursor, Delivery, Entry, Index, Subject};

use crate::difference::Comparison;
use crate::table::{AnyTable, Table};
use crate::{Cluster, Fold, Orphans, Projection};

#[derive(Debug, Clone, Default)]
pub struct View {
    /// The last record that was folded. It is always the end of an atomic batch.
    pub cursor: Cursor,
    pub cluster: Cluster,
    pub orphans: Orphans,
    /// The index of the last record on each control subject: intent, plan and gc.
    heads: Table<Subject, Index>,
}

impl View {
    pub fn index(&self) -> Index {
        self.cursor.index
    }

    /// Returns the index of the last record folded from a control subject. A draft that was computed from this view
    /// uses that index as its fence.
    pub fn head(&self, subject: Subject) -> Index {
        self.heads.get(&subject).map_or(Index::ZERO, |index| **index)
    }

    pub fn advance(&mut self, delivery: &Delivery) {
        for entry in &delivery.entries {
            self.apply(entry);
        }
        self.cursor = delivery.cursor;
    }

    /// Compares the tables with those of `fresh`, a view at the same index. If `only` names a fold, only that fold's
    /// tables are compared.
    pub fn compare(&mut self, fresh: &mut Self, only: Option<&str>) -> Comparison {
        let mut found = Comparison::default();
        for ((name, stored), (_, fresh)) in self.tables().into_iter().zip(fresh.tables()) {
            // A table's name starts with the name of its fold. The table `heads` counts as part of the cluster fold.
            let fold = name.split_once('.').map_or(Cluster::FOLD.name, |(fold, _)| fold);
            if only.is_none_or(|only| only == fold) {
                stored.compare(name, fresh, &mut found);
            }
        }
        found
    }

    /// Swaps the projections with those of `fresh`, a view at the same index. If `only` names a fold, only that fold's
    /// projection is swapped.
    pub fn exchange(&mut self, fresh: &mut Self, only: Option<&str>) {
        let chosen = |fold: Fold| only.is_none_or(|only| only == fold.name);
        let Self { cursor: _, cluster, orphans, heads } = self;
        let rebuilds = cluster.changes().rebuilds;
        if chosen(Cluster::FOLD) {
            swap(cluster, &mut fresh.cluster);
            swap(heads, &mut fresh.heads);
        }
        if chosen(Orphans::FOLD) {
            swap(orphans, &mut fresh.orphans);
        }
        cluster.set_rebuilds(rebuilds + 1);
    }
}

impl Projection for View {
    const FOLDS: &'static [Fold] = &[Cluster::FOLD, Orphans::FOLD];

    fn apply(&mut self, entry: &Entry) {
        if entry.subject.is_fenced_by_view() {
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
