//! The keyring. The log says which keys there are, and only api services hold them.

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
use orch_model::secret::{Key, KeyId, KeySet, unguessable};
use orch_runtime::blocking;
use orch_state::cluster::KeyState;
use tokio::sync::Mutex;

pub use self::error::KeyError;
pub use self::peers::Report;
use self::store::{Held, KeyStore, Keys};
use crate::Api;
use crate::access::Settings;
use crate::error::{Error, Lag, Result};

/// How many rotations one write outlasts.
const ROTATIONS: usize = 8;

pub struct KeyHolder {
    store: Arc<KeyStore>,
    /// Tells this run of the service from all others on the bus.
    instance: u64,
    /// The keys that a request has asked the other services for. Later requests do not wait for that again, as the
    /// upkeep goes on asking.
    asked: Mutex<BTreeSet<KeyId>>,
    resealing: Mutex<()>,
}

impl KeyHolder {
    /// Reads the key files, which blocks for a moment.
    pub fn new(settings: &Settings) -> Self {
        let (store, instance) = (Arc::new(KeyStore::open(settings)), u64::from_le_bytes(unguessable()));
        Self { store, instance, asked: Mutex::default(), resealing: Mutex::default() }
    }
}

/// Makes a write that seals something, and makes it again if a rotation landed between the sealing and the decision.
pub async fn across_rotations<T, F: Future<Output = Result<T>>>(write: impl Fn() -> F) -> Result<T> {
    for _ in 1..ROTATIONS {
        match write().await {
            Err(Error::Rejected(Rejection::Keyring(KeyRejection::Outdated))) => {}
            result => return result,
        }
    }
    write().await
}

impl Api {
    /// The key that opens what `id` sealed. The present decides whether it may, also for a read of the past.
    pub(crate) async fn opening_key(&self, id: KeyId) -> Result<Arc<Key>, KeyError> {
        let state = self.replica.read().cluster.keyring().state(id);
        let find = |held: &Held| held.keys.sealing.get(id).cloned();
        if state == Some(KeyState::Removed) {
            return Err(KeyError::Removed(id));
        }
        if let Some(key) = find(&self.keys.store.held()) {
            return Ok(key);
        }
        // The files are read again, so that putting one in place needs no restart.
        if let Some(key) = find(&self.sync_keys(Keys::default()).await) {
            return Ok(key);
        }
        if state != Some(KeyState::Lost) {
            let mut asked = self.keys.asked.lock().await;
            if asked.insert(id) {
                peers::fetch(self, &[id]).await;
            }
        }
        let held = self.keys.store.held();
        find(&held)
            .ok_or_else(|| if state == Some(KeyState::Lost) { KeyError::Lost(id) } else { self.missing(id, &held) })
    }

    /// The active key, which this service makes if the log has none. The file is durable before the log names it, and
    /// of two services that race, the first in the log wins.
    pub(crate) async fn sealing_key(&self) -> Result<Arc<Key>> {
        let active = || self.replica.read().cluster.keyring().active();
        if active().is_none() {
            self.catch_up().await.map_err(Error::NotSaved)?;
        }
        if active().is_none() {
            let key = self.with_store(KeyStore::first_key).await.map_err(KeyError::Unwritable)?;
            self.submit_own(KeyCommand::Adopt(key)).await?;
        }
        Ok(self.opening_key(active().ok_or(Error::NotSaved(Lag::Behind))?).await?)
    }

    /// The log's keys that this service holds, with the active one first, and those that it needs and cannot find.
    pub(crate) async fn exported_keys(&self) -> (KeySet, Vec<KeyId>) {
        let held = self.gather_keys().await;
        let kept: Vec<_> = self.replica.read().cluster.keyring().kept().collect();
        (kept.iter().filter_map(|key| held.keys.sealing.get(key.id).cloned()).collect(), self.lacking(&held))
    }

    /// The ids of the sealing keys that this service holds.
    pub(crate) fn held_keys(&self) -> Vec<KeyId> {
        self.keys.store.held().keys.sealing.ids()
    }

    /// One for each key that this service needs and lacks.
    pub(crate) async fn key_faults(&self) -> Vec<Fault> {
        if self.lacking(&self.keys.store.held()).is_empty() {
            return Vec::new();
        }
        // Another service may just have made the first key, in a file that the two share.
        let held = self.sync_keys(Keys::default()).await;
        let fault = |key| Fault::new(FaultKind::MissingKey, self.missing(key, &held).to_string());
        self.lacking(&held).into_iter().map(fault).collect()
    }

    /// Reads the files, and asks the other services for each needed key that is not in them.
    async fn gather_keys(&self) -> Held {
        let lacking = self.lacking(&self.sync_keys(Keys::default()).await);
        if !lacking.is_empty() {
            peers::fetch(self, &lacking).await;
        }
        self.keys.store.held()
    }

    /// The log's keys that are not among `held`.
    fn absent(&self, held: &Held) -> Vec<KeyId> {
        let view = self.replica.read();
        view.cluster.keyring().kept().map(|key| key.id).filter(|&key| !held.keys.sealing.contains(key)).collect()
    }

    /// Those of them that the cluster needs.
    fn lacking(&self, held: &Held) -> Vec<KeyId> {
        self.absent(held).into_iter().filter(|&key| self.replica.read().cluster.needs_key(key)).collect()
    }

    fn missing(&self, wanted: KeyId, held: &Held) -> KeyError {
        let problem = held.unreadable.clone().or_else(|| held.unsaved.clone()).unwrap_or_else(|| {
            let told = if held.keys.credentials().is_empty() {
                "it has no key file, and so cannot prove itself to another api service"
            } else {
                "its key files do not hold it, and no other api service has handed it over"
            };
            told.to_owned()
        });
        KeyError::Missing { wanted, problem, place: self.keys.store.place() }
    }

    async fn sync_keys(&self, gained: Keys) -> Held {
        // A view from before a restore may call a key removed that the restored log needs, so only one that has reached
        // the log's end has a key erased.
        let informed = self.informed.load(Ordering::Relaxed).then(|| self.replica.clone());
        let sync = move |store: &KeyStore| {
            if let Some(replica) = informed {
                store.set_removed(|| replica.read().cluster.keyring().removed());
            }
            store.sync(&gained)
        };
        self.with_store(sync).await
    }

    async fn with_store<T: Send + 'static>(&self, work: impl FnOnce(&KeyStore) -> T + Send + 'static) -> T {
        let store = Arc::clone(&self.keys.store);
        blocking(move || work(&store)).await
    }

    async fn submit_own(&self, command: KeyCommand) -> Result<()> {
        let actor = Role::Api.named(self.config.name.clone());
        self.intents.submit(Request { actor, command: Command::Keyring(command) }, None).await.map(drop)
    }
}
