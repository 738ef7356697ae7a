//! An ordered reader on a push consumer.
//!
//! The reader owns the cursor, and the consumer is disposable. After a lost connection, a skipped message or a missed
//! heartbeat, the reader drops the consumer, checks that the stream is still the one that it was reading, and creates a
//! new consumer where it left off. If a server's copy lacks the next message, the new consumer goes to a server that
//! has it.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use orch_model::{Cursor, Delivery, Index};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::attach::{ConsumerPlacement, attach};
use super::connection::backoff_delay;
use super::consumer::{Consumer, Received};
use super::stream::Stream;
use crate::message::{Assembler, Message};
use crate::{Divergence, LogError, Reader, Scope};

/// How long the consumer's server may send nothing while the log is known to hold more. The timeout doubles with each
/// consumer in a row that delivers nothing, in case all servers are only slow. Without it, a server that shuts down
/// would go unnoticed until a heartbeat is missed.
const REPLICA_TIMEOUT: Duration = Duration::from_millis(400);

/// How many heartbeats at one index show that a consumer has stalled. One is not enough, because it may have been sent
/// just before a write arrived.
const STALLED_HEARTBEATS: u32 = 2;

/// A process that writes nothing learns the log's end only by asking, so a reader asks after this many heartbeats at
/// one index.
const HEARTBEATS_PER_EXTENT_CHECK: u32 = 8;

pub struct PushReader {
    stream: Arc<Stream>,
    scope: Scope,
    assembler: Assembler,
    consumer: Option<Consumer>,
    /// Creates the next consumer. It runs as a task, so that a caller who keeps cancelling `next` cannot keep it from
    /// finishing.
    attaching: JoinSet<Result<Consumer, LogError>>,
    /// How many consumers in a row were dropped before they had delivered anything.
    failed_consumers: u32,
    idle: IdleState,
}

/// What has been observed since the consumer's last message.
#[derive(Default)]
struct IdleState {
    /// The consumer's position in the last heartbeat. `heartbeats` counts those in a row that gave this position.
    at: Index,
    heartbeats: u32,
    /// How many of those heartbeats came while the log was known to hold more.
    heartbeats_behind: u32,
    behind_since: Option<Instant>,
}

impl PushReader {
    pub fn new(stream: Arc<Stream>, after: Cursor, scope: Scope) -> Self {
        let assembler = Assembler::new(stream.epoch, after, scope);
        let attaching = JoinSet::new();
        let mut reader = Self {
            stream,
            scope,
            assembler,
            consumer: None,
            attaching,
            failed_consumers: 0,
            idle: IdleState::default(),
        };
        reader.start_attaching(ConsumerPlacement::Anywhere);
        reader
    }

    fn start_attaching(&mut self, placement: ConsumerPlacement) {
        let stream = self.stream.clone();
        let after = self.assembler.position();
        let scope = self.scope;
        let pause = backoff_delay(self.failed_consumers);
        self.failed_consumers = self.failed_consumers.saturating_add(1);
        self.attaching.spawn(async move {
            if !pause.is_zero() {
                sleep(pause).await;
            }
            attach(&stream, after, scope, placement).await
        });
    }

    fn replace_consumer(&mut self, placement: ConsumerPlacement, reason: &str) {
        let position = self.assembler.position().index;
        tracing::debug!(scope = ?self.scope, %position, "replacing a consumer: {reason}");
        self.consumer = None;
        self.idle = IdleState::default();
        self.start_attaching(placement);
    }

    fn handle(&mut self, received: Result<Received, &str>) {
        match received {
            Ok(Received::Message { message, previous_on_subject, .. }) => {
                self.handle_message(&message, previous_on_subject)
            }
            Ok(Received::Idle { at }) => self.handle_heartbeat(at),
            Ok(Received::FlowControl) => self.idle = IdleState::default(),
            Err(reason) => self.replace_consumer(ConsumerPlacement::Anywhere, reason),
        }
    }

    fn handle_message(&mut self, message: &Message, previous_on_subject: Option<Index>) {
        let cursor = self.assembler.position();
        self.idle = IdleState::default();
        if message.index == cursor.index && cursor.record.is_some() && message.cursor(self.stream.epoch) != cursor {
            self.assembler.fail(Divergence::Record { index: cursor.index }.into());
        } else if self.scope == Scope::All && message.index > cursor.index.next() {
            self.replace_consumer(ConsumerPlacement::WithNextMessage, "it skipped a message");
        } else if let Some(skipped) = previous_on_subject.filter(|&index| self.has_skipped(index)) {
            self.replace_consumer(ConsumerPlacement::WithMessage(skipped), "it skipped a message on its subject");
        } else if message.index > cursor.index {
            // Earlier messages are ignored: a replica that is behind may start the consumer earlier than it was asked
            // to.
            self.failed_consumers = 0;
            self.assembler.push(message);
        }
    }

    /// Whether the consumer skipped the message at `index` on the reader's subject, and another server may have it. A
    /// node's credential cannot look for such a server, but orders are counted, so a node notices by itself that it has
    /// missed one.
    fn has_skipped(&self, index: Index) -> bool {
        let is_unchecked = self.consumer.as_ref().is_some_and(|consumer| index > consumer.checked_through);
        index > self.assembler.position().index
            && is_unchecked
            && self.stream.is_replicated()
            && self.stream.api.credential_node.is_none()
    }

    /// Whether the last scrub found this consumer's server incomplete, and another server intact. A reader of one
    /// subject cannot see for itself that its server has lost that subject's last messages.
    fn has_better_server(&self) -> bool {
        let intact = self.stream.scrubber.report().intact_servers();
        self.consumer.as_ref().is_some_and(|consumer| !intact.is_empty() && !intact.contains(&consumer.server))
    }

    fn handle_heartbeat(&mut self, at: Index) {
        let position = self.assembler.position().index;
        if self.scope == Scope::All && at > position {
            return self.replace_consumer(ConsumerPlacement::WithNextMessage, "it passed over a message");
        }
        if self.scope != Scope::All && self.has_better_server() {
            return self.replace_consumer(ConsumerPlacement::Anywhere, "its server's copy is damaged");
        }
        if at != self.idle.at {
            self.idle = IdleState { at, behind_since: self.idle.behind_since, ..IdleState::default() };
        }
        self.idle.heartbeats = self.idle.heartbeats.wrapping_add(1);
        self.idle.heartbeats_behind += u32::from(self.stream.scrubber.known_end() > at.max(position));

        if self.idle.heartbeats_behind >= STALLED_HEARTBEATS {
            let placement =
                if self.scope == Scope::All { ConsumerPlacement::WithNextMessage } else { ConsumerPlacement::Anywhere };
            self.replace_consumer(placement, "it stands still before the log's end");
        } else if self.stream.is_replicated() {
            if self.idle.heartbeats.is_multiple_of(HEARTBEATS_PER_EXTENT_CHECK) {
                let stream = self.stream.clone();
                tokio::spawn(async move { stream.extent().await });
            }
        } else if self.idle.heartbeats >= STALLED_HEARTBEATS && self.idle.heartbeats_behind == 0 {
            // A server without replicas that reaches its storage limit stops in the middle of a batch. The rest never
            // comes, and nodes have acted on the part that is stored, so that part has to be delivered.
            self.assembler.end_batch();
        }
    }

    /// Replaces the consumer if it has been behind the log's known end for too long.
    fn replace_if_lagging(&mut self) {
        let limit = REPLICA_TIMEOUT * 2_u32.pow(self.failed_consumers.min(4));
        if self.stream.scrubber.known_end() <= self.assembler.position().index {
            self.idle.behind_since = None;
        } else if self.idle.behind_since.get_or_insert_with(Instant::now).elapsed() >= limit {
            self.replace_consumer(ConsumerPlacement::Anywhere, "its replica is silent");
        }
    }
}

#[async_trait]
impl Reader for PushReader {
    async fn next(&mut self) -> Result<Delivery, LogError> {
        loop {
            while self.assembler.wants_more()
                && let Some(received) = self.consumer.as_mut().and_then(Consumer::try_next)
            {
                self.handle(received);
            }
            if let Some(consumer) = &mut self.consumer {
                consumer.send_flow_reply();
            }
            if let Some(delivery) = self.assembler.take()? {
                return Ok(delivery);
            }
            match &mut self.consumer {
                Some(consumer) if self.scope == Scope::All && self.stream.is_replicated() => {
                    match timeout(REPLICA_TIMEOUT / 2, consumer.listen()).await {
                        Ok(received) => self.handle(received),
                        Err(_) => self.replace_if_lagging(),
                    }
                }
                Some(consumer) => {
                    let received = consumer.listen().await;
                    self.handle(received);
                }
                None => match self.attaching.join_next().await {
                    Some(Ok(Ok(consumer))) => self.consumer = Some(consumer),
                    Some(Ok(Err(error))) => self.assembler.fail(error),
                    Some(Err(_)) | None => self.assembler.fail(LogError::Unusable("the reader was shut down".into())),
                },
            }
        }
    }
}
