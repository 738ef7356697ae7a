//! The cluster in the shapes of Nomad's API. Nothing here does I/O or reads a clock.
//!
//! A `...View` is what a query takes away from under the view's lock: a few shared rows. Its shape borrows from those,
//! and is built only when it is serialised.

pub mod acl;
pub mod alloc;
mod blanks;
pub mod deployment;
pub mod diff;
pub mod drain;
pub mod eval;
pub mod event;
pub mod files;
pub mod finding;
pub mod job;
pub mod node;
pub mod plan;
mod resources;
pub mod scaling;
pub mod scope;
pub mod service;
mod task;
pub mod usage;
pub mod variable;
pub mod waiting;

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use orch_model::Index;
use serde::{Serialize, Serializer};
use sha2::{Digest, Sha256};

/// Nomad writes an id that is not set as an empty string.
#[derive(Debug, Clone, Copy)]
struct OrEmpty<T>(Option<T>);

impl<T: Serialize> Serialize for OrEmpty<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.0 {
            Some(value) => value.serialize(serializer),
            None => serializer.serialize_str(""),
        }
    }
}

/// What Nomad repeats from its headers in some answers.
#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct QueryMeta {
    index: Index,
    known_leader: bool,
    last_contact: u64,
    next_token: &'static str,
}

impl QueryMeta {
    pub fn of_read(index: Index) -> Self {
        Self { index, known_leader: true, last_contact: 0, next_token: "" }
    }

    /// Nomad knows no leader in the answer to a write.
    pub fn of_write(index: Index) -> Self {
        Self { known_leader: false, ..Self::of_read(index) }
    }
}

/// A `Hash` field, by which a client tells whether an object has changed.
fn content_hash(content: &impl Serialize) -> String {
    BASE64.encode(Sha256::digest(serde_json::to_vec(content).unwrap_or_default()))
}

fn nanos(duration: Duration) -> i64 {
    duration.as_nanos().try_into().unwrap_or(i64::MAX)
}
