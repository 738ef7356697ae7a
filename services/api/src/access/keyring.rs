//! The log's key. The log says which key that is, and a file that only api services read holds it.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use orch_events::private_file;
use orch_events::record::Role;
use orch_events::secret::{Key, KeyId};
use parking_lot::Mutex;

use crate::Api;
use crate::core::{AccessCommand, Command, Request};
use crate::error::{Error, Result};

#[derive(Debug, Clone, thiserror::Error)]
pub enum KeyError {
    #[error("the log records no key, so it holds no secret that could be opened")]
    Unrecorded,
    #[error(
        "this api service lacks the log's key {wanted}, so it cannot use secrets: {problem}; copy the key file of the \
         api service that has it here, or name it with --key-file"
    )]
    Missing { wanted: KeyId, problem: String },
    #[error("the log's first secret needs a key, and this api service cannot make one: {0}")]
    Unwritable(String),
}

pub struct Keyring {
    file: Option<PathBuf>,
    /// The last one that was read. The file is read again while this is not the log's, so mending it needs no restart.
    held: Mutex<Option<Arc<Key>>>,
}

impl Keyring {
    pub fn new(file: Option<PathBuf>) -> Self {
        Self { held: Mutex::new(file.is_none().then(|| Arc::new(Key::generate()))), file }
    }

    async fn load(&self, read: fn(&Path) -> io::Result<Key>) -> Result<Arc<Key>, String> {
        let Some(file) = self.file.clone() else { return self.held.lock().clone().ok_or_else(String::new) };
        let reading = move || read(&file).map_err(|error| format!("{}: {error}", file.display()));
        let key = Arc::new(tokio::task::spawn_blocking(reading).await.map_err(|error| error.to_string())??);
        Ok(Arc::clone(self.held.lock().insert(key)))
    }

    async fn get(&self, wanted: KeyId) -> Result<Arc<Key>, KeyError> {
        if let Some(key) = self.held.lock().clone().filter(|key| key.id() == wanted) {
            return Ok(key);
        }
        match self.load(|file| parse(&std::fs::read_to_string(file)?)).await {
            Ok(key) if key.id() == wanted => Ok(key),
            Ok(key) => Err(KeyError::Missing { wanted, problem: format!("its own is {}", key.id()) }),
            Err(problem) => Err(KeyError::Missing { wanted, problem }),
        }
    }
}

fn parse(text: &str) -> io::Result<Key> {
    Key::from_file(text).map_err(io::Error::other)
}

impl Api {
    /// The log's key, to open what the view holds.
    pub(crate) async fn opening_key(&self) -> Result<Arc<Key>, KeyError> {
        let recorded = self.replica.read().cluster.access().key();
        self.keyring.get(recorded.ok_or(KeyError::Unrecorded)?).await
    }

    /// The log's key, which this service makes if the log has none. The file is durable before the log names it, and
    /// of two services that race, the first in the log wins.
    pub(crate) async fn sealing_key(&self) -> Result<Arc<Key>> {
        let recorded = || self.replica.read().cluster.access().key();
        if recorded().is_none() {
            self.catch_up().await.map_err(Error::NotSaved)?;
        }
        if recorded().is_none() {
            let own =
                |file: &Path| parse(private_file::read_or_create(file, || Ok(Key::generate().to_file()))?.expose());
            let key = self.keyring.load(own).await.map_err(KeyError::Unwritable)?.id();
            let command = Command::Access(AccessCommand::AdoptKey(key));
            self.intents.submit(Request { actor: Role::Api.named(self.config.name.clone()), command }, None).await?;
        }
        Ok(self.opening_key().await?)
    }
}
