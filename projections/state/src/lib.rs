//! Pure folds from events to state, and the rules that depend on that state: admission and compaction.
//!
//! A fold reads no clock and no random source, and decides nothing, so every service that has folded the same records
//! holds the same state. That state lives in memory. `orch-replica` feeds it from the log, and stores a copy to resume
//! from after a restart.

#![deny(clippy::disallowed_methods)]

pub mod admission;
pub mod change_tracker;
pub mod cluster;
pub mod compaction;
pub mod difference;
pub mod mentions;
pub mod orders;
pub mod orphans;
pub mod search;
pub mod table;
pub mod view;

use orch_model::{Entry, Index};

pub use crate::cluster::Cluster;
pub use crate::orphans::Orphans;
use crate::table::AnyTable;
pub use crate::view::View;

/// State that can be thrown away, and folded again from the log.
pub trait Projection: Default + Send + Sync + 'static {
    /// The name and version of each fold in the projection. Raise a version whenever the same records would give
    /// different rows, so that a copy which was stored under the old version is discarded and folded again.
    const FOLDS: &'static [Fold];

    fn apply(&mut self, entry: &Entry);

    /// Returns every table that is stored, each under a unique name.
    fn tables(&mut self) -> Vec<(&'static str, &mut dyn AnyTable)>;

    /// Rebuilds whatever is derived from the tables, after they were loaded as they stood at `cursor`.
    fn reindex(&mut self, cursor: Index);
}

/// Identifies a fold and the version of its logic.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Fold {
    pub name: &'static str,
    pub version: u32,
}
