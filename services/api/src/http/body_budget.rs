//! Bounds the memory that requests' bodies take, from their first byte until they are answered.
//!
//! Bytes count as they come. Heavy bodies cannot fill all the room, nor one client's all of theirs. When there is none,
//! the largest body that is slow to arrive gives its own up.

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

pub struct Room {
    ledger: Mutex<Ledger>,
    /// What heavy bodies take once they are parsed, one unit a byte.
    pub parsed: FairSemaphore<Client>,
}

impl Default for Room {
    fn default() -> Self {
        Self { ledger: Mutex::default(), parsed: limits::PARSED_BYTES.turns() }
    }
}

/// One body's room. Dropping it gives that back.
pub struct Lease<'a> {
    ledger: &'a Mutex<Ledger>,
    number: u64,
    /// Cancelled when the room has been taken away.
    pub evicted: CancellationToken,
}

impl Room {
    pub fn lease(&self, client: Client) -> Lease<'_> {
        let evicted = CancellationToken::new();
        let number = self.ledger.lock().open(client, Instant::now(), evicted.clone());
        Lease { ledger: &self.ledger, number, evicted }
    }
}

impl Lease<'_> {
    pub fn grow(&self, bytes: usize, cost: Cost) -> Result<()> {
        self.ledger.lock().grow(self.number, bytes, cost, Instant::now()).ok_or(FULL)
    }

    /// From now on it cannot be evicted.
    pub fn arrived(&self) -> Result<()> {
        self.ledger.lock().bodies.get_mut(&self.number).map(|body| body.arriving = None).ok_or(FULL)
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        self.ledger.lock().close(self.number);
    }
}

#[derive(Default)]
struct Ledger {
    last_number: u64,
    bodies: HashMap<u64, Held>,
    by_client: HashMap<Client, usize>,
    total: usize,
}

struct Held {
    client: Client,
    bytes: usize,
    /// Since when, and how to tell it of its eviction.
    arriving: Option<(Instant, CancellationToken)>,
}

impl Ledger {
    fn open(&mut self, client: Client, now: Instant, evicted: CancellationToken) -> u64 {
        self.last_number += 1;
        self.bodies.insert(self.last_number, Held { client, bytes: 0, arriving: Some((now, evicted)) });
        self.last_number
    }

    fn close(&mut self, number: u64) -> Option<Held> {
        let body = self.bodies.remove(&number)?;
        self.total -= body.bytes;
        match self.of(body.client) - body.bytes {
            0 => self.by_client.remove(&body.client),
            left => self.by_client.insert(body.client, left),
        };
        Some(body)
    }

    fn of(&self, client: Client) -> usize {
        self.by_client.get(&client).copied().unwrap_or(0)
    }

    fn grow(&mut self, number: u64, bytes: usize, cost: Cost, now: Instant) -> Option<()> {
        let client = self.bodies.get(&number)?.client;
        let limits::Shared { all, each } = match cost {
            Cost::Light => limits::Shared { all: limits::ALL_BODIES_BYTES, each: limits::HEAVY_BODIES_BYTES.all },
            Cost::Heavy => limits::HEAVY_BODIES_BYTES,
        };
        while self.of(client) + bytes > each {
            self.evict(now, |other, body| other != number && body.client == client)?;
        }
        while self.total + bytes > all {
            self.evict(now, |other, _| other != number)?;
        }
        self.bodies.get_mut(&number)?.bytes += bytes;
        *self.by_client.entry(client).or_default() += bytes;
        self.total += bytes;
        Some(())
    }

    fn evict(&mut self, now: Instant, may_go: impl Fn(u64, &Held) -> bool) -> Option<()> {
        let is_slow =
            |body: &Held| body.arriving.as_ref().is_some_and(|&(since, _)| now - since > limits::SLOW_BODY_TIME);
        let candidates = self.bodies.iter().filter(|&(&number, body)| is_slow(body) && may_go(number, body));
        let (&number, _) = candidates.max_by_key(|(_, body)| body.bytes)?;
        self.close(number)?.arriving.map(|(_, evicted)| evicted.cancel())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn room_is_left_for_other_clients_and_light_bodies_and_is_taken_from_slow_ones() {
        let (mut ledger, start, evicted) = (Ledger::default(), Instant::now(), CancellationToken::new());
        let mut send = |client, bytes, cost, now| {
            let number = ledger.open(Client::Token(client), now, evicted.clone());
            ledger.grow(number, bytes, cost, now).is_some()
        };
        let large =
            [1, 2, 3].map(|client| (0..99).filter(|_| send(client, limits::BODY_BYTES, Cost::Heavy, start)).count());
        assert_eq!(large, [16, 8, 0]);
        assert!(send(1, limits::LIGHT_BODY_BYTES, Cost::Light, start) && !evicted.is_cancelled());
        assert!(send(3, limits::BODY_BYTES, Cost::Heavy, start + 2 * limits::SLOW_BODY_TIME) && evicted.is_cancelled());

        for number in 1..=ledger.last_number {
            ledger.close(number);
        }
        assert_eq!((ledger.total, ledger.by_client.len()), (0, 0));
    }
}
