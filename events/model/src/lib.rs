//! Ids, the job model, the events and their encoding. This crate uses no async runtime, no NATS and no store.
//!
//! Everything that happens in a cluster is an [`Event`]. Writers group events into a [`Record`], and append it to a
//! [`Subject`] of the log. Events are the one stored format that must last, so a change to a type here has to keep
//! old records readable: add fields with a default, add variants, and rename or remove nothing. An addition that an
//! older process must not ignore also needs a new [`FormatLevel`].

#![deny(clippy::disallowed_methods)]

pub mod acl;
pub mod alloc;
pub mod archive;
pub mod audit;
mod cursor;
pub mod deployment;
pub mod disk;
pub mod draft;
mod encoded_len;
mod entry;
mod epoch;
pub mod eval;
pub mod event;
pub mod forecast;
pub mod id;
pub mod job;
pub mod ledger;
mod level;
pub mod live;
pub mod msgpack;
pub mod node;
pub mod orphan;
pub mod query;
pub mod rebalance;
pub mod record;
pub mod recovery;
pub mod scope;
pub mod secret;
pub mod service;
pub mod subject;
pub mod task;
pub mod time;
pub mod variable;

pub use cursor::{Cursor, Delivery};
pub use entry::Entry;
pub use event::Event;
pub use id::{
    AllocId, DeploymentId, Entropy, Epoch, EvalId, FindingId, Incarnation, Index, JobKey, Name, NodeId, Version,
};
pub use level::FormatLevel;
pub use record::{Actor, Record};
pub use subject::Subject;
pub use time::{Now, Timestamp};

/// Lets serde leave out a field that holds its default, which keeps records small.
pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
