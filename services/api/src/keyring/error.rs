//! Why a key is unavailable, and what the operator can do about it.

use std::path::PathBuf;

use orch_model::Name;
use orch_model::secret::KeyId;

#[derive(Debug, Clone, thiserror::Error)]
pub enum KeyError {
    #[error(
        "this api service lacks the log's key {wanted}, so it cannot use secrets: {problem}. Copy a backup's .key \
         file, or the key file of an api service that has the key, to {}, or name it with --key-file. If the key is \
         lost for good, run `orchctl keyring rotate --force`",
        .place.display()
    )]
    Missing { wanted: KeyId, problem: String, place: PathBuf },
    #[error(
        "the secret was sealed with the key {0}, which is lost; overwrite or delete the secret, or give the key to an \
         api service again"
    )]
    Lost(KeyId),
    #[error("the secret was sealed with the key {0}, which was removed from the keyring, so it can no longer be read")]
    Removed(KeyId),
    #[error("this api service cannot store a new key, so nothing was changed: {0}")]
    Unwritable(String),
    #[error(
        "the key {key} is not lost, as the api service {service} has it; copy its key file to this api service, or \
         rotate there"
    )]
    HeldElsewhere { key: KeyId, service: Name },
}

impl KeyError {
    /// Whether the log records the key as lost or removed, so that retrying cannot help.
    pub fn is_permanent(&self) -> bool {
        matches!(self, Self::Lost(_) | Self::Removed(_))
    }
}
