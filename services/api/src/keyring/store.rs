//! The keys that this api service holds, and the files that they are kept in.
//!
//! `--key-file` is only read, as it may be on a read-only mount or belong to a backup. Every other key is kept in `key`
//! in the data directory, and the peer keys in `peer-key` beside it. All methods but [`KeyStore::held`] and
//! [`KeyStore::watch`] block.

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

/// What one api service hands to another.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Keys {
    /// Those that seal secrets.
    pub sealing: KeySet,
    /// These seal nothing, and only api services have them. With one, a service that was away can prove itself even
    /// though every sealing key that it had has been removed.
    pub peer: KeySet,
}

impl Keys {
    /// The keys by which this service proves itself to others, and others to it.
    pub fn credentials(&self) -> KeySet {
        self.peer.union(&self.sealing)
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Held {
    pub keys: Keys,
    /// Why `--key-file` cannot be read, if it is there.
    pub unreadable: Option<String>,
    /// Why the data directory does not hold what it should.
    pub unsaved: Option<String>,
    /// `--key-file`, if a removed key is still in it.
    pub outdated_file: Option<PathBuf>,
}

pub struct KeyStore {
    /// `None` when it is the file in the data directory.
    key_file: Option<PathBuf>,
    data_dir: Option<PathBuf>,
    held: watch::Sender<Held>,
    /// The keys that the log was last found to have removed. Whoever changes the files holds this.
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

    pub fn held(&self) -> Held {
        self.held.borrow().clone()
    }

    pub fn watch(&self) -> watch::Receiver<Held> {
        self.held.subscribe()
    }

    /// Where an operator can put a key file for this service to read.
    pub fn place(&self) -> PathBuf {
        let own = self.data_dir.as_ref().map(|dir| dir.join(OWN_KEYS));
        own.or(self.key_file.clone()).unwrap_or_else(|| OWN_KEYS.into())
    }

    /// From the next [`sync`](Self::sync) on, these keys are neither held nor stored.
    pub fn set_removed(&self, removed: impl FnOnce() -> Vec<KeyId>) {
        let mut known = self.removed.lock();
        *known = removed();
    }

    /// Takes in `gained` and whatever the files hold now, drops the removed keys, and brings the data directory up to
    /// date. A key that cannot be saved is held all the same.
    pub fn sync(&self, gained: &Keys) -> Held {
        let removed = self.removed.lock();
        let is_kept = |key| !removed.contains(&key);

        let given = self.key_file.as_deref().map(read).transpose();
        let (unreadable, given) = (given.as_ref().err().cloned(), given.ok().flatten().unwrap_or_default());
        let before = self.held().keys;
        let sealing = given.union(&before.sealing).union(&gained.sealing);
        let (sealing, sealing_saved) = self.merge(OWN_KEYS, &sealing, &given, is_kept);
        let (peer, peer_saved) = self.merge(PEER_KEYS, &before.peer.union(&gained.peer), &KeySet::default(), |_| true);

        let outdated_file = self.key_file.clone().filter(|_| !given.ids().into_iter().all(is_kept));
        let unsaved = sealing_saved.and(peer_saved).err();
        let held = Held { keys: Keys { sealing, peer }, unreadable, unsaved, outdated_file };
        self.held.send_if_modified(|old| {
            warn_of_news(old, &held);
            std::mem::replace(old, held.clone()) != held
        });
        held
    }

    /// Gives the keys of `held` and of the file together, and writes those that are not in `elsewhere` to the file. A
    /// file that cannot be read is never replaced, as it may be the only copy of a key.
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
            Err(problem) => return (held.filter(is_kept), Err(format!("{problem}; mend it, or move it away"))),
        };
        let wanted = stored.union(&held.filter(|key| !elsewhere.contains(key))).filter(&is_kept);
        let saved = if wanted == stored {
            Ok(())
        } else {
            key_file::write(&file, &wanted).map_err(|error| about(&file, &error))
        };
        (held.union(&stored).filter(is_kept), saved)
    }

    /// Makes a key, and gives its id once it is durable.
    pub fn generate(&self) -> Result<KeyId, String> {
        let key = Key::generate();
        let id = key.id();
        self.sync(&Keys { sealing: key.into(), ..Keys::default() }).unsaved.map_or(Ok(id), Err)
    }

    /// The key to offer to a log that has none: the first that this service was given, or else a new one. That is made
    /// at `--key-file`, so that services which share the file get the same.
    pub fn first_key(&self) -> Result<KeyId, String> {
        if let Some(file) = self.key_file.as_deref().filter(|_| self.held().keys.sealing.is_empty()) {
            private_file::read_or_create(file, || Ok(Key::generate().to_file()))
                .map_err(|error| about(file, &error))?;
        }
        let Held { keys, unreadable, unsaved, .. } = self.sync(&Keys::default());
        match (unreadable.or(unsaved), keys.sealing.ids().first()) {
            (Some(problem), _) => Err(problem),
            (None, Some(&key)) => Ok(key),
            (None, None) => self.generate(),
        }
    }
}

fn warn_of_news(old: &Held, new: &Held) {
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

/// A file that is not there holds no key.
fn read(file: &Path) -> Result<KeySet, String> {
    key_file::read(file).map(Option::unwrap_or_default).map_err(|error| about(file, &error))
}

fn about(file: &Path, error: &io::Error) -> String {
    format!("{}: {error}", file.display())
}

/// Neither file has to exist yet.
fn is_same_file(one: &Path, other: &Path) -> bool {
    let directory = |file: &Path| std::path::absolute(file).ok()?.parent()?.canonicalize().ok();
    one.file_name() == other.file_name() && directory(one).is_some_and(|it| Some(it) == directory(other))
}
