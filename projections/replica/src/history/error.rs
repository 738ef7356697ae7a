//! The errors in reading history, classified by what the caller should do next.

use orch_log::archive::ArchiveError;
use orch_log::{LogError, Outage};
use orch_model::Index;
use orch_model::recovery::Hole;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum HistoryError {
    #[error("history is kept from index {first}; what came before is past the archive's retention")]
    Gap { first: Index },
    #[error("the history has {0}: its records are damaged or missing. What lies before and after it can be read")]
    Hole(Hole),
    #[error("that is in the future: the log ends at index {last}")]
    Future { last: Index },
    #[error("the archive has lost records, and every base after them; put them back from a copy, or restore a backup")]
    NoBase,
    /// Compactions kept replacing the catalog during the read. A retry is likely to succeed.
    #[error("compactions kept replacing what was being read; try again")]
    CatalogKeptChanging,
    /// A rebuilt view could not catch up with the live view, because the log grew too fast.
    #[error("the rebuilt state could not draw level with the live one; try again when the cluster is less busy")]
    Outrun,
    #[error(
        "the archive is not in {looked_in}: gc wrote it to {written_to}. Give every control service the same \
         archive, and check --archive-dir; if it or its catalog is lost, restore a backup"
    )]
    WrongArchive { looked_in: String, written_to: String },
    #[error(
        "the log starts at index {first}, and does not say where the records before that went. Either a restore did \
         not finish, or something other than orch purged it; restore a backup into an empty log"
    )]
    /// The start of the log was purged, and no `LogCompacted` event accounts for that.
    Unrecorded { first: Index },
    #[error(transparent)]
    Log(#[from] LogError),
    #[error(transparent)]
    Archive(#[from] ArchiveError),
}

impl HistoryError {
    /// Whether a retry can succeed without an operator's help.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Log(error) => error.is_transient(),
            Self::CatalogKeptChanging | Self::Archive(ArchiveError::Unavailable { .. }) => true,
            _ => false,
        }
    }

    /// Whether this shows a lasting problem with the archive.
    pub fn is_archive_damage(&self) -> bool {
        use HistoryError::*;
        matches!(self, WrongArchive { .. } | Unrecorded { .. } | NoBase | Archive(ArchiveError::Damaged { .. }))
    }

    /// Whether this can come from reading with a catalog that a compaction has replaced.
    pub(super) fn may_come_from_stale_catalog(&self) -> bool {
        matches!(self, Self::Archive(ArchiveError::Damaged { .. }))
    }
}

/// The conversion for callers that treat the archive as the older part of the log.
impl From<HistoryError> for LogError {
    fn from(error: HistoryError) -> Self {
        match error {
            HistoryError::Log(error) => error,
            HistoryError::Hole(hole @ Hole { first, last, .. }) if hole.taints_state() => Self::Hole { first, last },
            error if error.is_transient() => Self::Unavailable(Outage::Other(error.to_string())),
            error => Self::Unusable(error.to_string()),
        }
    }
}
