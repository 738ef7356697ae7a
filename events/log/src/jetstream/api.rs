//! Requests to JetStream, and what its error codes mean for the log.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use async_nats::connection::State;
use async_nats::{Client, Request, RequestErrorKind, StatusCode, Subscriber};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use bytes::Bytes;
use futures_util::StreamExt;
use orch_model::{Index, NodeId, Subject};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::STREAM;
use super::accounts::{API, NODE_API};
use super::publish::BatchPosition;
use super::settings::StreamInfo;
use crate::message::Message;
use crate::{Divergence, LogError, Outage};

/// A dead server sends no reply, so this is also how long a failover can go unnoticed.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(3);
const PURGE_TIMEOUT: Duration = Duration::from_secs(10);
const LEADER_REPLY_TIMEOUT: Duration = Duration::from_millis(500);

/// JetStream's `err_code`s.
pub mod code {
    pub const ACCOUNT_FULL: u32 = 10002;
    pub const NO_PEERS: u32 = 10005;
    pub const CLUSTER_UNAVAILABLE: u32 = 10008;
    pub const NOT_LEADER: u32 = 10009;
    pub const CLUSTER_REQUIRED: u32 = 10010;
    pub const SERVER_FULL: u32 = 10023;
    pub const NO_MESSAGE: u32 = 10037;
    pub const STORAGE_FULL: u32 = 10047;
    pub const MESSAGE_TOO_LARGE: u32 = 10054;
    pub const STREAM_EXISTS: u32 = 10058;
    pub const NO_STREAM: u32 = 10059;
    pub const WRONG_LAST_SEQUENCE: u32 = 10071;
    pub const STORE_FAILED: u32 = 10077;
    pub const STREAM_OFFLINE: u32 = 10118;
    pub const WRITE_IN_FLIGHT: u32 = 10164;
    pub const ATOMIC_DISABLED: u32 = 10174;
    pub const BATCH_INCOMPLETE: u32 = 10176;
    pub const BATCH_TOO_LARGE: u32 = 10199;
    pub const TOO_MANY_BATCHES: u32 = 10210;
}

/// The error object in a reply from JetStream.
#[derive(Debug, Clone, Deserialize)]
pub struct ApiError {
    /// The status, with the meanings that it has in HTTP.
    #[serde(default)]
    pub code: u16,
    #[serde(default)]
    pub err_code: u32,
    #[serde(default)]
    pub description: String,
}

/// Why a request to JetStream failed.
#[derive(Debug)]
pub enum RequestError {
    /// No server has seen the request, or ever will.
    Undelivered(Outage),
    Unanswered(Outage),
    Refused(ApiError),
}

impl ApiError {
    pub fn outage(&self) -> Outage {
        let out_of_space = ["no space left", "quota exceeded", "maximum bytes", "maximum messages"];
        match self.err_code {
            code::CLUSTER_UNAVAILABLE | code::NOT_LEADER | code::STREAM_OFFLINE => Outage::NoLeader,
            code::ACCOUNT_FULL | code::SERVER_FULL | code::STORAGE_FULL => Outage::DiskFull,
            // One code stands for every failure of the store, so only the text tells them apart.
            code::STORE_FAILED if out_of_space.iter().any(|text| self.description.contains(text)) => Outage::DiskFull,
            code::WRITE_IN_FLIGHT | code::BATCH_INCOMPLETE | code::TOO_MANY_BATCHES => Outage::Busy,
            _ => Outage::Other(format!("{} (JetStream error {})", self.description, self.err_code)),
        }
    }
}

/// The conversion for requests that store no record, and so can simply be repeated.
impl From<RequestError> for LogError {
    fn from(failure: RequestError) -> Self {
        match failure {
            RequestError::Undelivered(outage) | RequestError::Unanswered(outage) => Self::Unavailable(outage),
            RequestError::Refused(refusal) if refusal.err_code == code::NO_STREAM => Divergence::Gone.into(),
            RequestError::Refused(refusal) => Self::Unavailable(refusal.outage()),
        }
    }
}

/// A client for JetStream's API.
#[derive(Debug, Clone)]
pub struct Api {
    pub client: Client,
    /// The number of connections that have been lost. A request that was in flight on a lost connection never gets a
    /// reply.
    pub disconnects: watch::Receiver<u64>,
    /// The node whose credential the client uses, if any. A node can use only the routes that `accounts` gives it.
    pub credential_node: Option<NodeId>,
    /// The task that moves the client to another server when its server enters lame-duck mode, before a shutdown. It is
    /// aborted with the last clone, so that it does not keep the connection open.
    pub _lame_duck_watch: Arc<JoinSet<()>>,
}

impl Api {
    /// Fails while NATS is unreachable. The client would otherwise queue the message, and send it after its sender has
    /// given up.
    pub fn connected(&self) -> Result<&Client, RequestError> {
        match self.client.connection_state() {
            State::Connected => Ok(&self.client),
            _ => Err(RequestError::Undelivered(Outage::Disconnected)),
        }
    }

    /// Returns a receiver that changes when the current connection is lost.
    pub fn watch_connection(&self) -> watch::Receiver<u64> {
        let mut disconnects = self.disconnects.clone();
        disconnects.mark_unchanged();
        disconnects
    }

    /// Whether the connected server says that it is part of a NATS cluster.
    pub fn clustered(&self) -> bool {
        self.client.server_info().cluster.is_some()
    }

    /// The serial number of the current connection, which grows with each reconnection.
    pub fn connection_number(&self) -> u64 {
        self.client.statistics().connects.load(Ordering::Relaxed)
    }

    /// Whether JetStream is clustered. A server can name a cluster and yet run JetStream alone, as a leaf node does. So
    /// this sends a request that needs a cluster, for a stream that does not exist, and looks at the error.
    pub async fn has_jetstream_cluster(&self) -> Result<bool, RequestError> {
        if !self.clustered() {
            return Ok(false);
        }
        match self.call::<IgnoredAny>("STREAM.LEADER.STEPDOWN.ORCH_NONE", &json!({}), REQUEST_TIMEOUT).await {
            Err(RequestError::Refused(refusal)) => Ok(refusal.err_code != code::CLUSTER_REQUIRED),
            result => result.map(|_| true),
        }
    }

    pub async fn send<R>(&self, subject: String, request: Request, timeout: Duration) -> Result<R, RequestError>
    where
        R: DeserializeOwned,
    {
        #[derive(Deserialize)]
        struct ErrorReply {
            error: Option<ApiError>,
        }

        let reply = self.request(subject, request, timeout).await?;
        match serde_json::from_slice::<ErrorReply>(&reply.payload).map_err(unreadable)?.error {
            Some(refusal) => Err(RequestError::Refused(refusal)),
            None => serde_json::from_slice(&reply.payload).map_err(unreadable),
        }
    }

    async fn request(
        &self,
        subject: String,
        request: Request,
        timeout: Duration,
    ) -> Result<async_nats::Message, RequestError> {
        let mut connection = self.watch_connection();
        let reply = tokio::time::timeout(timeout, self.connected()?.send_request(subject, request.timeout(None)));
        let reply = tokio::select! {
            biased;
            reply = reply => reply.map_err(|_| RequestError::Unanswered(Outage::Timeout))?,
            _ = connection.changed() => return Err(RequestError::Unanswered(Outage::Disconnected)),
        };
        reply.map_err(|error| match error.kind() {
            RequestErrorKind::NoResponders => RequestError::Undelivered(Outage::NoLeader),
            _ => RequestError::Unanswered(Outage::Other(error.to_string())),
        })
    }

    fn subject(&self, route: &str) -> String {
        format!("{}.{route}", if self.credential_node.is_some() { NODE_API } else { API })
    }

    /// Deletes a consumer, so that a new one can take its name. Errors are ignored, because creating the new consumer
    /// shows whether this worked.
    pub async fn delete_consumer(&self, name: &str, timeout: Duration) {
        drop(self.request(self.subject(&format!("CONSUMER.DELETE.{STREAM}.{name}")), Request::new(), timeout).await);
    }

    /// Calls JetStream's API. `route` is the request's subject without the API's prefix, such as `STREAM.INFO.ORCH`.
    pub async fn call<R: DeserializeOwned>(
        &self,
        route: &str,
        body: &Value,
        timeout: Duration,
    ) -> Result<R, RequestError> {
        self.send(self.subject(route), Request::new().payload(body.to_string().into()), timeout).await
    }

    /// Lets `edit` change a stream's settings, and stores them if it returns true. Settings that an operator has added
    /// are kept.
    pub async fn edit_stream(&self, stream: &str, edit: impl FnOnce(&mut Value) -> bool) -> Result<bool, RequestError> {
        #[derive(Deserialize)]
        struct Info {
            config: Value,
        }

        let Info { mut config } = self.call(&format!("STREAM.INFO.{stream}"), &json!({}), REQUEST_TIMEOUT).await?;
        let is_changed = edit(&mut config);
        if is_changed {
            let IgnoredAny = self.call(&format!("STREAM.UPDATE.{stream}"), &config, REQUEST_TIMEOUT).await?;
        }
        Ok(is_changed)
    }

    pub async fn stream_info(&self) -> Result<StreamInfo, RequestError> {
        self.info_of(STREAM).await
    }

    /// Returns the stream's state according to its leader. A replica that has lost contact with the leader replies too,
    /// possibly first, from a copy that may be far behind. Such a reply is ignored.
    pub async fn info_of(&self, stream: &str) -> Result<StreamInfo, RequestError> {
        let route = format!("STREAM.INFO.{stream}");
        let mut info: StreamInfo = self.call(&route, &json!({}), REQUEST_TIMEOUT).await?;
        if info.cluster.name.is_none() {
            info.cluster.leader = self.client.server_info().server_name;
        }
        if !info.cluster.leader.is_empty() {
            return Ok(info);
        }
        let from_leader = async {
            let mut replies = request_many(&self.client, self.subject(&route)).await?;
            loop {
                let info = serde_json::from_slice::<StreamInfo>(&replies.next().await?.payload);
                if let Some(info) = info.ok().filter(|info| !info.cluster.leader.is_empty()) {
                    return Some(info);
                }
            }
        };
        let info = tokio::time::timeout(LEADER_REPLY_TIMEOUT, from_leader).await;
        info.ok().flatten().ok_or(RequestError::Unanswered(Outage::NoLeader))
    }

    pub async fn purge_before(&self, index: Index) -> Result<IgnoredAny, RequestError> {
        self.call(&format!("STREAM.PURGE.{STREAM}"), &json!({ "seq": index }), PURGE_TIMEOUT).await
    }

    /// Returns the last message on `subject`.
    ///
    /// A node uses JetStream's direct get, whose request subject contains `subject`, so that the node's credential can
    /// limit it. Any replica serves a direct get, so the reply can be stale. An append that expects a stale index is
    /// refused, and its writer asks again.
    pub(super) async fn last_on(&self, subject: Subject) -> Result<Option<Message>, LogError> {
        if self.credential_node.is_none() {
            return self.message(json!({ "last_by_subj": subject })).await;
        }
        let route = self.subject(&format!("DIRECT.GET.{STREAM}.{subject}"));
        let reply = self.request(route, Request::new(), REQUEST_TIMEOUT).await?;
        let index = reply.headers.as_ref().and_then(|headers| headers.get_last("Nats-Sequence")?.as_str().parse().ok());
        match (index, reply.status) {
            (Some(index), _) => Ok(Some(Message {
                index: Index(index),
                subject: Some(subject),
                payload: reply.payload,
                continues: false,
            })),
            (None, Some(StatusCode::NOT_FOUND)) => Ok(None),
            (None, _) => Err(unreadable(reply.description.unwrap_or_default()).into()),
        }
    }

    /// Returns the first message on `subject` after `after`. A node is the only writer of its subject, one append at a
    /// time, so for a node the message after the one that it expected is also the subject's last.
    pub(super) async fn next_on(&self, subject: Subject, after: Index) -> Result<Option<Message>, LogError> {
        if self.credential_node.is_some() {
            return Ok(self.last_on(subject).await?.filter(|last| last.index > after));
        }
        self.message(json!({ "seq": after.next(), "next_by_subj": subject })).await
    }

    /// Asks the stream's leader for the one message that `query` selects.
    pub(super) async fn message(&self, query: Value) -> Result<Option<Message>, LogError> {
        Ok(self.message_with_position(query).await?.map(|(message, _)| message))
    }

    pub async fn batch_position_at(&self, index: Index) -> Result<Option<BatchPosition>, LogError> {
        Ok(self.message_with_position(json!({ "seq": index })).await?.map(|(_, position)| position))
    }

    async fn message_with_position(&self, query: Value) -> Result<Option<(Message, BatchPosition)>, LogError> {
        #[derive(Deserialize)]
        struct GetReply {
            message: StoredMessage,
        }

        match self.call(&format!("STREAM.MSG.GET.{STREAM}"), &query, REQUEST_TIMEOUT).await {
            Ok(GetReply { message }) => Ok(Some(message.decode().map_err(unreadable)?)),
            Err(RequestError::Refused(refusal)) if refusal.err_code == code::NO_MESSAGE => Ok(None),
            Err(failure) => Err(failure.into()),
        }
    }
}

#[derive(Deserialize)]
struct StoredMessage {
    seq: Index,
    subject: String,
    #[serde(default)]
    hdrs: String,
    #[serde(default)]
    data: String,
}

impl StoredMessage {
    fn decode(self) -> Result<(Message, BatchPosition), base64::DecodeError> {
        let headers = BASE64.decode(self.hdrs)?;
        let headers = String::from_utf8_lossy(&headers);
        let position = BatchPosition::from_headers(|name| {
            headers.lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim()))
        });
        let subject = self.subject.parse().ok();
        let payload = BASE64.decode(self.data)?.into();
        Ok((Message { index: self.seq, subject, payload, continues: !position.is_last }, position))
    }
}

/// Sends an empty request to which several servers may reply, and returns the replies.
pub async fn request_many(client: &Client, subject: String) -> Option<Subscriber> {
    let inbox = client.new_inbox();
    let replies = client.subscribe(inbox.clone()).await.ok()?;
    client.publish_with_reply(subject, inbox, Bytes::new()).await.ok()?;
    Some(replies)
}

fn unreadable(error: impl std::fmt::Display) -> RequestError {
    RequestError::Unanswered(Outage::Other(format!("JetStream's reply cannot be read: {error}")))
}
