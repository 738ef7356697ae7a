//! The acts that the audit trail records although they change no state. None of them holds a secret's value.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::variable::VariableKey;
use crate::{AllocId, Index, JobKey, Name, Timestamp, Version, is_default};

/// Something that a user or a node did, or tried to do, and that changed no state.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Act {
    /// A variable's items were read.
    VariableRead {
        key: VariableKey,
        /// The index at which the variable was given the items that were read.
        modified: Index,
        /// The alloc for whose template a node read the variable. Absent if a user read it.
        #[serde(default, skip_serializing_if = "is_default")]
        alloc: Option<AllocId>,
    },
    /// A node read a task's registry password, or the credentials of one of its artifacts.
    CredentialRead { alloc: AllocId, job: JobKey, task: Name },
    /// The file that a job was submitted from was read.
    SourceRead { job: JobKey, version: Version },
    /// A task's output was read.
    LogsRead {
        alloc: AllocId,
        job: JobKey,
        task: Name,
        /// `stdout` or `stderr`.
        stream: Name,
    },
    /// A file or a directory of an alloc was read.
    FileRead {
        alloc: AllocId,
        job: JobKey,
        /// The path in the alloc's directory. A long one is cut short.
        path: Name,
        part: FilePart,
    },
    /// The sealed arguments of a command that ran in a task were opened.
    ArgumentsRead {
        alloc: AllocId,
        /// The index of the command's `AllocActionRequested`.
        index: Index,
    },
    /// The keys of the keyring were exported.
    KeysExported,
    /// A backup was started.
    BackupTaken,
    /// A request got the status 403.
    RequestDenied {
        /// The request's HTTP method.
        method: Name,
        /// The request's path, without its query. A long one is cut short.
        path: Name,
        /// The error that the client got.
        reason: Name,
    },
    /// There were too many different acts of this kind to list each one, so they were only counted.
    Unlisted(ActKind),
}

/// What was read of a file or a directory.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum FilePart {
    /// The file's bytes.
    Content,
    /// The names in the directory.
    Listing,
    /// The size, mode and time.
    Metadata,
}

/// The kind of an act, without its details.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[derive(strum::IntoStaticStr, strum::VariantNames)]
#[serde(rename_all = "snake_case")]
pub enum ActKind {
    VariableRead,
    CredentialRead,
    SourceRead,
    LogsRead,
    FileRead,
    ArgumentsRead,
    KeysExported,
    BackupTaken,
    RequestDenied,
}

/// How often an act was done, and when.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Occurrences {
    /// How many times the act was done.
    pub count: u64,
    /// When it was first done. This can be well before the record's time, if the log took no writes.
    pub first: Timestamp,
    /// When it was last done.
    pub last: Timestamp,
}

impl Occurrences {
    pub fn once(time: Timestamp) -> Self {
        Self { count: 1, first: time, last: time }
    }

    #[must_use]
    pub fn plus(self, other: Self) -> Self {
        Self {
            count: self.count.saturating_add(other.count),
            first: self.first.min(other.first),
            last: self.last.max(other.last),
        }
    }
}

impl Act {
    pub fn kind(&self) -> ActKind {
        match self {
            Self::VariableRead { .. } => ActKind::VariableRead,
            Self::CredentialRead { .. } => ActKind::CredentialRead,
            Self::SourceRead { .. } => ActKind::SourceRead,
            Self::LogsRead { .. } => ActKind::LogsRead,
            Self::FileRead { .. } => ActKind::FileRead,
            Self::ArgumentsRead { .. } => ActKind::ArgumentsRead,
            Self::KeysExported => ActKind::KeysExported,
            Self::BackupTaken => ActKind::BackupTaken,
            Self::RequestDenied { .. } => ActKind::RequestDenied,
            Self::Unlisted(kind) => *kind,
        }
    }
}

/// Writes one line, with no full stop. Text that a client chose is quoted.
impl fmt::Display for Act {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = |alloc: &AllocId, job: &JobKey| format!("alloc {} of job {job}", alloc.short());
        match self {
            Self::VariableRead { key, modified, alloc } => {
                write!(f, "variable {key} was read, as set at index {modified}")?;
                alloc.map_or(Ok(()), |alloc| write!(f, ", for alloc {}", alloc.short()))
            }
            Self::CredentialRead { alloc, job, task } => {
                write!(f, "a credential of task {task:?} was read for {}", name(alloc, job))
            }
            Self::SourceRead { job, version } => write!(f, "the source of version {version} of job {job} was read"),
            Self::LogsRead { alloc, job, task, stream } => {
                write!(f, "the {stream} of task {task:?} in {} was read", name(alloc, job))
            }
            Self::FileRead { alloc, job, path, part } => {
                let (what, how) = match part {
                    FilePart::Content => ("the file", "read"),
                    FilePart::Listing => ("the directory", "listed"),
                    FilePart::Metadata => ("the metadata of", "read"),
                };
                write!(f, "{what} {path:?} in {} was {how}", name(alloc, job))
            }
            Self::ArgumentsRead { alloc, index } => {
                write!(f, "the arguments of the command at index {index}, in alloc {}, were read", alloc.short())
            }
            Self::KeysExported => f.write_str("the keys were exported"),
            Self::BackupTaken => f.write_str("a backup was taken"),
            Self::RequestDenied { method, path, reason } => write!(f, "{method} {path:?} was denied: {reason}"),
            Self::Unlisted(ActKind::RequestDenied) => f.write_str("more requests were denied, too many to list"),
            Self::Unlisted(kind) => write!(f, "there were more acts of kind {}, too many to list", <&str>::from(kind)),
        }
    }
}
