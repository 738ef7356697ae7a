//! What a node asks the api services on behalf of an alloc, on [`Topic::Lookup`].
//!
//! Nodes hold no key, and read nothing of the log but their own orders. The subject names the node, and a node's
//! credential reaches no other, so an api service knows who asks. It answers only for a live alloc of that node, and
//! only with what that alloc is entitled to.

use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::bus::{Bus, BusError, Topic};
use crate::disk::DiskPosition;
use crate::query::{self, Query};
use crate::{AllocId, Epoch, Index, Name, NodeId};

/// An api service may have to catch up with the log before it answers.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lookup {
    pub alloc: AllocId,
    pub question: Question,
}

/// The reply is a `Result<T, Refusal>`, and each variant names its `T`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Question {
    /// Gives the [`Secret`](crate::secret::Secret) with which this task's image is pulled.
    RegistryPassword { task: Name },
    /// Gives the [credentials](crate::job::Artifact::credentials) of the task's artifact at this place, as a list of
    /// [`Secret`](crate::secret::Secret)s.
    ArtifactCredentials { task: Name, artifact: usize },
    /// Gives what [`NodeRequest::ReadDisk`](crate::live::NodeRequest::ReadDisk) does, of the alloc that has this one's files.
    PreviousDisk(DiskPosition),
    /// Gives why the alloc is to wait no longer for a copy of those files, if that is so. It is an `Option<Name>`.
    DiskOutOfReach,
    /// Gives a [`Reading`](query::Reading). See [`Query::ask`].
    Read { task: Name, query: Query, after: Option<Index> },
    /// Gives whether the log of this epoch knows the alloc, or ever did. `index` is a record that told the node of it.
    /// Only this one is also answered for an alloc that is not live.
    Remembered { epoch: Epoch, index: Index },
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub enum Refusal {
    #[error("the log has no live alloc of that id on this node")]
    NotLive,
    #[error("the alloc's job has no right to that")]
    NotEntitled,
    #[error("its node has no files of it")]
    NoFiles,
    #[error("the answer takes {bytes} bytes, and the bus allows {limit}; ask for less")]
    TooLarge { bytes: usize, limit: usize },
    /// Asking again may help.
    #[error("{0}")]
    Unavailable(String),
}

impl From<BusError> for Refusal {
    fn from(error: BusError) -> Self {
        Self::Unavailable(format!("no api service could be asked: {error}"))
    }
}

impl Lookup {
    /// Makes one attempt.
    pub async fn ask<T: DeserializeOwned>(&self, bus: &Bus, node: NodeId) -> Result<T, Refusal> {
        let waits = matches!(self.question, Question::Read { after: Some(_), .. });
        bus.ask(Topic::Lookup(node), self, if waits { PATIENCE + query::WAIT } else { PATIENCE }).await?
    }
}
