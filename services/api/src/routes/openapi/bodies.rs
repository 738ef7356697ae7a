//! Stand-in types for the route table. They describe bodies that have no type in `orch-nomad`, such as streams and
//! plain text.
#![allow(dead_code, reason = "these types are never built, and only their schemas are used")]

use std::marker::PhantomData;

use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Map, Value, json};

pub trait ReplyBody {
    /// Returns OpenAPI's `responses` for a success.
    fn responses(generator: &mut SchemaGenerator) -> Value;
}

fn ok(description: &str, media_type: &str, schema: impl serde::Serialize) -> Value {
    json!({"200": {"description": description, "content": {media_type: {"schema": schema}}}})
}

impl<T: JsonSchema> ReplyBody for T {
    fn responses(generator: &mut SchemaGenerator) -> Value {
        ok("Success.", "application/json", generator.subschema_for::<T>())
    }
}

/// A stream with one JSON value on each line.
pub struct Lines<T>(PhantomData<T>);

impl<T: JsonSchema> ReplyBody for Lines<T> {
    fn responses(generator: &mut SchemaGenerator) -> Value {
        ok("A stream with one of these on each line.", "application/x-ndjson", generator.subschema_for::<T>())
    }
}

/// A stream of JSON values that follow each other.
pub struct Stream<T>(PhantomData<T>);

impl<T: JsonSchema> ReplyBody for Stream<T> {
    fn responses(generator: &mut SchemaGenerator) -> Value {
        ok("A stream of these, one after the other.", "application/json", generator.subschema_for::<T>())
    }
}

/// Declares bodies whose `responses` are constant.
macro_rules! fixed_bodies {
    ($($name:ident => $responses:expr;)*) => {$(
        pub struct $name;

        impl ReplyBody for $name {
            fn responses(_: &mut SchemaGenerator) -> Value {
                $responses
            }
        }
    )*};
}

fixed_bodies! {
    Text => ok("Success.", "text/plain", json!({"type": "string"}));
    Binary => ok("A stream of bytes.", "application/octet-stream", json!({}));
    Empty => json!({"200": {"description": "Success, with no body."}});
    NoContent => json!({"204": {"description": "Success."}});
    WebSocket => json!({"101": {"description": "A websocket with Nomad's exec protocol. See docs/reference/api.md."}});
}

/// A line of Nomad's event stream. The heartbeat `{}` has no fields, and a failure's last line has only `Error`.
#[derive(JsonSchema)]
#[serde(rename_all = "PascalCase")]
pub struct EventFrame {
    #[serde(skip_serializing_if = "Option::is_none")]
    index: Option<orch_model::Index>,
    #[serde(skip_serializing_if = "Option::is_none")]
    events: Option<Vec<orch_nomad::event::StreamEvent>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

/// A job in Nomad's JSON job format. It has no schema here, and docs/jobs/job-files.md describes it.
#[derive(JsonSchema)]
pub struct JobJson(Map<String, Value>);

/// A group's `Scaling` block, as in Nomad's JSON job format. It has no schema here, and docs/jobs/rollouts.md
/// describes it.
#[derive(JsonSchema)]
pub struct ScalingPolicy(Map<String, Value>);

/// `{"server": {"ok": BOOLEAN, "message": TEXT}}`, with the status 503 if the service cannot do its work.
#[derive(JsonSchema)]
pub struct AgentHealth(Map<String, Value>);

/// The result of verifying the log. It has no schema here, and docs/operate/backup.md describes it.
#[derive(JsonSchema)]
pub struct LogVerification(Map<String, Value>);

/// A page of records, with what each one changed. It has no schema here, and docs/operate/history.md describes it.
#[derive(JsonSchema)]
pub struct ReplayPage(Map<String, Value>);
