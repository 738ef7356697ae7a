//! Bounds the memory that request bodies take, from their first byte until they are answered.
//!
//! Bytes are counted as they arrive. Heavy (large) bodies can use only part of the budget, and one client only part of
//! that. When the budget is exhausted, the largest body that is arriving slowly is evicted: its request gets a 429.

use std::collections::HashMap;
use std::time::Instant;

use orch_runtime::FairSemaphore;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::error::{Error, Result};
use crate::lanes::Cost;
use crate::limits;
use crate::peer::Client;

pub const FULL: Error = Error::Overloaded("bytes of requests");

pub struct BodyBudget {
    usage: Mutex<Usage>,
    /// The budget for heavy bodies once they are parsed, with one permit for each byte.
    pub parsed: FairSemaphore<Client>,
}

impl Default for BodyBudget {
    fn default() -> Self {
        Self { usage: Mutex::default(), parsed: limits::PARSED_BYTES.semaphore() }
    }
}

/// One body's share of the budget, which is released when this is dropped.
pub struct Lease<'a> {
    usage: &'a Mutex<Usage>,
    id: u64,
    /// Cancelled if the body is evicted.
    pub evicted: CancellationToken,
}

impl BodyBudget {
    pub fn lease(&self, client: Client) -> Lease<'_> {
        let evicted = CancellationToken::new();
        let id = self.usage.lock().open(client, Instant::now(), evicted.clone());
        Lease { usage: &self.usage, id, evicted }
    }
}

impl Lease<'_> {
    pub fn grow(&self, bytes: usize, cost: Cost) -> Result<()> {
        self.usage.lock().grow(self.id, bytes, cost, Instant::now()).ok_or(FULL)
    }

    /// Records that the whole body has arrived, after which it cannot be evicted.
    pub fn mark_received(&self) -> Result<()> {
        self.usage.lock().bodies.get_mut(&self.id).map(|body| body.arriving = None).ok_or(FULL)
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        self.usage.lock().close(self.id);
    }
}

#[derive(Default)]
struct Usage {
    last_id: u64,
    bodies: HashMap<u64, BodyUsage>,
    by_client: HashMap<Client, usize>,
    total: usize,
}

struct BodyUsage {
    client: Client,
    bytes: usize,
    /// While the body is arriving: when it started, and the token that signals its eviction.
    arriving: Option<(Instant, CancellationToken)>,
}

impl Usage {
    fn open(&mut self, client: Client, now: Instant, evicted: CancellationToken) -> u64 {
        self.last_id += 1;
        self.bodies.insert(self.last_id, BodyUsage { client, bytes: 0, arriving: Some((now, evicted)) });
        self.last_id
    }

    fn close(&mut self, id: u64) -> Option<BodyUsage> {
        let body = self.bodies.remove(&id)?;
        self.total -= body.bytes;
        match self.bytes_of(body.client) - body.bytes {
            0 => self.by_client.remove(&body.client),
            left => self.by_client.insert(body.client, left),
        };
        Some(body)
    }

    fn bytes_of(&self, client: Client) -> usize {
        self.by_client.get(&client).copied().unwrap_or(0)
    }

    /// Reserves `bytes` more for a body, and evicts slow bodies if necessary. Returns `None` if there is no room, or if
    /// this body has itself been evicted.
    fn grow(&mut self, id: u64, bytes: usize, cost: Cost, now: Instant) -> Option<()> {
        let client = self.bodies.get(&id)?.client;
        // Light bodies may use the whole budget. One client may use as much for them as all heavy bodies together.
        let limits::SharedLimit { all, each } = match cost {
            Cost::Light => limits::SharedLimit { all: limits::ALL_BODIES_BYTES, each: limits::HEAVY_BODIES_BYTES.all },
            Cost::Heavy => limits::HEAVY_BODIES_BYTES,
        };
        while self.bytes_of(client) + bytes > each {
            self.evict(now, |other, body| other != id && body.client == client)?;
        }
        while self.total + bytes > all {
            self.evict(now, |other, _| other != id)?;
        }
        self.bodies.get_mut(&id)?.bytes += bytes;
        *self.by_client.entry(client).or_default() += bytes;
        self.total += bytes;
        Some(())
    }

    /// Evicts the largest slow body for which `may_evict` is true. Returns `None` if there is none.
    fn evict(&mut self, now: Instant, may_evict: impl Fn(u64, &BodyUsage) -> bool) -> Option<()> {
        let is_slow =
            |body: &BodyUsage| body.arriving.as_ref().is_some_and(|&(since, _)| now - since > limits::SLOW_BODY_TIME);
        let candidates = self.bodies.iter().filter(|&(&id, body)| is_slow(body) && may_evict(id, body));
        let (&id, _) = candidates.max_by_key(|(_, body)| body.bytes)?;
        self.close(id)?.arriving.map(|(_, evicted)| evicted.cancel())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn capacity_is_left_for_other_clients_and_light_bodies_and_slow_bodies_are_evicted() {
        let mut usage = Usage::default();
        let start = Instant::now();
        let evicted = CancellationToken::new();
        let mut send = |client, bytes, cost, now| {
            let id = usage.open(Client::TokenAccessor(client), now, evicted.clone());
            usage.grow(id, bytes, cost, now).is_some()
        };
        let large =
            [1, 2, 3].map(|client| (0..99).filter(|_| send(client, limits::BODY_BYTES, Cost::Heavy, start)).count());
        assert_eq!(large, [16, 8, 0]);
        assert!(send(1, limits::LIGHT_BODY_BYTES, Cost::Light, start) && !evicted.is_cancelled());
        assert!(send(3, limits::BODY_BYTES, Cost::Heavy, start + 2 * limits::SLOW_BODY_TIME) && evicted.is_cancelled());

        for id in 1..=usage.last_id {
            usage.close(id);
        }
        assert_eq!((usage.total, usage.by_client.len()), (0, 0));
    }
}
