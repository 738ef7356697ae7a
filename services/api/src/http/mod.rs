//! What every route shares: the guard in front, the query's parameters, and the one way each to read and to write.

pub mod any_case;
mod body;
mod feed;
pub mod guard;
mod page;
mod params;
mod read;
pub mod room;
mod span;
mod write;

use std::str::FromStr;

use axum::body::Body;
use axum::extract::{FromRequestParts, Path};
use axum::http::header;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use orch_runtime::Permit;
use serde::Serialize;

pub use self::body::{Json, receive};
pub use self::feed::{Outlet, patiently, too_slow};
pub use self::page::{Born, Named, Paging};
pub use self::params::{Namespaces, Params, boolean};
pub use self::read::Read;
pub use self::span::JobsUnder;
pub use self::write::Write;
use crate::Api;
use crate::error::{Error, Result};

pub const JSON: &str = "application/json";
pub const TEXT: &str = "text/plain; charset=utf-8";

/// The one variable part of a route's path, unescaped.
pub struct Id<T>(pub T);

impl<T: FromStr, S: Send + Sync> FromRequestParts<S> for Id<T> {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        let invalid = |expected| Error::Invalid { name: "the ID in the path", expected };
        let Path(text) = Path::<String>::from_request_parts(parts, state).await.map_err(|_| invalid("UTF-8"))?;
        text.parse().map(Self).map_err(|_| invalid("a whole UUID; the list route finds one by `prefix`"))
    }
}

/// Clients repeat in the body what the path or the query says. They send an empty text for what they leave out.
pub fn agree(what: &'static str, given: impl ToString, in_body: Option<String>) -> Result<()> {
    let one = given.to_string();
    let other = in_body.filter(|other| !other.is_empty() && *other != one);
    other.map_or(Ok(()), |other| Err(Error::Mismatch { what, one, other }))
}

fn encode(into: &mut Vec<u8>, value: &impl Serialize, pretty: bool) -> Result<()> {
    if pretty { serde_json::to_writer_pretty(into, value) } else { serde_json::to_writer(into, value) }
        .map_err(Error::bug)
}

pub fn json(value: &impl Serialize, pretty: bool) -> Result<Response> {
    let mut body = Vec::with_capacity(1024);
    encode(&mut body, value, pretty)?;
    body.extend(pretty.then_some(b'\n'));
    Ok(([(header::CONTENT_TYPE, JSON)], body).into_response())
}

/// The right to keep one stream open.
pub struct StreamSlot(Permit);

impl StreamSlot {
    pub fn take(api: &Api, params: &Params) -> Result<Self> {
        api.streams.try_take(params.client()).map(Self).ok_or(Error::Overloaded("streams"))
    }

    /// Chunks are drawn only as fast as the client reads. An error breaks the connection, so that the client notices.
    pub fn respond(self, kind: &'static str, chunks: impl Stream<Item = Result<Bytes>> + Send + 'static) -> Response {
        let Self(permit) = self;
        let chunks = chunks.inspect(move |_| {
            let _held = &permit;
        });
        ([(header::CONTENT_TYPE, kind)], Body::from_stream(chunks)).into_response()
    }
}
