//! Why an agent does not start, or cannot go on. None of these errors disturbs a task.

use std::io;
use std::path::{Path, PathBuf};

use orch_log::{Divergence, LogError};
use orch_model::NodeId;
use orch_replica::store::StoreError;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "{} is that of node {found}, and the NATS credential is for node {wanted}; give each node its own credential \
         and data directory. To keep this node and its tasks under new secrets, copy its old nats.credential into its \
         directory there, and run `orchd secrets` again",
        .path.display()
    )]
    OtherIdentity { path: PathBuf, found: NodeId, wanted: NodeId },
    #[error("{0}")]
    Config(String),
    #[error("could not {action} {path}: {cause}")]
    File { action: &'static str, path: PathBuf, cause: io::Error },
    #[error("{path} does not hold a node's id; restore it, or remove it to join as a new node with no tasks")]
    DamagedIdentity { path: PathBuf },
    #[error("{path} has format version {version}, which a newer orch wrote; upgrade orch on this node")]
    NewerFormat { path: PathBuf, version: u32 },
    #[error("could not open the node's state: {0}")]
    Store(StoreError),
    #[error("could not take charge of the node's tasks: {0}")]
    Driver(String),
    #[error("could not start a thread: {0}")]
    Thread(io::Error),
    #[error(
        "this is not the log that the node was following: {0}. Check the address of NATS and its storage. If it was \
         replaced on purpose, delete the directory `state` in the node's data directory; its tasks run on either way"
    )]
    Diverged(Divergence),
    /// This agent has to end, and a new one can start at once.
    #[error("the log was rewound, restored or recovered, so the node joins it anew")]
    Rejoin,
    #[error("{0}")]
    Log(LogError),
}

impl Error {
    /// Whether a new agent should start at once. It will join the log anew, or wait for a log that is gone.
    pub fn asks_for_a_restart(&self) -> bool {
        matches!(self, Self::Rejoin | Self::Diverged(Divergence::Gone))
    }

    pub(crate) fn file(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        let path = path.to_owned();
        move |cause| Self::File { action, path, cause }
    }
}

impl From<LogError> for Error {
    fn from(error: LogError) -> Self {
        match error {
            error if error.is_rewind() => Self::Rejoin,
            LogError::Diverged { reason } => Self::Diverged(reason),
            error => Self::Log(error),
        }
    }
}
