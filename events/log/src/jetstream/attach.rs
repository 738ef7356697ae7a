//! Creates the consumer for a reader: checks the reader's cursor, and finds a server that has the messages that it
//! needs next.

use std::sync::Arc;
use std::time::Duration;

use orch_model::{Cursor, Index, Subject};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::STREAM;
use super::api::RequestError;
use super::connection::Backoff;
use super::consumer::{Consumer, ConsumerSpec};
use super::scrub::MessageLocation;
use super::stream::Stream;
use crate::message::check_resume;
use crate::{LogError, Outage, Scope};

/// How long the server keeps a consumer that nobody listens to.
const ABANDONED_AFTER: Duration = Duration::from_secs(10);

/// A server that is cut off from its cluster replies from its old state for up to about 20 s.
const MAX_STALENESS: Duration = Duration::from_secs(30);

/// How long a follower is given to apply a purge.
const PURGE_LAG: Duration = Duration::from_millis(500);

/// NATS picks a consumer's server at random. One attempt creates up to this many consumers to get one on the right
/// server.
const MAX_CONSUMER_TRIES: usize = 16;

/// Which servers a consumer may be on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ConsumerPlacement {
    /// On any server that is not known to be damaged.
    Anywhere,
    /// On a server that holds the message after the cursor, according to a fresh scrub.
    WithNextMessage,
    /// On a server that holds the message at this index, according to a fresh scrub. If none does, any intact server
    /// will do. This is for a reader of one subject.
    WithMessage(Index),
}

/// Retries until there is a consumer, or it is certain that the reader cannot continue from its cursor.
pub async fn attach(
    stream: &Arc<Stream>,
    after: Cursor,
    scope: Scope,
    placement: ConsumerPlacement,
) -> Result<Consumer, LogError> {
    let mut attempt = AttachAttempt { stream, after, scope, placement, timeouts: 0 };
    let mut backoff = Backoff::new(stream.warning_throttle.clone());
    let mut maybe_stale_since = None;
    loop {
        let error = match attempt.run().await {
            Ok(consumer) => return Ok(consumer),
            Err(error) => error,
        };
        if error.is_transient() {
            maybe_stale_since = None;
        } else if !stream.may_be_stale(&error)
            || maybe_stale_since.get_or_insert_with(Instant::now).elapsed() >= MAX_STALENESS
        {
            return Err(error);
        } else {
            stream.scrubber.request_scrub();
        }
        backoff.pause(format!("waiting to read the log: {}", stream.outage_if_server_may_be_stale(error))).await;
    }
}

struct AttachAttempt<'a> {
    stream: &'a Arc<Stream>,
    after: Cursor,
    scope: Scope,
    placement: ConsumerPlacement,
    /// How many requests for a consumer have timed out.
    timeouts: u64,
}

impl AttachAttempt<'_> {
    async fn run(&mut self) -> Result<Consumer, LogError> {
        let Self { stream, after, scope, .. } = *self;
        let _permit = stream.attaching.acquire().await;
        let connection = stream.api.watch_connection();
        let extent = stream.extent().await?;
        // A node may not fetch messages by index, so it checks its cursor by having the message there delivered again.
        let (found, start) = match (after.record, stream.api.credential_node) {
            (None, _) => (None, after.index),
            (Some(_), None) => (stream.message_at(after.index, extent).await?, after.index),
            (Some(_), Some(_)) => (None, after.index.previous()),
        };
        let servers = match check_resume(stream.epoch, extent, after, found.as_ref(), scope) {
            Ok(()) => match self.placement {
                ConsumerPlacement::Anywhere => stream.scrubber.report().intact_servers(),
                ConsumerPlacement::WithNextMessage => self.servers_with_next_message().await?,
                ConsumerPlacement::WithMessage(index) => match self.servers_with(index).await {
                    Err(LogError::Gap { .. } | LogError::Hole { .. }) => stream.scrubber.report().intact_servers(),
                    servers => servers?,
                },
            },
            // A leader that has lost its oldest file looks as if it had been purged. The last scrub still saw the next
            // message, so the other servers are asked. They are asked twice, because a follower may not have applied a
            // real purge yet.
            Err(LogError::Gap { .. })
                if stream.is_replicated() && stream.scrubber.report().first <= after.index.next() =>
            {
                self.servers_with_next_message().await?;
                sleep(PURGE_LAG).await;
                self.servers_with_next_message().await?
            }
            Err(error) => return Err(error),
        };
        for _ in 0..MAX_CONSUMER_TRIES {
            let mut consumer = self.create(connection.clone(), start).await?;
            consumer.checked_through = match self.placement {
                ConsumerPlacement::WithMessage(index) => index.max(extent.first.previous()),
                ConsumerPlacement::Anywhere | ConsumerPlacement::WithNextMessage => extent.first.previous(),
            };
            // An empty list means that any server will do.
            if !stream.is_replicated() || servers.is_empty() || servers.contains(&consumer.server) {
                return Ok(consumer);
            }
        }
        stream.scrubber.request_scrub();
        Err(LogError::Unavailable(Outage::Other(format!("NATS put no reader on {}", servers.join(" or ")))))
    }

    async fn servers_with_next_message(&self) -> Result<Vec<String>, LogError> {
        self.servers_with(self.after.index.next()).await
    }

    /// The servers that hold the message at `index`. The list is empty if that message has not been written yet.
    async fn servers_with(&self, index: Index) -> Result<Vec<String>, LogError> {
        match self.stream.scrubber.scrub().await?.locate(index) {
            MessageLocation::Servers(servers) => Ok(servers),
            MessageLocation::Purged { first } => Err(LogError::Gap { first }),
            MessageLocation::Hole(span) => Err(LogError::Hole { first: span.first, last: span.last }),
            MessageLocation::Unknown(reason) => Err(LogError::Unavailable(Outage::Other(reason))),
        }
    }

    async fn create(&mut self, connection: watch::Receiver<u64>, after: Index) -> Result<Consumer, RequestError> {
        let api = &self.stream.api;
        // A cluster may put the consumer on a server that has just died. A quick retry gets another server. The timeout
        // grows in case the servers are only slow.
        let timeout = Duration::from_secs((1 + self.timeouts / 3).min(10));
        let unique = rand::random::<u64>();
        let name = match self.scope {
            // A node's credential allows one consumer name, so that a node cannot use up the stream's consumers.
            _ if let Some(node) = api.credential_node => {
                api.delete_consumer(&node.to_string(), timeout).await;
                node.to_string()
            }
            Scope::Only(Subject::Assign(node) | Subject::Report(node)) => format!("{node}-{unique:016x}"),
            Scope::Only(_) | Scope::All => format!("reader-{unique:016x}"),
        };
        let spec = ConsumerSpec {
            stream: STREAM,
            after,
            filter: if let Scope::Only(subject) = self.scope { Some(subject.to_string()) } else { None },
            heartbeat: heartbeat(self.scope, Arc::strong_count(self.stream)),
            abandoned_after: ABANDONED_AFTER,
            headers_only: false,
        };
        let created = Consumer::create(api, connection, &name, &spec, timeout).await;
        self.timeouts += u64::from(matches!(created, Err(RequestError::Unanswered(Outage::Timeout))));
        created
    }
}

/// The interval between a consumer's heartbeats, which are the only sign that its server has died. The interval grows
/// where one process has thousands of readers, whose heartbeats would otherwise keep idle servers busy.
fn heartbeat(scope: Scope, readers: usize) -> Duration {
    match scope {
        Scope::All => Duration::from_secs(1),
        Scope::Only(_) => Duration::from_millis(readers.saturating_mul(10).clamp(4_000, 60_000) as u64),
    }
}
