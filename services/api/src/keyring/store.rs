//! The keys that this api service holds, and the files that store them.
//!
//! `--key-file` is only read, because it may be on a read-only mount or belong to a backup. Every other key is stored
//! in `key` in the data directory, and the peer keys in `peer-key`. All methods block, except [`KeyStore::held`] and
//! [`KeyStore::watch`].

use std::io;
use std::path::{Path, PathBuf};

use orch_files::key_file;
use orch_files::private_file;
use orch_model::secret::{Key, KeyId, KeySet};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::access::Settings;

const OWN_KEYS: &str = "key";
const PEER_KEYS: &str = "peer-key";

/// The keys that a service holds, or sends to another.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Keys {
    /// The keys that seal secrets.
    pub sealing: KeySet,
    /// Keys that only authenticate api services to each other. With one, a service that was down can authenticate even
    /// after all the sealing keys that it had were removed.
    pub peer: KeySet,
}

impl Keys {
    /// Returns the keys with which this service and others authenticate each other.
    pub fn credentials(&self) -> KeySet {
        self.peer.union(&self.sealing)
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct HeldKeys {
    pub keys: Keys,
    /// The error from reading `--key-file`, if the file exists but cannot be read.
    pub unreadable: Option<String>,
    /// The error that keeps the data directory from being up to date, if any.
    pub unsaved: Option<String>,
    /// The path of `--key-file`, if that file still contains a removed key.
    pub outdated_file: Option<PathBuf>,
}

pub struct KeyStore {
    /// `None` if there is no `--key-file`, or if it names the file in the data directory.
    key_file: Option<PathBuf>,
    data_dir: Option<PathBuf>,
    held: watch::Sender<HeldKeys>,
    /// The keys that the log had removed when it was last checked. This lock also serialises changes to the files.
    removed: Mutex<Vec<KeyId>>,
}

impl KeyStore {
    pub fn open(Settings { key_file, data_dir, .. }: &Settings) -> Self {
        let is_own = |file: &Path| data_dir.as_ref().is_some_and(|dir| is_same_file(file, &dir.join(OWN_KEYS)));
        let key_file = key_file.clone().filter(|file| !is_own(file));
        let store = Self { key_file, data_dir: data_dir.clone(), held: Default::default(), removed: Mutex::default() };
        store.sync(&Keys::default());
        store
    }

    pub fn held(&self) -> HeldKeys {
        self.held.borrow().clone()
    }

    pub fn watch(&self) -> watch::Receiver<HeldKeys> {
        self.held.subscribe()
    }

    /// Returns the path at which an operator can put a key file for this service.
    pub fn key_file_path(&self) -> PathBuf {
        let own = self.data_dir.as_ref().map(|dir| dir.join(OWN_KEYS));
        own.or(self.key_file.clone()).unwrap_or_else(|| OWN_KEYS.into())
    }

    /// Sets which keys the log has removed. From the next [`sync`](Self::sync) on, they are neither held nor stored.
    /// `removed` is called under the lock, so that an older list cannot overwrite a newer one.
    pub fn set_removed(&self, removed: impl FnOnce() -> Vec<KeyId>) {
        let mut known = self.removed.lock();
        *known = removed();
    }

    /// Merges the `received` keys with those in the files, drops the removed keys, and updates the data directory. A
    /// key that cannot be saved is still held in memory.
    pub fn sync(&self, received: &Keys) -> HeldKeys {
        let removed = self.removed.lock();
        let is_kept = |key| !removed.contains(&key);

        let from_key_file = self.key_file.as_deref().map(read).transpose();
        let unreadable = from_key_file.as_ref().err().cloned();
        let from_key_file = from_key_file.ok().flatten().unwrap_or_default();
        let before = self.held().keys;
        let sealing = from_key_file.union(&before.sealing).union(&received.sealing);
        let (sealing, sealing_saved) = self.merge(OWN_KEYS, &sealing, &from_key_file, is_kept);
        let (peer, peer_saved) =
            self.merge(PEER_KEYS, &before.peer.union(&received.peer), &KeySet::default(), |_| true);

        let outdated_file = self.key_file.clone().filter(|_| !from_key_file.ids().into_iter().all(is_kept));
        let unsaved = sealing_saved.and(peer_saved).err();
        let held = HeldKeys { keys: Keys { sealing, peer }, unreadable, unsaved, outdated_file };
        self.held.send_if_modified(|old| {
            log_new_problems(old, &held);
            std::mem::replace(old, held.clone()) != held
        });
        held
    }

    /// Returns the union of `held` and the keys in the data directory's file `name`, and the result of updating that
    /// file. Keys in `elsewhere` are already stored in `--key-file`, and are not added to it. A file that cannot be
    /// read is never replaced, because it may hold the only copy of a key.
    fn merge(
        &self,
        name: &str,
        held: &KeySet,
        elsewhere: &KeySet,
        is_kept: impl Fn(KeyId) -> bool,
    ) -> (KeySet, Result<(), String>) {
        let Some(file) = self.data_dir.as_ref().map(|dir| dir.join(name)) else {
            return (held.filter(is_kept), Ok(()));
        };
        let stored = match read(&file) {
            Ok(stored) => stored,
            Err(problem) => return (held.filter(is_kept), Err(format!("{problem}; repair it, or move it away"))),
        };
        let wanted = stored.union(&held.filter(|key| !elsewhere.contains(key))).filter(&is_kept);
        let saved = if wanted == stored {
            Ok(())
        } else {
            key_file::write(&file, &wanted).map_err(|error| describe_error(&file, &error))
        };
        (held.union(&stored).filter(is_kept), saved)
    }

    /// Generates a key, and returns its id once it is on disk.
    pub fn generate(&self) -> Result<KeyId, String> {
        let key = Key::generate();
        let id = key.id();
        self.sync(&Keys { sealing: key.into(), ..Keys::default() }).unsaved.map_or(Ok(id), Err)
    }

    /// Returns the key to propose for a log that has none: the first that this service was given, or else a new one. A
    /// new key is created in `--key-file`, so that services that share the file get the same key.
    pub fn first_key(&self) -> Result<KeyId, String> {
        if let Some(file) = self.key_file.as_deref().filter(|_| self.held().keys.sealing.is_empty()) {
            private_file::read_or_create(file, || Ok(Key::generate().to_file()))
                .map_err(|error| describe_error(file, &error))?;
        }
        let HeldKeys { keys, unreadable, unsaved, .. } = self.sync(&Keys::default());
        match (unreadable.or(unsaved), keys.sealing.ids().first()) {
            (Some(problem), _) => Err(problem),
            (None, Some(&key)) => Ok(key),
            (None, None) => self.generate(),
        }
    }
}

fn log_new_problems(old: &HeldKeys, new: &HeldKeys) {
    if let Some(problem) = new.unreadable.as_ref().filter(|_| new.unreadable != old.unreadable) {
        tracing::warn!("the key file cannot be read: {problem}");
    }
    if let Some(problem) = new.unsaved.as_ref().filter(|_| new.unsaved != old.unsaved) {
        tracing::error!("the keys in the data directory cannot be kept up to date: {problem}");
    }
    if let Some(file) = new.outdated_file.as_ref().filter(|_| old.outdated_file.is_none()) {
        tracing::warn!("{} holds a removed key, which is no longer used; destroy that copy of it", file.display());
    }
}

/// Reads a key file. A missing file counts as empty.
fn read(file: &Path) -> Result<KeySet, String> {
    key_file::read(file).map(Option::unwrap_or_default).map_err(|error| describe_error(file, &error))
}

fn describe_error(file: &Path, error: &io::Error) -> String {
    format!("{}: {error}", file.display())
}

/// Compares two paths, neither of which has to exist yet.
fn is_same_file(one: &Path, other: &Path) -> bool {
    let directory = |file: &Path| std::path::absolute(file).ok()?.parent()?.canonicalize().ok();
    one.file_name() == other.file_name() && directory(one).is_some_and(|parent| Some(parent) == directory(other))
}
