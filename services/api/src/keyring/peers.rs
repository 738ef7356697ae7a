//! The requests about keys that api services send each other, on [`Topic::Keys`].
//!
//! These travel over NATS (the bus), which is not trusted. Keys travel only encrypted, as [`KeyReply`]s. The other
//! messages hold only ids, and trigger nothing that a service would not do by itself.
//!
//! A service proves that it belongs to the cluster by holding one of its credentials: a sealing key, or a peer key,
//! which exists only for that purpose.

use std::path::PathBuf;

use futures_util::StreamExt;
use orch_model::Name;
use orch_model::secret::{Key, KeyId, KeyReply, KeyRequest, KeyRequester};
use orch_rpc::{Caller, Request, Topic};
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use super::store::Keys;
use crate::{Api, limits};

#[derive(Debug, Serialize, Deserialize)]
struct Message<Q> {
    /// Lets a service ignore its own messages, which it also receives.
    sender: u64,
    request: Q,
}

/// Either request, as it is encoded on the bus.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum AnyRequest {
    /// Asks for keys.
    Give(KeyRequest),
    Report(ReportRequest),
}

/// Asks each service to catch up with the log, and to reply with a [`KeyReport`].
#[derive(Debug, Serialize, Deserialize)]
struct ReportRequest {
    /// A new key that the service is to fetch before it replies.
    learn: Option<KeyId>,
}

/// Only a service that has keys to send replies. The reply holds [`Keys`].
impl Request for Message<KeyRequest> {
    type Message = Message<AnyRequest>;
    type Reply = KeyReply;

    fn into_message(self) -> Self::Message {
        Message { sender: self.sender, request: AnyRequest::Give(self.request) }
    }
}

impl Request for Message<ReportRequest> {
    type Message = Message<AnyRequest>;
    type Reply = KeyReport;

    fn into_message(self) -> Self::Message {
        Message { sender: self.sender, request: AnyRequest::Report(self.request) }
    }
}

/// Which keys one api service holds, and its problems with storing them.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct KeyReport {
    pub service: Name,
    pub holds: Vec<KeyId>,
    /// The error that keeps the service from saving its keys, if any.
    pub unsaved: Option<String>,
    /// The service's `--key-file`, if that still contains a removed key.
    pub outdated_file: Option<PathBuf>,
}

/// Asks the other services for the `wanted` keys and for their peer keys, until none has more to send.
pub async fn fetch(api: &Api, wanted: &[KeyId]) {
    loop {
        let held = api.keys.store.held().keys;
        let missing: Vec<_> = wanted.iter().copied().filter(|&key| !held.sealing.contains(key)).collect();
        if held.credentials().is_empty() || (missing.is_empty() && !wanted.is_empty()) {
            return;
        }
        let (requester, request) = KeyRequester::new(held.credentials(), missing);
        let message = Message { sender: api.keys.instance, request };
        let Ok(reply) = api.bus.request(Topic::Keys, message, limits::PEER_TIME).await else { return };
        let Some(received) = requester.open::<Keys>(&reply) else {
            return tracing::warn!("a request for keys was answered by someone who is no api service of this cluster");
        };
        for key in received.sealing.ids() {
            tracing::info!(%key, "another api service has handed over a key");
        }
        if api.sync_keys(received).await.keys == held {
            return;
        }
    }
}

/// Returns the reports of the other services that reply in time.
pub async fn collect_reports(api: &Api, learn: Option<KeyId>) -> Vec<KeyReport> {
    let message = Message { sender: api.keys.instance, request: ReportRequest { learn } };
    api.bus.request_all(Topic::Keys, message, limits::PEER_TIME).await.unwrap_or_default()
}

pub async fn own_report(api: &Api) -> KeyReport {
    let held = api.sync_keys(Keys::default()).await;
    let service = api.config.name.clone();
    let holds = held.keys.sealing.ids();
    KeyReport { service, holds, unsaved: held.unsaved, outdated_file: held.outdated_file }
}

/// Answers the other services' requests while `background` runs. It subscribes first, so that if two services start
/// together, at least one receives the other's request.
pub async fn serve(api: &Api, background: impl Future<Output = ()>) {
    let messages = loop {
        match api.bus.serve(Topic::Keys).await {
            Ok(messages) => break messages,
            Err(error) => tracing::warn!(%error, "other api services cannot ask for keys yet"),
        }
        sleep(limits::KEY_RETRY).await;
    };
    let answering = async {
        messages.for_each_concurrent(limits::KEY_REQUESTS, |(message, caller)| handle(api, message, caller)).await;
    };
    tokio::join!(answering, background);
}

async fn handle(api: &Api, Message { sender, request }: Message<AnyRequest>, caller: Caller<Message<AnyRequest>>) {
    let replied = match request {
        _ if sender == api.keys.instance => return,
        AnyRequest::Give(request) => match reply_with_keys(api, &request).await {
            Some(reply) => caller.responder(&Message { sender, request }).reply(&reply).await,
            None => return,
        },
        AnyRequest::Report(request) => {
            drop(api.catch_up().await);
            if let Some(key) = request.learn {
                fetch(api, &[key]).await;
            }
            caller.responder(&Message { sender, request }).reply(&own_report(api).await).await
        }
    };
    if let Err(error) = replied {
        tracing::debug!(%error, "another api service could not be answered");
    }
}

/// Returns `None` if the requester is not authenticated, or if this service has no key that it lacks.
async fn reply_with_keys(api: &Api, request: &KeyRequest) -> Option<KeyReply> {
    // The request is authenticated twice. This first check keeps an unauthenticated sender from causing any work.
    request.proven_by(&api.keys.store.held().keys.credentials())?;
    // A removed key must not authenticate a request, and only a view that has caught up knows which keys are removed.
    api.catch_up().await.ok()?;
    let mut held = api.sync_keys(Keys::default()).await.keys;
    request.proven_by(&held.credentials())?;
    if held.peer.is_empty() {
        held = api.sync_keys(Keys { peer: Key::generate().into(), ..Keys::default() }).await.keys;
    }
    let to_send = Keys {
        sealing: held.sealing.filter(|key| request.wanted.contains(&key)),
        peer: held.peer.filter(|key| !request.names(key)),
    };
    request.answer(&held.credentials(), &to_send).filter(|_| to_send != Keys::default())
}
