//! Distinguishes damage to the store's files, which [`salvage`](super::salvage) repairs by rebuilding the store, from
//! all other failures.

use std::io::{self, ErrorKind};

use rustix::io::Errno;

use crate::{LogError, Outage};

#[derive(Debug, Clone, thiserror::Error)]
pub enum StoreError {
    #[error("{0}")]
    Damaged(String),
    #[error("another orchd is using it")]
    Locked,
    /// The disk failed, but the files may be intact, as when the disk is full or a permission is missing.
    #[error("{0}")]
    Disk(Outage),
    #[error(transparent)]
    Log(#[from] LogError),
}

impl StoreError {
    pub fn damaged(how: impl Into<String>) -> Self {
        Self::Damaged(how.into())
    }

    pub fn into_outage(self) -> Outage {
        match self {
            Self::Disk(outage) => outage,
            other => Outage::Other(other.to_string()),
        }
    }
}

impl From<io::Error> for StoreError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded => Self::Disk(Outage::DiskFull),
            _ => Self::Disk(Outage::Other(error.to_string())),
        }
    }
}

impl From<fjall::Error> for StoreError {
    fn from(error: fjall::Error) -> Self {
        match error {
            fjall::Error::Locked => Self::Locked,
            fjall::Error::Poisoned => Self::Disk(Outage::Other("an earlier write to its disk failed".into())),
            fjall::Error::Io(error) | fjall::Error::Storage(lsm_tree::Error::Io(error)) => {
                // An I/O error without an errno comes from one of fjall's parsers, and a damaged offset makes a seek
                // fail with EINVAL.
                match Errno::from_io_error(&error) {
                    None | Some(Errno::NOENT | Errno::IO | Errno::INVAL) => {
                        Self::damaged(format!("one of its files cannot be read: {error}"))
                    }
                    Some(_) => error.into(),
                }
            }
            error => Self::damaged(format!("one of its files fails a check: {error:?}")),
        }
    }
}

/// The conversion for errors that occur after the log has been opened.
impl From<StoreError> for LogError {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Damaged(how) => Self::Unusable(format!(
                "the embedded log is damaged on its disk: {how}. Restart orchd, which keeps every sound record and \
                 names any that is lost"
            )),
            StoreError::Log(error) => error,
            error => Self::Unusable(format!("cannot read the embedded log: {error}")),
        }
    }
}
