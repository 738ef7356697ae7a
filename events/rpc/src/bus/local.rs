//! The bus's transport for services that run in one process: channels in place of NATS.

use std::collections::HashMap;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::{BusError, Incoming, QUEUE_CAPACITY, Replies, ReplyRoute, Subscription, Topic};

/// This is NATS's default limit, so that a message which fits the local bus also fits NATS.
pub const MAX_PAYLOAD: usize = 1024 * 1024;

/// The request queue of each service that listens on the bus, by its subscription.
#[derive(Debug, Default)]
pub struct Exchange(Mutex<HashMap<Subscription, Vec<mpsc::Sender<Incoming>>>>);

impl Exchange {
    pub fn listen(&self, subscription: Subscription, server: mpsc::Sender<Incoming>) {
        let mut subscriptions = self.0.lock();
        let servers = subscriptions.entry(subscription).or_default();
        servers.retain(|server| !server.is_closed());
        servers.push(server);
    }

    /// Queues a request for every server of `topic`. The stream ends once each has replied or dropped the request.
    pub fn send(&self, topic: Topic, body: Bytes) -> Result<Replies, BusError> {
        let (reply_sender, mut replies) = mpsc::channel(QUEUE_CAPACITY);
        let mut has_server = false;
        let subscriptions = self.0.lock();
        let servers =
            Subscription::covering(topic).filter_map(|subscription| subscriptions.get(&subscription)).flatten();
        for server in servers.filter(|server| !server.is_closed()) {
            has_server = true;
            let _ =
                server.try_send(Incoming { body: body.clone(), topic, route: ReplyRoute::Local(reply_sender.clone()) });
        }
        if !has_server {
            return Err(BusError::NoResponders);
        }
        Ok(stream::poll_fn(move |context| replies.poll_recv(context)).map(Ok).boxed())
    }
}
