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

use super::api::{Api, Failure};
use super::publish::{BatchPlace, EXPECTED};
use super::settings::Group;
use crate::Outage;
use crate::message::Message;

/// How late a heartbeat may be.
const HEARTBEAT_GRACE: Duration = Duration::from_secs(2);

#[derive(Debug, Clone)]
pub struct Spec {
    pub stream: &'static str,
    pub after: Index,
    pub filter: Option<String>,
    pub heartbeat: Duration,
    /// How long the server keeps the consumer once nobody listens to it.
    pub abandoned_after: Duration,
    /// The server still reads each message and checks its checksum.
    pub headers_only: bool,
}

pub enum Heard {
    Message {
        message: Message,
        place: BatchPlace,
        /// The message before it on its subject, if its writer was fenced on that subject.
        follows: Option<Index>,
        /// Whether the server's copy has later ones.
        has_more: bool,
    },
    /// The consumer has sent everything that it can read up to this index.
    Idle {
        at: Index,
    },
    FlowControl,
}

pub struct Consumer {
    /// The server whose copy this reads. It is empty outside a cluster.
    pub server: String,
    /// What it leaves out up to this index is not to be had from another server either.
    pub vetted_through: Index,
    client: Client,
    messages: Subscriber,
    connection: watch::Receiver<u64>,
    /// The consumer numbers what it sends, which shows a message that was dropped on the way.
    received: u64,
    longest_silence: Duration,
    last_heard: Instant,
    /// Where the server awaits word that it may send more.
    owed: Option<async_nats::Subject>,
}

impl Consumer {
    /// It ends when `connection` changes.
    pub async fn create(
        api: &Api,
        connection: watch::Receiver<u64>,
        name: &str,
        spec: &Spec,
        timeout: Duration,
    ) -> Result<Self, Failure> {
        #[derive(Deserialize)]
        struct Created {
            #[serde(default)]
            cluster: Group,
        }

        let client = api.connected()?.clone();
        let inbox = client.new_inbox();
        let messages = client.subscribe(inbox.clone()).await;
        let messages = messages.map_err(|_| Failure::Undelivered(Outage::Disconnected))?;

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
            // In the route too, where a credential can limit it.
            route = format!("{route}.{subject}");
            config["filter_subject"] = json!(subject);
        }
        let Created { cluster } =
            api.call(&route, &json!({ "stream_name": spec.stream, "config": config }), timeout).await?;
        Ok(Self {
            server: cluster.leader,
            vetted_through: Index::ZERO,
            client,
            messages,
            connection,
            received: 0,
            longest_silence: spec.heartbeat + HEARTBEAT_GRACE,
            last_heard: Instant::now(),
            owed: None,
        })
    }

    /// What is here already. An error is a reason to drop the consumer.
    pub fn arrived(&mut self) -> Option<Result<Heard, &'static str>> {
        // Left to itself, tokio would report an empty queue after every 128 messages, to make the task yield.
        let message = tokio::task::unconstrained(self.messages.next()).now_or_never()??;
        Some(self.interpret(message))
    }

    pub async fn listen(&mut self) -> Result<Heard, &'static str> {
        self.ask_for_more();
        tokio::select! {
            biased;
            message = self.messages.next() => self.interpret(message.ok_or("the subscription ended")?),
            _ = self.connection.changed() => Err("the connection was lost"),
            () = sleep_until(self.last_heard + self.longest_silence) => Err("its heartbeats stopped"),
        }
    }

    /// Flow control is answered only once the messages before it have been taken, which bounds what a slow reader holds.
    pub fn ask_for_more(&mut self) {
        if let Some(subject) = self.owed.take() {
            // Should this be lost, the next heartbeat asks again.
            let client = self.client.clone();
            tokio::spawn(async move { client.publish(subject, Bytes::new()).await });
        }
    }

    fn interpret(&mut self, message: async_nats::Message) -> Result<Heard, &'static str> {
        const SKIPPED: &str = "a message was lost on the way";

        self.last_heard = Instant::now();
        let header = |name: &str| message.headers.as_ref()?.get(name).map(|value| value.as_str());
        let number = |name| header(name).and_then(|value| value.parse::<u64>().ok());
        // A stored message can carry a status of its writer's choosing, so the reply subject decides what this is.
        if let Some(Numbers { index, count, pending }) = message.reply.as_deref().and_then(Numbers::from_reply) {
            self.received += 1;
            if count != self.received {
                return Err(SKIPPED);
            }
            let (place, subject) = (BatchPlace::from_headers(header), message.subject.parse().ok());
            let follows = number(EXPECTED).map(Index);
            let message = Message { index, subject, payload: message.payload, continues: !place.is_last };
            return Ok(Heard::Message { message, place, follows, has_more: pending > 0 });
        }
        if message.status != Some(StatusCode::IDLE_HEARTBEAT) {
            return Err("the server ended it");
        }
        if message.reply.is_some() {
            self.owed = message.reply;
            return Ok(Heard::FlowControl);
        }
        if number("Nats-Last-Consumer") != Some(self.received) {
            return Err(SKIPPED);
        }
        if let Some(stalled) = header("Nats-Consumer-Stalled") {
            self.owed = Some(stalled.to_owned().into());
            return Ok(Heard::FlowControl);
        }
        Ok(Heard::Idle { at: Index(number("Nats-Last-Stream").unwrap_or(0)) })
    }
}

#[derive(Debug, PartialEq, Eq)]
struct Numbers {
    index: Index,
    /// The consumer's own count.
    count: u64,
    pending: u64,
}

impl Numbers {
    /// Reads `$JS.ACK.[<domain>.<account>.]<stream>.<consumer>.<deliveries>.<index>.<count>.<time>.<pending>[...]`.
    fn from_reply(reply: &str) -> Option<Self> {
        let tokens = reply.strip_prefix("$JS.ACK.")?.split('.');
        let mut numbers = tokens.clone().skip(if tokens.count() == 7 { 3 } else { 5 });
        let (index, count, pending) = (numbers.next()?, numbers.next()?, numbers.nth(1)?);
        Some(Self { index: Index(index.parse().ok()?), count: count.parse().ok()?, pending: pending.parse().ok()? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_forms_of_the_reply_subject_are_read() {
        let expected = Some(Numbers { index: Index(42), count: 7, pending: 3 });
        assert_eq!(Numbers::from_reply("$JS.ACK.ORCH.c.1.42.7.1700.3"), expected);
        assert_eq!(Numbers::from_reply("$JS.ACK._.hash.ORCH.c.1.42.7.1700.3"), expected);
        assert_eq!(Numbers::from_reply("$JS.FC.ORCH.c.abcd"), None);
    }
}
