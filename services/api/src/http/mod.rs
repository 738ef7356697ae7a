//! What all routes share: middleware, query parameters, paging, streams, and the extractors for reads and writes.

pub mod any_case;
mod body;
pub mod body_budget;
mod feed;
pub mod guard;
mod layout;
mod page;
mod params;
mod progress;
mod read;
mod row_range;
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
pub use self::feed::{StreamSender, client_too_slow, next_with_retries};
use self::layout::Layout;
pub use self::page::{ByCreation, ByName, Paging};
pub use self::params::{Namespaces, Params, boolean};
pub use self::progress::respond_with_progress;
pub use self::read::Read;
pub use self::row_range::JobsWithPrefix;
pub use self::write::Write;
use crate::Api;
use crate::error::{Error, Result};

pub const JSON: &str = "application/json";
pub const TEXT: &str = "text/plain; charset=utf-8";

/// The variable segment of a route's path, percent-decoded.
pub struct Id<T>(pub T);

impl<T: FromStr, S: Send + Sync> FromRequestParts<S> for Id<T> {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        let invalid = |expected| Error::Invalid { name: "the ID in the path", expected };
        let Path(text) = Path::<String>::from_request_parts(parts, state).await.map_err(|_| invalid("UTF-8"))?;
        text.parse().map(Self).map_err(|_| invalid("a whole UUID; the list route finds one by `prefix`"))
    }
}

/// Clients often repeat a value from the path or query in the body. This checks that the two match. An empty string in
/// the body counts as left out.
pub fn check_body_matches(what: &'static str, given: impl ToString, in_body: Option<String>) -> Result<()> {
    let one = given.to_string();
    let other = in_body.filter(|other| !other.is_empty() && *other != one);
    match other {
        Some(other) => Err(Error::Mismatch { what, one, other }),
        None => Ok(()),
    }
}

fn encode(into: &mut Vec<u8>, value: &impl Serialize, pretty: bool) -> Result<()> {
    value.serialize(&mut serde_json::Serializer::with_formatter(into, Layout::new(pretty))).map_err(Error::bug)
}

pub fn json(value: &impl Serialize, pretty: bool) -> Result<Response> {
    let mut body = Vec::with_capacity(1024);
    encode(&mut body, value, pretty)?;
    if pretty {
        body.push(b'\n');
    }
    Ok(([(header::CONTENT_TYPE, JSON)], body).into_response())
}

/// A permit to keep one stream open.
pub struct StreamPermit(Permit);

impl StreamPermit {
    pub fn take(api: &Api, params: &Params) -> Result<Self> {
        api.streams.try_acquire(params.client()).map(Self).ok_or(Error::Overloaded("streams"))
    }

    /// Builds a streaming response that holds this slot. Chunks are produced only as fast as the client reads. An error
    /// breaks the connection, so that the client notices it.
    pub fn respond(
        self,
        content_type: &'static str,
        chunks: impl Stream<Item = Result<Bytes>> + Send + 'static,
    ) -> Response {
        let Self(permit) = self;
        let chunks = chunks.inspect(move |_| {
            let _held = &permit;
        });
        ([(header::CONTENT_TYPE, content_type)], Body::from_stream(chunks)).into_response()
    }
}
