//! The record: one message of the log, and its encoding.
//!
//! A record is the four bytes `ORCH`, one byte for its format level, and then [`Record`] as MessagePack with named
//! fields. The level is outside the MessagePack, so that a reader can refuse a format that it could misread.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

pub use crate::encoded_len::{EncodedLen, encoded_len};
use crate::id::{AccessorId, RecordId};
use crate::{Epoch, Event, FormatLevel, Index, Name, Timestamp, msgpack};

const MAGIC: &[u8; 4] = b"ORCH";

/// How many bytes come before the MessagePack.
pub(crate) const PREFIX_BYTES: usize = MAGIC.len() + 1;

/// The newest format that this build reads. It writes each record in the oldest format that holds its events.
pub const FORMAT: u8 = FormatLevel::NEWEST.0;

/// One message of the log: events that were decided together, and who wrote them when.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Record {
    pub id: RecordId,
    pub epoch: Epoch,
    /// The time on the writer's clock. A node uses the scheduler's clock. Times need not increase with indexes.
    pub time: Timestamp,
    pub actor: Actor,
    /// Where the request came from, if the actor is a user. An older process may ignore it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sender: Option<Sender>,
    /// The index of the record that led to this one, if there is one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<Index>,
    pub events: Vec<Event>,
}

/// The client that sent a user's request.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Sender {
    /// The accessor of the request's token. Absent if the request had no token that the cluster knows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub accessor: Option<AccessorId>,
    /// The address that the connection came from.
    pub address: IpAddr,
}

/// The index and the time of a record.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Stamp {
    pub index: Index,
    pub time: Timestamp,
}

#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    /// Another program published the message. Readers skip it.
    #[error("the message is not an orch record")]
    Foreign,
    #[error("the record has format {found}, and this orch reads up to format {FORMAT}; upgrade orch")]
    NewerFormat { found: u8 },
    #[error("the record is damaged, or holds an event that only a newer orch knows")]
    Malformed(#[source] msgpack::Error),
}

impl Record {
    /// The format level that a process must support to understand every event of this record.
    pub fn level(&self) -> FormatLevel {
        self.events.iter().map(Event::level).max().unwrap_or_default()
    }

    pub fn encode(&self) -> Bytes {
        let mut bytes = Vec::with_capacity(128 + 192 * self.events.len());
        bytes.extend(MAGIC);
        bytes.push(self.level().0);
        msgpack::append(&mut bytes, self);
        bytes.into()
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, DecodeError> {
        match bytes.strip_prefix(MAGIC).and_then(<[u8]>::split_first) {
            Some((1..=FORMAT, body)) => msgpack::decode(body).map_err(DecodeError::Malformed),
            Some((&found, _)) if found > FORMAT => Err(DecodeError::NewerFormat { found }),
            _ => Err(DecodeError::Foreign),
        }
    }
}

/// Who wrote a record, as `ROLE:NAME`. The role is `user`, `api`, `scheduler`, `gc` or `node`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(into = "String", try_from = "Name")]
pub struct Actor {
    pub role: Role,
    pub name: Name,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    /// A person or a program, through an api service.
    User,
    Api,
    Scheduler,
    Gc,
    Node,
}

impl Role {
    const ALL: [Self; 5] = [Self::User, Self::Api, Self::Scheduler, Self::Gc, Self::Node];

    pub fn named(self, name: impl Into<Name>) -> Actor {
        Actor { role: self, name: name.into() }
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::User => "user",
            Self::Api => "api",
            Self::Scheduler => "scheduler",
            Self::Gc => "gc",
            Self::Node => "node",
        }
    }
}

impl fmt::Display for Actor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.role.as_str(), self.name)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("an actor is written as ROLE:NAME, where ROLE is user, api, scheduler, gc or node")]
pub struct ParseActorError;

impl FromStr for Actor {
    type Err = ParseActorError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (role, name) = text.split_once(':').ok_or(ParseActorError)?;
        Ok(Role::ALL.into_iter().find(|known| known.as_str() == role).ok_or(ParseActorError)?.named(name))
    }
}

impl From<Actor> for String {
    fn from(actor: Actor) -> Self {
        actor.to_string()
    }
}

impl TryFrom<Name> for Actor {
    type Error = ParseActorError;

    fn try_from(text: Name) -> Result<Self, Self::Error> {
        text.parse()
    }
}
