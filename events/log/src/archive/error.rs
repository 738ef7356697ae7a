//! What can go wrong with the archive.

use orch_model::archive::BlobName;

use super::FORMAT;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ArchiveError {
    /// The store failed. The same call can succeed later.
    #[error("the archive in {location} cannot be used: {cause}")]
    Unavailable { location: String, cause: String },
    #[error("{name} in the archive {damage}")]
    Damaged { name: BlobName, damage: Damage },
}

impl ArchiveError {
    pub fn unavailable(location: String, cause: impl ToString) -> Self {
        Self::Unavailable { location, cause: cause.to_string() }
    }

    /// Whether the blob's content is lost, as opposed to unreachable or unreadable for this process.
    pub fn is_loss(&self) -> bool {
        matches!(self, Self::Damaged { damage: Damage::Missing | Damage::CutShort { .. } | Damage::Altered, .. })
    }
}

/// How a blob differs from what the catalog says of it.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Damage {
    #[error("is missing")]
    Missing,
    #[error("is cut short: it has {found} of {expected} bytes")]
    CutShort { found: u64, expected: u64 },
    #[error("is altered: it does not have the hash that it was written with")]
    Altered,
    #[error("does not follow the one before it in the hash chain")]
    Unchained,
    #[error("has format {found}, and this orch reads up to format {FORMAT}; upgrade orch")]
    NewerFormat { found: u8 },
    #[error("cannot be read, or needs a newer orch: {0}")]
    Malformed(String),
}
