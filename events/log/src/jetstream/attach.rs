//! Giving a reader a consumer: checking its cursor, and finding a server that has what it needs next.

use std::sync::Arc;
use std::time::Duration;

use orch_model::{Cursor, Index, Subject};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::STREAM;
use super::api::Failure;
use super::connection::Wait;
use super::consumer::{Consumer, Spec};
use super::scrub::Source;
use super::stream::Stream;
use crate::message::check_resume;
use crate::{LogError, Outage, Scope};

/// How long the server keeps a consumer that nobody listens to.
const ABANDONED_AFTER: Duration = Duration::from_secs(10);

/// A server that is cut off from its cluster answers from its old state for up to about 20 s.
const STALE_ANSWERS_END: Duration = Duration::from_secs(30);

/// How long a follower is given to apply a purge.
const PURGE_LAG: Duration = Duration::from_millis(500);

/// How many consumers one attempt may drop for being on the wrong server.
const DRAWS: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Placement {
    /// On any server that is not known to be damaged.
    Anywhere,
    /// On one that has just been seen to hold the message after the cursor.
    WithNextMessage,
    /// On one that has just been seen to hold this message, if any does. It is for a reader of one subject.
    WithMessage(Index),
}

/// Tries until there is a consumer, or it is certain that the reader cannot go on from its cursor.
pub async fn attach(
    stream: &Arc<Stream>,
    after: Cursor,
    scope: Scope,
    placement: Placement,
) -> Result<Consumer, LogError> {
    let mut attempt = Attempt { stream, after, scope, placement, unanswered: 0 };
    let mut wait = Wait::new(stream.notices.clone());
    let mut doubted_since = None;
    loop {
        let error = match attempt.run().await {
            Ok(consumer) => return Ok(consumer),
            Err(error) => error,
        };
        if error.is_transient() {
            doubted_since = None;
        } else if !stream.may_be_stale(&error)
            || doubted_since.get_or_insert_with(Instant::now).elapsed() >= STALE_ANSWERS_END
        {
            return Err(error);
        } else {
            stream.scrubber.doubt();
        }
        wait.pause(format!("waiting to read the log: {}", stream.unless_stale(error))).await;
    }
}

struct Attempt<'a> {
    stream: &'a Arc<Stream>,
    after: Cursor,
    scope: Scope,
    placement: Placement,
    /// How many requests for a consumer have timed out.
    unanswered: u64,
}

impl Attempt<'_> {
    async fn run(&mut self) -> Result<Consumer, LogError> {
        let Self { stream, after, scope, .. } = *self;
        let _turn = stream.attaching.acquire().await;
        let connection = stream.api.watch_connection();
        let extent = stream.extent().await?;
        // A node may not fetch messages by index, so it has the one at its cursor delivered again, to check that.
        let (found, start) = match (after.record, stream.api.node) {
            (None, _) => (None, after.index),
            (Some(_), None) => (stream.message_at(after.index, extent).await?, after.index),
            (Some(_), Some(_)) => (None, after.index.previous()),
        };
        let servers = match check_resume(stream.epoch, extent, after, found.as_ref(), scope) {
            Ok(()) => match self.placement {
                Placement::Anywhere => stream.scrubber.findings().sound_servers(),
                Placement::WithNextMessage => self.servers_with_next_message().await?,
                Placement::WithMessage(index) => match self.servers_with(index).await {
                    Err(LogError::Gap { .. } | LogError::Hole { .. }) => stream.scrubber.findings().sound_servers(),
                    servers => servers?,
                },
            },
            // A leader that has lost its oldest file looks just as if it had been purged.
            Err(LogError::Gap { .. })
                if stream.is_replicated() && stream.scrubber.findings().first <= after.index.next() =>
            {
                self.servers_with_next_message().await?;
                sleep(PURGE_LAG).await;
                self.servers_with_next_message().await?
            }
            Err(error) => return Err(error),
        };
        for _ in 0..DRAWS {
            let mut consumer = self.create(connection.clone(), start).await?;
            consumer.vetted_through = match self.placement {
                Placement::WithMessage(index) => index.max(extent.first.previous()),
                Placement::Anywhere | Placement::WithNextMessage => extent.first.previous(),
            };
            if !stream.is_replicated() || servers.is_empty() || servers.contains(&consumer.server) {
                return Ok(consumer);
            }
        }
        stream.scrubber.doubt();
        Err(LogError::Unavailable(Outage::Other(format!("NATS put no reader on {}", servers.join(" or ")))))
    }

    async fn servers_with_next_message(&self) -> Result<Vec<String>, LogError> {
        self.servers_with(self.after.index.next()).await
    }

    /// Empty when the message has not been written yet.
    async fn servers_with(&self, index: Index) -> Result<Vec<String>, LogError> {
        match self.stream.scrubber.scrub().await?.source_of(index) {
            Source::Servers(servers) => Ok(servers),
            Source::Purged { first } => Err(LogError::Gap { first }),
            Source::Hole(span) => Err(LogError::Hole { first: span.first, last: span.last }),
            Source::Unknown(reason) => Err(LogError::Unavailable(Outage::Other(reason))),
        }
    }

    async fn create(&mut self, connection: watch::Receiver<u64>, after: Index) -> Result<Consumer, Failure> {
        let api = &self.stream.api;
        // A cluster may put the consumer on a server that has just died. Asking again soon draws another, and the wait
        // grows in case the servers are only slow.
        let timeout = Duration::from_secs((1 + self.unanswered / 3).min(10));
        let unique = rand::random::<u64>();
        let name = match self.scope {
            // Its credential allows one name, so that it cannot use up the stream's consumers.
            _ if let Some(node) = api.node => {
                api.delete_consumer(&node.to_string(), timeout).await;
                node.to_string()
            }
            Scope::Only(Subject::Assign(node) | Subject::Report(node)) => format!("{node}-{unique:016x}"),
            Scope::Only(_) | Scope::All => format!("reader-{unique:016x}"),
        };
        let spec = Spec {
            stream: STREAM,
            after,
            filter: if let Scope::Only(subject) = self.scope { Some(subject.to_string()) } else { None },
            heartbeat: heartbeat(self.scope, Arc::strong_count(self.stream)),
            abandoned_after: ABANDONED_AFTER,
            headers_only: false,
        };
        let created = Consumer::create(api, connection, &name, &spec, timeout).await;
        self.unanswered += u64::from(matches!(created, Err(Failure::Unanswered(Outage::Timeout))));
        created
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
