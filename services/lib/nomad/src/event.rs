//! The lines of the two event streams: Nomad's, and orch's own log.

use orch_model::{Index, Name, Subject, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The kind of object that an event of Nomad's stream is about.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::EnumString, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[strum(ascii_case_insensitive)]
pub enum Topic {
    Job,
    Evaluation,
    Allocation,
    Node,
    Deployment,
    Service,
}

/// An event of Nomad's stream. Each line of the stream is `{"Index": ..., "Events": [...]}`, or the heartbeat `{}`.
#[derive(Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct StreamEvent<P = Value> {
    pub topic: Topic,
    /// Nomad's name for it, such as `JobRegistered`.
    #[serde(rename = "Type")]
    pub kind: &'static str,
    /// The object's ID.
    pub key: String,
    /// Empty for an object that is in no namespace.
    pub namespace: Name,
    /// The other keys that a subscriber can select the event by.
    pub filter_keys: Option<[String; 2]>,
    pub index: Index,
    /// The object as it was just after the event, under the name of the topic.
    pub payload: P,
}

/// One event of orch's log.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct EventLine<D = Value> {
    /// The index of the event's record. A record can hold several events.
    pub index: Index,
    #[serde(rename = "type")]
    pub kind: Name,
    pub time: Timestamp,
    /// Who wrote the record, as `ROLE:NAME`.
    pub actor: String,
    /// The NATS subject on which the record was written.
    pub subject: Subject,
    /// The index of the record that led to this one.
    pub cause: Option<Index>,
    /// A sentence for people. Its wording may change.
    pub summary: String,
    /// The event's fields, which docs/reference/events.md lists for each type.
    pub data: D,
}

/// A notice that some of the events that were asked for are past the retention, or lost.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct GapLine {
    /// The index at which the stream continues.
    pub first: Index,
    /// Why the events are missing.
    pub gap: String,
}

/// The last line of a stream that cannot continue.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct ErrorLine {
    pub error: String,
    /// Whether a new request may succeed.
    pub retry: bool,
}

/// A line that keeps an idle connection open.
#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Heartbeat {}

/// A line of the stream at `/v1/orch/events`.
#[cfg(feature = "schema")]
#[derive(schemars::JsonSchema)]
#[schemars(untagged)]
pub enum LogLine {
    Event(EventLine),
    Gap(GapLine),
    Error(ErrorLine),
    Heartbeat(Heartbeat),
}
