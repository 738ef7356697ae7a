//! Carries requests and replies: over core NATS, or through channels when every service is in one process.

mod local;
mod nats;
mod topic;

use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{Stream, StreamExt};
use orch_model::live::Heartbeat;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout_at};

use self::topic::Interest;
pub use self::topic::Topic;
use crate::lookup::{Lookup, QuestionMessage};
use crate::{Payload, Request};

/// How many requests wait for one server. More are dropped, and their senders time out.
const QUEUE: usize = 16_384;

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

#[derive(Debug, Clone)]
pub struct Bus(Transport);

#[derive(Debug, Clone)]
enum Transport {
    Local(Arc<local::Exchange>),
    Nats(async_nats::Client),
}

impl Bus {
    /// A bus that reaches its own clones, and nothing else.
    pub fn local() -> Self {
        Self(Transport::Local(Arc::default()))
    }

    pub fn over_nats(client: async_nats::Client) -> Self {
        Self(Transport::Nats(client))
    }

    /// The most bytes in one encoded request or reply.
    pub fn max_payload(&self) -> usize {
        match &self.0 {
            Transport::Local(_) => local::MAX_PAYLOAD,
            Transport::Nats(client) => client.max_payload(),
        }
    }

    /// Sends `request` to every server of `topic`, and returns the first reply.
    pub async fn ask<Q: Request>(&self, topic: Topic, request: Q, timeout: Duration) -> Result<Q::Reply, BusError> {
        let body = encode(&request.into_message(), self.max_payload())?;
        decode(&self.first_reply(topic, body, timeout).await?)
    }

    async fn first_reply(&self, topic: Topic, body: Bytes, timeout: Duration) -> Result<Bytes, BusError> {
        let first_reply = async {
            match &self.0 {
                Transport::Local(exchange) => exchange.send(topic, body)?.next().await.ok_or(BusError::Timeout)?,
                Transport::Nats(client) => nats::ask(client, topic, body).await,
            }
        };
        tokio::time::timeout(timeout, first_reply).await.map_err(|_| BusError::Timeout)?
    }

    /// Sends `request` to every server of `topic`, and gathers the replies that come within `timeout`. With no server
    /// there are none, at once.
    pub async fn ask_all<Q: Request>(
        &self,
        topic: Topic,
        request: Q,
        timeout: Duration,
    ) -> Result<Vec<Q::Reply>, BusError> {
        let body = encode(&request.into_message(), self.max_payload())?;
        let readable =
            |reply: Bytes| decode(&reply).inspect_err(|error| tracing::debug!(%topic, %error, "skipping a reply")).ok();
        Ok(self.all_replies(topic, body, timeout).await?.into_iter().filter_map(readable).collect())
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
            sent => sent?.take(QUEUE),
        };
        let mut gathered = Vec::new();
        while let Ok(Some(Ok(reply))) = timeout_at(deadline, replies.next()).await {
            gathered.push(reply);
        }
        Ok(gathered)
    }

    /// Receives the requests on `topic`, through any reconnection, until the stream is dropped.
    pub async fn serve<M: Payload>(&self, topic: Topic) -> Result<Requests<M>, BusError> {
        self.listen(Interest::One(topic)).await
    }

    /// Receives the requests on every node's [`Topic::Heartbeat`].
    pub async fn serve_heartbeats(&self) -> Result<Requests<Heartbeat>, BusError> {
        self.listen(Interest::Heartbeats).await
    }

    /// Receives the requests on every node's [`Topic::Lookup`].
    pub async fn serve_lookups(&self) -> Result<Requests<Lookup<QuestionMessage>>, BusError> {
        self.listen(Interest::Lookups).await
    }

    async fn listen<M>(&self, interest: Interest) -> Result<Requests<M>, BusError> {
        let (sender, queue) = mpsc::channel(QUEUE);
        match &self.0 {
            Transport::Local(exchange) => exchange.listen(interest, sender),
            Transport::Nats(client) => nats::listen(client, interest, sender).await?,
        }
        Ok(Requests { queue, message: PhantomData })
    }
}

/// A request that has arrived, and is not yet decoded.
struct Incoming {
    body: Bytes,
    topic: Topic,
    route: Route,
}

type Replies = BoxStream<'static, Result<Bytes, BusError>>;

/// The messages that one server receives. Those that are no `M` are skipped.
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

/// Whoever sent an `M`. To reply, a server shows which request the message held. Dropping it lets the caller time out.
#[derive(Debug)]
pub struct Caller<M> {
    topic: Topic,
    route: Route,
    message: PhantomData<fn() -> M>,
}

impl<M> Caller<M> {
    /// Where the message was sent. NATS can vouch for this, and not for what the message says about its sender.
    pub fn topic(&self) -> Topic {
        self.topic
    }

    /// The responder that takes the reply of this request, and no other type.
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
    route: Route,
    reply: PhantomData<fn(R)>,
}

impl<R: Payload> Responder<R> {
    /// A caller that has gone is no error.
    pub async fn reply(self, reply: &R) -> Result<(), BusError> {
        match self.route {
            Route::Local(asker) => {
                let _ = asker.try_send(encode(reply, local::MAX_PAYLOAD)?);
                Ok(())
            }
            Route::Nats(client, inbox) => nats::reply(&client, inbox, encode(reply, client.max_payload())?).await,
        }
    }
}

/// The way back to a caller.
#[derive(Debug)]
enum Route {
    Local(mpsc::Sender<Bytes>),
    Nats(async_nats::Client, async_nats::Subject),
}

fn encode(value: &impl Serialize, limit: usize) -> Result<Bytes, BusError> {
    let body = rmp_serde::to_vec_named(value).map_err(|error| BusError::Malformed(error.to_string()))?;
    if body.len() > limit { Err(BusError::TooLarge { bytes: body.len(), limit }) } else { Ok(body.into()) }
}

fn decode<T: DeserializeOwned>(body: &[u8]) -> Result<T, BusError> {
    rmp_serde::from_slice(body).map_err(|error| BusError::Malformed(error.to_string()))
}
