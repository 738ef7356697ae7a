//! The variables' rows. Their items stay sealed in the projection.

use std::sync::Arc;

use orch_model::record::Stamp;
use orch_model::secret::Sealed;
use orch_model::variable::{Metadata, Variable, VariableKey};
use serde::{Deserialize, Serialize};

use super::Cluster;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredVariable {
    pub metadata: Metadata,
    pub items: Sealed,
}

impl Cluster {
    pub fn variable(&self, key: &VariableKey) -> Option<&Arc<StoredVariable>> {
        self.rows.variables.get(key)
    }

    /// Returns the variables whose paths start with `prefix`, in the order of their keys. A `namespace` of `None` means
    /// all namespaces.
    pub fn variables(&self, namespace: Option<&str>, prefix: &str) -> impl Iterator<Item = &Arc<StoredVariable>> {
        let rows = self.rows.variables.range(VariableKey::new(namespace.unwrap_or_default(), prefix)..);
        rows.take_while(move |(key, _)| {
            namespace.is_none_or(|name| key.namespace == name && key.path.starts_with(prefix))
        })
        .filter(move |(key, _)| key.path.starts_with(prefix))
        .map(|(_, row)| row)
    }

    pub(super) fn set_variable(&mut self, Variable { key, items, created }: &Variable, at: Stamp) {
        let metadata = Metadata { key: key.clone(), created: created.unwrap_or(at), modified: at };
        self.rows.variables.insert(key.clone(), StoredVariable { metadata, items: items.clone() });
        self.changes.variables.touch(key, at.index);
    }

    /// Resealing does not change the value, so blocking queries on the variable are not woken. The exception is in a
    /// base, where this can be the variable's only event and so creates its row.
    pub(super) fn reseal_variable(&mut self, metadata: &Metadata, items: &Sealed) {
        if self.variable(&metadata.key).is_none() {
            self.changes.variables.touch(&metadata.key, self.changes.index.max(metadata.modified.index));
        }
        let stored = StoredVariable { metadata: metadata.clone(), items: items.clone() };
        self.rows.variables.insert(metadata.key.clone(), stored);
    }

    pub(super) fn delete_variable(&mut self, key: &VariableKey, at: Stamp) {
        self.rows.variables.remove(key);
        self.changes.variables.forget(key, at.index);
    }
}
