//! Bounds the memory that requests' bodies take, from their first byte until they are answered.

use std::sync::Arc;

use axum::body::HttpBody;
use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use futures_util::StreamExt;
use tokio::time::timeout;

use crate::error::Error;
use crate::{Api, limits};

/// A request with no body takes no room, so a job can always be stopped.
pub async fn make_room(State(api): State<Arc<Api>>, request: Request, next: Next) -> Response {
    let most = limits::BODY_BYTES as u64;
    let bytes = request.body().size_hint().upper().unwrap_or(most).min(most);
    if let Ok(_room) = api.bodies.try_acquire_many(bytes as u32) {
        return next.run(request).await;
    }
    // A client that is still sending when the connection closes sees a reset, and never the reason.
    let mut chunks = request.into_body().into_data_stream();
    drop(timeout(limits::BODY_TIME, async { while let Some(Ok(_)) = chunks.next().await {} }).await);
    Error::Overloaded("bytes of requests").into_response()
}
