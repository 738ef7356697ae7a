//! The keyring. The log records the ids of the keys, and only api services hold the keys themselves.

mod error;
mod peers;
mod reseal;
pub mod rotation;
mod store;
pub mod upkeep;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use orch_api_core::{Command, KeyCommand, KeyRejection, Rejection, Request};
use orch_log::fault::{Fault, FaultKind};
use orch_model::record::Role;
use orch_model::secret::{Key, KeyId, KeySet, secure_random_bytes};
use orch_runtime::blocking;
use orch_state::cluster::KeyState;
use tokio::sync::Mutex;

pub use self::error::KeyError;
pub use self::peers::KeyReport;
use self::store::{HeldKeys, KeyStore, Keys};
use crate::Api;
use crate::access::Settings;
use crate::error::{CatchUpError, Error, Result};

/// How many times a write is attempted if key rotations keep invalidating it.
const MAX_ATTEMPTS: usize = 8;

pub struct KeyringState {
    store: Arc<KeyStore>,
    /// A random id that distinguishes this process from the other api services in messages about keys.
    instance: u64,
    /// The keys that an HTTP request has already asked the other api services for. Later requests fail at once instead
    /// of asking again, because the task in [`upkeep`] keeps asking.
    requested: Mutex<BTreeSet<KeyId>>,
    /// Held while resealing, so that only one pass over the secrets runs at a time.
    resealing: Mutex<()>,
}

impl KeyringState {
    /// Reads the key files, which blocks briefly.
    pub fn new(settings: &Settings) -> Self {
        let store = Arc::new(KeyStore::open(settings));
        let instance = u64::from_le_bytes(secure_random_bytes());
        Self { store, instance, requested: Mutex::default(), resealing: Mutex::default() }
    }
}

/// Runs a write that seals something, and retries it if the key was rotated between the sealing and the commit.
pub async fn retry_on_rotation<T, F: Future<Output = Result<T>>>(write: impl Fn() -> F) -> Result<T> {
    for _ in 1..MAX_ATTEMPTS {
        match write().await {
            Err(Error::Rejected(Rejection::Keyring(KeyRejection::Outdated))) => {}
            result => return result,
        }
    }
    write().await
}

impl Api {
    /// Returns the key with this id, to open a secret. A key that has been removed is refused, even for a read of the
    /// past.
    pub(crate) async fn opening_key(&self, id: KeyId) -> Result<Arc<Key>, KeyError> {
        let state = self.replica.read().cluster.keyring().state(id);
        let find = |held: &HeldKeys| held.keys.sealing.get(id).cloned();
        if state == Some(KeyState::Removed) {
            return Err(KeyError::Removed(id));
        }
        if let Some(key) = find(&self.keys.store.held()) {
            return Ok(key);
        }
        // The files are read again, so that an operator can add a key file without a restart.
        if let Some(key) = find(&self.sync_keys(Keys::default()).await) {
            return Ok(key);
        }
        if state != Some(KeyState::Lost) {
            let mut requested = self.keys.requested.lock().await;
            if requested.insert(id) {
                peers::fetch(self, &[id]).await;
            }
        }
        let held = self.keys.store.held();
        find(&held).ok_or_else(|| {
            if state == Some(KeyState::Lost) { KeyError::Lost(id) } else { self.missing_key_error(id, &held) }
        })
    }

    /// Returns the active key, and creates one if the log has none. The key is on disk before the log names it. If two
    /// services race, the first in the log wins.
    pub(crate) async fn sealing_key(&self) -> Result<Arc<Key>> {
        let active = || self.replica.read().cluster.keyring().active();
        if active().is_none() {
            self.catch_up().await.map_err(Error::NotSaved)?;
        }
        if active().is_none() {
            let key = self.with_store(KeyStore::first_key).await.map_err(KeyError::Unwritable)?;
            self.submit_as_service(KeyCommand::Adopt(key)).await?;
        }
        Ok(self.opening_key(active().ok_or(Error::NotSaved(CatchUpError::Behind))?).await?)
    }

    /// Returns the log's keys that this service holds, the active one first, and the ids of needed keys that it cannot
    /// find.
    pub(crate) async fn exported_keys(&self) -> (KeySet, Vec<KeyId>) {
        let held = self.load_and_fetch_keys().await;
        let kept: Vec<_> = self.replica.read().cluster.keyring().kept().collect();
        (
            kept.iter().filter_map(|key| held.keys.sealing.get(key.id).cloned()).collect(),
            self.missing_needed_keys(&held),
        )
    }

    /// The ids of the sealing keys that this service holds.
    pub(crate) fn held_keys(&self) -> Vec<KeyId> {
        self.keys.store.held().keys.sealing.ids()
    }

    /// Returns a fault for each key that this service needs and does not have.
    pub(crate) async fn key_faults(&self) -> Vec<Fault> {
        if self.missing_needed_keys(&self.keys.store.held()).is_empty() {
            return Vec::new();
        }
        // Another service may just have created the first key, in a file that the two share.
        let held = self.sync_keys(Keys::default()).await;
        let fault = |key| Fault::new(FaultKind::MissingKey, self.missing_key_error(key, &held).to_string());
        self.missing_needed_keys(&held).into_iter().map(fault).collect()
    }

    /// Reads the key files, and asks the other services for each needed key that is not in them.
    async fn load_and_fetch_keys(&self) -> HeldKeys {
        let missing = self.missing_needed_keys(&self.sync_keys(Keys::default()).await);
        if !missing.is_empty() {
            peers::fetch(self, &missing).await;
        }
        self.keys.store.held()
    }

    /// Returns the log's keys that are not in `held`.
    fn missing_keys(&self, held: &HeldKeys) -> Vec<KeyId> {
        let view = self.replica.read();
        view.cluster.keyring().kept().map(|key| key.id).filter(|&key| !held.keys.sealing.contains(key)).collect()
    }

    /// Returns the keys that the cluster needs and that are not in `held`.
    fn missing_needed_keys(&self, held: &HeldKeys) -> Vec<KeyId> {
        self.missing_keys(held).into_iter().filter(|&key| self.replica.read().cluster.needs_key(key)).collect()
    }

    fn missing_key_error(&self, wanted: KeyId, held: &HeldKeys) -> KeyError {
        let problem = held.unreadable.clone().or_else(|| held.unsaved.clone()).unwrap_or_else(|| {
            let reason = if held.keys.credentials().is_empty() {
                "it has no key file, and so cannot prove itself to another api service"
            } else {
                "its key files do not hold it, and no other api service has handed it over"
            };
            reason.to_owned()
        });
        KeyError::Missing { wanted, problem, place: self.keys.store.key_file_path() }
    }

    /// Adds the keys that were `received` from another service to the store, reads the key files again, and erases the
    /// keys that the log has removed. With `Keys::default()` it only does the last two.
    async fn sync_keys(&self, received: Keys) -> HeldKeys {
        // Only a view that has caught up with the log may cause a key to be erased. A view from before a restore may
        // consider a key removed that the restored log needs.
        let current_replica = self.has_caught_up.load(Ordering::Relaxed).then(|| self.replica.clone());
        let sync = move |store: &KeyStore| {
            if let Some(replica) = current_replica {
                store.set_removed(|| replica.read().cluster.keyring().removed());
            }
            store.sync(&received)
        };
        self.with_store(sync).await
    }

    async fn with_store<T: Send + 'static>(&self, work: impl FnOnce(&KeyStore) -> T + Send + 'static) -> T {
        let store = Arc::clone(&self.keys.store);
        blocking(move || work(&store)).await
    }

    /// Submits a command on the service's own behalf, with no access check.
    async fn submit_as_service(&self, command: KeyCommand) -> Result<()> {
        let actor = Role::Api.named(self.config.name.clone());
        self.commands.submit(Request { actor, sender: None, command: Command::Keyring(command) }, None).await.map(drop)
    }
}
