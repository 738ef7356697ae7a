//! Which keys the log's secrets are sealed with, and which secrets are still in use. The keys themselves are never in
//! the log.
//!
//! A credential, such as a registry's password, is part of a job version, which is immutable. So a key rotation cannot
//! reseal it in place. The job keeps its original sealed text, and the keyring maps that text to the same credential
//! sealed with the new key. A job that is copied from another, as by a launch or a revert, then needs no special
//! handling.

use std::fmt;
use std::sync::Arc;

use orch_model::job::JobVersion;
use orch_model::record::Stamp;
use orch_model::secret::{KeyId, Sealed};
use orch_model::variable::VariableKey;
use orch_model::{Event, Index};
use serde::{Deserialize, Serialize};

use super::{Cluster, Revision};
use crate::table::{AnyTable, Table};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Keyring {
    active: Table<(), RecordedKey>,
    former: Table<KeyId, RecordedKey>,
    /// Maps the sealed text in a job to the same credential, sealed with a later key.
    passwords: Table<Sealed, Sealed>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct RecordedKey {
    pub id: KeyId,
    pub state: KeyState,
    /// When the key entered that state.
    pub since: Stamp,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum KeyState {
    /// The key seals every new secret.
    Active,
    /// The key is used only to decrypt the secrets that it sealed.
    Retired,
    /// The key is retired, and an operator chose to go on without it. If it is found again, it can still decrypt its
    /// secrets.
    Lost,
    /// The key is never used again.
    Removed,
}

impl Keyring {
    /// The key that new secrets are sealed with. A log has none until its first secret.
    pub fn active(&self) -> Option<KeyId> {
        self.active.get(&()).map(|key| key.id)
    }

    /// Returns `None` for a key that this log has never had.
    pub fn state(&self, key: KeyId) -> Option<KeyState> {
        self.keys().find(|recorded| recorded.id == key).map(|recorded| recorded.state)
    }

    /// Every key that the log has had, with the active one first.
    pub fn keys(&self) -> impl Iterator<Item = RecordedKey> {
        self.active.values().chain(self.former.values()).map(|key| **key)
    }

    /// The keys that have not been removed, with the active one first.
    pub fn kept(&self) -> impl Iterator<Item = RecordedKey> {
        self.keys().filter(|key| key.state != KeyState::Removed)
    }

    pub fn removed(&self) -> Vec<KeyId> {
        self.keys().filter(|key| key.state == KeyState::Removed).map(|key| key.id).collect()
    }

    /// The index at which any key last changed its state.
    pub fn changed(&self) -> Index {
        self.keys().map(|key| key.since.index).max().unwrap_or_default()
    }

    /// Returns the current sealed text for the credential that a job holds as `original`.
    pub fn password<'a>(&'a self, original: &'a Sealed) -> &'a Sealed {
        self.passwords.get(original).map_or(original, AsRef::as_ref)
    }

    pub(super) fn apply(&mut self, event: &Event, since: Stamp) {
        match *event {
            Event::KeyAdopted { key: id } => self.active.insert((), RecordedKey { id, state: KeyState::Active, since }),
            Event::KeyRetired { key: id, lost } => {
                let state = if lost { KeyState::Lost } else { KeyState::Retired };
                self.former.insert(id, RecordedKey { id, state, since });
            }
            Event::KeyRemoved { key: id } => {
                self.former.insert(id, RecordedKey { id, state: KeyState::Removed, since });
                let unreadable = self.passwords.unordered().filter(|(_, sealed)| sealed.key() == id);
                for original in unreadable.map(|(original, _)| original.clone()).collect::<Vec<_>>() {
                    self.passwords.remove(&original);
                }
            }
            Event::PasswordResealed { ref original, ref sealed } => {
                self.passwords.insert(original.clone(), sealed.clone());
            }
            _ => {}
        }
    }

    pub(super) fn tables(&mut self) -> [(&'static str, &mut dyn AnyTable); 3] {
        [
            ("cluster.active_key", &mut self.active),
            ("cluster.former_keys", &mut self.former),
            ("cluster.passwords", &mut self.passwords),
        ]
    }
}

/// A sealed value in the current state, as opposed to one that is only in the history.
#[derive(Debug, Clone, PartialEq)]
pub struct LiveSecret {
    pub owner: SecretOwner,
    pub sealed: Sealed,
    /// Whether the secret belongs to a job version that is not the latest.
    pub is_superseded: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub enum SecretOwner {
    Variable(VariableKey),
    /// The job file that this version was submitted from.
    Source(Arc<JobVersion>),
    /// A registry's password or an artifact's credential, which this version holds as `original`.
    Password {
        definition: Arc<JobVersion>,
        original: Sealed,
    },
}

impl fmt::Display for SecretOwner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Variable(key) => write!(f, "variable {key}"),
            Self::Source(definition) => {
                write!(f, "the source of version {} of job {}", definition.version, definition.job)
            }
            Self::Password { definition, .. } => {
                write!(f, "a credential in version {} of job {}", definition.version, definition.job)
            }
        }
    }
}

impl Cluster {
    pub fn keyring(&self) -> &Keyring {
        &self.rows.keyring
    }

    /// Every secret that a request or a task can still use. This goes through all variables and jobs.
    pub fn secrets(&self) -> impl Iterator<Item = LiveSecret> {
        let variables = self.rows.variables.values().map(|stored| LiveSecret {
            owner: SecretOwner::Variable(stored.metadata.key.clone()),
            sealed: stored.items.clone(),
            is_superseded: false,
        });
        let of_jobs = self.jobs(..).flat_map(move |job| {
            job.revisions()
                .flat_map(move |revision| self.secrets_of(revision, revision.definition.version != job.version()))
        });
        variables.chain(of_jobs)
    }

    fn secrets_of<'a>(&'a self, revision: &'a Revision, is_superseded: bool) -> impl Iterator<Item = LiveSecret> {
        let definition = || Arc::clone(&revision.definition);
        let source = revision.source.iter().map(move |sealed| (SecretOwner::Source(definition()), sealed.clone()));
        let passwords = revision.definition.spec.sealed_credentials().map(move |original| {
            let sealed = self.keyring().password(&original).clone();
            (SecretOwner::Password { definition: definition(), original }, sealed)
        });
        source.chain(passwords).map(move |(owner, sealed)| LiveSecret { owner, sealed, is_superseded })
    }

    /// Whether the cluster cannot do without this key, because it is the active key or because live secrets have yet to
    /// be resealed.
    pub fn needs_key(&self, key: KeyId) -> bool {
        match self.keyring().state(key) {
            Some(KeyState::Active) => true,
            Some(KeyState::Retired) => self.secrets().any(|secret| secret.sealed.key() == key),
            Some(KeyState::Lost | KeyState::Removed) | None => false,
        }
    }
}
