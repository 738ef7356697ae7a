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
use super::publish::BatchPlace;
use super::settings::StreamInfo;
use crate::message::Message;
use crate::{Divergence, LogError, Outage};

/// A dead server answers nothing, so this is also how long a failover can go unnoticed.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(3);
const PURGE_TIMEOUT: Duration = Duration::from_secs(10);
const SECOND_ANSWER_TIMEOUT: Duration = Duration::from_millis(500);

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

#[derive(Debug, Clone, Deserialize)]
pub struct Refusal {
    /// As in HTTP.
    #[serde(default)]
    pub code: u16,
    #[serde(default)]
    pub err_code: u32,
    #[serde(default)]
    pub description: String,
}

#[derive(Debug)]
pub enum Failure {
    /// No server has seen the request, or ever will.
    Undelivered(Outage),
    Unanswered(Outage),
    Refused(Refusal),
}

impl Refusal {
    pub fn outage(&self) -> Outage {
        let out_of_room = ["no space left", "quota exceeded", "maximum bytes", "maximum messages"];
        match self.err_code {
            code::CLUSTER_UNAVAILABLE | code::NOT_LEADER | code::STREAM_OFFLINE => Outage::NoLeader,
            code::ACCOUNT_FULL | code::SERVER_FULL | code::STORAGE_FULL => Outage::DiskFull,
            // One code stands for every failure of the store, so only the text tells them apart.
            code::STORE_FAILED if out_of_room.iter().any(|text| self.description.contains(text)) => Outage::DiskFull,
            code::WRITE_IN_FLIGHT | code::BATCH_INCOMPLETE | code::TOO_MANY_BATCHES => Outage::Busy,
            _ => Outage::Other(format!("{} (JetStream error {})", self.description, self.err_code)),
        }
    }
}

/// For requests that store no record, and so can simply be repeated.
impl From<Failure> for LogError {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Undelivered(outage) | Failure::Unanswered(outage) => Self::Unavailable(outage),
            Failure::Refused(refusal) if refusal.err_code == code::NO_STREAM => Divergence::Gone.into(),
            Failure::Refused(refusal) => Self::Unavailable(refusal.outage()),
        }
    }
}

#[derive(Debug, Clone)]
pub struct Api {
    pub client: Client,
    /// How many connections have been lost. What was in flight on one is never answered.
    pub losses: watch::Receiver<u64>,
    /// The node whose credential this is. It can use only the routes that `accounts` gives it.
    pub node: Option<NodeId>,
    /// It ends with the last clone, so that it does not keep the connection open.
    pub _lame_duck_watch: Arc<JoinSet<()>>,
}

impl Api {
    /// While NATS is away the client would queue a message and send it later, when its sender has long given up.
    pub fn connected(&self) -> Result<&Client, Failure> {
        match self.client.connection_state() {
            State::Connected => Ok(&self.client),
            _ => Err(Failure::Undelivered(Outage::Disconnected)),
        }
    }

    /// Changes when the present connection is lost.
    pub fn watch_connection(&self) -> watch::Receiver<u64> {
        let mut losses = self.losses.clone();
        losses.mark_unchanged();
        losses
    }

    pub fn clustered(&self) -> bool {
        self.client.server_info().cluster.is_some()
    }

    /// The number of the present connection.
    pub fn connection(&self) -> u64 {
        self.client.statistics().connects.load(Ordering::Relaxed)
    }

    /// A server can name a cluster and yet run JetStream alone, as a leaf node does. It shows in how it refuses a
    /// request that needs a cluster, here one for a stream that does not exist.
    pub async fn has_jetstream_cluster(&self) -> Result<bool, Failure> {
        if !self.clustered() {
            return Ok(false);
        }
        match self.call::<IgnoredAny>("STREAM.LEADER.STEPDOWN.ORCH_NONE", &json!({}), REQUEST_TIMEOUT).await {
            Err(Failure::Refused(refusal)) => Ok(refusal.err_code != code::CLUSTER_REQUIRED),
            result => result.map(|_| true),
        }
    }

    pub async fn send<R>(&self, subject: String, request: Request, timeout: Duration) -> Result<R, Failure>
    where
        R: DeserializeOwned,
    {
        #[derive(Deserialize)]
        struct Verdict {
            error: Option<Refusal>,
        }

        let reply = self.request(subject, request, timeout).await?;
        match serde_json::from_slice::<Verdict>(&reply.payload).map_err(unreadable)?.error {
            Some(refusal) => Err(Failure::Refused(refusal)),
            None => serde_json::from_slice(&reply.payload).map_err(unreadable),
        }
    }

    async fn request(
        &self,
        subject: String,
        request: Request,
        timeout: Duration,
    ) -> Result<async_nats::Message, Failure> {
        let mut connection = self.watch_connection();
        let reply = tokio::time::timeout(timeout, self.connected()?.send_request(subject, request.timeout(None)));
        let reply = tokio::select! {
            biased;
            reply = reply => reply.map_err(|_| Failure::Unanswered(Outage::Timeout))?,
            _ = connection.changed() => return Err(Failure::Unanswered(Outage::Disconnected)),
        };
        reply.map_err(|error| match error.kind() {
            RequestErrorKind::NoResponders => Failure::Undelivered(Outage::NoLeader),
            _ => Failure::Unanswered(Outage::Other(error.to_string())),
        })
    }

    fn subject(&self, route: &str) -> String {
        format!("{}.{route}", if self.node.is_some() { NODE_API } else { API })
    }

    /// Makes room for the next consumer of that name. Whether it worked shows when that one is created.
    pub async fn delete_consumer(&self, name: &str, timeout: Duration) {
        drop(self.request(self.subject(&format!("CONSUMER.DELETE.{STREAM}.{name}")), Request::new(), timeout).await);
    }

    pub async fn call<R: DeserializeOwned>(&self, route: &str, body: &Value, timeout: Duration) -> Result<R, Failure> {
        self.send(self.subject(route), Request::new().payload(body.to_string().into()), timeout).await
    }

    /// Stores a stream's settings if `edit` says that it has changed them. Whatever an operator has added to them stays.
    pub async fn edit_stream(&self, stream: &str, edit: impl FnOnce(&mut Value) -> bool) -> Result<bool, Failure> {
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

    pub async fn stream_info(&self) -> Result<StreamInfo, Failure> {
        self.info_of(STREAM).await
    }

    /// What the stream's leader says. A replica that has lost touch with it answers too, from a copy that may be far
    /// behind, and can be the quicker one.
    pub async fn info_of(&self, stream: &str) -> Result<StreamInfo, Failure> {
        let route = format!("STREAM.INFO.{stream}");
        let mut info: StreamInfo = self.call(&route, &json!({}), REQUEST_TIMEOUT).await?;
        if info.cluster.name.is_none() {
            info.cluster.leader = self.client.server_info().server_name;
        }
        if !info.cluster.leader.is_empty() {
            return Ok(info);
        }
        let from_leader = async {
            let mut answers = scatter(&self.client, self.subject(&route)).await?;
            loop {
                let info = serde_json::from_slice::<StreamInfo>(&answers.next().await?.payload);
                if let Some(info) = info.ok().filter(|info| !info.cluster.leader.is_empty()) {
                    return Some(info);
                }
            }
        };
        let info = tokio::time::timeout(SECOND_ANSWER_TIMEOUT, from_leader).await;
        info.ok().flatten().ok_or(Failure::Unanswered(Outage::NoLeader))
    }

    pub async fn purge_before(&self, index: Index) -> Result<IgnoredAny, Failure> {
        self.call(&format!("STREAM.PURGE.{STREAM}"), &json!({ "seq": index }), PURGE_TIMEOUT).await
    }

    /// A node asks by a route that names the subject, where it can be limited. Any replica answers that, so the answer
    /// can be old. Then the append that expects it is refused, and its writer asks again.
    pub(super) async fn last_on(&self, subject: Subject) -> Result<Option<Message>, LogError> {
        if self.node.is_none() {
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

    /// Only a node writes to its own subject, one append at a time. So for it, the next message is also the last.
    pub(super) async fn next_on(&self, subject: Subject, after: Index) -> Result<Option<Message>, LogError> {
        if self.node.is_some() {
            return Ok(self.last_on(subject).await?.filter(|last| last.index > after));
        }
        self.message(json!({ "seq": after.next(), "next_by_subj": subject })).await
    }

    /// Asks the stream's leader for the one message that `query` selects.
    pub(super) async fn message(&self, query: Value) -> Result<Option<Message>, LogError> {
        Ok(self.placed_message(query).await?.map(|(message, _)| message))
    }

    pub async fn batch_place_at(&self, index: Index) -> Result<Option<BatchPlace>, LogError> {
        Ok(self.placed_message(json!({ "seq": index })).await?.map(|(_, place)| place))
    }

    async fn placed_message(&self, query: Value) -> Result<Option<(Message, BatchPlace)>, LogError> {
        #[derive(Deserialize)]
        struct Found {
            message: Stored,
        }

        match self.call(&format!("STREAM.MSG.GET.{STREAM}"), &query, REQUEST_TIMEOUT).await {
            Ok(Found { message }) => Ok(Some(message.decode().map_err(unreadable)?)),
            Err(Failure::Refused(refusal)) if refusal.err_code == code::NO_MESSAGE => Ok(None),
            Err(failure) => Err(failure.into()),
        }
    }
}

#[derive(Deserialize)]
struct Stored {
    seq: Index,
    subject: String,
    #[serde(default)]
    hdrs: String,
    #[serde(default)]
    data: String,
}

impl Stored {
    fn decode(self) -> Result<(Message, BatchPlace), base64::DecodeError> {
        let headers = BASE64.decode(self.hdrs)?;
        let headers = String::from_utf8_lossy(&headers);
        let place = BatchPlace::from_headers(|name| {
            headers.lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim()))
        });
        let (subject, payload) = (self.subject.parse().ok(), BASE64.decode(self.data)?.into());
        Ok((Message { index: self.seq, subject, payload, continues: !place.is_last }, place))
    }
}

/// Sends an empty request that several servers may answer.
pub async fn scatter(client: &Client, subject: String) -> Option<Subscriber> {
    let inbox = client.new_inbox();
    let answers = client.subscribe(inbox.clone()).await.ok()?;
    client.publish_with_reply(subject, inbox, Bytes::new()).await.ok()?;
    Some(answers)
}

fn unreadable(error: impl std::fmt::Display) -> Failure {
    Failure::Unanswered(Outage::Other(format!("JetStream's reply cannot be read: {error}")))
}
