//! The rows for access control: tokens and policies.

use std::collections::BTreeMap;
use std::sync::Arc;

use orch_model::acl::{Policy, SecretHash, Token};
use orch_model::id::AccessorId;
use orch_model::{Event, Index, Name};
use serde::{Deserialize, Serialize};

use crate::table::{AnyTable, Table};

#[derive(Debug, Clone, Default)]
pub struct Access {
    bootstrapped: Table<(), Index>,
    policies: Table<Name, StoredRow<Policy>>,
    tokens: Table<AccessorId, StoredRow<Token>>,
    by_secret: BTreeMap<SecretHash, AccessorId>,
    /// The index of the last change. It is not stored, so after a restart it is the index at which the rows were
    /// loaded.
    changed: Index,
}

/// A stored value, with the indexes at which it was created and last modified.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredRow<T> {
    pub value: Arc<T>,
    pub created: Index,
    pub modified: Index,
}

/// `changed` is left out, because it depends on when the rows were loaded.
impl PartialEq for Access {
    fn eq(&self, other: &Self) -> bool {
        (&self.bootstrapped, &self.policies, &self.tokens, &self.by_secret)
            == (&other.bootstrapped, &other.policies, &other.tokens, &other.by_secret)
    }
}

impl Access {
    /// The index at which the first token was issued. From then on, ACLs are enforced, and a request with no token gets
    /// the anonymous policy.
    pub fn bootstrapped(&self) -> Option<Index> {
        self.bootstrapped.get(&()).map(|index| **index)
    }

    pub fn policy(&self, name: &str) -> Option<&Arc<StoredRow<Policy>>> {
        self.policies.get(&name.into())
    }

    pub fn policies(&self) -> impl Iterator<Item = &Arc<StoredRow<Policy>>> {
        self.policies.values()
    }

    pub fn token(&self, accessor: AccessorId) -> Option<&Arc<StoredRow<Token>>> {
        self.tokens.get(&accessor)
    }

    pub fn token_by_secret(&self, secret: &SecretHash) -> Option<&Arc<StoredRow<Token>>> {
        self.token(*self.by_secret.get(secret)?)
    }

    pub fn tokens(&self) -> impl Iterator<Item = &Arc<StoredRow<Token>>> {
        self.tokens.values()
    }

    /// An index that is no earlier than the last change to any token or policy.
    pub fn changed(&self) -> Index {
        self.changed
    }

    pub(super) fn apply(&mut self, event: &Event, at: Index) {
        match event {
            Event::AclBootstrapped { .. } => self.bootstrapped.insert((), at),
            Event::PolicySet(policy) => {
                self.policies.insert(policy.name.clone(), StoredRow::new(policy, policy.created, at))
            }
            Event::PolicyDeleted { name } => drop(self.policies.remove(name)),
            Event::TokenSet(token) => {
                self.revoke(token.accessor);
                self.by_secret.insert(token.secret, token.accessor);
                self.tokens.insert(token.accessor, StoredRow::new(token, token.created, at));
            }
            Event::TokenRevoked { accessor } => self.revoke(*accessor),
            _ => return,
        }
        self.changed = at;
    }

    fn revoke(&mut self, accessor: AccessorId) {
        if let Some(token) = self.tokens.remove(&accessor) {
            self.by_secret.remove(&token.value.secret);
        }
    }

    pub(super) fn tables(&mut self) -> [(&'static str, &mut dyn AnyTable); 3] {
        [
            ("access.bootstrapped", &mut self.bootstrapped),
            ("access.policies", &mut self.policies),
            ("access.tokens", &mut self.tokens),
        ]
    }

    pub(super) fn reindex(&mut self, cursor: Index) {
        self.by_secret = self.tokens().map(|token| (token.value.secret, token.value.accessor)).collect();
        self.changed = cursor;
    }
}

impl<T> StoredRow<T> {
    /// `created` is the creation index that the event carries. The event that creates the value carries `None`, so its
    /// own index `at` is used.
    pub(super) fn new(value: &Arc<T>, created: Option<Index>, at: Index) -> Self {
        Self { value: Arc::clone(value), created: created.unwrap_or(at), modified: at }
    }
}
