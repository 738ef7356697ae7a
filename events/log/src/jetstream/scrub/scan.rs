//! Reads each server's own copy of a stream.

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use orch_model::Index;
use tokio::time::Instant;

use super::report::{Scan, ServerCopy, StreamKind};
use crate::jetstream::api::{Api, RequestError};
use crate::jetstream::consumer::{Consumer, ConsumerSpec, Received};
use crate::jetstream::settings::StreamInfo;
use crate::spans::Span;
use crate::{LogError, Outage};

const HEARTBEAT: Duration = Duration::from_millis(100);
const ABANDONED_AFTER: Duration = Duration::from_secs(2);
const CREATE_TIMEOUT: Duration = Duration::from_secs(1);

/// A request cannot choose a consumer's server, so several consumers are created at once until each server has one.
const TRIES_PER_SERVER: usize = 2;
/// How many times such a set of consumers is created, at most.
const ROUNDS: usize = 8;

/// If some consumer of a round cannot be created in time, NATS has most likely picked a dead server. The search ends
/// after this many such rounds.
const SLOW_ROUNDS: usize = 2;

/// How many heartbeats in a row show that a copy has ended. One is not enough, because the first can overtake the first
/// message.
const HEARTBEATS_AT_THE_END: usize = 2;

/// The servers that hold a stream, as its leader lists them.
pub struct Replicas<'a> {
    api: &'a Api,
    stream: &'static str,
    info: StreamInfo,
}

impl<'a> Replicas<'a> {
    pub async fn of(api: &'a Api, stream: &'static str) -> Result<Self, RequestError> {
        Ok(Self { api, stream, info: api.info_of(stream).await? })
    }

    pub async fn scan(&self, stream_kind: StreamKind, known_end: Index) -> Result<Scan, LogError> {
        let began = Instant::now();
        let last = self.info.extent().last;
        let reading = self.create_on_each_server(&self.spec(Index::ZERO)).await.into_iter();
        let copies = join_all(reading.map(|consumer| self.read_copy(consumer, last.max(known_end)))).await;
        let copies: Vec<ServerCopy> = copies.into_iter().flatten().collect();

        let group = &self.info.cluster;
        let after = self.api.info_of(self.stream).await?;
        if copies.is_empty() || after.cluster.leader != group.leader {
            return Err(LogError::Unavailable(Outage::Timeout));
        }
        let unread_servers = group.servers().filter(|&server| copies.iter().all(|copy| copy.server != server));
        let unread_servers = unread_servers.map(str::to_owned).collect();
        let leader_span = Span { first: after.extent().first, last };
        Ok(Scan { stream_kind, copies, unread_servers, leader: group.leader.clone(), leader_span, known_end, began })
    }

    /// The payloads on one subject, from each server that replies.
    pub async fn read_subject(&self, subject: String) -> Vec<Vec<Bytes>> {
        let spec = ConsumerSpec { filter: Some(subject), headers_only: false, ..self.spec(Index::ZERO) };
        let read = async |mut consumer: Consumer| {
            let mut payloads = Vec::new();
            let mut heartbeats = 0;
            while heartbeats < HEARTBEATS_AT_THE_END {
                match consumer.listen().await.ok()? {
                    Received::Message { message, .. } => payloads.push(message.payload),
                    Received::Idle { .. } => heartbeats += 1,
                    Received::FlowControl => {}
                }
            }
            Some(payloads)
        };
        join_all(self.create_on_each_server(&spec).await.into_iter().map(read)).await.into_iter().flatten().collect()
    }

    fn spec(&self, after: Index) -> ConsumerSpec {
        let Self { stream, .. } = *self;
        ConsumerSpec {
            stream,
            after,
            filter: None,
            heartbeat: HEARTBEAT,
            abandoned_after: ABANDONED_AFTER,
            headers_only: true,
        }
    }

    async fn create(&self, spec: &ConsumerSpec) -> Option<Consumer> {
        let name = format!("scrub-{:016x}", rand::random::<u64>());
        let created = Consumer::create(self.api, self.api.watch_connection(), &name, spec, CREATE_TIMEOUT).await;
        let mut consumer = created.ok()?;
        if !self.info.is_replicated() {
            consumer.server.clone_from(&self.info.cluster.leader);
        }
        Some(consumer)
    }

    /// Creates one consumer on each server that replies.
    async fn create_on_each_server(&self, spec: &ConsumerSpec) -> Vec<Consumer> {
        let servers = self.info.cluster.online_servers().count();
        let tries = if self.info.is_replicated() { servers * TRIES_PER_SERVER } else { 1 };
        let mut consumers = Vec::<Consumer>::new();
        let mut slow_rounds = 0;
        for _ in 0..ROUNDS {
            let created = join_all((0..tries).map(|_| self.create(spec))).await;
            slow_rounds += usize::from(created.iter().any(Option::is_none));
            for consumer in created.into_iter().flatten() {
                if consumers.iter().all(|known| known.server != consumer.server) {
                    consumers.push(consumer);
                }
            }
            if consumers.len() >= servers || slow_rounds == SLOW_ROUNDS {
                break;
            }
        }
        consumers
    }

    /// Reads to the copy's own end, which should be no earlier than `end`. Returns `None` if the server stops replying.
    async fn read_copy(&self, mut consumer: Consumer, end: Index) -> Option<ServerCopy> {
        let mut copy = ServerCopy::new(consumer.server.clone());
        let mut heartbeats = 0;
        loop {
            match consumer.listen().await.ok()? {
                Received::Message { message, position, has_more, .. } => {
                    copy.add(message.index, position);
                    heartbeats = 0;
                    if message.index >= end && position.is_last && !has_more {
                        return Some(copy);
                    }
                }
                Received::Idle { .. } if heartbeats + 1 < HEARTBEATS_AT_THE_END => heartbeats += 1,
                Received::Idle { at } if at >= self.info.extent().last || self.info.is_replicated() => {
                    return Some(copy);
                }
                Received::Idle { at } => match self.first_readable_after(at).await? {
                    Some(index) => (consumer, heartbeats) = (self.create(&self.spec(index.previous())).await?, 0),
                    None => return Some(copy),
                },
                Received::FlowControl => {}
            }
        }
    }

    /// A consumer stalls at a file that cannot be read. For a stream without replicas, this finds the next readable
    /// index by bisection. It returns `None` if the server stops replying, and `Some(None)` if nothing later is
    /// readable.
    async fn first_readable_after(&self, stuck_at: Index) -> Option<Option<Index>> {
        let mut unreadable = stuck_at.next();
        let mut bound = self.info.extent().last.next();
        let mut found = None;
        while unreadable.next() < bound {
            let middle = Index(unreadable.0.midpoint(bound.0));
            let mut consumer = self.create(&self.spec(middle.previous())).await?;
            let mut received = consumer.listen().await.ok()?;
            if !matches!(received, Received::Message { .. }) {
                received = consumer.listen().await.ok()?;
            }
            match received {
                Received::Message { .. } => (bound, found) = (middle, Some(middle)),
                Received::Idle { .. } | Received::FlowControl => unreadable = middle,
            }
        }
        Some(found)
    }
}
