//! A disposable push consumer, which reads one server's copy of a stream. NATS chooses that server at random.

use std::time::Duration;

use async_nats::{Client, StatusCode, Subscriber};
use bytes::Bytes;
use futures_util::{FutureExt, StreamExt};
use orch_model::Index;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use super::api::{Api, RequestError};
use super::publish::{BatchPosition, EXPECTED};
use super::settings::RaftGroup;
use crate::Outage;
use crate::message::Message;

/// How late a heartbeat may be.
const HEARTBEAT_GRACE: Duration = Duration::from_secs(2);

/// What a consumer reads, and how.
#[derive(Debug, Clone)]
pub struct ConsumerSpec {
    pub stream: &'static str,
    pub after: Index,
    pub filter: Option<String>,
    pub heartbeat: Duration,
    /// How long the server keeps the consumer once nobody listens to it.
    pub abandoned_after: Duration,
    /// Whether to leave out the payloads. The server still reads each message and verifies its checksum.
    pub headers_only: bool,
}

/// What a consumer received from its server.
pub enum Received {
    Message {
        message: Message,
        position: BatchPosition,
        /// The index that the writer expected to be the last on this subject, which is that of the subject's previous
        /// message. This is `None` if the message carries no expectation, as within a batch.
        previous_on_subject: Option<Index>,
        /// Whether the server's copy has later messages.
        has_more: bool,
    },
    /// The consumer has sent everything that it can read up to this index.
    Idle { at: Index },
    /// The server waits for a flow-control reply, which the consumer sends by itself.
    FlowControl,
}

pub struct Consumer {
    /// The server whose copy this reads. It is empty outside a cluster.
    pub server: String,
    /// The index up to which it is known that no other server has a message that this server lacks. The reader does not
    /// look elsewhere for a skipped message up to here.
    pub checked_through: Index,
    client: Client,
    messages: Subscriber,
    connection: watch::Receiver<u64>,
    /// How many messages have arrived. The server numbers what it sends, so a mismatch shows a dropped message.
    received: u64,
    longest_silence: Duration,
    last_heard: Instant,
    /// The subject on which the server awaits a flow-control reply before it sends more.
    pending_flow_reply: Option<async_nats::Subject>,
}

impl Consumer {
    /// The consumer fails once `connection` changes.
    pub async fn create(
        api: &Api,
        connection: watch::Receiver<u64>,
        name: &str,
        spec: &ConsumerSpec,
        timeout: Duration,
    ) -> Result<Self, RequestError> {
        #[derive(Deserialize)]
        struct Created {
            #[serde(default)]
            cluster: RaftGroup,
        }

        let client = api.connected()?.clone();
        let inbox = client.new_inbox();
        let messages = client.subscribe(inbox.clone()).await;
        let messages = messages.map_err(|_| RequestError::Undelivered(Outage::Disconnected))?;

        let mut route = format!("CONSUMER.CREATE.{}.{name}", spec.stream);
        let mut config = json!({
            "name": name,
            "deliver_subject": inbox,
            "deliver_policy": "by_start_sequence",
            "opt_start_seq": spec.after.next(),
            "ack_policy": "none",
            "max_deliver": 1,
            "flow_control": true,
            "idle_heartbeat": spec.heartbeat.as_nanos() as u64,
            "inactive_threshold": spec.abandoned_after.as_nanos() as u64,
            "headers_only": spec.headers_only,
            "mem_storage": true,
            "num_replicas": 1,
        });
        if let Some(subject) = &spec.filter {
            // The filter is also put in the request's subject, because a credential can limit only subjects.
            route = format!("{route}.{subject}");
            config["filter_subject"] = json!(subject);
        }
        let Created { cluster } =
            api.call(&route, &json!({ "stream_name": spec.stream, "config": config }), timeout).await?;
        Ok(Self {
            server: cluster.leader,
            checked_through: Index::ZERO,
            client,
            messages,
            connection,
            received: 0,
            longest_silence: spec.heartbeat + HEARTBEAT_GRACE,
            last_heard: Instant::now(),
            pending_flow_reply: None,
        })
    }

    /// Returns what has already arrived, without waiting. After an error, drop the consumer.
    pub fn try_next(&mut self) -> Option<Result<Received, &'static str>> {
        // Without `unconstrained`, tokio would report an empty queue after every 128 messages, to make the task yield.
        let message = tokio::task::unconstrained(self.messages.next()).now_or_never()??;
        Some(self.interpret(message))
    }

    /// Waits for the next message or heartbeat. After an error, drop the consumer.
    pub async fn listen(&mut self) -> Result<Received, &'static str> {
        self.send_flow_reply();
        tokio::select! {
            biased;
            message = self.messages.next() => self.interpret(message.ok_or("the subscription ended")?),
            _ = self.connection.changed() => Err("the connection was lost"),
            () = sleep_until(self.last_heard + self.longest_silence) => Err("its heartbeats stopped"),
        }
    }

    /// Sends the pending flow-control reply. It is sent only once the messages before it have been taken, which bounds
    /// the memory of a slow reader.
    pub fn send_flow_reply(&mut self) {
        if let Some(subject) = self.pending_flow_reply.take() {
            // If this reply is lost, the next heartbeat asks for it again.
            let client = self.client.clone();
            tokio::spawn(async move { client.publish(subject, Bytes::new()).await });
        }
    }

    fn interpret(&mut self, message: async_nats::Message) -> Result<Received, &'static str> {
        const SKIPPED: &str = "a message was lost on the way";

        self.last_heard = Instant::now();
        let header = |name: &str| message.headers.as_ref()?.get(name).map(|value| value.as_str());
        let number = |name| header(name).and_then(|value| value.parse::<u64>().ok());
        // The status header cannot tell a heartbeat from a stored message, because a writer can store any header. Only
        // a stored message has a `$JS.ACK` reply subject.
        if let Some(DeliveryInfo { index, count, pending }) =
            message.reply.as_deref().and_then(DeliveryInfo::from_reply)
        {
            self.received += 1;
            if count != self.received {
                return Err(SKIPPED);
            }
            let position = BatchPosition::from_headers(header);
            let subject = message.subject.parse().ok();
            let previous_on_subject = number(EXPECTED).map(Index);
            let message = Message { index, subject, payload: message.payload, continues: !position.is_last };
            return Ok(Received::Message { message, position, previous_on_subject, has_more: pending > 0 });
        }
        if message.status != Some(StatusCode::IDLE_HEARTBEAT) {
            return Err("the server ended it");
        }
        if message.reply.is_some() {
            self.pending_flow_reply = message.reply;
            return Ok(Received::FlowControl);
        }
        if number("Nats-Last-Consumer") != Some(self.received) {
            return Err(SKIPPED);
        }
        if let Some(stalled) = header("Nats-Consumer-Stalled") {
            self.pending_flow_reply = Some(stalled.to_owned().into());
            return Ok(Received::FlowControl);
        }
        Ok(Received::Idle { at: Index(number("Nats-Last-Stream").unwrap_or(0)) })
    }
}

/// The sequence numbers in a delivered message's reply subject.
#[derive(Debug, PartialEq, Eq)]
struct DeliveryInfo {
    index: Index,
    /// How many messages the consumer has sent, including this one.
    count: u64,
    pending: u64,
}

impl DeliveryInfo {
    /// Reads `$JS.ACK.[<domain>.<account>.]<stream>.<consumer>.<deliveries>.<index>.<count>.<time>.<pending>[...]`.
    fn from_reply(reply: &str) -> Option<Self> {
        let tokens = reply.strip_prefix("$JS.ACK.")?.split('.');
        let mut numbers = tokens.clone().skip(if tokens.count() == 7 { 3 } else { 5 });
        let index = numbers.next()?;
        let count = numbers.next()?;
        let pending = numbers.nth(1)?;
        Some(Self { index: Index(index.parse().ok()?), count: count.parse().ok()?, pending: pending.parse().ok()? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_forms_of_the_reply_subject_are_read() {
        let expected = Some(DeliveryInfo { index: Index(42), count: 7, pending: 3 });
        assert_eq!(DeliveryInfo::from_reply("$JS.ACK.ORCH.c.1.42.7.1700.3"), expected);
        assert_eq!(DeliveryInfo::from_reply("$JS.ACK._.hash.ORCH.c.1.42.7.1700.3"), expected);
        assert_eq!(DeliveryInfo::from_reply("$JS.FC.ORCH.c.abcd"), None);
    }
}
