//! An ordered reader on a push consumer.
//!
//! The cursor is the reader's, and the consumer is disposable. On any doubt (a lost connection, a skipped message, a
//! missed heartbeat) the reader drops it, checks that the stream is still the one that it was reading, and makes a new
//! one where it left off. When a server's copy lacks the next message, the new one goes to a server that has it.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use orch_model::{Cursor, Delivery, Index};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::attach::{Placement, attach};
use super::connection::pause;
use super::consumer::{Consumer, Heard};
use super::stream::Stream;
use crate::message::{Assembler, Message};
use crate::{Divergence, LogError, Reader, Scope};

/// How long a replica may send nothing of what the log is known to hold. It doubles with each consumer in a row that
/// delivers nothing, in case all are only slow. Without this, a server that shuts down would cost a missed heartbeat.
const REPLICA_TIMEOUT: Duration = Duration::from_millis(400);

/// A heartbeat can cross a write on the way, so it takes this many at one index to show that a consumer stands still.
const STANDSTILL_HEARTBEATS: u32 = 2;

/// A process that writes nothing learns the log's end only by asking, which a reader does after this many heartbeats at
/// one index.
const HEARTBEATS_PER_QUESTION: u32 = 8;

pub struct PushReader {
    stream: Arc<Stream>,
    scope: Scope,
    assembler: Assembler,
    consumer: Option<Consumer>,
    /// A task of its own, so that a caller who keeps cancelling `next` does not keep it from finishing.
    attaching: JoinSet<Result<Consumer, LogError>>,
    /// How many consumers in a row were dropped before they had delivered anything.
    fruitless: u32,
    quiet: Quiet,
}

/// What has been heard since the consumer's last message.
#[derive(Default)]
struct Quiet {
    /// Where the last heartbeat found the consumer, and how many in a row have found it there.
    at: Index,
    heartbeats: u32,
    /// How many of those came while the log was known to go further.
    heartbeats_behind: u32,
    behind_since: Option<Instant>,
}

impl PushReader {
    pub fn new(stream: Arc<Stream>, after: Cursor, scope: Scope) -> Self {
        let (assembler, attaching) = (Assembler::new(stream.epoch, after, scope), JoinSet::new());
        let mut reader =
            Self { stream, scope, assembler, consumer: None, attaching, fruitless: 0, quiet: Quiet::default() };
        reader.start_attaching(Placement::Anywhere);
        reader
    }

    fn start_attaching(&mut self, placement: Placement) {
        let (stream, after, scope) = (self.stream.clone(), self.assembler.position(), self.scope);
        let pause = pause(self.fruitless);
        self.fruitless = self.fruitless.saturating_add(1);
        self.attaching.spawn(async move {
            if !pause.is_zero() {
                sleep(pause).await;
            }
            attach(&stream, after, scope, placement).await
        });
    }

    fn replace_consumer(&mut self, placement: Placement, doubt: &str) {
        let position = self.assembler.position().index;
        tracing::debug!(scope = ?self.scope, %position, "replacing a consumer: {doubt}");
        (self.consumer, self.quiet) = (None, Quiet::default());
        self.start_attaching(placement);
    }

    fn absorb(&mut self, heard: Result<Heard, &str>) {
        match heard {
            Ok(Heard::Message { message, follows, .. }) => self.absorb_message(&message, follows),
            Ok(Heard::Idle { at }) => self.absorb_heartbeat(at),
            Ok(Heard::FlowControl) => self.quiet = Quiet::default(),
            Err(doubt) => self.replace_consumer(Placement::Anywhere, doubt),
        }
    }

    fn absorb_message(&mut self, message: &Message, follows: Option<Index>) {
        let cursor = self.assembler.position();
        self.quiet = Quiet::default();
        if message.index == cursor.index && cursor.record.is_some() && message.cursor(self.stream.epoch) != cursor {
            self.assembler.fail(Divergence::Record { index: cursor.index }.into());
        } else if self.scope == Scope::All && message.index > cursor.index.next() {
            self.replace_consumer(Placement::WithNextMessage, "it skipped a message");
        } else if let Some(skipped) = follows.filter(|&index| self.has_skipped(index)) {
            self.replace_consumer(Placement::WithMessage(skipped), "it skipped a message on its subject");
        } else if message.index > cursor.index {
            // The others are old: a replica that is behind may start the consumer earlier than it was asked to.
            self.fruitless = 0;
            self.assembler.push(message);
        }
    }

    /// Whether a message on the reader's subject is overdue, and another server may have it. A node's credential cannot
    /// look for one, and a node notices by the count in its orders.
    fn has_skipped(&self, index: Index) -> bool {
        let is_unvetted = self.consumer.as_ref().is_some_and(|consumer| index > consumer.vetted_through);
        index > self.assembler.position().index
            && is_unvetted
            && self.stream.is_replicated()
            && self.stream.api.node.is_none()
    }

    /// A reader of one subject cannot see that its server has lost the last messages there, so it goes by the scrubs.
    fn has_better_server(&self) -> bool {
        let sound = self.stream.scrubber.findings().sound_servers();
        self.consumer.as_ref().is_some_and(|consumer| !sound.is_empty() && !sound.contains(&consumer.server))
    }

    fn absorb_heartbeat(&mut self, at: Index) {
        let position = self.assembler.position().index;
        if self.scope == Scope::All && at > position {
            return self.replace_consumer(Placement::WithNextMessage, "it passed over a message");
        }
        if self.scope != Scope::All && self.has_better_server() {
            return self.replace_consumer(Placement::Anywhere, "its server's copy is damaged");
        }
        if at != self.quiet.at {
            self.quiet = Quiet { at, behind_since: self.quiet.behind_since, ..Quiet::default() };
        }
        self.quiet.heartbeats = self.quiet.heartbeats.wrapping_add(1);
        self.quiet.heartbeats_behind += u32::from(self.stream.scrubber.known_end() > at.max(position));

        if self.quiet.heartbeats_behind >= STANDSTILL_HEARTBEATS {
            let placement = if self.scope == Scope::All { Placement::WithNextMessage } else { Placement::Anywhere };
            self.replace_consumer(placement, "it stands still before the log's end");
        } else if self.stream.is_replicated() {
            if self.quiet.heartbeats.is_multiple_of(HEARTBEATS_PER_QUESTION) {
                let stream = self.stream.clone();
                tokio::spawn(async move { stream.extent().await });
            }
        } else if self.quiet.heartbeats >= STANDSTILL_HEARTBEATS && self.quiet.heartbeats_behind == 0 {
            // A lone server that reaches its limit stops in the middle of a batch. The rest never comes, and nodes have
            // acted on what is there, so that has to count.
            self.assembler.end_batch();
        }
    }

    fn check_pace(&mut self) {
        let patience = REPLICA_TIMEOUT * 2_u32.pow(self.fruitless.min(4));
        if self.stream.scrubber.known_end() <= self.assembler.position().index {
            self.quiet.behind_since = None;
        } else if self.quiet.behind_since.get_or_insert_with(Instant::now).elapsed() >= patience {
            self.replace_consumer(Placement::Anywhere, "its replica is silent");
        }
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
                consumer.ask_for_more();
            }
            if let Some(delivery) = self.assembler.take()? {
                return Ok(delivery);
            }
            match &mut self.consumer {
                Some(consumer) if self.scope == Scope::All && self.stream.is_replicated() => {
                    match timeout(REPLICA_TIMEOUT / 2, consumer.listen()).await {
                        Ok(heard) => self.absorb(heard),
                        Err(_) => self.check_pace(),
                    }
                }
                Some(consumer) => {
                    let heard = consumer.listen().await;
                    self.absorb(heard);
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
