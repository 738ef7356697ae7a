//! The rules for variables. The api service has already sealed their items.

use std::sync::Arc;

use orch_model::secret::Sealed;
use orch_model::variable::{Variable, VariableKey};
use orch_model::{Event, Index};
use orch_state::Cluster;
use orch_state::admission::check_namespace;

use crate::rules::Decision;
use crate::{Rejection, keyring};

#[derive(Debug, Clone, PartialEq)]
pub struct VariableChange {
    pub key: VariableKey,
    /// `None` deletes the variable.
    pub items: Option<Sealed>,
    /// If set, the variable must have last been set at this index. Zero means that the variable must not exist.
    pub check_index: Option<Index>,
}

/// Setting the same items again still appends an event. Otherwise a caller who may write but not read could tell from
/// the reply whether it had guessed the items.
pub(crate) fn decide(cluster: &Cluster, change: &VariableChange) -> Result<Decision, Rejection> {
    let VariableChange { key, items, check_index } = change;
    let current = cluster.variable(key);
    let modified = current.map_or(Index::ZERO, |variable| variable.metadata.modified.index);
    if check_index.is_some_and(|expected| expected != modified) {
        return Err(Rejection::VariableChanged { key: key.clone(), current: current.cloned() });
    }
    let event = match items {
        Some(items) => {
            check_namespace(cluster, &key.namespace)?;
            keyring::check_sealed_with_active_key(cluster, items)?;
            let created = current.map(|variable| variable.metadata.created);
            Some(Event::VariableSet(Arc::new(Variable { key: key.clone(), items: items.clone(), created })))
        }
        None => current.map(|_| Event::VariableDeleted { key: key.clone() }),
    };
    Ok(Decision::append(event))
}
