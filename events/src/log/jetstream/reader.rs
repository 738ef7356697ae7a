//! An ordered reader on a push consumer.
//!
//! The cursor is the reader's, and the consumer is disposable. On any doubt (a lost connection, a skipped message, a
//! missed heartbeat) the reader drops it, checks that the stream is still the one that it was reading, and makes a new
//! one where it left off.

use std::sync::Arc;
use std::time::Duration;

use async_nats::{StatusCode, Subscriber};
use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{FutureExt, StreamExt};
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};

use super::STREAM;
use super::api::Failure;
use super::connection::{Wait, pause};
use super::publish::{BATCH_COMMIT, BATCH_ID};
use super::stream::Stream;
use crate::log::message::{Assembler, Message, check_resume};
use crate::log::{Cursor, Delivery, Divergence, LogError, Outage, Reader, Scope};
use crate::{Index, Subject};

/// How late a heartbeat may be.
const HEARTBEAT_GRACE: Duration = Duration::from_secs(2);

/// How long the server keeps a consumer that nobody listens to.
const ABANDONED_AFTER: Duration = Duration::from_secs(10);

/// A server that is cut off from its cluster answers from its old state for up to about 20 s.
const STALE_ANSWERS_END: Duration = Duration::from_secs(30);

pub struct PushReader {
    stream: Arc<Stream>,
    scope: Scope,
    assembler: Assembler,
    consumer: Option<Consumer>,
    /// A task of its own, so that a caller who keeps cancelling `next` does not keep it from finishing.
    attaching: JoinSet<Result<Consumer, LogError>>,
    /// How many consumers in a row were dropped before they had delivered anything.
    fruitless: u32,
}

impl PushReader {
    pub fn new(stream: Arc<Stream>, after: Cursor, scope: Scope) -> Self {
        let assembler = Assembler::new(stream.epoch, after, scope);
        let mut reader = Self { stream, scope, assembler, consumer: None, attaching: JoinSet::new(), fruitless: 0 };
        reader.replace_consumer();
        reader
    }

    fn replace_consumer(&mut self) {
        self.consumer = None;
        let (stream, after, scope) = (self.stream.clone(), self.assembler.position(), self.scope);
        let pause = pause(self.fruitless);
        self.fruitless = self.fruitless.saturating_add(1);
        self.attaching.spawn(async move {
            if !pause.is_zero() {
                sleep(pause).await;
            }
            attach(&stream, after, scope).await
        });
    }

    fn absorb(&mut self, heard: Result<Heard, &str>) {
        let cursor = self.assembler.position();
        let position = cursor.index;
        let is_other = |message: &Message| cursor.record.is_some() && message.cursor(self.stream.epoch) != cursor;
        let doubt = match heard {
            Ok(Heard::Message(message)) if message.index == position && is_other(&message) => {
                return self.assembler.fail(Divergence::Record { index: position }.into());
            }
            // A replica that is behind may start the consumer earlier than it was asked to.
            Ok(Heard::Message(message)) if message.index <= position => return,
            Ok(Heard::Message(message)) => {
                self.fruitless = 0;
                return self.assembler.push(&message);
            }
            Ok(Heard::Idle { at }) if self.scope == Scope::All && at > position => "the consumer passed over a purge",
            Ok(Heard::Idle { .. } | Heard::FlowControl) => return,
            Err(doubt) => doubt,
        };
        tracing::debug!(scope = ?self.scope, %position, "replacing a consumer: {doubt}");
        self.replace_consumer();
    }
}

#[async_trait]
impl Reader for PushReader {
    async fn next(&mut self) -> Result<Delivery, LogError> {
        loop {
            while self.assembler.wants_more()
                && let Some(heard) = self.consumer.as_mut().and_then(Consumer::arrived)
            {
                self.absorb(heard);
            }
            if let Some(consumer) = &mut self.consumer {
                consumer.ask_for_more(&self.stream);
            }
            if let Some(delivery) = self.assembler.take()? {
                return Ok(delivery);
            }
            if let Some(consumer) = &mut self.consumer {
                let heard = consumer.listen().await;
                self.absorb(heard);
            } else {
                match self.attaching.join_next().await {
                    Some(Ok(Ok(consumer))) => self.consumer = Some(consumer),
                    Some(Ok(Err(error))) => self.assembler.fail(error),
                    Some(Err(_)) | None => self.assembler.fail(LogError::Unusable("the reader was shut down".into())),
                }
            }
        }
    }
}

/// Tries until there is a consumer, or it is certain that the cursor does not belong to this stream.
async fn attach(stream: &Arc<Stream>, after: Cursor, scope: Scope) -> Result<Consumer, LogError> {
    let mut wait = Wait::new(stream.notices.clone());
    let mut unanswered = 0;
    let mut doubted_since = None;
    loop {
        let attempt = async {
            let _turn = stream.attaching.acquire().await;
            let connection = stream.api.watch_connection();
            let extent = stream.extent().await?;
            // A node may not fetch messages by index, so it has the one at its cursor delivered again, to check that.
            let (found, start) = match (after.record, stream.api.node) {
                (None, _) => (None, after.index),
                (Some(_), None) => (stream.message_at(after.index, extent).await?, after.index),
                (Some(_), Some(_)) => (None, after.index.previous()),
            };
            check_resume(stream.epoch, extent, after, found.as_ref(), scope)?;
            // A cluster may put the consumer on a server that has just died. Asking again soon draws another, and the
            // wait grows in case the servers are only slow.
            let timeout = Duration::from_secs((1 + unanswered / 3).min(10));
            let created = Consumer::create(stream, connection, start, scope, timeout).await;
            unanswered += u64::from(matches!(created, Err(Failure::Unanswered(Outage::Timeout))));
            created.map_err(LogError::from)
        };
        let error = match attempt.await {
            Ok(consumer) => return Ok(consumer),
            Err(error) => error,
        };
        if error.is_transient() {
            doubted_since = None;
        } else if !stream.may_be_stale(&error)
            || doubted_since.get_or_insert_with(Instant::now).elapsed() >= STALE_ANSWERS_END
        {
            return Err(error);
        }
        wait.pause(format!("waiting to read the log: {}", stream.unless_stale(error))).await;
    }
}

enum Heard {
    Message(Message),
    /// The consumer has sent everything up to this index.
    Idle {
        at: Index,
    },
    FlowControl,
}

struct Consumer {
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
    async fn create(
        stream: &Arc<Stream>,
        connection: watch::Receiver<u64>,
        after: Index,
        scope: Scope,
        timeout: Duration,
    ) -> Result<Self, Failure> {
        let client = stream.api.connected()?;
        let inbox = client.new_inbox();
        let messages = client.subscribe(inbox.clone()).await;
        let messages = messages.map_err(|_| Failure::Undelivered(Outage::Disconnected))?;

        let heartbeat = heartbeat(scope, Arc::strong_count(stream));
        let unique = rand::random::<u64>();
        let name = match scope {
            // Its credential allows one name, so that it cannot use up the stream's consumers.
            _ if let Some(node) = stream.api.node => {
                stream.api.delete_consumer(&node.to_string(), timeout).await;
                node.to_string()
            }
            Scope::Only(Subject::Assign(node) | Subject::Report(node)) => format!("{node}-{unique:016x}"),
            Scope::Only(_) | Scope::All => format!("reader-{unique:016x}"),
        };
        let mut route = format!("CONSUMER.CREATE.{STREAM}.{name}");
        let mut config = json!({
            "name": name,
            "deliver_subject": inbox,
            "deliver_policy": "by_start_sequence",
            "opt_start_seq": after.next(),
            "ack_policy": "none",
            "max_deliver": 1,
            "flow_control": true,
            "idle_heartbeat": heartbeat.as_nanos() as u64,
            "inactive_threshold": ABANDONED_AFTER.as_nanos() as u64,
            "mem_storage": true,
            "num_replicas": 1,
        });
        if let Scope::Only(subject) = scope {
            // In the route too, where a credential can limit it.
            route = format!("{route}.{subject}");
            config["filter_subject"] = json!(subject);
        }
        let IgnoredAny = stream.api.call(&route, &json!({ "stream_name": STREAM, "config": config }), timeout).await?;
        let longest_silence = heartbeat + HEARTBEAT_GRACE;
        Ok(Self { messages, connection, received: 0, longest_silence, last_heard: Instant::now(), owed: None })
    }

    /// What is here already. An error is a reason to drop the consumer.
    fn arrived(&mut self) -> Option<Result<Heard, &'static str>> {
        // Left to itself, tokio would report an empty queue after every 128 messages, to make the task yield.
        let message = tokio::task::unconstrained(self.messages.next()).now_or_never()??;
        Some(self.interpret(message))
    }

    async fn listen(&mut self) -> Result<Heard, &'static str> {
        tokio::select! {
            biased;
            message = self.messages.next() => self.interpret(message.ok_or("the subscription ended")?),
            _ = self.connection.changed() => Err("the connection was lost"),
            () = sleep_until(self.last_heard + self.longest_silence) => Err("its heartbeats stopped"),
        }
    }

    /// Flow control is answered only once the messages before it have been taken, which bounds what a slow reader holds.
    fn ask_for_more(&mut self, stream: &Stream) {
        if let Some(subject) = self.owed.take() {
            // Should this be lost, the next heartbeat asks again.
            let client = stream.api.client.clone();
            tokio::spawn(async move { client.publish(subject, Bytes::new()).await });
        }
    }

    fn interpret(&mut self, message: async_nats::Message) -> Result<Heard, &'static str> {
        const SKIPPED: &str = "a message was lost on the way";

        self.last_heard = Instant::now();
        let header = |name: &str| message.headers.as_ref()?.get(name).map(|value| value.as_str());
        let number = |name| header(name).and_then(|value| value.parse::<u64>().ok());
        // A stored message can carry a status of its writer's choosing, so the reply subject decides what this is.
        if let Some((index, count)) = message.reply.as_deref().and_then(delivery_numbers) {
            self.received += 1;
            if count != self.received {
                return Err(SKIPPED);
            }
            let continues = header(BATCH_ID).is_some() && header(BATCH_COMMIT).is_none();
            let subject = message.subject.parse().ok();
            return Ok(Heard::Message(Message { index, subject, payload: message.payload, continues }));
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
        }
        Ok(Heard::Idle { at: Index(number("Nats-Last-Stream").unwrap_or(0)) })
    }
}

/// Only heartbeats show that a consumer's server has died. They slow down where one process has thousands of readers,
/// which would otherwise keep the servers busy while nothing happens.
fn heartbeat(scope: Scope, readers: usize) -> Duration {
    match scope {
        Scope::All => Duration::from_secs(1),
        Scope::Only(_) => Duration::from_millis(readers.saturating_mul(10).clamp(4_000, 60_000) as u64),
    }
}

/// A message's index and the consumer's own count, from
/// `$JS.ACK.[<domain>.<account>.]<stream>.<consumer>.<deliveries>.<index>.<count>.<time>.<pending>[...]`.
fn delivery_numbers(reply: &str) -> Option<(Index, u64)> {
    let tokens = reply.strip_prefix("$JS.ACK.")?.split('.');
    let mut numbers = tokens.clone().skip(if tokens.count() == 7 { 3 } else { 5 });
    Some((Index(numbers.next()?.parse().ok()?), numbers.next()?.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_forms_of_the_reply_subject_are_read() {
        assert_eq!(delivery_numbers("$JS.ACK.ORCH.c.1.42.7.1700.0"), Some((Index(42), 7)));
        assert_eq!(delivery_numbers("$JS.ACK._.hash.ORCH.c.1.42.7.1700.0"), Some((Index(42), 7)));
        assert_eq!(delivery_numbers("$JS.FC.ORCH.c.abcd"), None);
    }
}
