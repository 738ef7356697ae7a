//! Requests and replies between services, outside the log. Nothing here is stored, and any message can be lost.
//!
//! Each [`Request`] names the type of its reply, so the compiler checks both the client and the server. Bodies are
//! MessagePack with named fields. Processes are upgraded one at a time, so a field or variant must keep its encoded
//! name.

mod bus;
pub mod disk;
pub mod exec;
pub mod files;
pub mod gc;
pub mod logs;
pub mod lookup;
pub mod node;
pub mod scheduler;
pub mod usage;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub use crate::bus::{Bus, BusError, Caller, Requests, Responder, Topic};

/// A request to a service, with the type of its reply.
pub trait Request {
    /// The type that is encoded and sent. Where a topic serves several kinds of request, this is an enum of them.
    type Message: Payload;
    type Reply: Payload;

    fn into_message(self) -> Self::Message;
}

/// A value that can be sent on the bus.
pub trait Payload: Serialize + DeserializeOwned + Send + Sync + 'static {}

impl<T: Serialize + DeserializeOwned + Send + Sync + 'static> Payload for T {}
