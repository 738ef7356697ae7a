//! The look-ups that a node sends to the api services on behalf of an alloc, on [`Topic::Lookup`].
//!
//! Nodes hold no encryption key, and read nothing of the log but their own orders. The topic names the node, and a
//! node's credential allows no other node's topic, so the api service knows which node is calling. It replies only for
//! a live alloc of that node, and only with what that alloc is entitled to.

use std::time::Duration;

use orch_model::query::{self, Query, QueryReply};
use orch_model::secret::Secret;
use orch_model::{AllocId, Epoch, Index, Name, NodeId};
use serde::{Deserialize, Serialize};

use crate::disk::{DiskChunk, DiskPosition};
use crate::{Bus, BusError, Caller, Payload, Request, Responder, Topic};

/// This allows for an api service that has to catch up with the log before it replies.
const TIMEOUT: Duration = Duration::from_secs(10);

/// A look-up, to which an api service replies with an `Answer` or a [`LookupError`].
pub trait LookupRequest {
    type Answer: Payload;

    fn into_lookup_message(self) -> LookupMessage;
}

/// A [`LookupRequest`], with the alloc on whose behalf it is sent.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lookup<Q> {
    pub alloc: AllocId,
    /// The look-up itself.
    pub question: Q,
}

impl<Q: LookupRequest> Request for Lookup<Q> {
    type Message = Lookup<LookupMessage>;
    type Reply = Result<Q::Answer, LookupError>;

    fn into_message(self) -> Self::Message {
        Lookup { alloc: self.alloc, question: self.question.into_lookup_message() }
    }
}

impl<Q: LookupRequest + Clone> Lookup<Q> {
    /// Sends the look-up once, as `node`, without retries.
    pub async fn send(&self, bus: &Bus, node: NodeId) -> Result<Q::Answer, LookupError> {
        let timeout = match self.question.clone().into_lookup_message() {
            LookupMessage::Read(ReadCluster { after: Some(_), .. }) => TIMEOUT + query::WAIT,
            _ => TIMEOUT,
        };
        bus.request(Topic::Lookup(node), self.clone(), timeout).await?
    }
}

impl Caller<Lookup<LookupMessage>> {
    /// Returns a responder that accepts only the reply type of `question`, the look-up that the api service has taken
    /// out of the message. The argument is used only for its type.
    pub fn lookup_responder<Q: LookupRequest>(self, _question: &Q) -> Responder<Result<Q::Answer, LookupError>> {
        self.assume_reply_type()
    }
}

/// The encoded form of any [`LookupRequest`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LookupMessage {
    RegistryPassword(RegistryPassword),
    ArtifactCredentials(ArtifactCredentials),
    PreviousDisk(PreviousDisk),
    DiskOutOfReach,
    Read(ReadCluster),
    #[serde(rename = "remembered")]
    IsAllocKnown(IsAllocKnown),
}

/// Each line names a look-up, its reply, and the function that turns it into a message.
macro_rules! lookup_requests {
    ($($question:ty => $answer:ty, $message:expr;)*) => {$(
        impl LookupRequest for $question {
            type Answer = $answer;

            fn into_lookup_message(self) -> LookupMessage {
                $message(self)
            }
        }
    )*};
}

lookup_requests! {
    RegistryPassword => Secret, LookupMessage::RegistryPassword;
    ArtifactCredentials => Vec<Secret>, LookupMessage::ArtifactCredentials;
    PreviousDisk => Option<DiskChunk>, LookupMessage::PreviousDisk;
    DiskOutOfReach => Option<Name>, |_| LookupMessage::DiskOutOfReach;
    ReadCluster => QueryReply, LookupMessage::Read;
    IsAllocKnown => bool, LookupMessage::IsAllocKnown;
}

/// Asks for the password with which a task's image is pulled.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RegistryPassword {
    pub task: Name,
}

/// Asks for the [credentials](orch_model::job::Artifact::credentials) of one of a task's artifacts.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ArtifactCredentials {
    pub task: Name,
    /// The artifact's position in the task's list.
    pub artifact: usize,
}

/// Has the api service relay a [`ReadDisk`](crate::disk::ReadDisk) to the node that has the alloc's previous files.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PreviousDisk(pub DiskPosition);

/// Asks whether the alloc should stop waiting for the previous alloc's files. If so, the reply gives the reason.
#[derive(Debug, Clone, Copy)]
pub struct DiskOutOfReach;

/// Reads what a template needs from the cluster's state, such as a service or a variable. With `after` it is a blocking
/// query, which returns once the result may have changed since that index.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReadCluster {
    pub task: Name,
    pub query: Query,
    pub after: Option<Index>,
}

/// Asks whether the log of `epoch` knows the alloc, or ever did. This is the only look-up that is allowed for an alloc
/// that has ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct IsAllocKnown {
    pub epoch: Epoch,
    /// The index of a record that told the node about the alloc.
    pub index: Index,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub enum LookupError {
    #[error("the log has no live alloc of that id on this node")]
    NotLive,
    #[error("the alloc's job has no right to that")]
    NotEntitled,
    #[error("its node has no files of it")]
    NoFiles,
    #[error("the answer takes {bytes} bytes, and the bus allows {limit}; ask for less")]
    TooLarge { bytes: usize, limit: usize },
    /// A retry may succeed.
    #[error("{0}")]
    Unavailable(String),
}

impl From<BusError> for LookupError {
    fn from(error: BusError) -> Self {
        Self::Unavailable(format!("no api service could be asked: {error}"))
    }
}
