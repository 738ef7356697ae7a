//! What api services ask each other about keys, on [`Topic::Keys`].
//!
//! Anyone may be on the bus. So keys travel only as [`KeyReply`]s, and the other messages hold nothing but ids, and
//! cause nothing that a service would not do by itself.

use std::path::PathBuf;

use futures_util::StreamExt;
use orch_model::Name;
use orch_model::secret::{Asker, Key, KeyId, KeyReply, KeyRequest};
use orch_rpc::{Caller, Request, Topic};
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use super::store::Keys;
use crate::{Api, limits};

#[derive(Debug, Serialize, Deserialize)]
struct Message<Q> {
    /// It tells a service's own messages, which reach it too, from those of others.
    sender: u64,
    request: Q,
}

/// Either request, as it travels.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum AnyRequest {
    Give(KeyRequest),
    Report(AskForReport),
}

/// Each service catches up with the log, fetches the key `learn`, and reports.
#[derive(Debug, Serialize, Deserialize)]
struct AskForReport {
    learn: Option<KeyId>,
}

/// Only a service that has something to give replies. The reply holds [`Keys`].
impl Request for Message<KeyRequest> {
    type Message = Message<AnyRequest>;
    type Reply = KeyReply;

    fn into_message(self) -> Self::Message {
        Message { sender: self.sender, request: AnyRequest::Give(self.request) }
    }
}

impl Request for Message<AskForReport> {
    type Message = Message<AnyRequest>;
    type Reply = Report;

    fn into_message(self) -> Self::Message {
        Message { sender: self.sender, request: AnyRequest::Report(self.request) }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Report {
    pub service: Name,
    pub holds: Vec<KeyId>,
    /// Why its data directory is not up to date.
    pub unsaved: Option<String>,
    /// Its `--key-file`, if a removed key is still in it.
    pub outdated_file: Option<PathBuf>,
}

/// Asks the other services for the `wanted` keys and for their peer keys, until none has more to give.
pub async fn fetch(api: &Api, wanted: &[KeyId]) {
    loop {
        let held = api.keys.store.held().keys;
        let missing: Vec<_> = wanted.iter().copied().filter(|&key| !held.sealing.contains(key)).collect();
        if held.credentials().is_empty() || (missing.is_empty() && !wanted.is_empty()) {
            return;
        }
        let (asker, request) = Asker::new(held.credentials(), missing);
        let message = Message { sender: api.keys.instance, request };
        let Ok(reply) = api.bus.ask(Topic::Keys, message, limits::PEER_TIME).await else { return };
        let Some(gained) = asker.open::<Keys>(&reply) else {
            return tracing::warn!("a request for keys was answered by someone who is no api service of this cluster");
        };
        gained.sealing.ids().iter().for_each(|key| tracing::info!(%key, "another api service has handed over a key"));
        if api.sync_keys(gained).await.keys == held {
            return;
        }
    }
}

/// The reports of the other services that answer in time.
pub async fn survey(api: &Api, learn: Option<KeyId>) -> Vec<Report> {
    let message = Message { sender: api.keys.instance, request: AskForReport { learn } };
    api.bus.ask_all(Topic::Keys, message, limits::PEER_TIME).await.unwrap_or_default()
}

pub async fn own_report(api: &Api) -> Report {
    let held = api.sync_keys(Keys::default()).await;
    let (service, holds) = (api.config.name.clone(), held.keys.sealing.ids());
    Report { service, holds, unsaved: held.unsaved, outdated_file: held.outdated_file }
}

/// Listens before `then` starts, so that of two services that start together, one hears the other.
pub async fn serve(api: &Api, then: impl Future<Output = ()>) {
    let messages = loop {
        match api.bus.serve(Topic::Keys).await {
            Ok(messages) => break messages,
            Err(error) => tracing::warn!(%error, "other api services cannot ask for keys yet"),
        }
        sleep(limits::KEY_RETRY).await;
    };
    let answering = async {
        messages.for_each_concurrent(limits::KEY_REQUESTS, |(message, asker)| answer(api, message, asker)).await;
    };
    tokio::join!(answering, then);
}

async fn answer(api: &Api, Message { sender, request }: Message<AnyRequest>, caller: Caller<Message<AnyRequest>>) {
    let replied = match request {
        _ if sender == api.keys.instance => return,
        AnyRequest::Give(request) => match give(api, &request).await {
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

async fn give(api: &Api, request: &KeyRequest) -> Option<KeyReply> {
    request.proven_by(&api.keys.store.held().keys.credentials())?;
    // A removed key proves nothing, and only the log's end says which keys are removed.
    api.catch_up().await.ok()?;
    let mut held = api.sync_keys(Keys::default()).await.keys;
    request.proven_by(&held.credentials())?;
    if held.peer.is_empty() {
        held = api.sync_keys(Keys { peer: Key::generate().into(), ..Keys::default() }).await.keys;
    }
    let given = Keys {
        sealing: held.sealing.filter(|key| request.wanted.contains(&key)),
        peer: held.peer.filter(|key| !request.names(key)),
    };
    request.answer(&held.credentials(), &given).filter(|_| given != Keys::default())
}
