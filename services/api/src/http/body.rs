//! Receives a request's body and parses it as JSON, with its memory reserved before it is used.
//!
//! A body is light if it is small both as text and once parsed, and heavy otherwise. A heavy body is parsed on a thread
//! of its own, and may have to wait for memory.

use std::sync::Arc;

use axum::body::{Body, BodyDataStream, HttpBody};
use axum::extract::{FromRequest, Request, State};
use axum::middleware::Next;
use axum::response::Response;
use bytes::Bytes;
use futures_util::StreamExt;
use orch_jobspec::weight;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout, timeout_at};

use super::any_case;
use super::body_budget::Lease;
use crate::access::Caller;
use crate::error::{Error, Result};
use crate::lanes::Cost;
use crate::peer::Client;
use crate::{Api, limits};

/// How much of a refused body is read and discarded before the connection is closed.
const DRAINED_BYTES: usize = 16 * limits::BODY_BYTES;

/// Middleware that reads the whole body, and stores it and its [`Cost`] in the request's extensions. The body's memory
/// stays reserved until the request is answered. A request without a body reserves none, so the `DELETE` that stops a
/// job works under any load.
pub async fn receive(State(api): State<Arc<Api>>, caller: Caller, request: Request, next: Next) -> Result<Response> {
    if request.body().is_end_stream() {
        return Ok(next.run(request).await);
    }
    let (mut parts, body) = request.into_parts();
    let client = caller.client();
    let (text, lease) = read_body(body, api.bodies.lease(client)).await?;

    let light_parsed_bytes = if text.len() <= limits::LIGHT_BODY_BYTES {
        weight::of_json(&text).ok().filter(|&bytes| bytes <= limits::LIGHT_PARSED_BYTES)
    } else {
        None
    };
    let _permit = if let Some(bytes) = light_parsed_bytes {
        lease.grow(bytes, Cost::Light)?;
        None
    } else {
        parts.extensions.insert(Cost::Heavy);
        let text = text.clone();
        let bytes = api.parsers.run(Cost::Heavy, client, move || weight::of_json(&text)).await??;
        let permit = timeout(limits::HEAVY_QUEUE_TIME, api.bodies.parsed.acquire_many(client, bytes)).await;
        Some(permit.map_err(|_| Error::Overloaded("large requests"))?)
    };
    parts.extensions.insert(Received { text, client });
    Ok(next.run(Request::from_parts(parts, Body::empty())).await)
}

#[derive(Clone)]
struct Received {
    text: Bytes,
    client: Client,
}

async fn read_body(body: Body, lease: Lease<'_>) -> Result<(Bytes, Lease<'_>)> {
    let content_length = body.size_hint().lower();
    let deadline = Instant::now() + limits::BODY_TIME;
    if content_length > DRAINED_BYTES as u64 {
        return Err(Error::BodyTooLarge);
    }
    let mut chunks = body.into_data_stream();
    let reading = lease.evicted.run_until_cancelled(read_chunks(&mut chunks, content_length, &lease));
    let error = match timeout_at(deadline, reading).await.map_err(|_| Error::BodyTooSlow)? {
        Some(Ok(text)) => return lease.mark_received().map(|()| (text.into(), lease)),
        Some(Err(error)) => error,
        None => super::body_budget::FULL,
    };
    drop(lease);
    // The rest of the body is drained. A client that is still sending when the connection closes sees a reset instead
    // of the error.
    let drain = async {
        let mut drained = 0;
        while drained <= DRAINED_BYTES
            && let Some(Ok(chunk)) = chunks.next().await
        {
            drained += chunk.len();
        }
    };
    drop(timeout_at(deadline, drain).await);
    Err(error)
}

async fn read_chunks(chunks: &mut BodyDataStream, content_length: u64, lease: &Lease<'_>) -> Result<Vec<u8>> {
    let mut text = Vec::new();
    while let Some(chunk) = chunks.next().await {
        let chunk = chunk.map_err(|_| Error::BodyBroken)?;
        let bytes = text.len() + chunk.len();
        if content_length.max(bytes as u64) > limits::BODY_BYTES as u64 {
            return Err(Error::BodyTooLarge);
        }
        lease.grow(chunk.len(), if bytes <= limits::LIGHT_BODY_BYTES { Cost::Light } else { Cost::Heavy })?;
        text.extend_from_slice(&chunk);
    }
    Ok(text)
}

/// A JSON body, whatever its `Content-Type`, with field names in any case. An empty body is parsed as `{}`.
pub struct Json<T>(pub T);

impl<T: DeserializeOwned + Send + 'static> FromRequest<Arc<Api>> for Json<T> {
    type Rejection = Error;

    async fn from_request(mut request: Request, api: &Arc<Api>) -> Result<Self> {
        match (request.extensions_mut().remove(), request.extensions().get()) {
            (Some(Received { text, client }), Some(Cost::Heavy)) => {
                api.parsers.run(Cost::Heavy, client, move || parse(&text)).await?
            }
            (Some(Received { text, .. }), _) => parse(&text),
            (None, _) => parse(b""),
        }
    }
}

fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<Json<T>> {
    let text = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    let text = if text.trim_ascii().is_empty() { b"{}" } else { text };
    any_case::from_slice(text).map(Json).map_err(Error::Json)
}
