//! The cluster in the shapes of Nomad's API. Nothing here does I/O or reads a clock.
//!
//! A `...View` is what a query takes away from under the view's lock: a few shared rows. Its shape borrows from those,
//! and is built only when it is serialised.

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
pub mod variable;
pub mod waiting;

use std::time::Duration;

use serde::{Serialize, Serializer};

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

fn nanos(duration: Duration) -> i64 {
    duration.as_nanos().try_into().unwrap_or(i64::MAX)
}
