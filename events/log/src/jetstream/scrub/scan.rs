//! Reading each server's own copy of a stream.

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use orch_model::Index;
use tokio::time::Instant;

use super::findings::{Content, Copy, Scan};
use crate::jetstream::api::{Api, Failure};
use crate::jetstream::consumer::{Consumer, Heard, Spec};
use crate::jetstream::settings::StreamInfo;
use crate::spans::Span;
use crate::{LogError, Outage};

const HEARTBEAT: Duration = Duration::from_millis(100);
const ABANDONED_AFTER: Duration = Duration::from_secs(2);
const CREATE_TIMEOUT: Duration = Duration::from_secs(1);

/// No request names the server of a consumer, so several are made at once until each server has one.
const DRAWS_PER_SERVER: usize = 2;
const ROUNDS: usize = 8;

/// A round in which some consumer is never confirmed has most likely drawn a dead server.
const SLOW_ROUNDS: usize = 2;

/// The first heartbeat can overtake the first message.
const HEARTBEATS_AT_THE_END: usize = 2;

/// The servers that hold a stream, as its leader names them.
pub struct Replicas<'a> {
    api: &'a Api,
    stream: &'static str,
    info: StreamInfo,
}

impl<'a> Replicas<'a> {
    pub async fn of(api: &'a Api, stream: &'static str) -> Result<Self, Failure> {
        Ok(Self { api, stream, info: api.info_of(stream).await? })
    }

    pub async fn scan(&self, content: Content, known_end: Index) -> Result<Scan, LogError> {
        let (began, last) = (Instant::now(), self.info.extent().last);
        let reading = self.draw(&self.spec(Index::ZERO)).await.into_iter();
        let copies = join_all(reading.map(|consumer| self.read_copy(consumer, last.max(known_end)))).await;
        let copies: Vec<Copy> = copies.into_iter().flatten().collect();

        let (group, after) = (&self.info.cluster, self.api.info_of(self.stream).await?);
        if copies.is_empty() || after.cluster.leader != group.leader {
            return Err(LogError::Unavailable(Outage::Timeout));
        }
        let unread = group.servers().filter(|&server| copies.iter().all(|copy| copy.server != server));
        let unread = unread.map(str::to_owned).collect();
        let leader_span = Span { first: after.extent().first, last };
        Ok(Scan { content, copies, unread, leader: group.leader.clone(), leader_span, known_end, began })
    }

    /// The payloads on one subject, as each server that answers has them.
    pub async fn read_subject(&self, subject: String) -> Vec<Vec<Bytes>> {
        let spec = Spec { filter: Some(subject), headers_only: false, ..self.spec(Index::ZERO) };
        let read = async |mut consumer: Consumer| {
            let (mut payloads, mut heartbeats) = (Vec::new(), 0);
            while heartbeats < HEARTBEATS_AT_THE_END {
                match consumer.listen().await.ok()? {
                    Heard::Message { message, .. } => payloads.push(message.payload),
                    Heard::Idle { .. } => heartbeats += 1,
                    Heard::FlowControl => {}
                }
            }
            Some(payloads)
        };
        join_all(self.draw(&spec).await.into_iter().map(read)).await.into_iter().flatten().collect()
    }

    fn spec(&self, after: Index) -> Spec {
        let Self { stream, .. } = *self;
        Spec { stream, after, filter: None, heartbeat: HEARTBEAT, abandoned_after: ABANDONED_AFTER, headers_only: true }
    }

    async fn create(&self, spec: &Spec) -> Option<Consumer> {
        let name = format!("scrub-{:016x}", rand::random::<u64>());
        let created = Consumer::create(self.api, self.api.watch_connection(), &name, spec, CREATE_TIMEOUT).await;
        let mut consumer = created.ok()?;
        if !self.info.is_replicated() {
            consumer.server.clone_from(&self.info.cluster.leader);
        }
        Some(consumer)
    }

    /// One consumer on each server that answers.
    async fn draw(&self, spec: &Spec) -> Vec<Consumer> {
        let servers = self.info.cluster.online_servers().count();
        let draws = if self.info.is_replicated() { servers * DRAWS_PER_SERVER } else { 1 };
        let (mut drawn, mut slow_rounds) = (Vec::<Consumer>::new(), 0);
        for _ in 0..ROUNDS {
            let created = join_all((0..draws).map(|_| self.create(spec))).await;
            slow_rounds += usize::from(created.iter().any(Option::is_none));
            for consumer in created.into_iter().flatten() {
                if drawn.iter().all(|known| known.server != consumer.server) {
                    drawn.push(consumer);
                }
            }
            if drawn.len() >= servers || slow_rounds == SLOW_ROUNDS {
                break;
            }
        }
        drawn
    }

    /// Reads to the copy's own end, which should be no earlier than `end`. `None` if its server falls silent.
    async fn read_copy(&self, mut consumer: Consumer, end: Index) -> Option<Copy> {
        let (mut copy, mut heartbeats) = (Copy::new(consumer.server.clone()), 0);
        loop {
            match consumer.listen().await.ok()? {
                Heard::Message { message, place, has_more, .. } => {
                    copy.add(message.index, place);
                    heartbeats = 0;
                    if message.index >= end && place.is_last && !has_more {
                        return Some(copy);
                    }
                }
                Heard::Idle { .. } if heartbeats + 1 < HEARTBEATS_AT_THE_END => heartbeats += 1,
                Heard::Idle { at } if at >= self.info.extent().last || self.info.is_replicated() => return Some(copy),
                Heard::Idle { at } => match self.first_readable_after(at).await? {
                    Some(index) => (consumer, heartbeats) = (self.create(&self.spec(index.previous())).await?, 0),
                    None => return Some(copy),
                },
                Heard::FlowControl => {}
            }
        }
    }

    /// A consumer stands still at a file that cannot be read. This bisects for the place where a lone copy goes on.
    async fn first_readable_after(&self, stuck_at: Index) -> Option<Option<Index>> {
        let (mut unreadable, mut bound, mut found) = (stuck_at.next(), self.info.extent().last.next(), None);
        while unreadable.next() < bound {
            let middle = Index(unreadable.0.midpoint(bound.0));
            let mut consumer = self.create(&self.spec(middle.previous())).await?;
            let mut heard = consumer.listen().await.ok()?;
            if !matches!(heard, Heard::Message { .. }) {
                heard = consumer.listen().await.ok()?;
            }
            match heard {
                Heard::Message { .. } => (bound, found) = (middle, Some(middle)),
                Heard::Idle { .. } | Heard::FlowControl => unreadable = middle,
            }
        }
        Some(found)
    }
}
