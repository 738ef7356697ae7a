//! The namespaces and node pools, together called scopes, that operators have created or changed.

use std::sync::Arc;

use orch_model::scope::Scope;
use orch_model::{Event, Index, JobKey, Name};

use super::StoredRow;
use crate::table::{AnyTable, Table};

/// The default namespace, the built-in pools, and pools that exist only because a node is in them, have no row unless
/// an operator applies them explicitly.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Scopes {
    namespaces: Table<Name, StoredRow<Scope>>,
    pools: Table<Name, StoredRow<Scope>>,
}

impl Scopes {
    pub fn has_namespace(&self, name: &str) -> bool {
        name == JobKey::DEFAULT_NAMESPACE || self.namespace(name).is_some()
    }

    pub fn namespace(&self, name: &str) -> Option<&Arc<StoredRow<Scope>>> {
        self.namespaces.get(&name.into())
    }

    pub fn namespaces(&self) -> impl Iterator<Item = &Arc<StoredRow<Scope>>> {
        self.namespaces.values()
    }

    pub fn pool(&self, name: &str) -> Option<&Arc<StoredRow<Scope>>> {
        self.pools.get(&name.into())
    }

    pub fn pools(&self) -> impl Iterator<Item = &Arc<StoredRow<Scope>>> {
        self.pools.values()
    }

    pub(super) fn apply(&mut self, event: &Event, at: Index) {
        match event {
            Event::NamespaceSet(scope) => {
                self.namespaces.insert(scope.name.clone(), StoredRow::new(scope, scope.created, at))
            }
            Event::NamespaceDeleted { name } => drop(self.namespaces.remove(name)),
            Event::NodePoolSet(scope) => {
                self.pools.insert(scope.name.clone(), StoredRow::new(scope, scope.created, at))
            }
            Event::NodePoolDeleted { name } => drop(self.pools.remove(name)),
            _ => {}
        }
    }

    pub(super) fn tables(&mut self) -> [(&'static str, &mut dyn AnyTable); 2] {
        [("scopes.namespaces", &mut self.namespaces), ("scopes.pools", &mut self.pools)]
    }
}
