//! Carries requests and replies: over core NATS, or through channels when every service is in one process. A *server*
//! here is a service that is subscribed to a [`Topic`], and not a NATS server.

mod local;
mod nats;
mod topic;

use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use futures_util::{Stream, StreamExt};
use orch_model::live::Heartbeat;
use orch_model::msgpack;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout_at};

use self::topic::Subscription;
pub use self::topic::Topic;
use crate::lookup::{Lookup, LookupMessage};
use crate::{Payload, Request};

/// How many requests may be queued for one server. Further requests are dropped, and their senders time out.
const QUEUE_CAPACITY: usize = 16_384;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum BusError {
    #[error("no service is listening")]
    NoResponders,
    #[error("no service answered in time")]
    Timeout,
    #[error("NATS cannot be reached")]
    Disconnected,
    #[error("the message takes {bytes} bytes, and the bus allows {limit}")]
    TooLarge { bytes: usize, limit: usize },
    #[error("the message cannot be understood; check that the services run the same version of orch: {0}")]
    Malformed(String),
}

/// A handle for sending and serving requests. Clones share one transport.
#[derive(Debug, Clone)]
pub struct Bus(Transport);

#[derive(Debug, Clone)]
enum Transport {
    Local(Arc<local::Exchange>),
    Nats(async_nats::Client),
}

impl Bus {
    /// Creates a bus that connects only its own clones.
    pub fn local() -> Self {
        Self(Transport::Local(Arc::default()))
    }

    pub fn over_nats(client: async_nats::Client) -> Self {
        Self(Transport::Nats(client))
    }

    /// The size limit of one encoded request or reply, in bytes.
    pub fn max_payload(&self) -> usize {
        match &self.0 {
            Transport::Local(_) => local::MAX_PAYLOAD,
            Transport::Nats(client) => client.max_payload(),
        }
    }

    /// Sends `request` to every server of `topic`, and returns the first reply.
    pub async fn request<Q: Request>(&self, topic: Topic, request: Q, timeout: Duration) -> Result<Q::Reply, BusError> {
        let body = encode(&request.into_message(), self.max_payload())?;
        decode(&self.first_reply(topic, body, timeout).await?)
    }

    /// The future is boxed so that the transports are compiled once, and not in each crate that sends requests.
    fn first_reply(&self, topic: Topic, body: Bytes, timeout: Duration) -> BoxFuture<'_, Result<Bytes, BusError>> {
        let reply = async move {
            match &self.0 {
                Transport::Local(exchange) => exchange.send(topic, body)?.next().await.ok_or(BusError::Timeout)?,
                Transport::Nats(client) => nats::request(client, topic, body).await,
            }
        };
        Box::pin(async move { tokio::time::timeout(timeout, reply).await.map_err(|_| BusError::Timeout)? })
    }

    /// Sends `request` to every server of `topic`, and gathers the replies that arrive within `timeout`. If there is no
    /// server, it returns no replies at once.
    pub async fn request_all<Q: Request>(
        &self,
        topic: Topic,
        request: Q,
        timeout: Duration,
    ) -> Result<Vec<Q::Reply>, BusError> {
        let body = encode(&request.into_message(), self.max_payload())?;
        let decode_or_skip =
            |reply: Bytes| decode(&reply).inspect_err(|error| tracing::debug!(%topic, %error, "skipping a reply")).ok();
        Ok(self.all_replies(topic, body, timeout).await?.into_iter().filter_map(decode_or_skip).collect())
    }

    async fn all_replies(&self, topic: Topic, body: Bytes, timeout: Duration) -> Result<Vec<Bytes>, BusError> {
        let deadline = Instant::now() + timeout;
        let sent = match &self.0 {
            Transport::Local(exchange) => exchange.send(topic, body),
            Transport::Nats(client) => {
                timeout_at(deadline, nats::send(client, topic, body)).await.unwrap_or(Err(BusError::Timeout))
            }
        };
        let mut replies = match sent {
            Err(BusError::NoResponders) => return Ok(Vec::new()),
            sent => sent?.take(QUEUE_CAPACITY),
        };
        let mut gathered = Vec::new();
        while let Ok(Some(Ok(reply))) = timeout_at(deadline, replies.next()).await {
            gathered.push(reply);
        }
        Ok(gathered)
    }

    /// Receives the requests on `topic`, through any reconnection, until the stream is dropped.
    pub async fn serve<M: Payload>(&self, topic: Topic) -> Result<Requests<M>, BusError> {
        self.listen(Subscription::One(topic)).await
    }

    /// Receives the requests on every node's [`Topic::Heartbeat`].
    pub async fn serve_heartbeats(&self) -> Result<Requests<Heartbeat>, BusError> {
        self.listen(Subscription::Heartbeats).await
    }

    /// Receives the requests on every node's [`Topic::Lookup`].
    pub async fn serve_lookups(&self) -> Result<Requests<Lookup<LookupMessage>>, BusError> {
        self.listen(Subscription::Lookups).await
    }

    async fn listen<M>(&self, subscription: Subscription) -> Result<Requests<M>, BusError> {
        Ok(Requests { queue: self.subscribe(subscription).await?, message: PhantomData })
    }

    fn subscribe(&self, subscription: Subscription) -> BoxFuture<'_, Result<mpsc::Receiver<Incoming>, BusError>> {
        Box::pin(async move {
            let (sender, queue) = mpsc::channel(QUEUE_CAPACITY);
            match &self.0 {
                Transport::Local(exchange) => exchange.listen(subscription, sender),
                Transport::Nats(client) => nats::listen(client, subscription, sender).await?,
            }
            Ok(queue)
        })
    }
}

/// A request that has arrived, and is not yet decoded.
struct Incoming {
    body: Bytes,
    topic: Topic,
    route: ReplyRoute,
}

type Replies = BoxStream<'static, Result<Bytes, BusError>>;

/// The requests that one server receives. A message that does not decode as an `M` is skipped.
#[derive(Debug)]
pub struct Requests<M> {
    queue: mpsc::Receiver<Incoming>,
    message: PhantomData<fn() -> M>,
}

impl<M: Payload> Stream for Requests<M> {
    type Item = (M, Caller<M>);

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        while let Some(Incoming { body, topic, route }) = ready!(self.queue.poll_recv(context)) {
            match decode(&body) {
                Ok(message) => return Poll::Ready(Some((message, Caller { topic, route, message: PhantomData }))),
                Err(error) => tracing::debug!(%topic, %error, "skipping a request"),
            }
        }
        Poll::Ready(None)
    }
}

/// The sender of a message of type `M`. Dropping this without a reply makes the sender time out.
#[derive(Debug)]
pub struct Caller<M> {
    topic: Topic,
    route: ReplyRoute,
    message: PhantomData<fn() -> M>,
}

impl<M> Caller<M> {
    /// The topic that the message was sent to. NATS's permissions vouch for the topic, but not for anything that the
    /// message says about its sender.
    pub fn topic(&self) -> Topic {
        self.topic
    }

    /// Returns a responder that accepts only the reply type of `request`, the request that the server has taken out of
    /// the message. The argument is used only for its type.
    pub fn responder<Q: Request<Message = M>>(self, _request: &Q) -> Responder<Q::Reply> {
        self.assume_reply_type()
    }

    pub(crate) fn assume_reply_type<R>(self) -> Responder<R> {
        Responder { route: self.route, reply: PhantomData }
    }
}

/// Sends one reply of type `R`.
#[derive(Debug)]
pub struct Responder<R> {
    route: ReplyRoute,
    reply: PhantomData<fn(R)>,
}

impl<R: Payload> Responder<R> {
    /// Sends the reply. It is not an error if the caller has gone.
    pub async fn reply(self, reply: &R) -> Result<(), BusError> {
        let body = encode(reply, self.route.max_payload())?;
        self.route.send(body).await
    }
}

/// Where to send the reply to a request.
#[derive(Debug)]
enum ReplyRoute {
    Local(mpsc::Sender<Bytes>),
    Nats(async_nats::Client, async_nats::Subject),
}

impl ReplyRoute {
    fn max_payload(&self) -> usize {
        match self {
            Self::Local(_) => local::MAX_PAYLOAD,
            Self::Nats(client, _) => client.max_payload(),
        }
    }

    fn send(self, body: Bytes) -> BoxFuture<'static, Result<(), BusError>> {
        Box::pin(async move {
            match self {
                Self::Local(sender) => {
                    let _ = sender.try_send(body);
                    Ok(())
                }
                Self::Nats(client, inbox) => nats::reply(&client, inbox, body).await,
            }
        })
    }
}

fn encode(value: &impl Serialize, limit: usize) -> Result<Bytes, BusError> {
    let body = msgpack::encode(value).map_err(|error| BusError::Malformed(error.to_string()))?;
    if body.len() > limit { Err(BusError::TooLarge { bytes: body.len(), limit }) } else { Ok(body.into()) }
}

fn decode<T: DeserializeOwned>(body: &[u8]) -> Result<T, BusError> {
    msgpack::decode(body).map_err(|error| BusError::Malformed(error.to_string()))
}
