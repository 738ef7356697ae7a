//! The rules for variables. Their items are sealed before they get here.

use std::sync::Arc;

use orch_model::acl::VariableCapability;
use orch_model::secret::Sealed;
use orch_model::variable::{Variable, VariableKey};
use orch_model::{Event, Index};
use orch_state::Cluster;

use super::rules::{Decision, check_namespace};
use super::{Receipt, Rejection};

#[derive(Debug, Clone, PartialEq)]
pub struct VariableChange {
    pub key: VariableKey,
    /// `None` deletes it.
    pub items: Option<Sealed>,
    /// Only if it was last set at this index. Zero means only if there is no such variable.
    pub check_index: Option<Index>,
}

impl VariableChange {
    pub fn needs(&self) -> VariableCapability {
        if self.items.is_some() { VariableCapability::Write } else { VariableCapability::Destroy }
    }
}

/// Setting the same items again is still an event. Otherwise whoever may only write could test guesses at them.
pub(super) fn decide(cluster: &Cluster, VariableChange { key, items, check_index }: &VariableChange) -> Decision {
    let current = cluster.variable(key);
    if check_index.is_some_and(|expected| expected != current.map_or(Index::ZERO, |it| it.metadata.modified.index)) {
        return Err(Rejection::VariableChanged { key: key.clone(), current: current.cloned() });
    }
    let event = match items {
        Some(items) => {
            check_namespace(cluster, &key.namespace)?;
            super::keyring::check_sealed(cluster, items)?;
            let created = current.map(|it| it.metadata.created);
            Some(Event::VariableSet(Arc::new(Variable { key: key.clone(), items: items.clone(), created })))
        }
        None => current.map(|_| Event::VariableDeleted { key: key.clone() }),
    };
    Ok((Vec::from_iter(event), Receipt::default()))
}
