//! Taking in a request's body, and reading it as JSON, at a cost that is known beforehand.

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
use super::room::Lease;
use crate::access::Caller;
use crate::error::{Error, Result};
use crate::lanes::Cost;
use crate::peer::Client;
use crate::{Api, limits};

/// How much of a body that is refused is read and dropped.
const DRAINED_BYTES: usize = 16 * limits::BODY_BYTES;

/// Hands the body on whole, with its [`Cost`] as an extension, and holds its room until the request is answered. A
/// request with no body takes no room, so a job can always be stopped.
pub async fn receive(State(api): State<Arc<Api>>, caller: Caller, request: Request, next: Next) -> Result<Response> {
    if request.body().is_end_stream() {
        return Ok(next.run(request).await);
    }
    let ((mut parts, body), client) = (request.into_parts(), caller.client());
    let (text, lease) = take_in(body, api.bodies.lease(client)).await?;

    let light = Some(&text).filter(|text| text.len() <= limits::LIGHT_BODY_BYTES);
    let light = light.and_then(|text| weight::of_json(text).ok()).filter(|&bytes| bytes <= limits::LIGHT_PARSED_BYTES);
    let _turn = if let Some(bytes) = light {
        lease.grow(bytes, Cost::Light)?;
        None
    } else {
        parts.extensions.insert(Cost::Heavy);
        let text = text.clone();
        let bytes = api.parsers.run(Cost::Heavy, client, move || weight::of_json(&text)).await??;
        let turn = timeout(limits::HEAVY_QUEUE_TIME, api.bodies.parsed.take_many(client, bytes)).await;
        Some(turn.map_err(|_| Error::Overloaded("large requests"))?)
    };
    parts.extensions.insert(Received { text, client });
    Ok(next.run(Request::from_parts(parts, Body::empty())).await)
}

#[derive(Clone)]
struct Received {
    text: Bytes,
    client: Client,
}

async fn take_in(body: Body, lease: Lease<'_>) -> Result<(Bytes, Lease<'_>)> {
    let (announced, deadline) = (body.size_hint().lower(), Instant::now() + limits::BODY_TIME);
    if announced > DRAINED_BYTES as u64 {
        return Err(Error::BodyTooLarge);
    }
    let mut chunks = body.into_data_stream();
    let gathering = lease.evicted.run_until_cancelled(gather(&mut chunks, announced, &lease));
    let refusal = match timeout_at(deadline, gathering).await.map_err(|_| Error::BodyTooSlow)? {
        Some(Ok(text)) => return lease.arrived().map(|()| (text.into(), lease)),
        Some(Err(refusal)) => refusal,
        None => super::room::FULL,
    };
    drop(lease);
    // A client that is still sending when the connection closes sees a reset, and never the reason.
    let drain = async {
        let mut drained = 0;
        while drained <= DRAINED_BYTES
            && let Some(Ok(chunk)) = chunks.next().await
        {
            drained += chunk.len();
        }
    };
    drop(timeout_at(deadline, drain).await);
    Err(refusal)
}

async fn gather(chunks: &mut BodyDataStream, announced: u64, lease: &Lease<'_>) -> Result<Vec<u8>> {
    let mut text = Vec::new();
    while let Some(chunk) = chunks.next().await {
        let chunk = chunk.map_err(|_| Error::BodyBroken)?;
        let bytes = text.len() + chunk.len();
        if announced.max(bytes as u64) > limits::BODY_BYTES as u64 {
            return Err(Error::BodyTooLarge);
        }
        lease.grow(chunk.len(), if bytes <= limits::LIGHT_BODY_BYTES { Cost::Light } else { Cost::Heavy })?;
        text.extend_from_slice(&chunk);
    }
    Ok(text)
}

/// A body of JSON, whatever its `Content-Type` says, with its keys in any case. No body reads as `{}`.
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
