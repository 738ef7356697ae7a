//! Converts the cluster's state to the API's types, which `orch-nomad` defines. Nothing here does I/O or reads a clock.
//!
//! A query runs under the read lock of the replica, so it only builds a value such as `AllocView`, which holds `Arc`s
//! of a few rows. That value becomes an API type when it is serialised, after the lock is released and for one row of a
//! list at a time.

pub mod acl;
pub mod alloc;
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
pub mod waiting;

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde::Serialize;
use sha2::{Digest, Sha256};

/// The value of a `Hash` field, by which a client tells whether an object has changed.
fn content_hash(content: &impl Serialize) -> String {
    BASE64.encode(Sha256::digest(serde_json::to_vec(content).unwrap_or_default()))
}

fn nanos(duration: Duration) -> i64 {
    duration.as_nanos().try_into().unwrap_or(i64::MAX)
}
