//! The middleware that authorizes each request before its handler runs, and ends a stream when its caller loses access.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::Poll;

use axum::body::{Body, HttpBody};
use axum::extract::{FromRequestParts, Query, Request, State};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::middleware::Next;
use axum::response::Response;
use futures_util::{FutureExt, StreamExt, stream};
use orch_model::{JobKey, Timestamp};

use super::{Caller, Identity, Need};
use crate::Api;
use crate::error::{Error, Result};

/// What the middleware knows about the route that it protects.
#[derive(Clone)]
pub struct Gate {
    pub api: Arc<Api>,
    pub need: Need,
    /// Whether an isolated task may use the route when ACLs are disabled.
    pub allows_isolated_tasks: bool,
}

pub async fn gate(
    State(Gate { api, need, allows_isolated_tasks }): State<Gate>,
    mut request: Request,
    next: Next,
) -> Result<Response> {
    let query = Query::<Vec<(String, String)>>::try_from_uri(request.uri()).map(|query| query.0).unwrap_or_default();
    let named = query.iter().find(|(key, _)| key == "namespace").map(|(_, value)| value.as_str());
    let namespace = Some(named.filter(|name| !name.is_empty()).unwrap_or(JobKey::DEFAULT_NAMESPACE));
    let namespace = namespace.filter(|&name| name != "*").map(Into::into);
    let caller = Caller::new(Identity::of(&request), need, namespace, api.config.access.acl);

    let authorize = || caller.reauthorize(api.replica.read().cluster.access(), Timestamp::now());
    // A view that has never caught up with the log may not know that ACLs are enabled, so it catches up first. A
    // replica that has halted on a broken log never can, so its view counts if it has all the records that remain.
    let has_usable_view =
        api.has_caught_up.load(Ordering::Relaxed) || api.replica.halt().is_some_and(|halt| halt.has_view);
    if need != Need::Public && !has_usable_view {
        api.catch_up().await.map_err(Error::Unavailable)?;
    }
    // Another api service may have created the token a moment ago, so the view catches up before a request is denied.
    if authorize().is_err() {
        drop(api.catch_up().await);
        authorize()?;
    }
    if !allows_isolated_tasks {
        caller.deny_isolated_task_without_acls()?;
    }

    request.extensions_mut().insert(caller.clone());
    let response = next.run(request).await;
    let is_stream = response.status() == StatusCode::OK && response.body().size_hint().exact().is_none();
    Ok(if is_stream { response.map(|body| while_authorized(body, caller, api)) } else { response })
}

/// Wraps a stream so that the connection breaks once the request would be denied. The client learns why when it
/// reconnects.
fn while_authorized(body: Body, caller: Caller, api: Arc<Api>) -> Body {
    let mut until_denied = async move { caller.until_denied(&api.replica).await }.boxed().fuse();
    let mut chunks = Some(body.into_data_stream());
    Body::from_stream(stream::poll_fn(move |context| {
        if let Poll::Ready(denial) = until_denied.poll_unpin(context) {
            chunks = None;
            return Poll::Ready(Some(Err(axum::Error::new(denial))));
        }
        chunks.as_mut().map_or(Poll::Ready(None), |chunks| chunks.poll_next_unpin(context))
    }))
}

impl<S: Send + Sync> FromRequestParts<S> for Caller {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        parts.extensions.get().cloned().ok_or_else(|| Error::bug("a route was reached without an access check"))
    }
}
