//! The bus over core NATS.

use async_nats::connection::State;
use async_nats::{Client, RequestErrorKind, StatusCode, Subject};
use bytes::Bytes;
use futures_util::StreamExt;
use tokio::sync::mpsc;

use super::{BusError, Incoming, Replies, ReplyRoute, Subscription, Topic};

/// Fails while NATS is unreachable. The client would otherwise queue the message, and send it when it is long stale.
fn connected(client: &Client) -> Result<&Client, BusError> {
    if client.connection_state() == State::Connected { Ok(client) } else { Err(BusError::Disconnected) }
}

/// Sends a request, and waits without a timeout for the first reply.
pub async fn request(client: &Client, topic: Topic, body: Bytes) -> Result<Bytes, BusError> {
    let request = async_nats::Request::new().payload(body).timeout(None);
    match connected(client)?.send_request(topic.to_string(), request).await {
        Ok(reply) => Ok(reply.payload),
        Err(error) if error.kind() == RequestErrorKind::NoResponders => Err(BusError::NoResponders),
        Err(_) => Err(BusError::Disconnected),
    }
}

/// Sends a request, and returns the stream of all replies.
pub async fn send(client: &Client, topic: Topic, body: Bytes) -> Result<Replies, BusError> {
    let inbox = connected(client)?.new_inbox();
    let replies = client.subscribe(inbox.clone()).await.map_err(|_| BusError::Disconnected)?;
    client.publish_with_reply(topic.to_string(), inbox, body).await.map_err(|_| BusError::Disconnected)?;
    let body_of = |reply: async_nats::Message| match reply.status {
        Some(StatusCode::NO_RESPONDERS) => Err(BusError::NoResponders),
        _ => Ok(reply.payload),
    };
    Ok(replies.map(body_of).boxed())
}

pub async fn reply(client: &Client, inbox: Subject, body: Bytes) -> Result<(), BusError> {
    connected(client)?.publish(inbox, body).await.map_err(|_| BusError::Disconnected)
}

pub async fn listen(
    client: &Client,
    subscription: Subscription,
    server: mpsc::Sender<Incoming>,
) -> Result<(), BusError> {
    let mut messages = client.subscribe(subscription.pattern()).await.map_err(|_| BusError::Disconnected)?;
    let client = client.clone();
    tokio::spawn(async move {
        loop {
            let message = tokio::select! {
                () = server.closed() => return,
                message = messages.next() => message,
            };
            let Some(message) = message else { return };
            // NATS lets a client name any subject for the reply, and this service would publish there with its own
            // rights. So only two kinds of reply subject are accepted: inboxes, and those under `_R_`. Only the NATS
            // server can name the latter. It uses them for requests from another account, to which they lead back.
            let inbox = message.reply.filter(|inbox| inbox.starts_with("_INBOX") || inbox.starts_with("_R_."));
            if let (Some(topic), Some(inbox)) = (subscription.topic(&message.subject), inbox) {
                let route = ReplyRoute::Nats(client.clone(), inbox);
                let _ = server.try_send(Incoming { body: message.payload, topic, route });
            }
        }
    });
    Ok(())
}
