//! The requests that control services send to a node, on [`Topic::Node`](crate::Topic::Node).

use orch_model::job::Labels;
use orch_model::live::{Confirmation, NodeError};
use orch_model::node::MetaChanges;
use orch_model::task::Action;
use orch_model::{AllocId, Name};
use serde::{Deserialize, Serialize};

use crate::disk::{DiskChunk, ReadDisk};
use crate::exec::{ExecMessage, ExecRequest, InSession};
use crate::files::{DirectoryPage, FileChunk, FileInfo, ListDirectory, ReadFile, StatFile};
use crate::logs::{LogChunk, ReadLog};
use crate::usage::{AllocUsage, HostUsage};
use crate::{Caller, Payload, Request, Responder};

/// A request to which a node replies with an `Output` or a [`NodeError`].
pub trait NodeRequest {
    type Output: Payload;

    fn into_node_message(self) -> NodeMessage;
}

impl<Q: NodeRequest> Request for Q {
    type Message = NodeMessage;
    type Reply = Result<Q::Output, NodeError>;

    fn into_message(self) -> NodeMessage {
        self.into_node_message()
    }
}

pub type NodeResponder<T> = Responder<Result<T, NodeError>>;

/// The encoded form of any [`NodeRequest`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NodeMessage {
    ReadLog(ReadLog),
    Act(Act),
    EndStray(EndStray),
    Meta(ChangeMeta),
    ReadDisk(ReadDisk),
    StatFile(StatFile),
    #[serde(rename = "list_folder")]
    ListDirectory(ListDirectory),
    ReadFile(ReadFile),
    MeasureAlloc(MeasureAlloc),
    MeasureHost,
    Exec(InSession<ExecMessage>),
    Confirm,
}

/// Each line names a request, its output, and the function that turns it into a message.
macro_rules! node_requests {
    ($($request:ty => $output:ty, $message:expr;)*) => {$(
        impl NodeRequest for $request {
            type Output = $output;

            fn into_node_message(self) -> NodeMessage {
                $message(self)
            }
        }
    )*};
}

node_requests! {
    ReadLog => LogChunk, NodeMessage::ReadLog;
    Act => (), NodeMessage::Act;
    EndStray => (), NodeMessage::EndStray;
    ChangeMeta => NodeMeta, NodeMessage::Meta;
    ReadDisk => Option<DiskChunk>, NodeMessage::ReadDisk;
    StatFile => FileInfo, NodeMessage::StatFile;
    ListDirectory => DirectoryPage, NodeMessage::ListDirectory;
    ReadFile => FileChunk, NodeMessage::ReadFile;
    MeasureAlloc => AllocUsage, NodeMessage::MeasureAlloc;
    MeasureHost => HostUsage, |_| NodeMessage::MeasureHost;
    Confirm => Confirmation, |_| NodeMessage::Confirm;
}

impl Caller<NodeMessage> {
    /// Returns the responder for one request of an exec session.
    pub fn exec_responder<Q: ExecRequest>(self, _step: &Q) -> NodeResponder<Q::Output> {
        self.assume_reply_type()
    }

    /// Returns a responder that can send only an error, and so suits any request.
    pub fn error_responder(self) -> NodeResponder<NoOutput> {
        self.assume_reply_type()
    }
}

/// The output of a request that can only fail. It has no values.
#[derive(Debug, Serialize, Deserialize)]
pub enum NoOutput {}

/// Restarts or signals one task of an alloc, or all of its tasks if `task` is `None`. The reply comes once a restart
/// has begun, or a signal is sent.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Act {
    pub alloc: AllocId,
    pub task: Option<Name>,
    pub action: Action,
    /// The user who asked for the action.
    pub by: Name,
}

/// Kills the processes of a stray: an alloc that the log does not have on this node. The reply comes once they are
/// signalled.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct EndStray(pub AllocId);

/// Changes the node's dynamic meta. With no changes, it only reads the meta.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChangeMeta(pub MetaChanges);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct MeasureAlloc(pub AllocId);

#[derive(Debug, Clone, Copy)]
pub struct MeasureHost;

/// Asks the node to confirm that its reports in the log are up to date with its allocs.
#[derive(Debug, Clone, Copy)]
pub struct Confirm;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeMeta {
    /// The meta that the agent was started with.
    pub configured: Labels,
    /// The changes that were made while the agent ran. A value of `None` removes the key.
    pub dynamic: MetaChanges,
}

impl NodeMeta {
    /// The configured meta, with the dynamic changes applied.
    pub fn merged(&self) -> Labels {
        let kept = self.configured.iter().filter(|(key, _)| !self.dynamic.contains_key(*key));
        let set = self.dynamic.iter().filter_map(|(key, value)| Some((key, value.as_ref()?)));
        kept.chain(set).map(|(key, value)| (key.clone(), value.clone())).collect()
    }
}
